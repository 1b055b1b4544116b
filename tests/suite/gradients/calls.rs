//! Gradients inside kernels, gradients that are given, constants, and structs.

use nestrel::glam::{Vec2, vec2};
use nestrel::prelude::*;
use nestrel::{Arg, constant};

use crate::runtime::refused;

/// Rounds, and lets the gradient through where the value is small.
#[nestrel::helper]
#[gradient(x, by = straight_through)]
fn quantise(x: f32, levels: u32) -> f32 {
    (x * levels as f32).round() / levels as f32
}

#[nestrel::helper]
fn straight_through(x: f32, _levels: u32, _y: f32, dy: f32, dx: &mut f32) {
    *dx = if x.abs() <= 1.0 { dy } else { 0.0 };
}

mod library {
    nestrel::gpu_kernel! {
        #[gradient(x)]
        pub fn cube<T: nestrel::Float>(x: T) -> T {
            x * x * x
        }

        /// Has the name of what the attribute makes.
        pub fn gradient(x: f32) -> f32 {
            x + 100.0
        }
    }
}

gpu_kernel! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    struct Spring { end: Vec2, stiffness: f32, label: u16 }

    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    struct World { gravity: f32, copies: u32, wind: [f32; 2] }

    #[gradient(springs, world)]
    fn energy(springs: &[Spring], world: World) -> f32 {
        let each = |it: &Spring| it.stiffness * it.end.length_squared() + world.gravity * it.end.y + world.wind[1];
        springs.iter().map(each).sum::<f32>() * world.copies as f32
    }

    #[gradient(springs)]
    fn stretch(springs: &mut [Spring]) {
        springs.iter_mut().for_each(|it| it.end *= it.stiffness);
    }

    #[gradient(x)]
    fn dot<N>(x: &[f32; N], y: &[f32; N]) -> f32 {
        (0..N).map(|i| x[i] * y[i]).sum()
    }

    /// Each row goes down the slope of its product with itself, of which only one factor counts.
    fn descend<M, N>(x: &mut [f32; [M, N]], rounds: usize) -> f32 {
        let mut last = 0.0;
        for _ in 0..rounds {
            for i in 0..M {
                let mut slope = [0.0; N];
                last = dot::gradient(&x[i], &x[i], &mut slope);
                (0..N).for_each(|j| x[[i, j]] -= 0.5 * slope[j]);
            }
        }
        last
    }

    #[gradient(x)]
    fn slope_of_cube(x: f32) -> f32 {
        let mut slope = 0.0;
        library::cube::gradient(x, &mut slope);
        slope + library::gradient(0.0)
    }

    #[gradient(x)]
    fn quantised(x: &[f32]) -> f32 {
        x.iter().map(|&x| quantise(x, 2).powi(2)).sum()
    }

    /// Newton's method, whose gradient follows from its result alone.
    #[gradient(x, by = roots_back)]
    fn roots<N>(x: &[f32; N], y: &mut [f32; N], scale: f32) {
        for i in 0..N {
            y[i] = 1.0;
            for _ in 0..20 {
                y[i] = f32::from_bits((0.5 * (y[i] + x[i] / y[i])).to_bits());
            }
            y[i] *= scale;
        }
    }

    fn roots_back<N>(_x: &[f32; N], y: &[f32; N], scale: f32, dy: &[f32; N], dx: &mut [f32; N]) {
        (0..N).for_each(|i| dx[i] += dy[i] * scale * scale / (2.0 * y[i]));
    }

    #[gradient(x)]
    fn fourth_roots<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 0..M {
            let mut row = [0.0; N];
            roots(&x[i], &mut row, 1.0);
            roots(&row, &mut y[i], 1.0);
            row.fill(0.0);
        }
    }

    #[gradient(x)]
    fn scaled_by_itself(x: &[f32; 1], y: &mut [f32; 1]) {
        roots(x, y, x[0]);
    }

    #[no_gradient]
    fn reset_first(x: &mut [f32], to: f32) -> (f32, bool) {
        x[0] += to;
        (x[1], true)
    }

    #[gradient(x)]
    fn holds(x: &mut [f32; 3]) -> f32 {
        let third = x[2];
        x[0] *= 2.0;
        constant(x[2]) * x[2] + reset_first(x, third).0 + constant([x[1], x[2]])[0]
    }

    #[gradient(values)]
    fn spreads(values: &[f32], keys: &[u32], sums: &mut [f32; 2], counts: &mut [u32; 2]) {
        #[unordered]
        for i in 0..values.len() {
            let key = keys[i] as usize;
            counts[key].fetch_add(1);
            sums[key] += values[i] * values[i];
        }
    }
}

