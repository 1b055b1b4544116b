//! `println!` prints what it would on the host, in order.

use nestrel::prelude::*;
use nestrel_runtime::glue::capture_output;

/// One list of formats, for a kernel that prints them and a function that gives the text.
macro_rules! formats {
    ($name:ident($($param:ident: $ty:ty),*) $(($($format:tt)*))*) => {
        mod $name {
            use super::*;
            gpu_kernel! { pub fn print($($param: $ty),*) { $(println!($($format)*);)* } }
            pub fn text($($param: $ty),*) -> String { [$(format!($($format)*) + "\n"),*].concat() }
        }
    };
}

gpu_kernel! {
    #[derive(Clone, Copy, Debug)]
    pub enum Shape { Dot, Circle(f32), Box { sides: [u8; 2] } }

    fn large(x: &[i32]) {
        for (i, v) in x.iter().enumerate().filter(|(_, v)| **v > 2) {
            print!("x[{i}] = {}; ", dbg!(*v) + 1);
        }
    }
}

formats! { numbers(a: i32, b: u64, x: f32, y: f64, t: bool)
    ("{} {} {} {} {} 100% %d {{}}", a, b, x, y, t)
    ("{:5}|{:<5}|{:*^7}|{:+05}|{:#x}|{:#010b}|{:X}|{:o}|{:e}", a, a, a, a, a, b, b, a, b)
    ("{:?} {:?} {:.2} {:+9.1e} {:08.3} {:é>12?} {:E} {:6}|{:>6}", x, y, x, y, x, y, x, t, t)
}

formats! { records(shape: Shape, pair: (i8, Option<f32>), x: &[i16])
    ("{:?} {:?} {:?} {:3?}", shape, pair, x, x)
    ("{:#?} {:#?} {:?}", shape, x, x.iter().max())
}

device_tests! {
    fn numbers_print_as_in_rust(device) {
        for (a, b, x, y) in [(-7, u64::MAX, 0.1, 1e21), (42, 5, -3.0, f64::NAN), (0, 0, f32::INFINITY, -1e-7)] {
            let (outcome, text) = capture_output(|| numbers::print(device, a, b, x, y, a < 0));
            outcome?;
            assert_eq!(String::from_utf8(text)?, numbers::text(a, b, x, y, a < 0));
        }
    }

    fn records_print_as_in_rust(device) {
        for (n, shape) in [Shape::Dot, Shape::Circle(0.5), Shape::Box { sides: [2, 3] }].into_iter().enumerate() {
            let (pair, x) = ((-1, (n > 0).then_some(2.0)), &[4i16, -9][..n]);
            let (outcome, text) = capture_output(|| records::print(device, shape, pair, x));
            outcome?;
            assert_eq!(String::from_utf8(text)?, records::text(shape, pair, x));
        }
    }

    fn a_loop_prints_in_order(device) {
        let (outcome, text) = capture_output(|| large(device, &[5, 1, 3]));
        outcome?;
        assert_eq!(String::from_utf8(text)?, "x[0] = 6; x[2] = 4; ");
    }
}
