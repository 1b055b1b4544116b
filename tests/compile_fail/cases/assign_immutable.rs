use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let sum = 0.0;
        for i in 0..N {
            sum += x[i];
        }
    }
}

fn main() {}