gpu_kernel! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Shape { Disc(f32), Brick { width: f32, height: f32 }, Nothing }

    #[gradient(shapes, scale)]
    fn area(shapes: &[Shape], scale: (f32, [f32; 1])) -> Option<f32> {
        let each = |shape: &Shape| match *shape {
            Shape::Disc(radius) => scale.0 * radius * radius,
            Shape::Brick { width, height } => scale.1[0] * width * height,
            Shape::Nothing => 0.0,
        };
        (!shapes.is_empty()).then(|| shapes.iter().map(each).sum())
    }

    #[gradient(x)]
    fn sum_of(x: &[f32], function: impl Fn(f32) -> f32) -> f32 {
        x.iter().map(|&x| function(x)).sum()
    }

    fn slopes<M, N>(x: &[f32; [M, N]], by: f32, dx: &mut [f32; [M, N]]) {
        (0..M).for_each(|i| _ = sum_of::gradient(&x[i], |x| by * x * x, &mut dx[i]));
    }

    #[gradient(x, by = safe_root_back)]
    fn safe_root<T: Float>(x: T) -> T {
        x.sqrt()
    }

    fn safe_root_back<T: Float>(x: T, y: T, dy: T, dx: &mut T) {
        if x > T::ZERO {
            *dx = dy / (y + y);
        }
    }

    #[gradient(x)]
    fn many_roots<T: Float>(x: &mut [T], steps: usize) {
        for _ in 0..steps {
            x.iter_mut().for_each(|x| *x = safe_root(*x));
        }
    }
}

