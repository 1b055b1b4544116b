//! Small kernels that between them take the whole path.

use nestrel::prelude::*;
use nestrel::{Stage, Target};

use super::{numbers, on_gpu};

gpu_kernel! {
    pub fn saxpy<N>(a: f32, x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] += a * x[i];
        }
    }

    pub fn matmul<M, K, N>(a: &[f32; [M, K]], b: &[f32; [K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut acc = 0.0;
                for k in 0..K {
                    acc += a[[i, k]] * b[[k, j]];
                }
                c[[i, j]] = acc;
            }
        }
    }

    fn matmul_in_place<M, K, N>(a: &[f32; [M, K]], b: &[f32; [K, N]], c: &mut [f32; [M, N]]) {
        c.fill(0.0);
        for i in 0..M {
            for k in 0..K {
                for j in 0..N {
                    c[[i, j]] += a[[i, k]] * b[[k, j]];
                }
            }
        }
    }

    fn mirror_squares<N>(x: &[f32; N], y: &mut [f32; N]) {
        let mut squares = [0.0f32; N];
        for i in 1..N {
            squares[i] = x[i] * x[i];
        }
        for i in 0..N {
            y[i] = squares[i] + squares[N - 1 - i];
        }
    }

    fn threshold<C, H, W>(x: &[f32; [C, H, W]], level: &[f32; 1], y: &mut [f32; [C, H, W]]) {
        let level = level[0];
        for c in 0..C {
            for i in 0..H {
                for j in 0..W {
                    y[[c, i, j]] = if x[[c, i, j]] >= level { 1.0 } else { 0.0 };
                }
            }
        }
    }

    fn recurrence<N>(x: &mut [u32; N]) {
        for i in 1..N {
            x[i] += x[i - 1] * x[i - 1];
        }
    }

    fn gather<N, T>(table: &[f32; T], keys: &[u32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = table[keys[i] as usize];
        }
    }

    fn shift<N, M>(x: &[f32; M], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = x[i + 5];
        }
    }

    fn rows<M, N>(width: usize, x: &[f32; M], y: &mut [f32; N]) {
        for i in 0..M {
            for j in 0..width {
                y[i * width + j] = x[i];
            }
        }
    }

    fn halve_until_small<N>(x: &mut [f32; N]) -> u32 {
        let mut steps = 0;
        while x[0] > 1.0 {
            for i in 0..N {
                x[i] *= 0.5;
            }
            steps += 1;
        }
        steps
    }
}

pub fn plain_matmul(a: &[f32], b: &[f32], [m, k, n]: [usize; 3]) -> Vec<f32> {
    (0..m * n)
        .map(|at| (0..k).fold(0.0, |sum, r| sum + a[at / n * k + r] * b[r * n + at % n]))
        .collect()
}

