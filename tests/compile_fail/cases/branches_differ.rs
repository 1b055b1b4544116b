use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let v = if N > 1 { x[0] } else { N };
        y[0] = v;
    }
}

fn main() {}
