//! Launches stay within the card's limits, and temporaries find a place, whatever is asked.

use nestrel::prelude::*;

use super::{numbers, on_gpu};

gpu_kernel! {
    fn number_tiled<A, B, C>(y: &mut [u32; [A, B, C]]) {
        #[tile(32, 32, 32)]
        for i in 0..A {
            for j in 0..B {
                for k in 0..C {
                    y[[i, j, k]] += ((i * B + j) * C + k) as u32;
                }
            }
        }
    }

    fn visit<A, B, C>(y: &mut [u8; [A, B, C]]) {
        for i in 0..A {
            for j in 0..B {
                for k in 0..C {
                    y[[i, j, k]] += ((i * 3 + j * 5 + k) % 251) as u8;
                }
            }
        }
    }

    fn transpose<M, N>(a: &[f32; [M, N]], b: &mut [f32; [N, M]]) {
        for i in 0..M {
            for j in 0..N {
                b[[j, i]] = a[[i, j]];
            }
        }
    }

    fn transpose_by_hand<M, N>(a: &[f32; [M, N]], b: &mut [f32; [N, M]]) {
        #[blocks] for bi in (0..M).step_by(32) {
            #[blocks] for bj in (0..N).step_by(32) {
                #[shared] let mut tile = [0.0f32; [32, 33]];
                #[threads] for i in 0..32 { #[threads] for j in 0..32 {
                    if bi + i < M && bj + j < N { tile[[i, j]] = a[[bi + i, bj + j]]; }
                } }
                #[threads] for j in 0..32 { #[threads] for i in 0..32 {
                    if bi + i < M && bj + j < N { b[[bj + j, bi + i]] = tile[[i, j]]; }
                } }
            }
        }
    }

    fn reverse_on_chip<M, const BYTES: usize>(x: &mut [u8; [M, BYTES]]) {
        #[blocks] for i in 0..M {
            #[shared] let mut row = [0u8; BYTES];
            #[threads] for j in 0..BYTES { row[j] = x[[i, j]]; }
            #[threads] for j in 0..BYTES { x[[i, j]] = row[BYTES - 1 - j]; }
        }
    }

    fn hungry<M>(x: &mut [f32; [M, 512]]) {
        #[blocks] for i in 0..M {
            #[threads] for j in 0..512 {
                #[private] let mut state = [0.0f32; 160];
                #[unroll] for r in 0..160 { state[r] = x[[i, j]] + r as f32; }
                #[serial] for _ in 0..M {
                    #[unroll] for r in 0..160 { state[r] = state[r].max(state[(r + 1) % 160] - 2.0); }
                }
                x[[i, j]] = state[0] + state[159];
            }
        }
    }

    fn sort_rows<M, N>(x: &mut [f32; [M, N]]) {
        for i in 0..M {
            let mut sorted = [0.0f32; N];
            for j in 0..N {
                let mut at = j;
                while at > 0 && sorted[at - 1] > x[[i, j]] {
                    sorted[at] = sorted[at - 1];
                    at -= 1;
                }
                sorted[at] = x[[i, j]];
            }
            x[i].copy_from(&sorted);
        }
    }

    fn long_nest<N>(x: &[u32; N], y: &mut [u32; N]) {
        for i in 0..N {
            for j in 0..N {
                y[i] += x[j] ^ i as u32;
            }
        }
    }

    fn not_parallel<N>(x: &mut [f32; N]) {
        #[parallel]
        for i in 1..N {
            let before = x[i - 1];
            x[i] = before * before;
        }
    }
}

fn visits_once(device: &Device, shape @ [a, b, c]: [usize; 3]) -> crate::harness::Outcome {
    let mut y = device.zeros::<u8, 3>(shape)?;
    visit(device, &mut y)?;
    let y = y.to_vec()?;
    const PERIOD: usize = 251 * 64;
    let pattern: Vec<_> = (0..PERIOD + 251).map(|k| (k % 251) as u8).collect();
    let right = |(row, values): (usize, &[u8])| {
        let start = (row / b * 3 + row % b * 5) % 251;
        values.chunks(PERIOD).all(|chunk| *chunk == pattern[start..][..chunk.len()])
    };
    assert!(y.len() == a * b * c && y.chunks(c.max(1)).enumerate().all(right), "{shape:?}");
    Ok(())
}

fn transposes(
    m: usize,
    n: usize,
    call: impl Fn(&[f32], &mut [f32]) -> nestrel::Result<()>,
) -> crate::harness::Outcome {
    let (a, mut b) = (numbers(m * n, 1), vec![f32::NAN; m * n]);
    call(&a, &mut b)?;
    assert!(
        b.chunks(m)
            .enumerate()
            .all(|(j, row)| row.iter().enumerate().all(|(i, &value)| value == a[i * n + j])),
        "{m} by {n}"
    );
    Ok(())
}

