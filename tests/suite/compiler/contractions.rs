//! Products of narrow and computed factors, in groups, joined, and by other operations, each under all
//! its plans. The inputs are small whole numbers, so every order of summation gives the same bits.

use nestrel::ndarray::ArrayD;
use nestrel::prelude::*;
use nestrel::{Arg, Stage};
use nestrel_dsl::{Gpu, Processor};

use super::products::{Real, in_tf32_by_rows, plain, product, random, tabulate};
use super::{on_gpu, products_in};
use crate::harness::Outcome;

gpu_kernel! {
    fn by_rows<A: Number, B: Number, S: Number, C: Number, M, K, N>(a: &[A; [M, K]], b: &[B; [N, K]], c: &mut [C; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = S::ZERO;
            for k in 0..K { sum += a[[i, k]] as S * b[[j, k]] as S; }
            c[[i, j]] = sum as C;
        } }
    }

    fn bytes_by_columns<M, K, N>(a: &[i8; [M, K]], b: &[i8; [K, N]], c: &mut [i32; [M, N]]) {
        for i in 0..M { for j in 0..N { for k in 0..K {
            c[[i, j]] += a[[i, k]] as i32 * b[[k, j]] as i32;
        } } }
    }

    fn nibbles<T: Float, C: Float, M, K, N>(a: &[T; [M, K]], b: &[u8; [N, K / 2]], scales: &[T; [N, K / 32]], c: &mut [C; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = 0.0f32;
            for k in 0..K {
                let level = (b[[j, k / 2]] >> (4 * (k % 2))) & 15;
                sum += a[[i, k]] as f32 * (level as f32 - 8.0) * scales[[j, k / 32]] as f32;
            }
            c[[i, j]] = sum as C;
        } }
    }

    /// The first sums are kept too where `KEEPS` is 1, and are read crosswise where it is 2.
    fn gated<const KEEPS: usize, M, K>(x: &[bf16; [M, K]], g: &[bf16; [M, K]], u: &[bf16; [M, K]], y: &mut [f32; [M, M]]) {
        let mut gate = [0.0f32; [M, M]];
        by_rows::<bf16, bf16, f32, f32>(x, g, &mut gate);
        for i in 0..M { for j in 0..M {
            let mut up = 0.0f32;
            for k in 0..K { up += x[[i, k]] as f32 * u[[j, k]] as f32; }
            y[[i, j]] = up - if KEEPS == 2 { gate[[j, i]] } else { gate[[i, j]] }.max(0.0);
        } }
        if KEEPS == 1 { y[[0, 0]] = gate[[1, 2]]; }
    }

    fn experts<T: Float, M, K, N, E>(start: &[u32; E + 1], x: &[T; [M, K]], w: &[T; [E, N, K]], y: &mut [f32; [M, N]]) {
        for e in 0..E { for t in start[e] as usize..start[e + 1] as usize { for j in 0..N {
            let mut sum = y[[t, j]] * 2.0;
            for k in 0..K { sum += x[[t, k]] as f32 * w[[e, j, k]] as f32; }
            y[[t, j]] = sum;
        } } }
    }

    fn experts_back<M, K, N, E>(start: &[u32; E + 1], x: &[bf16; [M, K]], dy: &[bf16; [M, N]], dw: &mut [f32; [E, N, K]]) {
        for e in 0..E {
            let (from, to) = (start[e] as usize, start[e + 1] as usize);
            assert!(to <= M);
            for j in 0..N { for k in 0..K {
                let mut sum = 0.0;
                for t in from..to { sum += dy[[t, j]] as f32 * x[[t, k]] as f32; }
                dw[[e, j, k]] = sum;
            } }
        }
    }

    fn shortest<T: Number, M, K, N>(a: &[T; [M, K]], b: &[T; [K, N]], c: &mut [T; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut best = T::MAX;
            for k in 0..K { best = best.min(a[[i, k]] + b[[k, j]]); }
            c[[i, j]] = best;
        } }
    }

    fn distances<M, K, N>(shift: f32, a: &[f32; [M, K]], b: &[f32; [N, K]], c: &mut [f32; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = 0.0;
            for k in 0..K { let gap = a[[i, k]] - b[[j, k]] + shift; sum += gap * gap; }
            c[[i, j]] = sum;
        } }
    }

    /// Skips the terms of the last place, whose left factor the callers make infinite.
    fn all_but_last<M, K, N>(a: &[bf16; [M, K]], b: &[bf16; [N, K]], c: &mut [f32; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = 0.0;
            for k in 0..K { if k + 1 < K || j % 2 == 1 { sum += a[[i, k]] as f32 * b[[j, k]] as f32; } }
            c[[i, j]] = sum;
        } }
    }
}

