use nestrel::prelude::*;

gpu_kernel! {
    fn clear<N>(y: &mut [f32; N]) {
        y.fill(0.0);
    }

    fn f() {
        let mut t = [1.0f32; 4];
        clear(t);
    }
}

fn main() {}
