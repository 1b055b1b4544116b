//! Iterators over ranges, slices and arrays.

use super::{LENGTHS, floats, integers, made};

twins! {
    pub fn dot(a: &[f32], b: &[f32]) -> f32 {
        a.iter().zip(b).map(|(x, y)| x * y).sum()
    }

    pub fn mean_and_variance(x: &[f32]) -> (f32, f32) {
        let n = x.len().max(1) as f32;
        let mean = x.iter().sum::<f32>() / n;
        (mean, x.iter().map(|v| (v - mean).powi(2)).sum::<f32>() / n)
    }

    pub fn softmax(x: &mut [f32]) {
        let top = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        x.iter_mut().for_each(|v| *v = (*v - top).exp());
        let total: f32 = x.iter().sum();
        for v in x.iter_mut() {
            *v /= total;
        }
    }

    pub fn argmax(x: &[f32]) -> Option<usize> {
        x.iter().enumerate().max_by(|a, b| a.1.partial_cmp(b.1).unwrap()).map(|(i, _)| i)
    }

    pub fn extremes(x: &[i32]) -> (Option<i32>, Option<i32>, Option<usize>, Option<i32>) {
        let nearest = (0..x.len()).min_by_key(|&i| x[i].abs());
        (x.iter().min().copied(), x.iter().copied().max(), nearest, x.iter().max_by_key(|v| **v % 5).cloned())
    }

    pub fn searches(x: &[i32], wanted: i32) -> (Option<usize>, Option<usize>, bool, bool, i32) {
        (
            x.iter().position(|&v| v == wanted),
            x.iter().rposition(|&v| v > wanted),
            x.iter().any(|&v| v < -18),
            x.iter().all(|v| *v != 3),
            x.iter().find(|v| **v > 15).map_or(-1, |v| v * 2),
        )
    }

    pub fn moving_average(x: &[f32], out: &mut [f32]) {
        for (o, w) in out.iter_mut().zip(x.windows(3)) {
            *o = w.iter().sum::<f32>() / w.len() as f32;
        }
    }

    pub fn block_sums(x: &[i32], out: &mut [i32]) -> i32 {
        for (i, chunk) in x.chunks(4).enumerate() {
            out[i] = chunk.iter().sum();
        }
        let pairs = x.chunks_exact(2);
        let odd = pairs.remainder().first().copied().unwrap_or(0);
        pairs.map(|p| p[0] * p[1]).sum::<i32>() + odd
    }

    pub fn strides(x: &[i32]) -> (i32, i32, usize, Option<i32>) {
        let weighted = x.iter().rev().skip(2).step_by(3).take(9).enumerate().map(|(i, v)| i as i32 * v).sum();
        let late = x.iter().map(|v| v + 1).skip(3).fold(0, |a, v| a * 3 % 1000 + v);
        (weighted, late, x.iter().filter(|v| **v % 2 == 0).count(), x.iter().filter(|v| **v < 0).last().copied())
    }

    pub fn keep_positive(x: &[i32], out: &mut [i32]) {
        for (o, v) in out.iter_mut().zip(x.iter().filter(|&&v| v > 0)) {
            *o = *v;
        }
    }

    pub fn running(x: &[i32], out: &mut [i32]) {
        let sums = x.iter().scan(0, |total, &v| {
            *total += v;
            Some(*total)
        });
        for (i, sum) in sums.take_while(|s| s.abs() < 90).skip_while(|s| *s < 0).enumerate() {
            out[i] = sum;
        }
    }

    pub fn triangle(n: usize) -> usize {
        (0..n).flat_map(|i| (0..=i).map(move |j| i * j)).chain([5, 6]).chain(std::iter::once(7)).sum()
    }

    pub fn collatz(start: u32) -> (usize, u32) {
        let steps = || std::iter::successors(Some(start), |&n| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 }));
        (steps().count(), steps().max().unwrap())
    }

    pub fn run_lengths(x: &[i32], out: &mut [i32]) -> usize {
        let mut items = x.iter().map(|v| v.signum()).peekable();
        let mut runs = 0;
        while let Some(sign) = items.next() {
            let mut length = 1;
            while items.next_if(|&s| s == sign).is_some() {
                length += 1;
            }
            out[runs] = sign * length;
            runs += 1;
        }
        runs
    }

    pub fn after_the_first_negative(x: &[i32]) -> (Option<i32>, i32) {
        let mut rest = x.iter();
        rest.find(|v| **v < 0);
        let next = rest.next().copied();
        let three: i32 = rest.by_ref().take(3).sum();
        (next, three * 1000 + rest.sum::<i32>())
    }

    pub fn checksum(bytes: &[u8], key: &[u8; 3]) -> u32 {
        bytes.iter().zip(key.iter().cycle()).fold(0x811c9dc5u32, |h, (&b, &k)| (h ^ u32::from(b ^ k)).wrapping_mul(0x0100_0193))
    }

    pub fn safe_total(x: &[u8]) -> (Option<u8>, u64) {
        (x.iter().try_fold(0u8, |a, &v| a.checked_add(v / 16)), (1..=x.len().min(12) as u64).product())
    }

    pub fn squares_of_the_even(x: &[i32]) -> (usize, i32) {
        let kept: Vec<i32> = x.iter().filter(|v| *v % 2 == 0).map(|v| v * v).collect();
        let all = x.iter().map(|v| v - 1).collect::<Vec<_>>();
        (kept.len(), kept.iter().rev().zip(&all).map(|(a, b)| a * b).sum())
    }

    pub fn sparse_product(start: &[u32], column: &[u32], value: &[f32], x: &[f32], y: &mut [f32]) {
        for (out, ends) in y.iter_mut().zip(start.windows(2)) {
            let row = ends[0] as usize..ends[1] as usize;
            *out = column[row.clone()].iter().zip(&value[row]).map(|(&c, v)| v * x[c as usize]).sum();
        }
    }
}

