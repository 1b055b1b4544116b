//! Ordinary Rust gets the schedules of loops over indices, and what makes it fast keeps it right.

use nestrel::{Device, ErrorKind, Kernel, Stage, Target};

use super::{floats, made};
use crate::compiler::programs::kernels::{ordinary, sparse};

ordinary! {
    {}
    kernels {
        pub fn scatter(keys: &[u32], next: &mut [u32; 64], sorted: &mut [u32], order: &mut [u16]) {
            for (i, &key) in keys.iter().enumerate() {
                let place = next[key as usize % 64] as usize;
                (sorted[place], order[place]) = (key, i as u16);
                next[key as usize % 64] += 1;
            }
        }

        pub fn place(keys: &[u32], next: &mut [usize], sorted: &mut [u32]) {
            for &key in keys {
                sorted[next[key as usize]] = key;
                next[key as usize] += 1;
            }
        }

        /// Not every event stores, so that some slots would stay empty.
        pub fn scatter_some(keys: &[u32], next: &mut [u32; 64], sorted: &mut [u32]) {
            for &key in keys {
                if key & 64 != 0 {
                    sorted[next[key as usize % 64] as usize] = key;
                }
                next[key as usize % 64] += 1;
            }
        }

        pub fn sort_pairs(pairs: &mut [(i16, f32)]) {
            pairs.sort_by_key(|it| it.0);
        }

        pub fn roots(x: &[f32], out: &mut [(f32, f32, u32)]) {
            for (out, &start) in out.iter_mut().zip(x) {
                let (mut best, mut at, mut total) = (9.0, 0, 0.0f32);
                for (i, &v) in x.iter().enumerate() {
                    let square = v * start;
                    let root = if square < 0.0 { None } else { Some(square.sqrt() - v) };
                    if let Some(root) = root && root < best {
                        (best, at) = (root, i as u32);
                    }
                    // This root is used whatever the condition.
                    let always = v.sqrt();
                    total = 0.5 * total.abs() + if v > 0.0 { always } else { 1.0 } - always.max(0.25);
                }
                *out = (best, total, at);
            }
        }
    }
}

nestrel::gpu_kernel! {
    #[fast_math]
    fn inverse_roots(x: &[f32], out: &mut [[f32; 2]]) {
        for (out, x) in out.iter_mut().zip(x) {
            *out = [3.0 / (x + 0.25).sqrt(), 1.0 / (x + 1e-42).sqrt()];
        }
    }
}

const EVENTS: usize = 300_007;

fn keys_and_starts() -> (Vec<u32>, [u32; 64]) {
    let keys = made(1, EVENTS, |random| random.next_u32() >> random.below(32));
    let below = |bin| keys.iter().filter(|&&key| key as usize % 64 < bin).count() as u32;
    let starts = std::array::from_fn(below);
    (keys, starts)
}

fn launches(kernel: Kernel, sizes: &[(&str, usize)]) -> nestrel::Result<Vec<String>> {
    let text = kernel.explain(&Device::simulator(), sizes)?.to_string();
    let lines = text.lines().filter(|it| it.contains(" blocks of "));
    Ok(lines.filter_map(|it| Some(it.split_once("`: ")?.1.to_owned())).collect())
}

host_tests! {
    fn iterators_get_the_launches_of_indices() {
        let (rows, entries) = (1 << 20, 24_000_000);
        let lengths = [("start.len()", rows + 1), ("column.len()", entries), ("value.len()", entries), ("x.len()", rows), ("y.len()", rows)];
        let by_index = launches(sparse::spmv::kernel::<f32>(), &[("M", rows), ("N", rows), ("E", entries)])?;
        assert_eq!(launches(ordinary::spmv::kernel(), &lengths)?, by_index);

        let lengths = [("bodies.len()", 16_384), ("acceleration.len()", 16_384)];
        let by_index = launches(ordinary::nbody_by_index::kernel(), &[("N", 16_384)])?;
        assert_eq!(launches(ordinary::nbody::kernel(), &lengths)?, by_index);
        let ptx = String::from_utf8(ordinary::nbody::kernel().emit(&Target::sm_90(), &lengths, Stage::Ptx)?)?;
        assert!(ptx.contains("ld.global.nc.v4") && ptx.contains("rsqrt.approx.ftz"));
    }

    fn a_root_that_may_be_subnormal_stays_exact() {
        let lengths = [("x.len()", 1), ("out.len()", 1)];
        let ptx = String::from_utf8(inverse_roots::kernel().emit(&Target::sm_90(), &lengths, Stage::Ptx)?)?;
        assert_eq!(ptx.matches("rsqrt.approx.ftz").count(), 1);
    }

    fn records_are_sorted_in_parallel() {
        let explanation = kernel::sort_pairs::kernel().explain(&Device::simulator(), &[("pairs.len()", 1 << 22)])?;
        assert!(explanation.serial_loops().is_empty(), "{explanation}");
    }

    fn only_stores_of_every_event_are_staged() {
        let lengths = [("keys.len()", EVENTS), ("sorted.len()", EVENTS), ("order.len()", EVENTS)];
        let is_staged = |all: Vec<String>| all.iter().any(|it| it.contains("`sorted` in shared memory"));
        assert!(is_staged(launches(kernel::scatter::kernel(), &lengths)?));
        assert!(!is_staged(launches(kernel::scatter_some::kernel(), &lengths[..2])?));
    }
}

device_tests! {
    fn stores_that_follow_a_count_keep_their_order(device) {
        let ((keys, starts), sorted, order) = (keys_and_starts(), vec![0; EVENTS], vec![0; EVENTS]);
        agree!(device: scatter(keys, {starts}, {sorted}, {order}));
        agree!(device: scatter_some(keys, {starts}, {sorted}));
        // All the keys count through the same places.
        agree!(device: scatter(keys, {[0u32; 64]}, {sorted}, {order}));
    }

    fn stores_are_staged_for_any_number_of_keys(device) {
        for bins in [17, 300, 1000] {
            let keys = made(bins.into(), EVENTS, |random| random.below(bins));
            let starts = Vec::from_iter((0..bins).map(|bin| keys.iter().filter(|&&key| key < bin).count()));
            agree!(device: place(keys, {starts}, {vec![0; EVENTS]}));
        }
    }

    fn a_count_past_the_end_is_an_error(device) {
        let (keys, mut starts) = keys_and_starts();
        starts[63] += 1;
        let outcome = kernel::scatter(device, &keys, &mut starts, &mut vec![0; EVENTS], &mut vec![0; EVENTS]);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfBounds);
    }

    fn a_long_sort_is_right(device) {
        let (mut keys, mut sorted) = (keys_and_starts().0, vec![0; EVENTS]);
        ordinary::sort(device, &keys, &mut sorted)?;
        keys.sort_unstable();
        assert!(sorted == keys);
        let pairs = made(2, 5000, |random| (random.below(999) as i16 - 500, random.next_f32()));
        agree!(device: sort_pairs({pairs}));
    }

    fn guarded_roots_are_right(device) {
        for n in [1, 3, 4, 151] {
            agree!(device: close roots((floats(3, n)), {vec![(0.0, 0.0, 0); n]}));
        }
        let mut out = [[0.0; 2]; 2];
        inverse_roots(device, &[2.0, 3.75], &mut out)?;
        let expected = [[2.0, 2f32.sqrt().recip()], [1.5, 3.75f32.sqrt().recip()]];
        super::close("inverse_roots", &format!("{out:?}"), &format!("{expected:?}"));
    }
}
