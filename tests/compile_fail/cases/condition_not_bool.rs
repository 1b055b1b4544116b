use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        if x[0] {
            y[0] = 1.0;
        }
    }
}

fn main() {}
