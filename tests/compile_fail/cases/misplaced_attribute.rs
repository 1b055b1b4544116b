use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        #[shared]
        for i in 0..N {
            y[i] = x[i];
        }
    }
}

fn main() {}