device_tests! {
    fn a_tile_larger_than_a_block_is_spread_over_it(device) {
        let mut y = device.zeros::<u32, 3>([128, 112, 112])?;
        number_tiled(device, &mut y)?;
        assert!(y.to_vec()?.into_iter().eq(0..128 * 112 * 112));
    }

    fn lopsided_and_empty_nests_visit_each_point_once(device) {
        for shape in [[4096, 2, 2], [70_001, 1, 3], [1, 70_001, 3], [0, 0, 0], [0, 5, 1], [5, 0, 7]] {
            visits_once(device, shape)?;
        }
    }

    fn shared_tiles_with_an_odd_tail(device) {
        for (m, n) in [(67, 45), (32, 64), (1, 600), (520, 516)] {
            transposes(m, n, |a, b| transpose_by_hand(device, &a.shaped([m, n])?, &mut b.shaped_mut([n, m])?))?;
            transposes(m, n, |a, b| transpose(device, &a.shaped([m, n])?, &mut b.shaped_mut([n, m])?))?;
        }
    }

    fn shared_memory_past_48_kib(device) {
        const BYTES: usize = 48 * 1024 + 1;
        let mut x: Vec<_> = (0..3 * BYTES).map(|at| (at % 251) as u8).collect();
        let mut expected = x.clone();
        expected.chunks_mut(BYTES).for_each(<[u8]>::reverse);
        reverse_on_chip::<BYTES>(device, &mut x.shaped_mut([3, BYTES])?)?;
        assert!(x == expected);
    }

    fn a_body_that_needs_many_registers(device) {
        let mut x = numbers(3 * 512, 1);
        let plain = |&start: &f32| {
            let mut state: Vec<_> = (0..160).map(|r| start + r as f32).collect();
            (0..3 * 160).for_each(|r| state[r % 160] = state[r % 160].max(state[(r + 1) % 160] - 2.0));
            state[0] + state[159]
        };
        let expected: Vec<_> = x.iter().map(plain).collect();
        hungry(device, &mut x.shaped_mut([3, 512])?)?;
        assert_eq!(x, expected);
    }

    fn temporaries_of_every_size_find_a_place(device) {
        for (m, n) in [(300, 9), (40, 300), (2, 1500)] {
            let mut x = numbers(m * n, 1);
            let mut expected = x.clone();
            expected.chunks_mut(n).for_each(|row| row.sort_by(f32::total_cmp));
            sort_rows(device, &mut x.shaped_mut([m, n])?)?;
            assert!(x == expected, "{m} by {n}");
        }
    }
}

device_tests! {
    ["cuda"]
    fn grids_past_the_limits_of_y_and_z(device) {
        visits_once(device, [1, 196, 262_144])?;
        visits_once(device, [4, 67_109_888, 1])?;
    }

    fn more_elements_than_32_bits_count(device) {
        visits_once(device, [3, 1, (1 << 31) - 5])?;
        let n = 24_000;
        transposes(n, n, |a, b| transpose(device, &a.shaped([n, n])?, &mut b.shaped_mut([n, n])?))?;
    }

    fn ten_billion_iterations(device) {
        let (x, mut y): (Vec<u32>, _) = ((0..100_000).map(|j| j * 31).collect(), vec![0; 100_000]);
        long_nest(device, &x, &mut y)?;
        let plain = |i: u32| x.iter().fold(0u32, |sum, x| sum.wrapping_add(x ^ i));
        assert!((0..100_000).step_by(41).chain([99_999]).all(|i| y[i as usize] == plain(i)));
    }
}

host_tests! {
    fn too_much_shared_memory_gives_both_figures() {
        let error = on_gpu(&reverse_on_chip::kernel::<300_000>(), &[("M", 2)]).unwrap_err().to_string();
        assert!(error.contains("300000") && error.contains("232448"), "{error}");
    }

    fn too_many_parameters_are_refused() {
        let kernel = |arrays: usize| {
            Kernel::build("many", |b| {
                let shape = ["A", "B", "C", "D"].map(|name| b.size(name));
                let (first, sum) = (b.constant(0), b.array_mut::<f32, 4>("sum", shape));
                let inputs: Vec<_> = (0..arrays).map(|at| b.array::<f32, 4>(&format!("x{at}"), shape)).collect();
                b.range(0, shape[3]).for_each("i", |i| {
                    let at = [first, first, first, i];
                    sum.set(at, inputs.iter().fold(b.constant(0.0), |sum, x| sum + x.get(at)));
                });
            })
        };
        assert_eq!(on_gpu(&kernel(150)?, &[])?.launches().len(), 1);
        let error = on_gpu(&kernel(600)?, &[]).unwrap_err().to_string();
        assert!(error.contains("bytes of parameters") && error.contains("4096"), "{error}");
    }

    fn an_unproved_parallel_loop_names_both_accesses() {
        let error = on_gpu(&not_parallel::kernel(), &[("N", 100)]).unwrap_err();
        let (file, line) = error.location().unwrap();
        let [write, read] = [line + 2, line + 1].map(|line| format!("{file}:{line}"));
        assert!(error.to_string().contains(&format!("writes an element of `x` at {write}, and another may read it at {read}")), "{error}");
    }
}
