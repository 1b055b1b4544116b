//! The methods of slices, temporaries, and references that change.

use std::cmp::Reverse;
use std::mem::{self, swap};

use super::{LENGTHS, floats, integers, made};

twins! {
    pub fn median_of_nine(x: &[i32], out: &mut [i32]) {
        for (o, w) in out.iter_mut().zip(x.windows(9)) {
            let mut near: [i32; 9] = w.try_into().unwrap();
            near.sort_unstable();
            *o = near[4];
        }
    }

    pub fn sorted(x: &mut [i32], bytes: &mut [u8], wide: &mut [u64]) {
        x.sort_unstable();
        bytes.sort();
        wide.sort();
    }

    pub fn sorted_by(x: &mut [f32], pairs: &mut [(i8, u32)], others: &mut [(i8, u32)]) {
        x.sort_by(|a, b| b.total_cmp(a));
        pairs.sort_by_key(|p| p.0);
        others.sort_by_key(|p| Reverse(p.0 / 4));
    }

    pub fn ranks(x: &[f32], out: &mut [usize]) -> f32 {
        let mut order: Vec<usize> = (0..x.len()).collect();
        order.sort_by(|&a, &b| x[a].partial_cmp(&x[b]).unwrap());
        for (rank, &i) in order.iter().enumerate() {
            out[i] = rank;
        }
        let mut copy = x.to_vec();
        if copy.is_empty() { 0.0 } else { *copy.select_nth_unstable_by(x.len() / 2, f32::total_cmp).1 }
    }

    pub fn look_up(table: &[i32], keys: &[i32], out: &mut [i32]) {
        for (o, key) in out.iter_mut().zip(keys) {
            *o = match table.binary_search(key) {
                Ok(at) => table[at] + 1000 * table.partition_point(|v| v < key) as i32,
                Err(at) => -(at as i32),
            };
        }
    }

    pub fn shuffle(x: &mut [i32]) -> bool {
        let middle = x.len() / 2;
        let (left, right) = x.split_at_mut(middle);
        left.reverse();
        for (a, b) in left.iter_mut().zip(right.iter_mut()) {
            swap(a, b);
        }
        x.rotate_left(middle / 3);
        if let [first, .., last] = x {
            *first = mem::replace(last, 99) + mem::take(first);
        }
        x.copy_within(..middle, middle / 2);
        x.contains(&99) && x.get(3) != x.last() || x[..middle] == x[middle..]
    }

    pub fn edit_distance(a: &[i32], b: &[i32]) -> usize {
        let mut previous: Vec<usize> = (0..=b.len()).collect();
        let mut current = vec![0; b.len() + 1];
        for (i, x) in a.iter().enumerate() {
            current[0] = i + 1;
            for (j, y) in b.iter().enumerate() {
                current[j + 1] = (previous[j] + usize::from(x % 3 != y % 3)).min(previous[j + 1] + 1).min(current[j] + 1);
            }
            mem::swap(&mut previous, &mut current);
        }
        previous[b.len()]
    }

    pub fn paths(n: usize) -> u32 {
        let mut ways = vec![vec![1u32; n + 1]; 4];
        for i in 1..ways.len() {
            for j in 1..ways[i].len() {
                ways[i][j] = ways[i - 1][j] + ways[i][j - 1];
            }
        }
        *ways.last().unwrap().last().unwrap()
    }

    pub fn relax(a: &mut [f32], b: &mut [f32], steps: usize) {
        for t in 0..steps {
            let (from, to) = if t % 2 == 0 { (&*a, &mut *b) } else { (&*b, &mut *a) };
            for i in 1..from.len().saturating_sub(1) {
                to[i] = (from[i - 1] + from[i + 1]) / 2.0;
            }
        }
    }

    pub fn merge(a: &[i32], b: &[i32], out: &mut [i32]) {
        let (mut a, mut b) = (a, b);
        for o in out {
            let from = if b.is_empty() || a.first().is_some_and(|x| *x <= b[0]) { &mut a } else { &mut b };
            let [first, rest @ ..] = *from else { return };
            *o = *first;
            *from = rest;
        }
    }

    pub fn longer_side(a: &[i32], b: &[i32]) -> i32 {
        let (mut long, mut short) = (a, b);
        if long.len() < short.len() {
            swap(&mut long, &mut short);
        }
        let mut total = long.iter().sum::<i32>() * 2;
        while let Some((head, tail)) = short.split_first() {
            total -= head;
            short = tail;
        }
        for side in [a, b] {
            total += side.len() as i32;
        }
        total
    }

    pub fn words(bytes: &[u8], out: &mut [u32]) {
        for (o, four) in out.iter_mut().zip(bytes.chunks_exact(4)) {
            let word = u32::from_le_bytes(four.try_into().unwrap());
            *o = word ^ word.to_be_bytes()[0] as u32 ^ u8::try_from(word % 300).map_or(7, u32::from);
        }
    }
}

device_tests! {
    fn sorting(device) {
        for n in [0, 1, 7, 64, 65, 333] {
            let (x, y) = (integers(1, n), floats(2, n));
            let pairs = made(3, n, |it| (it.next_u32() as i8 / 8, it.next_u32()));
            agree!(device: median_of_nine(x, {x}));
            agree!(device: sorted({x}, {made(4, n, |it| it.next_u32() as u8)}, {made(5, n, |it| it.next_u64())}));
            agree!(device: sorted_by({y}, {pairs}, {pairs}));
            agree!(device: ranks(y, {vec![0; n]}));
        }
    }

    fn searching_and_moving(device) {
        for n in LENGTHS {
            let (mut table, keys, bytes) = (integers(6, n), integers(7, 30), made(8, n, |it| it.next_u32() as u8));
            agree!(device: shuffle({table}));
            table.sort();
            agree!(device: look_up(table, keys, {keys}));
            agree!(device: words(bytes, {vec![0; 40]}));
        }
    }

    fn temporaries(device) {
        for n in [0, 1, 7, 40] {
            let (a, b) = (integers(9, n), integers(10, 23));
            agree!(device: edit_distance(a, b));
            agree!(device: paths([n]));
        }
    }

    fn references_that_change(device) {
        for n in LENGTHS {
            let (mut a, mut b, x) = (integers(11, n), integers(12, 23), floats(13, n));
            agree!(device: close relax({x}, {x}, [5]));
            agree!(device: longer_side(a, b));
            [&mut a, &mut b].into_iter().for_each(|it| it.sort());
            agree!(device: merge(a, b, {vec![0; 60]}));
        }
    }
}
