//! Folds and ranks by key, against the same text as plain Rust.

use nestrel::prelude::*;

use super::{numbers, on_gpu};
use crate::runtime::refused;

both! {
    pub fn statistics(key: &[u32], x: &[f32], sum: &mut [f32], least: &mut [f32], count: &mut [u8]) {
        for i in 0..key.len() {
            let k = key[i] as usize;
            sum[k] += x[i];
            least[k] = least[k].min(x[i]);
            count[k] = count[k].wrapping_add(1);
        }
    }

    pub fn nearest(key: &[u32], x: &[f32], depth: &mut [f32], id: &mut [u32]) {
        for i in 0..key.len() {
            let k = key[i] as usize;
            if x[i] < depth[k] {
                (depth[k], id[k]) = (x[i], i as u32);
            }
        }
    }

    pub fn bounds(key: &[u32], x: &[f32], first_least: &mut [f32], last_least: &mut [f32], first_most: &mut [f32]) {
        for i in 0..key.len() {
            let k = key[i] as usize;
            if x[i] < first_least[k] {
                first_least[k] = x[i];
            }
            if x[i] <= last_least[k] {
                last_least[k] = x[i];
            }
            if -x[i] > first_most[k] {
                first_most[k] = -x[i];
            }
        }
    }

    pub fn nearest_skipping(key: &[u32], x: &[f32], depth: &mut [f32], id: &mut [u32]) {
        for i in 0..key.len() {
            let k = key[i] as usize;
            if x[i] >= depth[k] {
                continue;
            }
            (depth[k], id[k]) = (x[i], i as u32);
        }
    }

    pub fn farthest_of_spans(key: &[u32], x: &[f32], depth: &mut [f64], id: &mut [u32]) {
        for i in 0..key.len() {
            for k in key[i] as usize..(key[i] as usize + i % 3).min(depth.len()) {
                if x[i] as f64 >= depth[k] {
                    (depth[k], id[k]) = (x[i] as f64, i as u32);
                }
            }
        }
    }

    pub fn keyed_by_a_countdown(x: &[u32], bins: &mut [u32]) {
        let mut left = 3u32;
        for _ in 0..3000 {
            let before = left;
            for j in 0..x.len() {
                left = before.wrapping_sub(1);
                bins[before as usize % 16] += x[j];
            }
        }
    }

    pub fn tally(key: &[u32], count: &mut [usize]) {
        for i in 0..key.len() {
            count[key[i] as usize] += 1;
        }
    }

    pub fn place(key: &[u32], next: &mut [usize], out: &mut [u32]) {
        for i in 0..key.len() {
            let k = key[i] as usize;
            out[next[k]] = i as u32;
            next[k] += 1;
        }
    }

    pub fn cells(key: &[u32], count: &mut [u32], members: &mut [[u32; 40]]) {
        for i in 0..key.len() {
            if i % 5 != 0 {
                let k = key[i] as usize;
                members[k][count[k] as usize] = i as u32;
                count[k] += 1;
            }
        }
    }

    pub fn both_ends(key: &[u32], degree: &mut [u32], ranks: &mut [[u32; 2]]) {
        for i in 0..ranks.len() {
            let (u, v) = (key[i] as usize, key[key.len() - 1 - i] as usize);
            ranks[i][0] = degree[u];
            degree[u] += 1;
            ranks[i][1] = degree[v];
            degree[v] += 1;
        }
    }

    pub fn chains(key: &[u32], head: &mut [u32], next: &mut [u32]) {
        for i in 0..key.len() {
            next[i] = head[key[i] as usize];
            head[key[i] as usize] = i as u32;
        }
    }

    pub fn balances(key: &[u32], x: &[f32], total: &mut [f32], after: &mut [f32]) {
        for i in 0..key.len() {
            total[key[i] as usize] += x[i];
            after[i] = total[key[i] as usize];
        }
    }

    pub fn partition(x: &[f32], out: &mut [f32]) -> usize {
        let (mut low, mut high) = (0, out.len());
        for i in 0..x.len() {
            if x[i] < 1.0 {
                out[low] = x[i];
                low += 1;
            } else {
                high -= 1;
                out[high] = x[i];
            }
        }
        low
    }
}

