use nestrel::prelude::*;

fn relu(x: f32) -> f32 {
    x.max(0.0)
}

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        y[0] = relu(x[0]);
    }
}

fn main() {}
