use nestrel::prelude::*;

gpu_kernel! {
    fn even(n: u32) -> bool {
        n == 0 || odd(n - 1)
    }

    fn odd(n: u32) -> bool {
        n != 0 && even(n - 1)
    }
}

fn main() {}
