use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let double = |v| v * 2.0;
    }
}

fn main() {}