/// A card on which a block gets several tiles at sizes that the simulator can take: the real one, or
/// one with few multiprocessors.
fn card(device: &Device, like: Target) -> nestrel::Result<Device> {
    match like.gpu().filter(|_| device.cudarc_stream().is_none()) {
        Some(gpu) => Device::simulator_of(&Target::new(Processor::Gpu(Gpu {
            multiprocessors: 2,
            ..gpu.clone()
        }))),
        None => Ok(device.clone()),
    }
}

fn rows(device: &Device, few: usize) -> usize {
    if device.cudarc_stream().is_some() { 100 * few + 1 } else { few }
}

/// Runs `check` under each plan of the last product, which these picks come before. Gives what they were.
fn for_each_plan(
    device: &Device,
    kernel: &Kernel,
    picks: &[usize],
    sizes: &[(&str, usize)],
    check: impl Fn(&Kernel) -> Outcome,
) -> Result<String, Box<dyn std::error::Error>> {
    let mut seen = Vec::new();
    loop {
        let next = kernel.with_picks(&[picks, &[seen.len()]].concat());
        let text = next.explain(device, sizes)?.to_string();
        let plan = text
            .lines()
            .rfind(|line| line.contains("a matrix product"))
            .ok_or(text.clone())?
            .to_string();
        if seen.last() == Some(&plan) {
            return Ok(seen.join("\n"));
        }
        check(&next).map_err(|error| format!("{plan}: {error:?}"))?;
        seen.push(plan);
    }
}

fn same<T: Real>(found: &ArrayD<T>, expected: &ArrayD<f64>) -> Outcome {
    let is_right = |found: T, expected: T| {
        found == expected || [found, expected].iter().all(|it| it.partial_cmp(it).is_none())
    };
    match found.indexed_iter().find(|(at, found)| !is_right(**found, T::of(expected[at]))) {
        Some((at, found)) => Err(format!("{found:?} at {at:?}, and not {}", expected[&at]).into()),
        None => Ok(()),
    }
}

/// Checks a kernel of two matrices, of which the right one has a row for each column if it `is_turned`.
fn multiplies<A: Real, B: Real, C: Real>(
    device: &Device,
    (kernel, picks): (Kernel, &[usize]),
    is_turned: bool,
    [m, k, n]: [usize; 3],
) -> Result<String, Box<dyn std::error::Error>> {
    let (a, b) = (random(&[m, k], 1).mapv(f64::abs), random(&[k, n], 2));
    let expected = product(&a, &b);
    let (a, b) = (
        a.mapv(A::of),
        if is_turned { b.t().as_standard_layout().mapv(B::of) } else { b.mapv(B::of) },
    );
    for_each_plan(device, &kernel, picks, &[("M", m), ("K", k), ("N", n)], |kernel| {
        let mut c = expected.mapv(|_| C::ZERO);
        kernel.call(
            device,
            &mut [Arg::array_dyn(&a), Arg::array_dyn(&b), Arg::array_dyn_mut(&mut c)],
        )?;
        same(&c, &expected)
    })
}

fn has_all(plans: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(plans.contains(word), "no `{word}` in\n{plans}"));
}

fn unpacks<T: Real + Float>(device: &Device) -> Outcome {
    let [m, k, n] = [5, 288, 72];
    let (a, levels, scales) =
        (random(&[m, k], 1), random(&[n, k], 2).mapv(|it| it.min(7.0)), random(&[n, k / 32], 3));
    let b = tabulate(&[n, k / 2], |at| {
        levels[[at[0], 2 * at[1]]] + 8.0 + 16.0 * (levels[[at[0], 2 * at[1] + 1]] + 8.0)
    });
    let expected =
        product(&a, &tabulate(&[k, n], |at| levels[[at[1], at[0]]] * scales[[at[1], at[0] / 32]]));
    let (a, b, scales) = (a.mapv(T::of), b.mapv(u8::of), scales.mapv(T::of));
    let plans = for_each_plan(
        device,
        &nibbles::kernel::<T, T>(),
        &[1],
        &[("M", m), ("K", k), ("N", n)],
        |kernel| {
            let mut c = expected.mapv(|_| T::NAN);
            kernel.call(
                device,
                &mut [
                    Arg::array_dyn(&a),
                    Arg::array_dyn(&b),
                    Arg::array_dyn(&scales),
                    Arg::array_dyn_mut(&mut c),
                ],
            )?;
            same(&c, &expected)
        },
    )?;
    has_all(&plans, &["groups of warps", "by warps", "computed on its way", "packed first"]);
    Ok(())
}

