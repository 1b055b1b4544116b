use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N]) -> [f32; N] {
        *x
    }
}

fn main() {}
