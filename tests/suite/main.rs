//! The integration suite: one binary, whose device tests run on every device that is present.

// `inventory` names a target that this rustc does not know.
#![allow(unexpected_cfgs)]

#[macro_use]
mod harness;
mod compiler;
mod dynamic;
mod examples;
mod gradients;
mod import;
mod language;
mod mutants;
mod net;
mod random;
mod runtime;

// The benchmark's kernels look for it here.
use compiler::lenet::network;

fn main() {
    nestrel::Kernel::watch_calls(|kernel, program, device, args| {
        net::corpus::save_if_asked(program, device, args);
        import::every_call::compare_if_asked(kernel, program, device, args);
    });
    harness::run();
}
