//! Kernels and helpers that call each other.

use nestrel::ErrorKind;
use nestrel::prelude::*;
use nestrel_test_library::{self as library, scale};

use super::fails;

twins! {
    fn find(x: &[i32], wanted: i32) -> usize {
        for i in 0..x.len() {
            if x[i] == wanted {
                return i;
            }
        }
        usize::MAX
    }

    fn gcd(mut a: i32, mut b: i32) -> i32 {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a.abs()
    }

    fn multiply((a, b): (i32, i32), z: (i32, i32)) -> (i32, i32) {
        (a * z.0 - b * z.1, a * z.1 + b * z.0)
    }

    fn bump(counter: &mut i32, by: &i32, _: bool) {
        if *by < 0 {
            return;
        }
        *counter += by;
    }

    pub fn helpers(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        fn twice(a: i32) -> i32 {
            a + a
        }
        let mut total = 0;
        for i in 0..12 {
            let at = find(&x[i + 1..], x[i]);
            y[i] = if at == usize::MAX { gcd(x[i], 12) } else { twice(at as i32) };
            let (re, im) = multiply((x[i], 1), (2, x[i + 12]));
            bump(&mut total, &re, true);
            bump(&mut y[i + 12], &(im + 1), false);
        }
        total
    }
}

twins_agree!(helpers);

gpu_kernel! {
    fn from_another_crate<M, N>(x: &mut [f32; [M, N]]) -> f32 {
        for i in 0..M {
            scale::<_, 2>(&mut x[i], library::smoothstep(0.5));
        }
        library::checksum(&x.reshape([M * N])) as f32
    }

    fn add<N>(x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] += x[i];
        }
    }

    fn add_to_itself<N>(y: &mut [f32; N]) {
        add(&y[..N - 1], &mut y[1..]);
    }

    fn add_any<M, N>(x: &[f32; M], y: &mut [f32; N], wanted: bool) {
        if wanted {
            add(x, y);
        }
    }
}

const LINE_OF_THE_CALL: u32 = line!() - 5;

device_tests! {
    fn kernels_of_another_crate(device) {
        let mut x = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
        let checksum = from_another_crate(device, &mut x.shaped_mut([2, 3])?)?;
        assert_eq!(x, [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]);
        assert_eq!(checksum, 0.25 + 1.0 + 2.25 + 1.0 + 2.5 + 4.5);
        assert_eq!(library::smoothstep(device, 2.0)?, 1.0);
    }

    fn overlapping_arguments_run_in_order(device) {
        let mut y = [1.0; 100];
        add_to_itself(device, &mut y)?;
        assert_eq!(y, std::array::from_fn(|i| (i + 1) as f32));
    }

    fn a_call_checks_shapes_where_it_is_reached(device) {
        let mut y = [0.0; 3];
        add_any(device, &[1.0; 2], &mut y, false)?;
        let words = "`y` of shape [3] does not fit `y` of `add`: axis 0 must have extent `N`, which is 2";
        let error = fails(add_any(device, &[1.0; 2], &mut y, true), ErrorKind::Shape, words);
        assert_eq!(error.location(), Some((file!(), LINE_OF_THE_CALL)));
        assert_eq!(y, [0.0; 3]);
    }
}
