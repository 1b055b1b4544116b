use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        y[0] = match N {
            0 => 0.0,
            1 => x[0],
        };
    }
}

fn main() {}
