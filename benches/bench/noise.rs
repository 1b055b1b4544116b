//! Random inputs from a hash of each element's index. `noise` in peers.py gives the same bits, so
//! no input has to travel between the two processes.

use nestrel::prelude::*;
use nestrel::{DeviceBuffer, Error};

gpu_kernel! {
    /// Uniform in -1..1.
    pub fn noise1<N>(seed: u32, x: &mut [f32; N]) {
        for i in 0..N {
            let a = (i as u32).wrapping_add(seed);
            let b = (a ^ (a >> 16)).wrapping_mul(0x045d_9f3b);
            let c = (b ^ (b >> 16)).wrapping_mul(0x045d_9f3b);
            let bits = (c ^ (c >> 16)) >> 8;
            x[i] = bits as f32 / 8_388_608.0 - 1.0;
        }
    }

    pub fn noise2<A, B>(seed: u32, x: &mut [f32; [A, B]]) {
        noise1(seed, &mut x.reshape([A * B]));
    }

    pub fn noise3<A, B, C>(seed: u32, x: &mut [f32; [A, B, C]]) {
        noise1(seed, &mut x.reshape([A * B * C]));
    }

    pub fn noise4<A, B, C, D>(seed: u32, x: &mut [f32; [A, B, C, D]]) {
        noise1(seed, &mut x.reshape([A * B * C * D]));
    }
}

/// A buffer of a rank that has a noise kernel.
pub trait Noise {
    fn fill_with_noise(&mut self, device: &Device, seed: u32) -> Result<(), Error>;
}

macro_rules! impl_noise {
    ($($rank:literal => $kernel:ident),*) => {$(
        impl Noise for DeviceBuffer<f32, $rank> {
            fn fill_with_noise(&mut self, device: &Device, seed: u32) -> Result<(), Error> {
                $kernel(device, seed, self)
            }
        }
    )*};
}

impl_noise!(1 => noise1, 2 => noise2, 3 => noise3, 4 => noise4);
