use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let t = [0.0f32; N];
        t[0] = x[0];
    }
}

fn main() {}
