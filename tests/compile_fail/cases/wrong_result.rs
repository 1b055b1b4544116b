use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N]) -> f64 {
        x[0]
    }
}

fn main() {}
