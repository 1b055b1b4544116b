use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let part = &mut x[1..];
        y[0] = part[0];
    }
}

fn main() {}
