use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let from = if N > 1 { &x[1..] } else { &x[..] };
        y[0] = from[0];
    }
}

fn main() {}
