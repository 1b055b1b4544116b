//! Kernels of thousands of statements, each kind of which leans on other passes.
//!
//! `NESTREL_STATEMENTS=N` sets their length, so that the growth of compile time can be measured.

use nestrel::builder::{Builder, Mutable, Value, View};
use nestrel::{Arg, Device, Kernel};

use crate::harness::Outcome;

const N: usize = 64;

/// What the statements of a kernel work on. Each `x` is below `N`.
struct Data<'a> {
    b: &'a Builder,
    n: Value<usize>,
    x: View<u32, 1>,
    y: View<u32, 1, Mutable>,
}

fn statements() -> u32 {
    std::env::var("NESTREL_STATEMENTS").map_or(2000, |count| count.parse().expect("a number"))
}

/// Compares `kernel` with `plain`, which gets `x`, `y` and the number of each statement in turn.
fn agree(
    device: &Device,
    kernel: impl Fn(&Data<'_>),
    plain: fn(&[u32], &mut [u32], u32),
) -> Outcome {
    let kernel = Kernel::build("long", |b| {
        let n = b.size("N");
        kernel(&Data { b, n, x: b.array("x", [n]), y: b.array_mut("y", [n]) });
    })?;
    let x: Vec<_> = (0..N as u32).map(|i| (i * i + 3) % 61).collect();
    let (mut found, mut expected) = (x.clone(), x.clone());
    kernel.call(device, &mut [Arg::array(&x), Arg::array_mut(&mut found)])?;
    (0..statements()).for_each(|k| plain(&x, &mut expected, k));
    assert_eq!(found, expected);
    Ok(())
}

/// As [`agree`], for statements that stand in one loop and each change the element `y[i]`.
fn agree_in_a_loop(
    device: &Device,
    statement: fn(&Data<'_>, Value<usize>, u32),
    plain: fn(&[u32], &mut [u32], u32),
) -> Outcome {
    let body = |d: &Data<'_>, i| (0..statements()).for_each(|k| statement(d, i, k));
    agree(device, |d| d.b.range(0, d.n).for_each("i", |i| body(d, i)), plain)
}

fn mix(x: &[u32], y: &mut [u32], k: u32) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y = y.wrapping_mul(*x | 1) ^ k);
}

fn mix_at(d: &Data<'_>, i: Value<usize>, k: u32) {
    d.y.set([i], (d.y.get([i]) * (d.x.get([i]) | 1)) ^ k);
}

device_tests! {
    ["sim"]

    fn straight_line(device) {
        agree_in_a_loop(device, mix_at, mix)?;
    }

    fn outside_any_loop(device) {
        let kernel = |d: &Data<'_>| (0..statements()).for_each(|k| mix_at(d, d.b.constant(k as usize % N), k));
        agree(device, kernel, |x, y, k| mix(&x[k as usize % N..][..1], &mut y[k as usize % N..], k))?;
    }

    fn small_loops(device) {
        let each = |d: &Data<'_>, k| d.b.range(0, d.n).for_each("i", |i| mix_at(d, i, k));
        agree(device, |d| (0..statements()).for_each(|k| each(d, k)), mix)?;
    }

    fn small_loops_through_temporaries(device) {
        let kernel = |d: &Data<'_>| {
            let last = (0..statements()).fold(d.y, |from, k| {
                let to = d.b.temporary("t", d.b.constant(0), [d.n]);
                d.b.range(0, d.n).for_each("i", |i| to.set([i], (from.get([i]) * (d.x.get([i]) | 1)) ^ k));
                to
            });
            d.y.copy_from(last);
        };
        agree(device, kernel, mix)?;
    }

    fn serial_loops_over_arrays_of_their_own(device) {
        let kernel = |d: &Data<'_>| {
            for k in 0..statements() {
                let t = d.b.temporary("t", d.b.constant(0), [d.n]);
                d.b.range(0, d.n).serial().for_each("i", |i| t.set([i], d.y.get([d.n - 1 - i]) ^ k));
                d.b.range(0, d.n).serial().for_each("i", |i| d.y.set([i], t.get([i]) + d.x.get([i])));
            }
        };
        agree(device, kernel, |x, y, k| {
            y.reverse();
            y.iter_mut().zip(x).for_each(|(y, x)| *y = (*y ^ k) + x);
        })?;
    }

    fn branches(device) {
        agree_in_a_loop(
            device,
            |d, i, k| d.b.when((d.y.get([i]) % 1000).lt(k), || d.y.set([i], d.y.get([i]) * 3 + k)),
            |_, y, k| y.iter_mut().filter(|y| **y % 1000 < k).for_each(|y| *y = y.wrapping_mul(3).wrapping_add(k)),
        )?;
    }

    fn checks_on_data(device) {
        agree_in_a_loop(
            device,
            |d, i, k| d.y.set([i], d.y.get([i]) + d.x.get([((d.y.get([i]) ^ k) % 64).cast::<usize>()])),
            |x, y, k| y.iter_mut().for_each(|y| *y += x[(*y ^ k) as usize % 64]),
        )?;
    }

    fn checks_on_counters(device) {
        agree_in_a_loop(
            device,
            |d, i, k| d.y.set([i], d.y.get([i]) + d.x.get([(i * k as usize + 1) / (k as usize + 1)])),
            |x, y, k| (0..N).for_each(|i| y[i] += x[(i * k as usize + 1) / (k as usize + 1)]),
        )?;
    }
}
