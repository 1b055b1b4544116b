use nestrel::prelude::*;

gpu_kernel! {
    fn f(g: &dyn Fn(f32) -> f32, x: &[f32]) -> f32 {
        g(x[0])
    }
}

fn main() {}