device_tests! {
    fn saxpy_at_every_tail(device) {
        for n in [0, 1, 3, 4, 1023, 1024, 100_003] {
            let (x, mut y) = (numbers(n, 1), numbers(n, 2));
            let expected: Vec<_> = x.iter().zip(&y).map(|(x, y)| y + 2.5 * x).collect();
            saxpy(device, 2.5, &x, &mut y)?;
            assert_eq!(y, expected, "{n}");
        }
    }

    fn matmul_at_odd_sizes(device) {
        for sizes @ [m, k, n] in [[1, 1, 1], [5, 0, 3], [0, 5, 3], [37, 53, 29], [131, 19, 517], [1027, 24, 64]] {
            let (a, b) = (numbers(m * k, 1), numbers(k * n, 2));
            let [mut c, mut d] = [(); 2].map(|()| vec![f32::NAN; m * n]);
            matmul(device, &a.shaped([m, k])?, &b.shaped([k, n])?, &mut c.shaped_mut([m, n])?)?;
            matmul_in_place(device, &a.shaped([m, k])?, &b.shaped([k, n])?, &mut d.shaped_mut([m, n])?)?;
            assert!(c == plain_matmul(&a, &b, sizes) && c == d, "{sizes:?}");
        }
    }

    fn a_temporary_joins_two_nests(device) {
        let (x, mut y) = (numbers(70_001, 1), vec![0.0; 70_001]);
        mirror_squares(device, &x, &mut y)?;
        let square = |i: usize| if i == 0 { 0.0 } else { x[i] * x[i] };
        assert!((0..x.len()).all(|i| y[i] == square(i) + square(x.len() - 1 - i)));
    }

    fn a_map_too_large_for_one_block(device) {
        let shape = [128, 112, 112];
        let (x, mut y) = (numbers(128 * 112 * 112, 1), vec![f32::NAN; 128 * 112 * 112]);
        threshold(device, &x.shaped(shape)?, &[2.0f32], &mut y.shaped_mut(shape)?)?;
        assert!(x.iter().zip(&y).all(|(&x, &y)| y == f32::from(x >= 2.0)));
    }

    fn a_recurrence_stays_in_order(device) {
        let mut x: Vec<u32> = (1..3000).collect();
        let mut expected = x.clone();
        (1..x.len()).for_each(|i| expected[i] = expected[i].wrapping_add(expected[i - 1].wrapping_pow(2)));
        recurrence(device, &mut x)?;
        assert_eq!(x, expected);
    }

    fn the_host_follows_a_value_on_the_device(device) {
        let mut x = vec![100.0f32; 200_000];
        assert_eq!(halve_until_small(device, &mut x)?, 7);
        assert!(x.iter().all(|&x| x == 100.0 / 128.0));
    }

    fn a_shape_mismatch_is_named(device) {
        let error = saxpy(device, 1.0, &[1.0f32; 4], &mut [0.0f32; 5]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Shape);
        assert!(["`y`", "4", "5"].iter().all(|part| error.to_string().contains(part)), "{error}");
    }

    fn an_index_out_of_range_is_named(device) {
        let (table, mut keys, mut y) = (numbers(1000, 1), vec![7u32; 5000], vec![0.0; 5000]);
        keys[4321] = 1000;
        let error = gather(device, &table, &keys, &mut y).unwrap_err();
        let expected = format!("`gather`, {}:LINE: index 1000 is out of range for `table` of shape [1000]", file!());
        assert_eq!(error.to_string(), expected.replace("LINE", &error.location().unwrap().1.to_string()));
        keys[4321] = 999;
        gather(device, &table, &keys, &mut y)?;
        assert_eq!((y[0], y[4321]), (table[7], table[999]));
    }

    fn a_fault_found_before_launch_leaves_the_output_alone(device) {
        let mut y = device.upload(&[1.0f32; 100])?;
        let error = shift(device, &numbers(100, 1), &mut y).unwrap_err();
        assert!(error.to_string().contains("index 100 is out of range for `x` of shape [100]"), "{error}");
        assert_eq!(y.to_vec()?, [1.0; 100]);
    }
}

host_tests! {
    fn only_what_is_needed_is_copied() {
        let explanation = on_gpu(&mirror_squares::kernel(), &[("N", 1 << 20)])?;
        assert_eq!((explanation.uploads(), explanation.downloads()), (&["x".to_owned()][..], &["y".to_owned()][..]));
        assert_eq!(on_gpu(&saxpy::kernel(), &[("N", 1 << 20)])?.uploads(), ["x", "y"]);
    }

    fn a_loaded_scalar_costs_no_launch_of_its_own() {
        let explanation = on_gpu(&threshold::kernel(), &[("C", 128), ("H", 112), ("W", 112)])?;
        assert_eq!((explanation.launches().len(), explanation.downloads().len()), (1, 1));
    }

    fn checks_are_proved_or_hoisted_where_they_can_be() {
        let counts = |kernel: Kernel| -> nestrel::Result<_> {
            let explanation = on_gpu(&kernel, &[])?;
            Ok((explanation.checks_before_launch().len(), explanation.checks_in_kernels().len()))
        };
        assert_eq!(counts(matmul::kernel())?, (0, 0));
        assert_eq!(counts(shift::kernel())?, (1, 0));
        assert_eq!(counts(gather::kernel())?, (0, 1));
        assert_eq!(counts(rows::kernel())?.1, 0);
    }

    fn a_serial_loop_names_its_dependence() {
        let explanation = on_gpu(&recurrence::kernel(), &[("N", 1000)])?;
        let [only] = explanation.serial_loops() else { panic!("{explanation}") };
        assert!(only.counter == "i" && only.dependence.contains("`x`"), "{only}");
        assert_eq!(on_gpu(&rows::kernel(), &[])?.serial_loops(), []);
    }

    fn maps_use_sixteen_byte_accesses() {
        let ptx = String::from_utf8(saxpy::kernel().emit(&Target::sm_90(), &[("N", 1 << 27)], Stage::Ptx)?)?;
        let wide = |verb: &str| ptx.lines().filter(|line| line.contains(verb) && (line.contains(".v4.b32") || line.contains(".v2.b64"))).count();
        assert_eq!((wide("ld.global"), wide("st.global")), (2, 1), "{ptx}");
        assert!(ptx.contains("fma.rn.f32") && ptx.contains("basics.rs"), "{ptx}");
    }
}
