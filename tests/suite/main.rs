//! The integration suite: one binary, whose device tests run on every device that is present.

#[macro_use]
mod harness;
mod language;

fn main() {
    harness::run();
}
