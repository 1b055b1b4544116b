//! Time loops whose steps are taken two at a time, against the same text as plain Rust.

use nestrel::Arg;
use nestrel::prelude::*;
use nestrel_codegen::Choices;

use super::numbers;

both! {
    pub fn recorded(a: &mut [[u32; 12]], b: &mut [[u32; 12]], sum: &mut [[u32; 12]], kept: &mut [[u32; 12]]) {
        for t in 0..kept.len() {
            for i in 1..a.len() - 1 {
                for j in 1..11 {
                    b[i][j] = (a[i - 1][j] ^ a[i][j + 1]).wrapping_mul(3).wrapping_add(t as u32);
                }
            }
            for j in 0..12 {
                kept[t][j] = b[2][j] ^ a[3][j];
            }
            for i in 1..a.len() - 1 {
                for j in 1..11 {
                    a[i][j] = b[i + 1][j].wrapping_add(b[i][j - 1]);
                }
            }
            for i in 0..a.len() {
                for j in 0..12 {
                    sum[i][j] ^= a[i][j].wrapping_sub(b[i][j]);
                }
            }
        }
    }
}

pub fn all() -> Vec<Kernel> {
    vec![recorded::kernel()]
}

/// Planned as if its arrays were large.
fn large() -> Kernel {
    recorded::kernel().with_choices(Choices { exaggeration: 16, ..Choices::default() })
}

device_tests! {
    fn histories_and_sums_see_every_step(device) {
        let grid = |rows: usize, seed| Vec::from_iter(numbers(rows * 12, seed).as_chunks::<12>().0.iter().map(|row| row.map(f32::to_bits)));
        for steps in [0, 1, 4, 7] {
            let mut found = [grid(9, 1), grid(9, 2), grid(9, 3), grid(steps, 4)];
            let [mut a, mut b, mut sum, mut kept] = found.clone();
            large().call(device, &mut found.each_mut().map(Arg::array_mut::<u32, 2>))?;
            plain::recorded(&mut a, &mut b, &mut sum, &mut kept);
            assert_eq!(found, [a, b, sum, kept], "{steps}");
        }
    }
}
