//! Importing MLIR, and the `nestrel` command.

mod cases;
mod command;
mod conversions;
pub mod every_call;
pub mod files;
mod launches;
mod lenet;
mod loops;
mod printing;
mod producers;
mod products;
mod round_trip;
mod stock;

pub use self::round_trip::reimported;

use nestrel::{Device, Explanation, Kernel, MlirOptions, Result, Target};

fn entry(source: &str, name: &str) -> Result<Kernel> {
    Kernel::from_mlir_with(source, &MlirOptions::default().entry(name).file("test.mlir"))
}

fn on_gpu(kernel: &Kernel, sizes: &[(&str, usize)]) -> Result<Explanation> {
    kernel.explain(&Device::simulator_of(&Target::sm_90())?, sizes)
}

fn serial_counters(explanation: &Explanation) -> Vec<&str> {
    explanation.serial_loops().iter().map(|each| &*each.counter).collect()
}

/// The number after `// expect:` in a file.
fn expected(source: &str) -> i64 {
    let line = source.lines().find_map(|line| line.strip_prefix("// expect: "));
    line.and_then(|number| number.parse().ok()).expect("the file says what to expect")
}

/// The number of the line that ends with the comment `mark`.
fn line_of(source: &str, mark: &str) -> u32 {
    source.lines().position(|line| line.ends_with(&format!("// {mark}"))).expect("a line is marked")
        as u32
        + 1
}

/// Small integers of both signs.
fn numbers(count: usize) -> Vec<i32> {
    (0..count as i32).map(|i| (i * 37 + 11) % 101 - 50).collect()
}

/// The product of two row-major matrices.
fn product(a: &[i32], b: &[i32], [m, l, n]: [usize; 3]) -> Vec<i32> {
    (0..m * n).map(|at| (0..l).map(|k| a[at / n * l + k] * b[k * n + at % n]).sum()).collect()
}

/// What `calls` gives, and what its kernels print.
fn printed<T>(calls: impl FnOnce() -> Result<T>) -> Result<String> {
    let (outcome, bytes) = nestrel_runtime::glue::capture_output(calls);
    outcome.map(|_| String::from_utf8_lossy(&bytes).into_owned())
}
