//! Random numbers that are the same on the host and on every device.

use crate::gpu_kernel;

gpu_kernel! {
    /// The counter-based generator Philox 4×32 with ten rounds, by Salmon, Moraes, Dror and Shaw.
    ///
    /// Making one costs nothing, so give each element or pixel a stream of its own. It is not for
    /// cryptography.
    ///
    /// ```
    /// use nestrel::{prelude::*, random::Philox};
    ///
    /// gpu_kernel! {
    ///     fn noise(seed: u64, out: &mut [f32]) {
    ///         for (i, x) in out.iter_mut().enumerate() {
    ///             *x = Philox::new(seed, i as u64).next_f32();
    ///         }
    ///     }
    /// }
    ///
    /// let mut out = [0.0; 8];
    /// noise(&Device::best()?, 42, &mut out)?;
    /// assert_eq!(out[5], Philox::new(42, 5).next_f32());
    /// # Ok::<(), nestrel::Error>(())
    /// ```
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Philox {
        seed: u64,
        stream: u64,
        /// The numbers so far. Each four come from one value of the counter.
        drawn: u64,
        /// What is left of those four, the next first.
        ready: (u32, u32, u32),
    }

    impl Philox {
        /// The generator for one of the 2⁶⁴ streams of a seed.
        pub fn new(seed: u64, stream: u64) -> Self {
            Self { seed, stream, drawn: 0, ready: (0, 0, 0) }
        }

        fn round((a, b, c, d): (u32, u32, u32, u32), key: (u32, u32)) -> (u32, u32, u32, u32) {
            let (low, high) = (a as u64 * 0xd251_1f53, c as u64 * 0xcd9e_8d57);
            ((high >> 32) as u32 ^ b ^ key.0, high as u32, (low >> 32) as u32 ^ d ^ key.1, low as u32)
        }

        /// The next 32 bits.
        pub fn next_u32(&mut self) -> u32 {
            let mut words = (self.ready.0, self.ready.1, self.ready.2, 0);
            if self.drawn & 3 == 0 {
                let (counter, stream, seed) = (self.drawn >> 2, self.stream, self.seed);
                words = (counter as u32, (counter >> 32) as u32, stream as u32, (stream >> 32) as u32);
                #[unroll]
                for round in 0..10u32 {
                    let first = (seed as u32).wrapping_add(round.wrapping_mul(0x9e37_79b9));
                    let second = ((seed >> 32) as u32).wrapping_add(round.wrapping_mul(0xbb67_ae85));
                    words = Self::round(words, (first, second));
                }
            }
            self.drawn = self.drawn.wrapping_add(1);
            self.ready = (words.1, words.2, words.3);
            words.0
        }

        /// The next 64 bits, the lower half first.
        pub fn next_u64(&mut self) -> u64 {
            self.next_u32() as u64 | (self.next_u32() as u64) << 32
        }

        /// A multiple of 2⁻²⁴ in `0.0..1.0`.
        pub fn next_f32(&mut self) -> f32 {
            (self.next_u32() >> 8) as f32 * (1.0 / 16_777_216.0)
        }

        /// A multiple of 2⁻⁵³ in `0.0..1.0`.
        pub fn next_f64(&mut self) -> f64 {
            (self.next_u64() >> 11) as f64 * (1.0 / 9_007_199_254_740_992.0)
        }

        /// A number in `0..end`, or 0 if that is empty. No value is likelier than another by more than
        /// one part in 2³².
        pub fn below(&mut self, end: u32) -> u32 {
            let (low, high) = (self.next_u32() as u64 * end as u64, self.next_u32() as u64 * end as u64);
            ((high + (low >> 32)) >> 32) as u32
        }

        /// A normal variate of mean 0 and variance 1. Its last bits can differ between devices.
        pub fn normal(&mut self) -> f32 {
            let radius = (-2.0 * (1.0 - self.next_f32()).ln()).sqrt();
            radius * (std::f32::consts::TAU * self.next_f32()).cos()
        }
    }
}
