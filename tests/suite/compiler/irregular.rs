//! Ragged rows, wavefronts of tiles and other loops whose order depends on data, against the same text as plain Rust.

use nestrel::Arg;
use nestrel::prelude::*;
use nestrel_codegen::Choices;

use super::{numbers, on_gpu};
use crate::runtime::refused;

both! {
    pub fn row_sums(start: &[u32], column: &[u32], x: &[f32], y: &mut [f32]) {
        for i in 0..y.len() {
            let mut sum = 0.0;
            for e in start[i] as usize..start[i + 1] as usize {
                sum += x[column[e] as usize];
            }
            y[i] = sum;
        }
    }

    pub fn owners(start: &[u32], owner: &mut [u32]) {
        for i in 0..start.len() - 1 {
            if i % 7 != 3 {
                for e in start[i] as usize..start[i + 1] as usize {
                    owner[e] += i as u32;
                }
            }
        }
    }

    pub fn longest_common(a: &[u8], b: &[u8; 200], table: &mut [[u16; 201]]) {
        for i in 0..a.len() {
            for j in 0..200 {
                table[i + 1][j + 1] = if a[i] == b[j] { table[i][j] + 1 } else { table[i][j + 1].max(table[i + 1][j]) };
            }
        }
    }

    pub fn sweep_back(cost: &[[i32; 150]], best: &mut [[i32; 150]]) {
        for j in (1..149).rev() {
            for i in (1..cost.len() - 1).rev() {
                let through = best[i + 1][j].min(best[i][j + 1]).min(best[i - 1][j] + 5) + cost[i][j];
                if through < best[i][j] {
                    best[i][j] = through;
                }
            }
        }
    }

    pub fn settle(x: &mut [f32], change: &mut [f32]) -> u32 {
        let (mut rounds, mut top) = (0, 100.0f32);
        while top > 1.0 {
            for i in 0..x.len() {
                change[i] = (x[i] - x[(i + 77) % x.len()]).max(0.0);
            }
            top = 0.0;
            for i in 0..x.len() {
                x[i] -= change[i].min(3.0);
                top = top.max(change[i]);
            }
            x[rounds as usize] = 0.0;
            rounds += 1;
            top -= rounds as f32;
        }
        rounds
    }

    pub fn best_five(x: &[[f32; 5000]], best: &mut [[f32; 5]]) {
        for i in 0..x.len() {
            for j in 0..5000 {
                if x[i][j] > best[i][4] {
                    let mut at = 4;
                    while at > 0 && best[i][at - 1] < x[i][j] {
                        best[i][at] = best[i][at - 1];
                        at -= 1;
                    }
                    best[i][at] = x[i][j];
                }
            }
        }
    }

    pub fn exchange(mask: usize, factor: usize, x: &mut [[f32; 256]]) {
        for b in 0..x.len() {
            for i in 0..256usize {
                let j = (i.wrapping_mul(factor) ^ mask) & 255;
                if i < j {
                    x[b].swap(i, j);
                }
            }
        }
    }
}

/// The kernels that the net mutates.
pub fn all() -> Vec<Kernel> {
    vec![
        row_sums::kernel(),
        owners::kernel(),
        longest_common::kernel(),
        sweep_back::kernel(),
        settle::kernel(),
        best_five::kernel(),
        exchange::kernel(),
    ]
}

/// Rows that are mostly short, with some of every length up to 5,000.
fn starts(rows: usize) -> Vec<u32> {
    let length =
        |i: usize| if i % 1000 == 999 { 5000 } else { (3000 / (i * 7919 % 1013 + 1)) as u32 - 2 };
    (0..=rows).scan(0, |end, i| Some(std::mem::replace(end, *end + length(i)))).collect()
}

