//! Nests that sum several matrix products at once.

use nestrel::Arg;
use nestrel::prelude::*;

use super::{numbers, on_gpu, products_in};

gpu_kernel! {
    fn in_two_loops<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            let mut sum = c[[i, j]];
            for k in 0..K { sum += a[[i, k]] * b[[j, k]]; }
            for k in 0..K { sum -= b[[i, k]] * b[[j, k]]; }
            c[[i, j]] = sum.max(0.0);
        } }
    }

    fn with_a_short_one<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            let mut sum = 0.0;
            for k in 0..K { sum += a[[i, k]] * b[[j, k]]; }
            for k in 0..K.min(48) { sum += b[[i, k]] * a[[j, k]]; }
            c[[i, j]] = sum;
        } }
    }

    fn gated<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            let (mut gate, mut value) = (1.0, 2.0);
            for k in 0..K {
                gate -= a[[i, k]] * a[[j, k]] - b[[i, k]] * a[[j, k]];
                value += a[[i, k]] * b[[j, k]];
            }
            c[[i, j]] = if gate > 0.0 { value } else { gate };
        } }
    }

    fn second_needs_first<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            let (mut first, mut second) = (0.0f32, 0.0);
            for k in 0..K { first += a[[i, k]] * b[[j, k]]; }
            for k in 0..K { second += a[[i, k]].min(first) * b[[j, k]]; }
            c[[i, j]] = second;
        } }
    }

    fn skipped_as_a_whole<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            for k in 0..K { if (i + 2 * j) % 3 > 0 { c[[i, j]] -= a[[i, k]] * b[[j, k]]; } }
        } }
    }

    fn skipped_term_by_term<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            for k in 0..K { if (i + 2 * j + k) % 3 > 0 { c[[i, j]] -= a[[i, k]] * b[[j, k]]; } }
        } }
    }

    /// Only with 0 are the subtotals mere parts of one sum.
    fn by_subtotals<const KIND: usize, M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            let mut total = 3.0;
            for group in 0..K / 16 {
                let mut part: f32 = if KIND == 1 { 1.0 } else { 0.0 };
                for k in 16 * group..16 * group + 16 {
                    let term = a[[i, k]] * b[[j, k]];
                    part = if KIND == 2 { part.max(term) } else { part + term };
                }
                total += if KIND == 3 { part.abs() } else { part };
            }
            c[[i, j]] = total;
        } }
    }

    #[strict]
    fn in_order<M, K>(a: &[f32; [M, K]], b: &[f32; [M, K]], c: &mut [f32; [M, M]]) {
        for i in 0..M { for j in 0..M {
            for k in 0..K { c[[i, j]] += a[[i, k]] * b[[j, k]] + b[[i, k]] * a[[j, k]]; }
        } }
    }
}

/// Each with the number of its products, if that is settled.
fn kernels() -> [(nestrel::Kernel, Option<usize>); 11] {
    [
        (in_two_loops::kernel(), Some(2)),
        (with_a_short_one::kernel(), Some(2)),
        (gated::kernel(), Some(3)),
        (second_needs_first::kernel(), None),
        (skipped_as_a_whole::kernel(), Some(1)),
        (skipped_term_by_term::kernel(), Some(0)),
        (by_subtotals::kernel::<0>(), Some(1)),
        (by_subtotals::kernel::<1>(), Some(0)),
        (by_subtotals::kernel::<2>(), Some(0)),
        (by_subtotals::kernel::<3>(), Some(0)),
        (in_order::kernel(), Some(0)),
    ]
}

device_tests! {
    ["sim", "cuda"]
    fn each_gives_what_it_does_in_order(device) {
        let (m, k) = (93, 131);
        let (a, b) = (numbers(m * k, 1), numbers(m * k, 2));
        let (a, b) = (a.shaped([m, k])?, b.shaped([m, k])?);
        for (kernel, _) in kernels().into_iter().filter(|it| it.1 != Some(0) || device.cudarc_stream().is_some()) {
            let [mut found, mut expected] = [(); 2].map(|()| numbers(m * m, 3));
            kernel.call(device, &mut [Arg::array(&a), Arg::array(&b), Arg::array_mut(&mut found.shaped_mut([m, m])?)])?;
            kernel.call_in_order(&mut [Arg::array(&a), Arg::array(&b), Arg::array_mut(&mut expected.shaped_mut([m, m])?)])?;
            assert!(found == expected, "{kernel:?}");
        }
    }
}

host_tests! {
    fn each_becomes_a_product_unless_it_is_strict() {
        for (kernel, count) in kernels().into_iter().filter_map(|it| Some((it.0, it.1?))) {
            let explanation = on_gpu(&kernel, &[("M", 4096), ("K", 1024)])?;
            assert_eq!(products_in(&explanation), count, "{kernel:?}: {explanation}");
        }
    }
}
