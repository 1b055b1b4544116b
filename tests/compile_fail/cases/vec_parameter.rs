use nestrel::prelude::*;

gpu_kernel! {
    fn f(x: &Vec<f32>) {}
}

fn main() {}
