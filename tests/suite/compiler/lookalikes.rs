//! Loops that only look like a sum, a search, a histogram or a product.

use nestrel::prelude::*;

use super::numbers;

gpu_kernel! {
    fn saturating<N>(keys: &[u32; N], up: &mut [usize; 4], down: &mut [usize; 4], capped: &mut [u32; 4]) {
        for i in 0..N {
            let k = keys[i] as usize;
            up[k] = up[k].saturating_add(1);
        }
        for i in 0..N {
            let k = keys[i] as usize;
            down[k] = down[k].saturating_sub(1);
        }
        for i in 0..N {
            let c = capped[keys[i] as usize];
            capped[keys[i] as usize] = (c as u64 + 1).min(255) as u32;
        }
    }

    fn below_the_bar<M, N>(v: &[i32; [M, N]]) -> i32 {
        let mut best = i32::MAX;
        for i in 0..M {
            let bar = best;
            for j in 0..N {
                if v[[i, j]] < bar {
                    best = v[[i, j]];
                }
            }
        }
        best
    }

    fn last_or_saved<M, N>(v: &[i32; [M, N]]) -> i32 {
        let mut last = -5;
        for i in 0..M {
            let saved = last;
            for j in 0..N {
                last = if v[[i, j]] > 0 { v[[i, j]] } else { saved };
            }
        }
        last
    }

    fn from_the_base<M, Q, K, N>(a: &[f32; [M, Q, K]], b: &[f32; [Q, K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = 0.0;
                for q in 0..Q {
                    let base = sum;
                    for k in 0..K {
                        sum = base + a[[i, q, k]] * b[[q, k, j]];
                    }
                }
                c[[i, j]] = sum;
            }
        }
    }

    fn overwritten_sum<N>(x: &[i32; N], y: &mut [i32; N]) -> i32 {
        let mut sum = 0;
        for i in 0..N {
            let old = sum;
            if x[i] > 0 {
                sum += 1000;
                y[i] = 1;
            }
            sum = old + x[i];
        }
        sum
    }

    fn low_bytes<N>(x: &[f32; [N, 2]], y: &mut [u8; [N, 2]], z: &mut [u16; [N, 2]]) {
        for i in 0..N {
            y[[i, 0]] = (x[[i, 0]] as f16).to_bits() as u8;
            y[[i, 1]] = (x[[i, 1]] as f16).to_bits() as u8;
            z[[i, 0]] = (x[[i, 0]] * 2.0).to_bits() as u16;
            z[[i, 1]] = (x[[i, 1]] * 2.0).to_bits() as u16;
        }
    }

    fn gated<M, K, N>(g: &[f16; [M, N]], a: &[f16; [M, K]], b: &[f16; [K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut z = 0.0;
                for k in 0..K {
                    z += g[[i, j]] as f32 * a[[i, k]] as f32 * b[[k, j]] as f32;
                }
                c[[i, j]] = z;
            }
        }
    }

    fn first_terms<M, K, N>(n: usize, a: &[bf16; [M, K]], b: &[bf16; [K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = 0.0;
                for k in 0..n {
                    sum += a[[i, k]] as f32 * b[[k, j]] as f32;
                }
                c[[i, j]] = sum;
            }
        }
    }

    #[strict]
    fn strict_sums<N>(keys: &[u32; N], tiny: &[f32; N], bins: &mut [f32; 4], x: &[bf16; N], y: &mut [bf16; 1]) {
        for i in 0..N {
            bins[keys[i] as usize] += tiny[i];
        }
        for i in 0..N {
            y[0] += x[i];
        }
    }
}

/// The kernel with the schedule that it would get for sizes so many powers of two larger.
fn exaggerated(kernel: Kernel, exaggeration: u32) -> Kernel {
    kernel.with_choices(nestrel_codegen::Choices { exaggeration, ..Default::default() })
}

