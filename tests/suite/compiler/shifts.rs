//! Loops that move the elements of a row along, against the same text as plain Rust.

use nestrel::prelude::*;

use super::{numbers, on_gpu};
use crate::runtime::refused;

both! {
    pub fn by_moves(x: &[[f32; 2100]], best: &mut [[f32; 40]], from: &mut [[u32; 40]]) {
        for i in 0..x.len() {
            for j in 0..2100 {
                if x[i][j] > best[i][39] {
                    let mut at = 39;
                    while at > 0 && best[i][at - 1] < x[i][j] {
                        best[i][at] = best[i][at - 1];
                        from[i][at] = from[i][at - 1];
                        at -= 1;
                    }
                    (best[i][at], from[i][at]) = (x[i][j], j as u32);
                }
            }
        }
    }

    pub fn by_swaps(x: &[[f32; 2100]], best: &mut [[f32; 40]], from: &mut [[u32; 40]]) {
        for i in 0..x.len() {
            for j in 0..2100 {
                if x[i][j] <= best[i][0] {
                    continue;
                }
                (best[i][0], from[i][0]) = (x[i][j], j as u32);
                for k in 0..39 {
                    if best[i][k] <= best[i][k + 1] {
                        break;
                    }
                    best[i].swap(k, k + 1);
                    from[i].swap(k, k + 1);
                }
            }
        }
    }

    pub fn by_searching_first(x: &[[f32; 2100]], best: &mut [[f32; 40]], from: &mut [[u32; 40]]) {
        for i in 0..x.len() {
            for j in 0..2100 {
                if x[i][j] > best[i][39] {
                    let mut at = 0;
                    while at < 39 && best[i][at] >= x[i][j] {
                        at += 1;
                    }
                    for k in (at + 1..40).rev() {
                        best[i][k] = best[i][k - 1];
                        from[i][k] = from[i][k - 1] + 1;
                    }
                    (best[i][at], from[i][at]) = (x[i][j], j as u32);
                }
            }
        }
    }

    pub fn by_distance(x: &[[f32; 2100]], best: &mut [[f32; 40]], from: &mut [[u32; 40]]) {
        for i in 0..x.len() {
            for j in 0..2098 {
                let mut far = 0.0;
                for a in 0..3 {
                    far += (x[i][j + a] - x[i][a]).abs();
                }
                if far > best[i][39] {
                    let mut at = 39;
                    loop {
                        if at == 0 || best[i][at - 1] >= far {
                            break;
                        }
                        (best[i][at], from[i][at]) = (best[i][at - 1], from[i][at - 1]);
                        at -= 1;
                    }
                    (best[i][at], from[i][at]) = (far, j as u32);
                }
            }
        }
    }

    /// Nothing stops an element that is less than all before it.
    pub fn sort_after_the_first(x: &mut [[i32; 70]]) -> usize {
        let mut moves = 0;
        for i in 0..x.len() {
            for j in 1..70 {
                let (value, mut at) = (x[i][j], j);
                while x[i][at - 1] > value {
                    x[i][at] = x[i][at - 1];
                    at -= 1;
                }
                x[i][at] = value;
                moves += j - at;
            }
        }
        moves
    }

    pub fn gathered(at: &[u32], x: &[[i32; 4]], best: &mut [i32; 40]) {
        for j in 0..at.len() {
            let value = x[at[j] as usize][(best[39] & 3) as usize];
            assert!(value != 7);
            let mut place = 39;
            while place > 0 && best[place - 1] < value {
                best[place] = best[place - 1];
                place -= 1;
            }
            best[place] = value;
        }
    }

    pub fn gathered_if_better(at: &[u32], x: &[[i32; 4]], best: &mut [i32; 40]) {
        for j in 0..at.len() {
            let value = x[at[j] as usize][(best[1] & 3) as usize];
            if value > best[1] {
                (best[0], best[1]) = (best[1], value);
            }
        }
    }

    /// Each test sees what the iteration before has stored.
    pub fn ripple(x: &[i32], digits: &mut [i32; 50]) {
        for j in 0..x.len() {
            digits[0] += x[j];
            let mut at = 0;
            while at < 49 && digits[at] > 1 {
                digits[at + 1] += digits[at] / 2;
                digits[at] %= 2;
                at += 1;
            }
        }
    }

    pub fn extremes(x: &[[i32; 300]], y: &mut [[i32; 3]]) {
        for i in 0..x.len() {
            let (mut least, mut most, mut sum) = (i32::MAX, i32::MIN, 0i32);
            for j in 0..300 {
                (least, most, sum) = (least.min(x[i][j]), most.max(x[i][j]), sum.wrapping_add(x[i][j]));
            }
            y[i] = [least, most, sum];
        }
    }
}