device_tests! {
    fn sums_and_maps(device) {
        for n in LENGTHS {
            let (x, y) = (floats(1, n), floats(2, n + 2));
            agree!(device: close mean_and_variance(x));
            agree!(device: close softmax({x}));
            agree!(device: close moving_average(x, {y}));
            super::close("dot", &kernel::dot(device, &x, &y)?.abs().to_string(), &plain::dot(&x, &y).abs().to_string());
        }
    }

    fn extremes_break_ties_as_rust_does(device) {
        for n in LENGTHS {
            let x = integers(3, n);
            let y: Vec<_> = x.iter().map(|&v| v as f32).collect();
            agree!(device: argmax(y));
            agree!(device: extremes(x));
            agree!(device: searches(x, [4]));
        }
    }

    fn adapters(device) {
        for n in LENGTHS {
            let (x, out) = (integers(4, n), vec![-7; n]);
            agree!(device: block_sums(x, {out}));
            agree!(device: strides(x));
            agree!(device: keep_positive(x, {out[..n / 3].to_vec()}));
            agree!(device: running(x, {out}));
            agree!(device: triangle([n]));
            agree!(device: squares_of_the_even(x));
        }
    }

    fn items_one_by_one(device) {
        for n in LENGTHS {
            let (x, bytes, key) = (integers(5, n), made(6, n, |it| it.next_u32() as u8), [1, 20, 200]);
            agree!(device: collatz([n as u32 + 20]));
            agree!(device: run_lengths(x, {x}));
            agree!(device: after_the_first_negative(x));
            agree!(device: checksum(bytes, key));
            agree!(device: safe_total(bytes));
        }
    }

    fn ragged_rows(device) {
        let start: Vec<u32> = (0..=40).map(|i| i * i / 7).collect();
        let (column, value, x) = (made(7, 228, |it| it.below(30)), floats(8, 228), floats(9, 30));
        let mut y = [vec![0.0; 40], vec![0.0; 40]];
        kernel::sparse_product(device, &start, &column, &value, &x, &mut y[0])?;
        plain::sparse_product(&start, &column, &value, &x, &mut y[1]);
        super::close("sparse_product", &format!("{:?}", y[0]), &format!("{:?}", y[1]));
    }
}
