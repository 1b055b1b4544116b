//! The integration suite: one binary, whose device tests run on every device that is present.

// `inventory` names a target that this rustc does not know.
#![allow(unexpected_cfgs)]

#[macro_use]
mod harness;
mod compiler;
mod examples;
mod import;
mod language;
mod mutants;
mod random;
mod runtime;

fn main() {
    import::every_call::watch_if_asked();
    harness::run();
}