fn serves_experts<T: Real + Float>(device: &Device, start: &[u32], all_plans: bool) -> Outcome {
    let [m, k, n, e] = [230, 24, 104, start.len() - 1];
    let (x, w, before) = (random(&[m, k], 1), random(&[e, n, k], 2), random(&[m, n], 3));
    let mut expected = before.clone();
    for (e, t, j) in (0..e).flat_map(|e| {
        (start[e]..start[e + 1]).flat_map(move |t| (0..n).map(move |j| (e, t as usize, j)))
    }) {
        expected[[t, j]] =
            2.0 * expected[[t, j]] + (0..k).map(|k| x[[t, k]] * w[[e, j, k]]).sum::<f64>();
    }
    let (x, w) = (x.mapv(T::of), w.mapv(T::of));
    let check = |kernel: &Kernel| {
        let mut y = before.mapv(f32::of);
        kernel.call(
            device,
            &mut [
                Arg::array(start),
                Arg::array_dyn(&x),
                Arg::array_dyn(&w),
                Arg::array_dyn_mut(&mut y),
            ],
        )?;
        same(&y, &expected)
    };
    let (kernel, sizes) = (experts::kernel::<T>(), [("M", m), ("K", k), ("N", n), ("E", e)]);
    let picks = forcing(device, &kernel, &sizes)?;
    if all_plans {
        for_each_plan(device, &kernel, &picks, &sizes, check).map(drop)
    } else {
        check(&kernel.with_picks(&picks))
    }
}

/// The fewest picks that make a product of the kernel, whatever is decided before that.
fn forcing(
    device: &Device,
    kernel: &Kernel,
    sizes: &[(&str, usize)],
) -> Result<Vec<usize>, String> {
    let picks = (0..6).map(|before| [vec![0; before], vec![1]].concat());
    let is_product = |picks: &[usize]| {
        kernel.with_picks(picks).explain(device, sizes).is_ok_and(|it| products_in(&it) > 0)
    };
    let decides = |picks: &Vec<usize>| is_product(picks) && !is_product(&vec![0; picks.len()]);
    picks.into_iter().find(decides).ok_or_else(|| format!("{kernel:?} is no product"))
}

