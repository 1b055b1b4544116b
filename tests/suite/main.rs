//! The integration suite: one binary, whose device tests run on every device that is present.

#[macro_use]
mod harness;

fn main() {
    harness::run();
}
