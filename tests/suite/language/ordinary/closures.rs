//! Closures, and functions as values.

use super::{LENGTHS, floats, integers};

ordinary! {
    {
        #[nestrel::helper]
        fn simpson(f: impl Fn(f32) -> f32, a: f32, b: f32) -> f32 {
            (b - a) / 6.0 * (f(a) + 4.0 * f((a + b) / 2.0) + f(b))
        }

        #[nestrel::helper]
        fn scaled(k: f32) -> impl Fn(f32) -> f32 {
            move |x| k * x
        }

        #[nestrel::helper]
        fn neighbours(i: usize, n: usize) -> impl Iterator<Item = usize> {
            [-2isize, -1, 1, 2].into_iter().filter_map(move |d| i.checked_add_signed(d)).filter(move |&j| j < n)
        }

        #[nestrel::helper]
        fn cube(x: f32) -> f32 { x * x * x }
    }
    kernels {
        fn newton<F, G>(f: F, slope: G, mut x: f32) -> f32
        where
            F: Fn(f32) -> f32,
            G: Fn(f32) -> f32,
        {
            for _ in 0..20 {
                x -= f(x) / slope(x);
            }
            x
        }

        fn visit(x: &[i32], mut each: impl FnMut(usize, i32)) {
            for (i, &v) in x.iter().enumerate() {
                each(i, v);
            }
        }

        pub fn integrals(x: &mut [f32]) {
            for v in x {
                let top = *v;
                *v = simpson(|y| simpson(|z| y * z + top, 0.0, y), 0.0, top) + simpson(cube, 0.0, 1.0) + simpson(f32::sin, 0.0, top);
                *v += scaled(top)(2.0) + newton(|r| r * r - top.abs() - 1.0, |r| 2.0 * r, 1.0);
            }
        }

        pub fn captures(x: &[i32]) -> (i32, usize, i32, i32) {
            let (mut total, mut last) = (0, 0);
            visit(x, |i, v| {
                if v < 0 {
                    return;
                }
                total += v;
                last = i;
            });
            let mut count = 10;
            let mut next = move || {
                count += 1;
                count
            };
            next();
            let add = |a, b| a + b;
            (total, last, add(next(), next()), count)
        }

        pub fn smooth(x: &[f32], out: &mut [f32]) {
            for i in 0..x.len() {
                let (sum, n) = neighbours(i, x.len()).fold((x[i], 1.0), |(s, n), j| (s + x[j], n + 1.0));
                out[i] = sum / n;
            }
        }
    }
}

device_tests! {
    fn closures_are_inlined(device) {
        for n in LENGTHS {
            let (x, y) = (floats(1, n), integers(2, n));
            agree!(device: close integrals({x}));
            agree!(device: captures(y));
            agree!(device: close smooth(x, {x}));
        }
    }
}
