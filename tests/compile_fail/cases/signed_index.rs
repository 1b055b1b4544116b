use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N], k: i32) {
        y[k] = x[0];
    }
}

fn main() {}