device_tests! {
    fn enums_and_tuples_have_gradients(device) {
        let shapes = [Shape::Disc(3.0), Shape::Nothing, Shape::Brick { width: 2.0, height: 5.0 }];
        let (mut slopes, mut slope) = ([Shape::Nothing; 3], (0.0, [0.0]));
        assert_eq!(area::gradient(device, &shapes, (3.0, [1.0]), &mut slopes, &mut slope)?, Some(37.0));
        assert_eq!((slopes, slope), ([Shape::Disc(18.0), Shape::Nothing, Shape::Brick { width: 5.0, height: 2.0 }], (9.0, [10.0])));
    }

    fn a_gradient_takes_a_closure_and_fills_a_row(device) {
        let mut dx = [[0.0; 2]; 2];
        slopes(device, &[[1.0, 2.0], [3.0, 4.0]], 3.0, &mut dx)?;
        assert_eq!(dx, [[6.0, 12.0], [18.0, 24.0]]);
    }

    fn a_given_gradient_holds_between_checkpoints(device) {
        let (mut x, mut dx) = ([0.0, 1.0], [9.0; 2]);
        many_roots::gradient(device, &mut x, 20, &[1.0; 2], &mut dx)?;
        assert_eq!(dx, [0.0, 0.5f64.powi(20)]);
        let (mut x, mut dx) = ([0.0, 16.0].map(bf16::from_f32), [bf16::ONE; 2]);
        many_roots::gradient(device, &mut x, 2, &[bf16::ONE; 2], &mut dx)?;
        assert_eq!(dx, [0.0, 0.03125].map(bf16::from_f32));
    }

    fn structs_have_gradients(device) {
        let springs = [Spring { end: vec2(1.0, 2.0), stiffness: 3.0, label: 7 }, Spring { end: vec2(-1.0, 0.5), stiffness: 4.0, label: 8 }];
        let (mut slopes, mut slope) = ([Spring::default(); 2], World::default());
        let world = World { gravity: 10.0, copies: 2, wind: [5.0, 1.0] };
        assert_eq!(energy::gradient(device, &springs, world, &mut slopes, &mut slope)?, 94.0);
        assert_eq!(slopes[0], Spring { end: vec2(12.0, 44.0), stiffness: 10.0, label: 7 });
        assert_eq!(slope, World { gravity: 5.0, copies: 2, wind: [0.0, 4.0] });

        let (mut moved, arriving) = (springs, [Spring { end: vec2(1.0, 10.0), stiffness: 0.5, label: 0 }; 2]);
        stretch::gradient(device, &mut moved, &arriving, &mut slopes)?;
        assert_eq!((moved[1].end, slopes[1]), (vec2(-4.0, 2.0), Spring { end: vec2(4.0, 40.0), stiffness: 4.5, label: 8 }));
        refused(stretch::gradient(device, &mut moved, &arriving[..1], &mut slopes), ErrorKind::Shape, &["gradient_at_springs"]);
    }

    fn a_kernel_calls_a_gradient(device) {
        let mut x = [[8.0, 16.0], [4.0, -8.0]];
        assert_eq!(descend(device, &mut x, 2)?, 20.0);
        assert_eq!(x, [[2.0, 4.0], [1.0, -2.0]]);
    }

    fn a_gradient_has_a_gradient(device) {
        let mut curvature = 0.0;
        assert_eq!(slope_of_cube::gradient(device, 5.0, &mut curvature)?, 175.0);
        assert_eq!(curvature, 30.0);
    }

    fn a_helper_is_given_a_gradient(device) {
        let (x, mut dx) = ([0.4, -0.9, 1.6], [9.0; 3]);
        assert_eq!((quantise(0.4, 2), quantised(device, &x)?), (0.5, 3.5));
        assert_eq!(quantised::gradient(device, &x, &mut dx)?, 3.5);
        assert_eq!(dx, [1.0, -2.0, 0.0]);
    }

    fn a_kernel_is_given_a_gradient(device) {
        let (x, mut y, mut dx) = ([[16.0, 1.0], [256.0, 16.0]], [[0.0; 2]; 2], [[9.0; 2]; 2]);
        fourth_roots::gradient(device, &x, &mut y, &[[32.0, 4.0], [256.0, 64.0]], &mut dx)?;
        assert_eq!((y, dx), ([[2.0, 1.0], [4.0, 2.0]], [[1.0, 1.0], [1.0, 2.0]]));
        roots::gradient(device, &x[0], &mut y[0], 3.0, &[8.0, 2.0], &mut dx[0])?;
        assert_eq!((y[0], dx[0]), ([12.0, 3.0], [3.0, 3.0]));
        let forgotten = scaled_by_itself::gradient(device, &[4.0], &mut [0.0], &[1.0], &mut [0.0]);
        refused(forgotten, ErrorKind::Compile, &[file!(), "does not name"]);
    }

    fn a_constant_has_no_gradient(device) {
        let (mut x, mut dx) = ([1.0, 2.0, 3.0], [9.0; 3]);
        assert_eq!(holds::gradient(device, &mut x, &[10.0, 20.0, 30.0], &mut dx)?, 13.0);
        assert_eq!((x, dx, constant(2)), ([5.0, 2.0, 3.0], [0.0, 20.0, 33.0], 2));
    }

    fn an_unordered_loop_has_a_gradient(device) {
        let (mut sums, mut counts, mut slopes) = ([0.0; 2], [0; 2], [0.0; 3]);
        spreads::gradient(device, &[1.0, 2.0, 3.0], &[1, 0, 1], &mut sums, &mut counts, &[1.0, 10.0], &mut slopes)?;
        assert_eq!((sums, counts, slopes), ([4.0, 10.0], [1, 2], [20.0, 4.0, 60.0]));
    }

    fn imported_mlir_has_a_gradient(device) {
        let source = "func.func @main(%x: tensor<3xf32>, %by: f32) -> tensor<3xf32> {
            %all = tensor.splat %by : tensor<3xf32>
            %y = arith.mulf %x, %all : tensor<3xf32>
            return %y : tensor<3xf32>
        }";
        let (kernel, mut dx, mut dby) = (Kernel::from_mlir(source)?.gradient(&["arg0", "arg1"])?, [0.0f32; 3], 0.0f32);
        kernel.call(device, &mut [Arg::array(&[1.0f32, 2.0, 3.0]), Arg::scalar(5.0f32), Arg::array_mut(&mut dx), Arg::array_mut(&mut dby)])?;
        assert_eq!((dx, dby), ([5.0; 3], 6.0));
    }
}

gpu_kernel! {
    #[gradient(x)]
    fn saved(x: &[f32]) -> f32 {
        x.iter().map(|x| x * x * 1.5).sum()
    }
}

host_tests! {
    fn a_gradient_is_compiled_ahead_of_time() {
        let (device, file, mut dx) = (Device::cpu(), tempfile::NamedTempFile::new()?, [0.0; 2]);
        saved::gradient_kernel().compile(device.target())?.save(file.path())?;
        device.load(file.path())?;
        saved::gradient(&device, &[1.0, 2.0], &mut dx)?;
        assert_eq!((dx, device.counters().compilations + device.counters().cache_hits), ([3.0, 6.0], 0));
    }
}
