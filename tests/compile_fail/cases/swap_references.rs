use nestrel::prelude::*;

gpu_kernel! {
    fn f<N>(x: &[f32; N], y: &mut [f32; N]) {
        let (mut a, mut b) = ([0.0f32; N], [1.0f32; N]);
        let (mut now, mut next) = (&mut a, &mut b);
        std::mem::swap(&mut now, &mut next);
    }
}

fn main() {}
