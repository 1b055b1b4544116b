use nestrel::prelude::*;

gpu_kernel! {
    fn clear<N>(y: &mut [f32; N]) {
        y.fill(0.0);
    }

    fn f<N>(y: &mut [f32; N]) {
        clear(device, y);
    }
}

fn main() {}
