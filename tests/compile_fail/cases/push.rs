use nestrel::prelude::*;

gpu_kernel! {
    fn f(x: &[f32]) -> usize {
        let mut kept = Vec::new();
        for &v in x {
            kept.push(v);
        }
        kept.len()
    }
}

fn main() {}