device_tests! {
    fn saturating_counts(device) {
        let keys = Vec::from_iter((0..2000).map(|i| i % 4));
        let (mut up, mut down, mut capped) = ([0, 7, usize::MAX - 9, 0], [600, 3, 500, 0], [0, 9, 300, 0]);
        saturating(device, &keys, &mut up, &mut down, &mut capped)?;
        assert_eq!((up, down, capped), ([500, 507, usize::MAX, 500], [100, 0, 0, 0], [255; 4]));
    }

    fn a_stale_copy_is_not_the_accumulator(device) {
        for [m, n] in [[32, 8], [700, 9], [3, 600]] {
            let v: Vec<_> = (0..m * n).map(|at| (at * 7919 % 1013) as i32 - 600).collect();
            let (mut best, mut last) = (i32::MAX, -5);
            for row in v.chunks(n) {
                best = row.iter().copied().rfind(|&x| x < best).unwrap_or(best);
                last = if row[n - 1] > 0 { row[n - 1] } else { last };
            }
            assert_eq!(below_the_bar(device, &v.shaped([m, n])?)?, best);
            assert_eq!(last_or_saved(device, &v.shaped([m, n])?)?, last);
            assert_eq!(overwritten_sum(device, &v, &mut vec![0; m * n])?, v.iter().sum::<i32>());
        }
        let side = if device.cudarc_stream().is_some() { 512 } else { 24 };
        let (ones, mut c) = (vec![1.0f32; side * 256], vec![0.0f32; side * side]);
        let (a, b) = (ones.shaped([side, 4, 64])?, ones.shaped([4, 64, side])?);
        let mut out = c.shaped_mut([side, side])?;
        let args = &mut [nestrel::Arg::array(&a), nestrel::Arg::array(&b), nestrel::Arg::array_mut(&mut out)];
        exaggerated(from_the_base::kernel(), if side < 512 { 4 } else { 0 }).call(device, args)?;
        assert!(c.iter().all(|&sum| sum == 4.0));
    }

    fn the_low_bits_of_floats_are_stored_in_pairs(device) {
        let (mut y, mut z) = (vec![[9u8; 2]; 1000], vec![[9u16; 2]; 1000]);
        low_bytes(device, &vec![[3.0, 1.0009766]; 1000], &mut y, &mut z)?;
        assert!(y.iter().all(|&pair| pair == [0, 1]) && z.iter().all(|&pair| pair == [0, 0x2000]));
    }

    fn an_infinite_scale_meets_each_term(device) {
        let [m, k, n] = if device.cudarc_stream().is_some() { [1030, 128, 1024] } else { [70, 64, 64] };
        let halves = |length, seed| Vec::from_iter(numbers(length, seed).into_iter().map(f16::from_f32));
        let (mut g, a, b, mut c) = (halves(m * n, 1), halves(m * k, 2), halves(k * n, 3), vec![0.0f32; m * n]);
        g.iter_mut().step_by(997).for_each(|gate| *gate = f16::INFINITY);
        let (gates, left, right) = (g.shaped([m, n])?, a.shaped([m, k])?, b.shaped([k, n])?);
        let mut out = c.shaped_mut([m, n])?;
        use nestrel::Arg;
        let args = &mut [Arg::array(&gates), Arg::array(&left), Arg::array(&right), Arg::array_mut(&mut out)];
        exaggerated(gated::kernel(), if m < 1000 { 4 } else { 0 }).call(device, args)?;
        for at in (0..m * n).step_by(997).flat_map(|at| [at, at + 1]) {
            let term = |d: usize| g[at].to_f32() * a[at / n * k + d].to_f32() * b[d * n + at % n].to_f32();
            let expected: f32 = (0..k).map(term).sum();
            assert!(c[at] == expected || c[at].is_nan() && expected.is_nan(), "{} for {expected}", c[at]);
        }
    }

    fn a_product_of_no_terms_is_zero(device) {
        let ones = vec![bf16::ONE; 512 * 64];
        for (n, expected) in [(0, 0.0), (1, 1.0)] {
            let mut c = vec![7.0; 512 * 512];
            first_terms(device, n, &ones.shaped([512, 64])?, &ones.shaped([64, 512])?, &mut c.shaped_mut([512, 512])?)?;
            assert!(c.iter().all(|&sum| sum == expected));
        }
    }

    fn strict_sums_keep_subnormals_and_round_each_store(device) {
        let (keys, mut bins, mut y) = (Vec::from_iter((0..1000).map(|i| i % 4)), [0.0; 4], [bf16::ZERO]);
        strict_sums(device, &keys, &vec![f32::from_bits(3); 1000], &mut bins, &vec![bf16::ONE; 1000], &mut y)?;
        assert_eq!((bins.map(f32::to_bits), y[0].to_f32()), ([750; 4], 256.0));
    }
}
