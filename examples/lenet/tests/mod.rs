//! Tests of the example. They are kept apart from the files that the benchmark and the integration
//! suite include.

mod command;
mod idx_files;
mod pictures;
mod weight_files;

use std::fmt::Debug;

#[track_caller]
fn assert_fails_with<T: Debug>(result: anyhow::Result<T>, expected: &str) {
    let Err(error) = result else {
        panic!("succeeded, where {expected:?} was expected");
    };
    let message = format!("{error:#}");
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

fn idx_file(shape: &[u32], data: &[u8]) -> Vec<u8> {
    let mut file = vec![0, 0, 0x08, shape.len() as u8];
    file.extend(shape.iter().flat_map(|extent| extent.to_be_bytes()));
    file.extend(data);
    file
}
