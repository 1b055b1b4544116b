nestrel::gpu_kernel! {
    #[gradient(x, by = backward)]
    fn round(x: f32) -> f32 {
        x.round()
    }

    fn backward(_x: f32, _y: f32, dy: f64, dx: &mut f32) {
        *dx = dy as f32;
    }
}

fn main() {}