/// The kernels that the net mutates.
pub fn all() -> Vec<Kernel> {
    macro_rules! kernels {
        ($($name:ident),+) => { vec![$($name::kernel()),+] };
    }
    kernels![
        statistics,
        nearest,
        bounds,
        nearest_skipping,
        farthest_of_spans,
        place,
        cells,
        both_ends,
        chains,
        balances,
        partition
    ]
}

const LONG: usize = 9001;

/// With each number of bins: keys that are spread, one hot key, and keys that all differ.
fn key_sets(length: usize) -> Vec<(usize, Vec<u32>)> {
    let spread =
        |bins: usize| (bins, Vec::from_iter((0..length).map(|i| (i * i / 7 % bins) as u32)));
    vec![
        spread(300),
        spread(5000),
        (300, vec![299; length]),
        (length, (0..length as u32).rev().collect()),
    ]
}

/// Calls a kernel and its twin, each on copies of the outputs, and compares their bits.
macro_rules! same {
    ($device:ident, $name:ident($($arg:expr),*; $($output:ident = $start:expr),+)) => {{
        let [found, expected] = [true, false].map(|is_ours| {
            let ($(mut $output,)+) = ($($start,)+);
            let result = match is_ours {
                true => same!(@call $name($device; $($arg),*; $($output),+))?,
                false => same!(@plain $name($($arg),*; $($output),+)),
            };
            Ok::<_, nestrel::Error>(format!("{:?}", (result, $($output),+)))
        });
        assert!(found? == expected?, stringify!($name));
    }};
    (@call $name:ident($device:ident; $($arg:expr),*; $($output:ident),+)) => { $name($device, $($arg,)* $(&mut $output),+) };
    (@plain $name:ident($($arg:expr),*; $($output:ident),+)) => { plain::$name($($arg,)* $(&mut $output),+) };
}

