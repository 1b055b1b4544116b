use nestrel::prelude::*;

gpu_kernel! {
    fn f<M, N>(a: &[f32; [M, N]], y: &mut [f32; N]) {
        y[0] = a[0] + 1.0;
    }
}

fn main() {}
