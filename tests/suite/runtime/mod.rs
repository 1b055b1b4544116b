//! The runtime: arguments, memory, streams, graphs, the cache and ahead-of-time files.

mod ahead;
mod arguments;
mod buffers;
mod cache;
mod calls;
mod devices;
mod dlpack;
mod graphs;
mod interop;
mod kernels;
mod memory;
mod released;
mod threads;
mod tuning;
mod verify;

use std::process::{Command, Output};

use nestrel::ErrorKind;

/// Asserts that `outcome` is an error of that kind whose message holds each of `words`.
#[track_caller]
pub fn refused<T>(outcome: nestrel::Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error of kind {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no `{word}` in: {error}");
    }
}

fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at % 1021) as f32).collect()
}

/// Runs one test of this suite in a process of its own.
pub fn child(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("the suite has a path"));
    command.args(["--exact", test]).env_remove("NESTREL_DUMP");
    command
}

/// The output of a [`child`] whose one test passed.
#[track_caller]
pub fn passed(output: std::io::Result<Output>) -> String {
    let output = output.expect("the child starts");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
    text
}
