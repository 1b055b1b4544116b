use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; 2 * N]) {}
}

fn main() {}
