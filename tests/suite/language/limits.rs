//! Kernels past the stated limits are refused at once.

use nestrel::builder::Builder;
use nestrel::prelude::*;
use nestrel::{ErrorKind, Kernel};

use super::fails;

#[nestrel::kernel]
fn ping(n: u32) -> u32 {
    if n == 0 { 0 } else { pong(n - 1) }
}

#[nestrel::kernel]
fn pong(n: u32) -> u32 {
    ping(n) + 1
}

/// Each function calls the next twice.
macro_rules! doubling {
    ($last:ident) => {
        gpu_kernel! { fn $last(x: f32) -> f32 { x + 1.0 } }
    };
    ($name:ident $next:ident $($rest:ident)*) => {
        gpu_kernel! { fn $name(x: f32) -> f32 { $next($next(x)) } }
        doubling!($next $($rest)*);
    };
}

doubling! {
    d40 d39 d38 d37 d36 d35 d34 d33 d32 d31 d30 d29 d28 d27 d26 d25 d24 d23 d22 d21 d20
    d19 d18 d17 d16 d15 d14 d13 d12 d11 d10 d9 d8 d7 d6 d5 d4 d3 d2 d1 d0
}

fn nest(b: &Builder, depth: usize) {
    if depth > 0 {
        b.range(0, b.constant(1)).for_each("i", |_| nest(b, depth - 1));
    }
}

fn call(b: &Builder, depth: usize) {
    b.function(&format!("f{depth}"), Default::default(), |_| call(b, depth + 1));
}

host_tests! {
    fn recursion_across_macros() {
        fails(ping(&Device::simulator(), 3), ErrorKind::Compile, "`ping` calls itself");
    }

    fn exponential_inlining() {
        let device = Device::simulator();
        assert_eq!(d6(&device, 0.5)?, 64.5);
        fails(d40(&device, 0.0), ErrorKind::Compile, "more than 50000 calls");
    }

    fn nesting() {
        Kernel::build("deep", |b| nest(b, 128))?;
        fails(Kernel::build("deeper", |b| nest(b, 129)), ErrorKind::Compile, "more than 128 deep");
        fails(Kernel::build("calls", |b| call(b, 0)), ErrorKind::Compile, "more than 64 deep");
    }

    fn size() {
        let long = Kernel::build("long", |b| (0..1_000_001).fold(b.scalar::<f32>("x"), |x, _| x * x));
        fails(long, ErrorKind::Compile, "more than 1000000 operations");
    }

    fn index_arithmetic_stays_small() {
        let kernel = Kernel::build("mix", |b| {
            let (a, m) = (b.scalar::<usize>("a"), b.scalar::<usize>("m"));
            (0..200).fold(a, |x, _| (x * x + a) % m)
        })?;
        let arguments = &mut [nestrel::Arg::scalar(12usize), nestrel::Arg::scalar(1009usize)];
        let found: usize = kernel.call(&Device::simulator(), arguments)?.scalar(0)?;
        assert_eq!(found, (0..200).fold(12, |x, _| (x * x + 12) % 1009));
    }
}