device_tests! {
    ["sim", "cuda"]

    fn blocks_take_many_tiles_under_every_plan(device) {
        let (device, kernel) = (&card(device, Target::sm_90())?, by_rows::kernel::<bf16, bf16, f32, bf16>());
        let plans = multiplies::<bf16, bf16, bf16>(device, (kernel, &[1]), true, [rows(device, 530), 72, 88])?;
        if device.target().gpu().is_some_and(|gpu| gpu.arch == 90) {
            has_all(&plans, &["take turns", "share the left", "share the right", "by warps"]);
        }
    }

    fn rows_of_any_alignment(device) {
        let device = &card(device, Target::sm_90())?;
        let plans = multiplies::<f16, f16, f16>(device, (plain::kernel::<f16>(), &[1]), false, [rows(device, 35), 67, 69])?;
        has_all(&plans, &["computed on its way", "packed first"]);
    }

    fn bytes_on_the_tensor_cores(device) {
        let (device, sizes) = (&card(device, Target::sm_90())?, [rows(device, 70), 144, 40]);
        let plans = multiplies::<i8, i8, i32>(device, (by_rows::kernel::<i8, i8, i32, i32>(), &[1]), true, sizes)?;
        has_all(&plans, &["tensor cores by warps"]);
        multiplies::<u8, i8, i32>(device, (by_rows::kernel::<u8, i8, i32, i32>(), &[1]), true, sizes)?;
    }

    fn bytes_that_lie_the_other_way(device) {
        let device = &card(device, Target::sm_90())?;
        multiplies::<i8, i8, i32>(device, (bytes_by_columns::kernel(), &[1]), false, [20, 50, 24])?;
    }

    fn eighths_and_tf32_on_the_tensor_cores(device) {
        let (device, sizes) = (&card(device, Target::sm_90())?, [rows(device, 70), 144, 40]);
        multiplies::<e4m3, e5m2, f16>(device, (by_rows::kernel::<e4m3, e5m2, f32, f16>(), &[1]), true, sizes)?;
        multiplies::<f32, f32, f32>(device, (in_tf32_by_rows::kernel(), &[1]), true, [sizes[0], 44, 40])?;
    }

    fn packed_halves_are_unpacked_on_their_way(device) { unpacks::<f16>(&card(device, Target::sm_90())?)?; }

    fn groups_of_rows_from_data(device) {
        let device = &card(device, Target::sm_90())?;
        serves_experts::<bf16>(device, &[3, 3, 4, 150, 227], true)?;
        serves_experts::<f32>(device, &[0, 65, 65, 230], false)?;
        // Where groups overlap, the later one comes last.
        serves_experts::<bf16>(device, &[0, 100, 40, 120, 120], false)?;
        let zeros = |shape: &[usize]| ArrayD::from_elem(shape, 0.0f32);
        let (x, w, mut y) = (zeros(&[230, 24]), zeros(&[2, 104, 24]), zeros(&[230, 104]));
        let mut args = [Arg::array(&[0u32, 9, 231]), Arg::array_dyn(&x), Arg::array_dyn(&w), Arg::array_dyn_mut(&mut y)];
        let outcome = experts::kernel::<f32>().call(device, &mut args);
        assert_eq!(outcome.err().map(|it| it.kind()), Some(nestrel::ErrorKind::OutOfBounds));
    }

    fn sums_whose_lengths_are_data(device) {
        let (device, start, [m, k, n, e]) = (&card(device, Target::sm_90())?, [0u32, 70, 70, 20, 21], [90, 24, 40, 4]);
        let (x, dy) = (random(&[m, k], 1), random(&[m, n], 2));
        let tokens = |e: usize| start[e] as usize..start[e + 1] as usize;
        let expected = tabulate(&[e, n, k], |at| tokens(at[0]).map(|t| dy[[t, at[1]]] * x[[t, at[2]]]).sum());
        let (x, dy) = (x.mapv(bf16::of), dy.mapv(bf16::of));
        let (kernel, sizes) = (experts_back::kernel(), [("M", m), ("K", k), ("N", n), ("E", e)]);
        let kernel = kernel.with_choices(nestrel_codegen::Choices { exaggeration: 6, ..Default::default() });
        assert_eq!(products_in(&kernel.explain(device, &sizes)?), 1);
        let mut dw = expected.mapv(|_| f32::NAN);
        kernel.call(device, &mut [Arg::array(&start), Arg::array_dyn(&x), Arg::array_dyn(&dy), Arg::array_dyn_mut(&mut dw)])?;
        same(&dw, &expected)?;
    }

    fn products_with_one_left_factor(device) {
        let (device, [m, k]) = (&card(device, Target::sm_90())?, [136, 40]);
        let [x, g, u] = [1, 2, 3].map(|seed| random(&[m, k], seed));
        let [gate, up] = [&g, &u].map(|w| product(&x, &w.t().to_owned()));
        let [x, g, u] = [x, g, u].map(|array| array.mapv(bf16::of));
        for (keeps, kernel) in [gated::kernel::<0>(), gated::kernel::<1>(), gated::kernel::<2>()].iter().enumerate() {
            let mut expected = &up - if keeps == 2 { gate.t() } else { gate.view() }.mapv(|it| it.max(0.0));
            if keeps == 1 { expected[[0, 0]] = gate[[1, 2]]; }
            let kernel = kernel.with_choices(nestrel_codegen::Choices { exaggeration: 5, ..Default::default() });
            let text = kernel.explain(device, &[("M", m), ("K", k)])?.to_string();
            let is_hopper = device.target().gpu().is_some_and(|gpu| gpu.arch == 90);
            assert_eq!(text.contains("2 products at once"), keeps == 0 && is_hopper, "{text}");
            let mut y = expected.mapv(|_| f32::NAN);
            kernel.call(device, &mut [Arg::array_dyn(&x), Arg::array_dyn(&g), Arg::array_dyn(&u), Arg::array_dyn_mut(&mut y)])?;
            same(&y, &expected)?;
        }
    }

    fn other_operations_ignore_what_lies_beyond_the_depth(device) {
        let [m, k, n] = [35, 150, 20];
        let (a, b, sizes) = (random(&[m, k], 1) + 20.0, random(&[k, n], 2), [("M", m), ("K", k), ("N", n)]);
        let least = tabulate(&[m, n], |at| (0..k).map(|k| a[[at[0], k]] + b[[k, at[1]]]).fold(f64::MAX, f64::min));
        super::products::gives::<i32>(device, &super::products::as_product(shortest::kernel::<i32>(), &sizes)?, [&a, &b], &least)?;
        let plans = for_each_plan(device, &shortest::kernel::<f32>(), &[1], &sizes, |kernel| super::products::gives::<f32>(device, kernel, [&a, &b], &least))?;
        has_all(&plans, &[" parts"]);
        let squares = tabulate(&[m, n], |at| (0..k).map(|k| (a[[at[0], k]] - b[[k, at[1]]] + 3.0).powi(2)).sum());
        let (a, b, mut c) = (a.mapv(f32::of), b.t().as_standard_layout().mapv(f32::of), squares.mapv(|_| f32::NAN));
        let kernel = super::products::as_product(distances::kernel(), &sizes)?;
        kernel.call(device, &mut [Arg::scalar(3.0f32), Arg::array_dyn(&a), Arg::array_dyn(&b), Arg::array_dyn_mut(&mut c)])?;
        same(&c, &squares)?;
    }

    fn a_skipped_infinity_stays_out_of_a_sum_in_parts(device) {
        let [m, k, n] = [9, 1040, 8];
        let (mut a, b) = (random(&[m, k], 1), random(&[n, k], 2));
        a[[4, k - 1]] = f64::INFINITY;
        let expected = tabulate(&[m, n], |at| (0..k - 1 + at[1] % 2).map(|k| a[[at[0], k]] * b[[at[1], k]]).sum());
        let (a, b) = (a.mapv(bf16::of), b.mapv(bf16::of));
        let plans = for_each_plan(device, &all_but_last::kernel(), &[1], &[("M", m), ("K", k), ("N", n)], |kernel| {
            let mut c = expected.mapv(|_| 7.0f32);
            kernel.call(device, &mut [Arg::array_dyn(&a), Arg::array_dyn(&b), Arg::array_dyn_mut(&mut c)])?;
            same(&c, &expected)
        })?;
        has_all(&plans, &[" parts"]);
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn saved_code_picks_a_plan_for_each_call(device) {
        let kernel = by_rows::kernel::<f16, f16, f32, f32>();
        let code = kernel.compile_for(device.target(), &[&[("M", 40), ("K", 64), ("N", 24)]])?;
        device.load_bytes(&code.to_bytes())?;
        for [m, k, n] in [[40, 64, 24], [1, 2056, 16], [300, 8, 264], [9, 7, 5]] {
            let (a, b) = (random(&[m, k], 1), random(&[n, k], 2));
            let (expected, mut c) = (product(&a, &b.t().to_owned()), ArrayD::from_elem(vec![m, n], f32::NAN));
            kernel.call(device, &mut [Arg::array_dyn(&a.mapv(f16::of)), Arg::array_dyn(&b.mapv(f16::of)), Arg::array_dyn_mut(&mut c)])?;
            same(&c, &expected)?;
        }
        assert!(kernel.compile_for(device.target(), &[&[("Q", 1)]]).is_err());
    }
}

host_tests! {
    fn older_cards_have_room_for_every_plan() {
        for target in [Target::sm_80(), Target::sm_86()] {
            let device = &card(&Device::simulator(), target)?;
            multiplies::<bf16, bf16, f32>(device, (by_rows::kernel::<bf16, bf16, f32, f32>(), &[1]), true, [70, 136, 40])?;
            multiplies::<e4m3, e4m3, f32>(device, (by_rows::kernel::<e4m3, e4m3, f32, f32>(), &[1]), true, [20, 48, 24])?;
        }
    }

    /// A sum that ends as `f32` keeps that accuracy.
    fn factors_lose_bits_only_where_the_sum_does() {
        let large = [("M", 2048), ("K", 2048), ("N", 2048)];
        let ptx = |kernel: Kernel| kernel.emit(&Target::sm_90(), &large, Stage::Ptx).map(|it| String::from_utf8_lossy(&it).into_owned());
        assert!(ptx(by_rows::kernel::<e4m3, e4m3, f32, bf16>())?.contains("f32.e4m3.e4m3"));
        assert!(ptx(by_rows::kernel::<e4m3, e4m3, f32, f32>())?.contains("f32.bf16.bf16"));
        assert!(ptx(by_rows::kernel::<i8, i8, i32, i32>())?.contains("s32.s8.s8"));
        let is_rounded = |kernel: Kernel| on_gpu(&kernel, &large).map(|it| it.to_string().contains("product on the tensor cores"));
        assert!(is_rounded(nibbles::kernel::<bf16, bf16>())? && is_rounded(by_rows::kernel::<bf16, f32, f32, bf16>())?);
        for kernel in [nibbles::kernel::<bf16, f32>(), nibbles::kernel::<bf16, f16>(), by_rows::kernel::<f16, f32, f32, f16>()] {
            assert!(!is_rounded(kernel)?);
        }
    }
}
