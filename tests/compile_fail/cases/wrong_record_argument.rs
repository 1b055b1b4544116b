use nestrel::prelude::*;

gpu_kernel! {
    #[derive(Clone, Copy)]
    struct Point { x: f32 }

    fn f(points: &[Point]) -> f32 {
        points[0].x
    }
}

fn call(device: &Device) {
    f(device, &vec![1.0f32]);
}

fn main() {}