/// The kernels that the net mutates.
pub fn all() -> Vec<Kernel> {
    vec![
        by_moves::kernel(),
        by_swaps::kernel(),
        by_searching_first::kernel(),
        by_distance::kernel(),
        sort_after_the_first::kernel(),
        gathered::kernel(),
        gathered_if_better::kernel(),
        ripple::kernel(),
    ]
}

/// A row that rises, one with many ties, and one with a few NaNs.
fn rows() -> Vec<[f32; 2100]> {
    let element = |row: usize, j: usize| match row {
        0 => j.min(200) as f32 + (j / 2090) as f32,
        1 => (j * 7919 % 101) as f32,
        _ if j % 700 == 650 => f32::NAN,
        _ => (j * 7919 % 10_007) as f32,
    };
    Vec::from_iter((0..3).map(|row| std::array::from_fn(|j| element(row, j))))
}

macro_rules! each_agrees {
    ($device:ident: $($name:ident),+) => {$(
        let [mut found, mut expected] = [([[-1.0; 40]; 3], [[0; 40]; 3]); 2];
        $name($device, &rows(), &mut found.0, &mut found.1)?;
        plain::$name(&rows(), &mut expected.0, &mut expected.1);
        assert_eq!(format!("{found:?}"), format!("{expected:?}"), stringify!($name));
    )+};
}

device_tests! {
    fn the_best_forty_in_each_spelling(device) {
        each_agrees!(device: by_moves, by_swaps, by_searching_first, by_distance);
    }

    fn an_insertion_that_leaves_its_row_is_a_fault(device) {
        let row = |seed| std::array::from_fn(|j| if j == 0 { -9 } else { numbers(70, seed)[j] as i32 });
        let [mut found, mut expected] = [[1, 2, 3].map(row); 2];
        assert_eq!(sort_after_the_first(device, &mut found)?, plain::sort_after_the_first(&mut expected));
        assert_eq!(found, expected);
        found[1][60] = -10;
        refused(sort_after_the_first(device, &mut found), ErrorKind::Arithmetic, &["subtract"]);
    }

    fn the_checks_around_an_insertion_stay(device) {
        let (mut at, mut x) = (Vec::from_iter((0..2500).map(|j| j * 31 % 50)), Vec::from_iter((2..52).map(|i| [4 * i + 1, 9, 4 * i, 10])));
        let [mut found, mut expected] = [[0; 40]; 2];
        gathered_if_better(device, &at, &x, &mut found)?;
        plain::gathered_if_better(&at, &x, &mut expected);
        gathered(device, &at, &x, &mut found)?;
        plain::gathered(&at, &x, &mut expected);
        assert_eq!(found, expected);
        at[2000] = 1 << 30;
        refused(gathered(device, &at, &x, &mut found), ErrorKind::OutOfBounds, &["`x`"]);
        refused(gathered_if_better(device, &at, &x, &mut found), ErrorKind::OutOfBounds, &["`x`"]);
        x[0] = [7; 4];
        refused(gathered(device, &at[..60], &x, &mut found), ErrorKind::Assertion, &[]);
    }

    fn carries_keep_their_order(device) {
        let (x, [mut found, mut expected]) = (Vec::from_iter((0..500).map(|j| j * j % 1000)), [[0; 50]; 2]);
        ripple(device, &x, &mut found)?;
        plain::ripple(&x, &mut expected);
        assert_eq!(found, expected);
    }

    fn a_warp_folds_signed_integers(device) {
        let x = Vec::from_iter((0..9).map(|i| std::array::from_fn(|j| (j as i32 + i).wrapping_mul(0x3779_79b1) >> i)));
        let [mut found, mut expected] = [[[0; 3]; 9]; 2];
        extremes(device, &x, &mut found)?;
        plain::extremes(&x, &mut expected);
        assert_eq!(found, expected);
    }
}

host_tests! {
    fn a_warp_shares_each_insertion() {
        for (position, kernel) in all().iter().enumerate() {
            let sizes = Vec::from_iter(kernel.program()?.signature.integers().map(|it| (it.0, 16)));
            let explanation = on_gpu(kernel, &sizes)?;
            let is_shared = explanation.parallel_loops().iter().any(|it| it.contains("`iteration`"));
            assert_eq!(is_shared, position < 6, "{explanation}");
        }
    }
}
