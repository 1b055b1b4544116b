use nestrel::prelude::*;

const NAME: &str = "relu";

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let name = NAME;
    }
}

fn main() {}