device_tests! {
    fn several_folds_by_one_key(device) {
        for (bins, key) in key_sets(LONG) {
            same!(device, statistics(&key, &numbers(LONG, 1); sum = vec![1.0; bins], least = vec![f32::NAN; bins], count = vec![200; bins]));
        }
    }

    fn best_values_keep_their_ties_zeros_and_nans(device) {
        let mut x = Vec::from_iter(numbers(LONG, 2).iter().enumerate().map(|(i, x)| if i % 2 == 0 && *x == 0.0 { -0.0 } else { x.abs() }));
        for (round, (bins, key)) in key_sets(LONG).into_iter().enumerate() {
            x[LONG - 50] = if round % 2 == 0 { f32::NAN } else { 1.0 };
            let start = Vec::from_iter((0..bins).map(|k| [5.0, 0.0, f32::NAN, 9.0][k % 4]));
            same!(device, nearest(&key, &x; depth = start.clone(), id = vec![0; bins]));
            same!(device, bounds(&key, &x; first = start.clone(), last = start.clone(), most = Vec::from_iter(start.iter().map(|it| -it))));
            same!(device, nearest_skipping(&key, &x; depth = start.clone(), id = vec![0; bins]));
            same!(device, farthest_of_spans(&key, &x; depth = vec![3.0; bins], id = vec![0; bins]));
        }
    }

    fn ranks(device) {
        let length = if *device.target() == *Device::cpu().target() { 30 * LONG } else { LONG };
        for (bins, key) in key_sets(length) {
            let mut starts = vec![0; bins + 1];
            key.iter().for_each(|&k| starts[k as usize + 1] += 1);
            (0..bins).for_each(|k| starts[k + 1] += starts[k]);
            same!(device, place(&key; next = starts[..bins].to_vec(), out = vec![0; length]));
            // Where the buckets overlap, the last store counts.
            same!(device, place(&key; next = vec![0; bins], out = vec![0; length]));
            same!(device, both_ends(&key; degree = vec![u32::MAX - 3_000_000; bins], ranks = vec![[0; 2]; length]));
        }
        for bins in [400, 4000] {
            let key = Vec::from_iter((0..LONG).map(|i| (i * 7919 % bins) as u32));
            same!(device, cells(&key; count = vec![1; bins], members = vec![[0; 40]; bins]));
        }
    }

    fn many_keys_are_placed_chunk_by_chunk(device) {
        let length = 600_001usize;
        let key = Vec::from_iter((0..length).map(|i| (i * i / 7 % 100) as u32));
        same!(device, place(&key; next = Vec::from_iter((0..100).map(|k| k * 50_000)), out = vec![0; 5_000_000]));
    }

    fn what_a_key_held_before(device) {
        for (bins, key) in key_sets(LONG) {
            same!(device, chains(&key; head = vec![u32::MAX; bins], next = vec![0; LONG]));
            same!(device, balances(&key, &numbers(LONG, 3); total = vec![2.0; bins], after = vec![0.0; LONG]));
        }
    }

    fn two_cursors(device) {
        for room in [70_001, 60_000] {
            same!(device, partition(&numbers(70_001, 4); out = vec![0.0; room]));
        }
    }

    fn a_count_overflows_where_it_would_in_order(device) {
        for bins in [10, 20_000] {
            let key = Vec::from_iter((0..60_000).map(|i| (i % bins) as u32));
            let full = usize::MAX - key.len() / bins;
            same!(device, tally(&key; count = vec![full; bins]));
            refused(tally(device, &key, &mut vec![full + 1; bins]), ErrorKind::Arithmetic, &["overflow"]);
        }
    }

    fn a_fold_of_an_inner_loop_is_none_of_the_outer(device) {
        same!(device, keyed_by_a_countdown(&[1, 2, 3, 4, 5, 6, 7, 8, 9]; bins = vec![0; 16]));
    }

    fn bad_keys_and_full_cells_are_faults(device) {
        for bins in [400, 4000] {
            let mut key = Vec::from_iter((0..LONG).map(|i| (i % bins) as u32));
            key[5001] = 77_777;
            let call = |key: &Vec<u32>| cells(device, key, &mut vec![0; bins], &mut vec![[0; 40]; bins]);
            refused(call(&key), ErrorKind::OutOfBounds, &["index 77777"]);
            refused(call(&vec![3; LONG]), ErrorKind::OutOfBounds, &["`members`"]);
            refused(chains(device, &key, &mut vec![0; bins], &mut vec![0; LONG]), ErrorKind::OutOfBounds, &["index 77777"]);
            refused(nearest(device, &key, &numbers(LONG, 1), &mut vec![0.0; bins], &mut vec![0; bins]), ErrorKind::OutOfBounds, &["index 77777"]);
        }
        let (key, x) = (Vec::from_iter((0..LONG as u32).map(|i| i % 10)), vec![1.0; LONG]);
        let mut depth = [2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 0.0, 0.0];
        nearest(device, &key, &x, &mut depth, &mut [0; 8])?;
        refused(nearest(device, &key, &x, &mut [2.0; 10], &mut [0; 9]), ErrorKind::OutOfBounds, &["index 9", "`id`"]);
    }
}

host_tests! {
    fn none_is_left_to_one_thread() {
        for kernel in all() {
            for bins in [300, 1 << 20] {
                let size = |(at, (name, _))| (name, if at == 0 { 1 << 20 } else { bins });
                let explanation = on_gpu(&kernel, &Vec::from_iter(kernel.program()?.signature.integers().enumerate().map(size)))?;
                assert!(explanation.parallel_share() > 0.9, "{explanation}");
            }
        }
    }
}
