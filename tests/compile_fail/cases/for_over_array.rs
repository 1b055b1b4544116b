use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        for v in x {
            y[0] += v;
        }
    }
}

fn main() {}
