use nestrel::prelude::*;

gpu_kernel! {
    fn f(x: &[f32]) -> usize {
        format!("{}", x[0]).len()
    }
}

fn main() {}