device_tests! {
    fn ragged_rows(device) {
        let start = starts(5000);
        let (entries, x) = (start[5000] as usize, numbers(100, 1));
        let column = Vec::from_iter((0..entries as u32).map(|e| e * 31 % 100));
        let mut expected = vec![0.0; 5000];
        plain::row_sums(&start, &column, &x, &mut expected);
        for way in 0..3 {
            let (kernel, mut y) = (row_sums::kernel().with_choices(Choices::starting(&[way])), vec![0.0f32; 5000]);
            kernel.call(device, &mut [Arg::array(&start), Arg::array(&column), Arg::array(&x), Arg::array_mut(&mut y)])?;
            assert!(y == expected, "{way}");
        }
        let (mut found, mut expected) = (vec![1; entries], vec![1; entries]);
        owners(device, &start, &mut found)?;
        plain::owners(&start, &mut expected);
        assert!(found == expected);
    }

    fn bad_offsets_are_faults(device) {
        let mut start = starts(5000);
        let column = vec![0; start[5000] as usize];
        start[2500] = u32::MAX;
        refused(row_sums(device, &start, &column, &[1.0], &mut vec![0.0; 5000]), ErrorKind::OutOfBounds, &["`column`"]);
    }

    fn rows_may_overlap(device) {
        let start = Vec::from_iter((0..=400).map(|i| if i % 2 == 0 { i } else { 30_000 - i }));
        let (column, x) = (Vec::from_iter((0..30_000).map(|e| e % 100)), numbers(100, 1));
        let (mut found, mut expected) = (vec![0.0f32; 400], vec![0.0; 400]);
        row_sums(device, &start, &column, &x, &mut found)?;
        plain::row_sums(&start, &column, &x, &mut expected);
        assert!(found == expected);
    }

    fn a_while_around_kernels(device) {
        let (mut found, mut expected) = (numbers(60_000, 1), numbers(60_000, 1));
        let rounds = settle(device, &mut found, &mut vec![0.0; 60_000])?;
        assert!(rounds == plain::settle(&mut expected, &mut vec![0.0; 60_000]) && rounds > 3 && found == expected);
    }

    fn the_best_few_of_rising_and_of_mixed_rows(device) {
        let x = Vec::from_iter((0..15_000).map(|at| if at < 300 { at as f32 } else { (at * 7919 % 10_007) as f32 }));
        let (mut found, mut expected) = ([[0.0; 5]; 3], [[0.0; 5]; 3]);
        best_five(device, x.as_chunks::<5000>().0, &mut found)?;
        plain::best_five(x.as_chunks().0, &mut expected);
        assert_eq!(found, expected);
    }

    /// Only with a factor of one is the permutation its own inverse.
    fn swaps_that_meet_keep_their_order(device) {
        for factor in [1, 3, 0] {
            let mut found = Vec::from_iter((0..5).map(|b| std::array::from_fn(|i| (b * 256 + i) as f32)));
            let mut expected = found.clone();
            exchange(device, 0x5a, factor, &mut found)?;
            plain::exchange(0x5a, factor, &mut expected);
            assert!(found == expected, "{factor}");
        }
    }

    fn wavefronts_of_tiles(device) {
        let letters = |count, seed| Vec::from_iter(numbers(count, seed).iter().map(|it| it.abs() as u8));
        for rows in [256, 301] {
            let (a, b) = (letters(rows, 1), <[u8; 200]>::try_from(letters(200, 2)).unwrap());
            let (mut found, mut expected) = (vec![[1; 201]; rows + 1], vec![[1; 201]; rows + 1]);
            longest_common(device, &a, &b, &mut found)?;
            plain::longest_common(&a, &b, &mut expected);
            assert!(found == expected);

            let cost = Vec::from_iter(letters(rows * 150, 3).as_chunks::<150>().0.iter().map(|row| row.map(i32::from)));
            let mut found = Vec::from_iter(cost.iter().map(|row| row.map(|it| it * it * 9)));
            let mut expected = found.clone();
            sweep_back(device, &cost, &mut found)?;
            plain::sweep_back(&cost, &mut expected);
            assert!(found == expected);
        }
    }
}

host_tests! {
    fn each_form_is_taken() {
        for (kernel, words) in [(row_sums::kernel(), "each long one"), (longest_common::kernel(), "`table` in shared"), (sweep_back::kernel(), "`best` in shared"), (settle::kernel(), "blocks that wait for each other")] {
            let sizes = Vec::from_iter(kernel.program()?.signature.integers().map(|it| (it.0, 100_000)));
            let explanation = on_gpu(&kernel, &sizes)?;
            assert!(explanation.to_string().contains(words), "{explanation}");
        }
    }
}
