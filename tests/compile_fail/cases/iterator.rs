use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        y[0] = x.iter().sum();
    }
}

fn main() {}
