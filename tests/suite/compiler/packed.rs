//! Sums along rows of small integers, and launches that run side by side or overlap.

use ndarray::{Array, Array1};
use nestrel::Stage;
use nestrel::prelude::*;

use super::{numbers, on_gpu};

gpu_kernel! {
    fn bytes<N, K>(w: &[i8; [N, K]], x: &[f32; K], y: &mut [f32; N]) {
        for n in 0..N {
            let mut sum = 0.0;
            for k in 0..K {
                sum += (w[[n, k]] as f32 + 3.0) * x[k];
            }
            y[n] = sum;
        }
    }

    fn words<N, K>(w: &[u32; [N, K / 8]], x: &[f32; K], y: &mut [f32; N]) {
        for n in 0..N {
            let mut sum = 0.0;
            for k in 0..K {
                sum += (((w[[n, k / 8]] >> (4 * (k % 8))) & 15) as i32 - 8) as f32 * x[k];
            }
            y[n] = sum;
        }
    }

    /// Each group's sum is scaled, or if `SQUARED` is used in a way that cannot be taken apart.
    fn groups<const SQUARED: bool, N, K>(w: &[u8; [N, K / 2]], x: &[f32; K], y: &mut [f32; N]) {
        for n in 0..N {
            let mut sum = 0.0;
            for group in 0..K / 128 {
                let mut part = 0.0;
                for k in 128 * group..128 * (group + 1) {
                    part += ((w[[n, k / 2]] >> (4 * (k % 2))) & 15) as f32 * x[k];
                }
                sum += part * if SQUARED { part / 1024.0 } else { (group % 3) as f32 };
            }
            y[n] = sum;
        }
    }

    /// The last loop needs the first, and the second needs neither.
    fn three<M, N>(x: &[f32; M], a: &mut [f32; M], b: &mut [f32; N], c: &mut [f32; M]) {
        for i in 0..M {
            a[i] = x[i] + 1.0;
        }
        for i in 0..N {
            b[i] += i as f32;
        }
        for i in 0..M {
            c[i] = a[M - 1 - i] * x[i];
        }
    }
}

const ROWS: usize = 11;
const LENGTH: usize = 1280;

fn scrambled(n: usize, k: usize) -> u32 {
    ((n * LENGTH + k) as u32).wrapping_mul(2_654_435_761).rotate_left(9)
}

fn sums(term: impl Fn(usize, usize) -> f32) -> Array1<f32> {
    (0..ROWS).map(|n| (0..LENGTH).map(|k| term(n, k)).sum()).collect()
}

device_tests! {
    fn integers_of_every_width_and_sign_are_unpacked(device) {
        let (x, mut y) = (numbers(LENGTH, 1), Array::zeros(ROWS));
        let w = Array::from_shape_fn([ROWS, LENGTH], |(n, k)| scrambled(n, k) as i8);
        bytes(device, &w, &x, &mut y)?;
        assert_eq!(y, sums(|n, k| (f32::from(w[[n, k]]) + 3.0) * x[k]));
        let w = Array::from_shape_fn([ROWS, LENGTH / 8], |(n, k)| scrambled(n, k));
        words(device, &w, &x, &mut y)?;
        assert_eq!(y, sums(|n, k| ((w[[n, k / 8]] >> (k % 8 * 4) & 15) as f32 - 8.0) * x[k]));
    }

    fn only_a_multiple_of_an_inner_sum_is_taken_apart(device) {
        let (x, mut y) = (numbers(LENGTH, 1), Array::zeros(ROWS));
        let w = Array::from_shape_fn([ROWS, LENGTH / 2], |(n, k)| scrambled(n, k) as u8);
        let term = |n: usize, k: usize| f32::from(w[[n, k / 2]] >> (k % 2 * 4) & 15) * x[k];
        groups::<false>(device, &w, &x, &mut y)?;
        assert_eq!(y, sums(|n, k| term(n, k) * (k / 128 % 3) as f32));
        groups::<true>(device, &w, &x, &mut y)?;
        let part = |n, first| (first..first + 128).map(|k| term(n, k)).sum::<f32>();
        let wanted = sums(|n, k| if k % 128 == 0 { part(n, k).powi(2) / 1024.0 } else { 0.0 });
        assert!(y.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-5 * wanted));
    }

    fn launches_that_share_a_grid_or_overlap_keep_their_order(device) {
        let x = device.upload(&numbers(6000, 1))?;
        let (mut a, mut b, mut c) = (device.zeros([6000])?, device.zeros([5000])?, device.zeros([6000])?);
        three(device, &x, &mut a, &mut b, &mut c)?;
        device.record(|| three(device, &x, &mut a, &mut b, &mut c))?.replay()?;
        let x = x.to_vec()?;
        assert_eq!(b.to_vec()?, Vec::from_iter((0..5000).map(|i| 2.0 * i as f32)));
        assert_eq!(c.to_vec()?, Vec::from_iter((0..6000).map(|i| (x[5999 - i] + 1.0) * x[i])));
    }
}

host_tests! {
    fn packed_rows_take_wide_loads_and_no_conversions() {
        for kernel in [bytes::kernel(), words::kernel(), groups::kernel::<false>()] {
            let ptx = String::from_utf8(kernel.emit(&Target::sm_90(), &[("N", 4096), ("K", 4096)], Stage::Ptx)?)?;
            assert!(ptx.contains("lop3") && !ptx.contains("ld.global.nc.b8") && !ptx.contains("cvt.rn.f32.s"));
        }
    }

    fn independent_launches_are_one_and_only_hopper_overlaps_the_rest() {
        let sizes = [("M", 6000), ("N", 5000)];
        assert_eq!(on_gpu(&three::kernel(), &sizes)?.launches().len(), 2);
        for (target, overlaps) in [(Target::sm_90(), true), (Target::sm_80(), false)] {
            let ptx = String::from_utf8(three::kernel().emit(&target, &sizes, Stage::Ptx)?)?;
            assert_eq!(ptx.contains("griddepcontrol.wait"), overlaps);
        }
    }
}
