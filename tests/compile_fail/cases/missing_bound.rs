use nestrel::prelude::*;

gpu_kernel! {
    fn f<T: Number>(x: T) -> T {
        x.sqrt()
    }
}

fn main() {}
