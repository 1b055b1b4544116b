use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = x[i] * 2.0f64;
        }
    }
}

fn main() {}
