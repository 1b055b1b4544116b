use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let mut rest = &x[..];
        rest = &x[1..];
    }
}

fn main() {}
