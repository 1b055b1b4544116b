use nestrel::prelude::*;

gpu_kernel! {
    fn f(x: &[f32]) -> f32 {
        *Box::new(x[0])
    }
}

fn main() {}
