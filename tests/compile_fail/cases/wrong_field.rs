use nestrel::prelude::*;

gpu_kernel! {
    #[derive(Clone, Copy)]
    struct Point { x: f32 }

    fn f(points: &[Point]) -> f32 {
        points.iter().map(|p| p.z).sum()
    }
}

fn main() {}
