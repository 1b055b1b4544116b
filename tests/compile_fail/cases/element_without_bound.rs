use nestrel::prelude::*;

gpu_kernel! {
    fn f<T, N>(x: &[T; N]) {}
}

fn main() {}
