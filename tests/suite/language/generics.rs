//! Generic element types, constants and computed extents.

use nestrel::ErrorKind;
use nestrel::prelude::*;

use super::fails;

gpu_kernel! {
    fn lerp<T: Float>(a: T, b: T, t: T) -> T {
        a * (1.0 - t) + b * t
    }

    /// Literals meet `T` in every way that they can.
    fn blend<T: Float, N>(x: &[T; N], y: &mut [T; N]) -> (T, usize) {
        let (mut sum, mut count) = (0.0, 0);
        let mut offsets = [0.0; 2];
        offsets[1] = T::from_f32(0.5);
        let unrelated = 2.5;
        for i in 0..N {
            let v = if x[i] > 2.0 { 2.0 } else { x[i] };
            y[i] = lerp(v, 4.0, 0.25).max(-1.0) + offsets[i % 2] + T::ONE * (unrelated as u8 as T);
            sum += 0.5 * v;
            count += 1;
        }
        (sum, count)
    }

    fn largest<T, N>(x: &[T; N]) -> T
    where
        T: Number,
    {
        let mut best = T::MIN;
        for i in 0..N {
            best = T::max(best, x[i] + 1);
        }
        best
    }

    fn reversed<T: Element, N>(x: &[T; N], y: &mut [T; N]) {
        for i in 0..N {
            y[i] = x[N - 1 - i];
        }
    }

    fn pool<N, const WIDTH: usize, const MEAN: bool>(x: &[f32; N], y: &mut [f32; N.div_ceil(WIDTH)]) {
        for i in 0..y.len() {
            let mut sum = 0.0;
            for j in i * WIDTH..N.min((i + 1) * WIDTH) {
                sum += x[j];
            }
            y[i] = if MEAN { sum / WIDTH as f32 } else { sum };
        }
    }

    fn windows<N>(y: &mut [u32; (N - width) / stride + 1], x: &[u32; N], width: usize, stride: usize) {
        for i in 0..y.len() {
            y[i] = x[i * stride] + x[i * stride + width - 1];
        }
    }

    fn too_large_for<T: Integer>(x: T) -> T {
        x + 200
    }
}

fn check_blend<T: Float>(device: &Device, from: fn(f32) -> T) -> nestrel::Result<()> {
    let (x, mut y) = ([1.0, 3.0, -8.0, 0.0].map(from), [T::ZERO; 4]);
    assert_eq!(blend(device, &x, &mut y)?, (from(-2.5), 4));
    assert_eq!(y, [3.75, 5.0, 1.0, 3.5].map(from));
    Ok(())
}

device_tests! {
    fn literals_take_a_generic_type(device) {
        check_blend(device, |x| x)?;
        check_blend(device, f64::from)?;
        check_blend(device, f16::from_f32)?;
        check_blend(device, bf16::from_f32)?;
    }

    fn one_kernel_serves_floats_integers_and_bools(device) {
        assert_eq!(largest(device, &[-3.5f32, -2.5])?, -1.5);
        assert_eq!(largest(device, &[7u8, 255, 9])?, 10);
        fails(largest(device, &[usize::MAX]), ErrorKind::Arithmetic, "overflow of `usize`");
        assert_eq!(largest(device, &[u64::MAX])?, 0);
        let mut flags = [false; 3];
        reversed(device, &[true, true, false], &mut flags)?;
        assert_eq!(flags, [false, true, true]);
    }

    fn each_constant_makes_its_own_kernel(device) {
        let (x, mut y) = ([1.0, 2.0, 3.0, 4.0, 5.0], [0.0; 3]);
        pool::<2, false>(device, &x, &mut y)?;
        assert_eq!(y, [3.0, 7.0, 5.0]);
        pool::<2, true>(device, &x, &mut y)?;
        assert_eq!(y, [1.5, 3.5, 2.5]);
        fails(pool::<4, true>(device, &x, &mut y), ErrorKind::Shape, "`y`");
    }

    fn extents_come_from_later_parameters(device) {
        let (x, mut y) = ((0..10).collect::<Vec<u32>>(), [0; 3]);
        windows(device, &mut y, &x, 4, 3)?;
        assert_eq!(y, [3, 9, 15]);
        fails(windows(device, &mut y, &x, 4, 2), ErrorKind::Shape, "`y`");
        fails(windows(device, &mut y, &x, 20, 2), ErrorKind::Shape, "`y`");
        fails(windows(device, &mut y, &x, 8, 0), ErrorKind::Arithmetic, "divide by zero");
    }

    fn a_literal_must_fit_its_generic_type(device) {
        assert_eq!(too_large_for(device, 1u8)?, 201);
        fails(too_large_for(device, 1i8), ErrorKind::Compile, "the literal `200` does not fit `i8`");
    }
}
