use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        y[0] = N.sqrt() as f32;
    }
}

fn main() {}
