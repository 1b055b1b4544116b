use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let t = vec![0.0; N];
    }
}

fn main() {}
