//! The integration suite: one binary, whose device tests run on every device that is present.

#[macro_use]
mod harness;
mod compiler;
mod language;
mod random;
mod runtime;

fn main() {
    harness::run();
}
