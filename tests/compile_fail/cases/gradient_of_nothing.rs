nestrel::gpu_kernel! {
    #[gradient(weight)]
    fn loss(x: &[f32], w: f32) -> f32 {
        x[0] * w
    }

    #[gradient(keys)]
    fn count(keys: &[u32]) -> f32 {
        keys[0] as f32
    }
}

fn main() {}
