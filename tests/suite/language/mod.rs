//! The language: each form means what it means in Rust.

/// Declares functions twice from the same tokens: in `kernel` as kernels, in `plain` as Rust.
macro_rules! twins {
    ($($items:tt)*) => {
        mod kernel {
            #[allow(unused_imports)]
            use super::*;

            nestrel::gpu_kernel! { $($items)* }
        }

        #[allow(clippy::all)]
        mod plain {
            #[allow(unused_imports)]
            use super::*;

            $($items)*
        }
    };
}

/// Declares a test for each of the twins of type `fn(&[i32; 24], &mut [i32; 24]) -> R`, which
/// compares the two on several inputs.
macro_rules! twins_agree {
    ($($name:ident)*) => {
        device_tests! {$(
            fn $name(device) {
                let imported = $crate::import::reimported(&kernel::$name::kernel())?;
                for x in $crate::language::samples() {
                    let (mut found, mut expected) = ([-7; 24], [-7; 24]);
                    let result = kernel::$name(device, &x, &mut found)?;
                    assert_eq!(result, plain::$name(&x, &mut expected), "on {x:?}");
                    assert_eq!(found, expected, "on {x:?}");
                    found = [-7; 24];
                    imported.call(device, &mut [nestrel::Arg::array(&x), nestrel::Arg::array_mut(&mut found)])?;
                    assert_eq!(found, expected, "imported again, on {x:?}");
                }
            }
        )*}
    };
}

mod arrays;
mod attributes;
mod builder;
mod calls;
mod casts;
mod control;
mod faults;
mod floats;
mod generics;
mod hazards;
mod integers;
mod limits;
pub mod ordinary;
mod variables;

use nestrel::{Error, ErrorKind};

/// Small numbers of both signs, with ties, and a few regular sequences.
fn samples() -> impl Iterator<Item = [i32; 24]> {
    let scattered = (1..6).map(|seed| {
        std::array::from_fn(|i| ((i as i32 + seed) * (i as i32 * 7 + seed * 13) % 23) - 8)
    });
    scattered.chain([[0; 24], [3; 24], std::array::from_fn(|i| i as i32)])
}

/// The error of a call that must fail with this kind and these words.
#[track_caller]
fn fails<T>(result: nestrel::Result<T>, kind: ErrorKind, words: &str) -> Error {
    let Err(error) = result else { panic!("no error, where one should say {words:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error:?} does not say {words:?}");
    error
}
