//! Valid programs for which the first schedule that comes to mind does not fit, and long ones.

use nestrel::Arg;
use nestrel::prelude::*;

gpu_kernel! {
    fn triangles<N>(lengths: &[u32; N], y: &mut [u32; N]) {
        for i in 0..N {
            let n = lengths[i] as usize;
            let mut t = [1; n];
            for j in 1..n {
                t[j] += t[j / 2];
            }
            y[i] = if n > 0 { t[n - 1] } else { 0 };
        }
    }

    fn spreads<H, T>(k: &[f32; [H, T]], y: &mut [f32; H]) {
        for h in 0..H {
            let mut row = [0.0; T];
            let mut top = 0.0f32;
            for t in 0..T {
                top = (top * k[[h, t]]).min(3.0).max(k[[h, t]] * 2.0);
                row[t] = top;
            }
            let mut sum = 0.0;
            for t in 0..T {
                sum += row[t] * row[T - 1 - t];
            }
            y[h] = sum;
        }
    }

    fn up_to<H, T>(k: &[f32; [H, T]], position: &[usize; 1], y: &mut [f32; H]) {
        let p = position[0];
        spreads(&k[[.., ..p + 1]], y);
    }
}

/// A chain of `length` lookups, or as many early exits, for each element.
pub fn long_kernel(length: usize, exits: bool) -> nestrel::Result<Kernel> {
    Kernel::build("long", |b| {
        let n = b.size("N");
        let (next, y) = (b.array::<u32, 1>("next", [n]), b.array_mut::<u32, 1>("y", [n]));
        b.range(0, n).for_each("i", |i| {
            let last = b.block(|end| {
                (0..length as u32).fold(next.get([i]), |at, step| match exits {
                    true => {
                        b.when(at.eq(step), || end.exit(at + step));
                        y.set([i], y.get([i]) + 1);
                        at
                    }
                    false => next.get([at.cast()]),
                })
            });
            y.set([i], y.get([i]) + last);
        });
    })
}

device_tests! {
    fn a_temporary_whose_size_is_data(device) {
        let (lengths, mut y) = ([0, 1, 2, 9, 64, 300].repeat(9), vec![7; 54]);
        triangles(device, &lengths, &mut y)?;
        assert_eq!(y, [0, 1, 2, 5, 7, 10].repeat(9));
    }

    fn a_scratch_row_up_to_a_position_in_a_buffer(device) {
        let (k, mut y) = (vec![1.5; 40 * 700], vec![0.0; 40]);
        up_to(device, &k.shaped([40, 700])?, &[99], &mut y)?;
        assert_eq!(y, [900.0; 40]);
        let any_size = up_to::kernel().explain(&Device::simulator(), &[])?;
        assert_eq!(any_size.downloads(), ["y"]);
    }

    fn more_sums_than_a_launch_has_parameters(device) {
        const SUMS: usize = 260;
        let kernel = Kernel::build("sums", |b| {
            let n = b.size("N");
            let (x, y) = (b.array::<i32, 1>("x", [n]), b.array_mut::<i32, 1>("y", [b.constant(SUMS)]));
            let sums: Vec<_> = (0..SUMS).map(|_| b.variable("sum", b.constant(0))).collect();
            b.range(0, n).for_each("i", |i| {
                (0..).zip(&sums).for_each(|(k, sum)| sum.set([], sum.get([]) + (x.get([i]) ^ k)));
            });
            sums.iter().enumerate().for_each(|(k, sum)| y.set([b.constant(k)], sum.get([])));
        })?;
        let (x, mut y) = (Vec::from_iter(0..5000), vec![0; SUMS]);
        kernel.call(device, &mut [Arg::array(&x), Arg::array_mut(&mut y)])?;
        assert_eq!(y, Vec::from_iter((0..SUMS as i32).map(|k| x.iter().map(|x| x ^ k).sum::<i32>())));
    }

    fn long_chains_of_checks_and_exits(device) {
        let (next, mut y) = (Vec::from_iter((0..50u32).map(|i| (i + 1) % 50)), vec![0u32; 50]);
        long_kernel(300, false)?.call(device, &mut [Arg::array(&next), Arg::array_mut(&mut y)])?;
        assert_eq!(y, next);
        long_kernel(300, true)?.call(device, &mut [Arg::array(&next), Arg::array_mut(&mut y)])?;
        assert_eq!(y, Vec::from_iter(next.iter().map(|at| 4 * at)));
    }
}
