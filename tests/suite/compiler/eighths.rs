//! The floats of eight bits, against their definition.

use nestrel::prelude::*;

use crate::harness::Outcome;

gpu_kernel! {
    fn convert<A: Number, B: Number, N>(x: &[A; N], y: &mut [B; N]) {
        for i in 0..N {
            y[i] = x[i] as B;
        }
    }

    fn quantise<M, N>(x: &[f32; [M, N]], y: &mut [e4m3; [M, N]], scales: &mut [f32; M]) -> usize {
        let mut finite = 0;
        for i in 0..M {
            let most = x[i].iter().fold(0.0f32, |most, value| most.max(value.abs()));
            scales[i] = most / e4m3::MAX as f32;
            for j in 0..N {
                y[[i, j]] = (x[[i, j]] / scales[i]) as e4m3;
                finite += y[[i, j]].is_finite() as usize;
            }
        }
        finite
    }

    fn arithmetic<N>(x: &[e5m2; N], step: e5m2, y: &mut [e5m2; N]) -> e5m2 {
        let mut most = e5m2::NEG_INFINITY;
        for i in 0..N {
            y[i] = if x[i] < 0.0 { -x[i] } else { 2.0 * x[i] + step };
            most = most.max(x[i]);
        }
        most
    }
}

/// The value of each pattern that has no sign, up to the greatest finite one.
fn values(fraction: i32, bias: i32, last: u8) -> Vec<f32> {
    let value = |bits: u8| {
        let (exponent, digits) =
            (i32::from(bits) >> fraction, i32::from(bits) & ((1 << fraction) - 1));
        (digits + (exponent.min(1) << fraction)) as f32
            * 2f32.powi(exponent.max(1) - bias - fraction)
    };
    (0..=last).map(value).collect()
}

fn converts<T: Float>(
    device: &Device,
    values: &[f32],
    from_bits: fn(u8) -> T,
    to_bits: fn(T) -> u8,
) -> Outcome {
    let (all, mut wide): (Vec<_>, _) = ((0..=255).map(from_bits).collect(), vec![0.0f32; 256]);
    convert(device, &all, &mut wide)?;
    let endless = (values.len() == 0x7c).then_some(f32::INFINITY);
    for (bits, found) in wide.iter().enumerate() {
        match values.iter().chain(&endless).nth(bits % 128) {
            Some(value) => assert_eq!(found.to_bits(), value.to_bits() | (bits as u32 / 128) << 31),
            None => assert!(found.is_nan()),
        }
    }

    // Each value, each tie with its two neighbours, and what is too large.
    let last = values.len() as u8 - 1;
    let mut cases = vec![
        (1e-30, 0),
        (1e30, last),
        (f32::MAX, last),
        (f32::INFINITY, last + u8::from(endless.is_some())),
    ];
    for (bits, pair) in (0..).zip(values.windows(2)) {
        let tie = (pair[0] + pair[1]) / 2.0;
        cases.extend([
            (pair[0], bits),
            (tie.next_down(), bits),
            (tie, bits + bits % 2),
            (tie.next_up(), bits + 1),
        ]);
    }
    let signed = cases.iter().flat_map(|&(value, bits)| [(value, bits), (-value, bits | 0x80)]);
    let (x, expected): (Vec<_>, Vec<_>) = signed.chain([(f32::NAN, 0x7f)]).unzip();
    let mut y = vec![T::ONE; x.len()];
    convert(device, &x, &mut y)?;
    assert_eq!(Vec::from_iter(y.into_iter().map(to_bits)), expected);
    Ok(())
}

device_tests! {
    fn conversions_round_to_even_and_stay_finite(device) {
        converts(device, &values(3, 7, 0x7e), e4m3::from_bits, e4m3::to_bits)?;
        converts(device, &values(2, 15, 0x7b), e5m2::from_bits, e5m2::to_bits)?;
        let (mut whole, mut halves) = ([0i32; 2], [bf16::ZERO; 2]);
        convert(device, &[e4m3::MIN, e4m3::from_f32(2.5)], &mut whole)?;
        convert(device, &[e5m2::MAX, e5m2::EPSILON], &mut halves)?;
        assert_eq!((whole, halves.map(f32::from)), ([-448, 2], [57_344.0, 0.25]));
    }

    fn rows_are_scaled_to_the_whole_range(device) {
        let x = ndarray::arr2(&[[0.5f32, -2.0, 1.0], [7.0, 3.5, 0.0]]);
        let (mut y, mut scales) = (x.mapv(|_| e4m3::NAN), [0.0; 2]);
        assert_eq!(quantise(device, &x, &mut y, &mut scales)?, 6);
        assert_eq!(y.mapv(f32::from), ndarray::arr2(&[[112.0, -448.0, 224.0], [448.0, 224.0, 0.0]]));
    }

    fn they_are_computed_in_single_precision(device) {
        let (x, mut y) = ([-3.0, 1.5, 0.25].map(e5m2::from_f32), [e5m2::ZERO; 3]);
        let most = arithmetic(device, &x, e5m2::from_f32(0.75), &mut y)?;
        assert_eq!((y.map(f32::from), f32::from(most)), ([3.0, 4.0, 1.25], 1.5));
    }
}
