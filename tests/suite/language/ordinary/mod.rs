//! Ordinary Rust: each function is one text, compiled both for the host and as a kernel.

/// Declares the items once, and the functions after `kernels` twice: in `kernel` and in `plain`.
macro_rules! ordinary {
    ({ $($shared:tt)* } kernels { $($functions:tt)* }) => {
        nestrel::gpu_kernel! { $($shared)* }
        twins! { $($functions)* }
    };
}

/// Calls both twins. `x` is passed by reference, `[x]` by value, and `{x}` as a `&mut` of a copy for
/// each. The results and the copies must be the same, or with `close` nearly so.
macro_rules! agree {
    ($device:ident: $name:ident($($argument:tt),*)) => {
        agree!(@call $device $name [] [] [] [] $($argument)* ; $crate::language::ordinary::same)
    };
    ($device:ident: close $name:ident($($argument:tt),*)) => {
        agree!(@call $device $name [] [] [] [] $($argument)* ; $crate::language::ordinary::close)
    };
    (@call $device:ident $name:ident [$($setup:tt)*] [$($ours:tt)*] [$($theirs:tt)*] [$($pairs:tt)*] {$x:expr} $($rest:tt)*) => {
        agree!(@call $device $name [$($setup)* let (mut a, mut b) = ($x.clone(), $x.clone());] [$($ours)* &mut a,] [$($theirs)* &mut b,] [$($pairs)* (a, b)] $($rest)*)
    };
    (@call $device:ident $name:ident $setup:tt [$($ours:tt)*] [$($theirs:tt)*] $pairs:tt [$x:expr] $($rest:tt)*) => {
        agree!(@call $device $name $setup [$($ours)* $x,] [$($theirs)* $x,] $pairs $($rest)*)
    };
    (@call $device:ident $name:ident [$($setup:tt)*] [$($ours:tt)*] [$($theirs:tt)*] [$(($a:ident, $b:ident))*] ; $compare:path) => {{
        $($setup)*
        let (found, expected) = (kernel::$name($device, $($ours)*)?, plain::$name($($theirs)*));
        $compare(stringify!($name), &format!("{:?}", (found, $($a,)*)), &format!("{:?}", (expected, $($b,)*)));
    }};
    (@call $device:ident $name:ident $setup:tt [$($ours:tt)*] [$($theirs:tt)*] $pairs:tt $x:tt $($rest:tt)*) => {
        agree!(@call $device $name $setup [$($ours)* &$x,] [$($theirs)* &$x,] $pairs $($rest)*)
    };
}

mod closures;
mod iterators;
mod libraries;
mod passing;
mod printing;
mod slices;
mod speed;
mod types;

use nestrel::random::Philox;

#[track_caller]
pub fn same(name: &str, found: &str, expected: &str) {
    assert_eq!(found, expected, "`{name}`");
}

/// The same text, but that numbers may differ by one part in 10⁴.
#[track_caller]
pub fn close(name: &str, found: &str, expected: &str) {
    let words = |text: &str| -> Vec<String> {
        text.split([' ', ',', '(', ')', '[', ']', '{', '}']).map(Into::into).collect()
    };
    let (ours, theirs) = (words(found), words(expected));
    assert_eq!(ours.len(), theirs.len(), "`{name}`: {found} is not {expected}");
    for (a, b) in ours.iter().zip(&theirs) {
        let is_near = matches!((a.parse::<f64>(), b.parse::<f64>()), (Ok(a), Ok(b)) if (a - b).abs() <= 1e-4 * b.abs().max(1.0));
        assert!(a == b || is_near, "`{name}`: {a} is not {b}, in {found} and {expected}");
    }
}

/// Values made from the random numbers of a seed.
pub fn made<T>(seed: u64, len: usize, mut make: impl FnMut(&mut Philox) -> T) -> Vec<T> {
    let mut random = Philox::new(seed, 0);
    (0..len).map(|_| make(&mut random)).collect()
}

/// Small numbers of both signs, with ties.
pub fn integers(seed: u64, len: usize) -> Vec<i32> {
    made(seed, len, |random| random.below(41) as i32 - 20)
}

pub fn floats(seed: u64, len: usize) -> Vec<f32> {
    made(seed, len, |random| random.next_f32() * 4.0 - 2.0)
}

pub const LENGTHS: [usize; 4] = [0, 1, 7, 150];
