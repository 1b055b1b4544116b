//! Structs, iterators and the standard library, beside the same work in loops over indices.

use nestrel::glam::Vec3;
use nestrel::prelude::*;

gpu_kernel! {
    #[derive(Clone, Copy)]
    pub struct Body {
        pub at: Vec3,
        pub mass: f32,
    }

    #[fast_math]
    pub fn nbody(bodies: &[Body], acceleration: &mut [[f32; 3]]) {
        for (out, body) in acceleration.iter_mut().zip(bodies) {
            let pulls = bodies.iter().map(|other| {
                let apart = other.at - body.at;
                let inverse = (apart.length_squared() + 0.01).sqrt().recip();
                apart * (other.mass * inverse * inverse * inverse)
            });
            *out = pulls.sum::<Vec3>().to_array();
        }
    }

    #[fast_math]
    pub fn nbody_by_index<N>(bodies: &[f32; [N, 4]], acceleration: &mut [f32; [N, 3]]) {
        for i in 0..N {
            let (mut ax, mut ay, mut az) = (0.0, 0.0, 0.0);
            for j in 0..N {
                let dx = bodies[[j, 0]] - bodies[[i, 0]];
                let dy = bodies[[j, 1]] - bodies[[i, 1]];
                let dz = bodies[[j, 2]] - bodies[[i, 2]];
                let inverse = (dx * dx + dy * dy + dz * dz + 0.01).rsqrt();
                let strength = bodies[[j, 3]] * inverse * inverse * inverse;
                ax += dx * strength;
                ay += dy * strength;
                az += dz * strength;
            }
            acceleration[i] = [ax, ay, az];
        }
    }

    pub fn spmv(start: &[u32], column: &[u32], value: &[f32], x: &[f32], y: &mut [f32]) {
        for (out, ends) in y.iter_mut().zip(start.windows(2)) {
            let row = ends[0] as usize..ends[1] as usize;
            *out = column[row.clone()].iter().zip(&value[row]).map(|(&c, v)| v * x[c as usize]).sum();
        }
    }

    pub fn sort(keys: &[u32], sorted: &mut [u32]) {
        sorted.copy_from_slice(keys);
        sorted.sort_unstable();
    }

    pub fn sort_by_key(keys: &[u32], sorted: &mut [u32]) {
        sorted.copy_from_slice(keys);
        sorted.sort_by_key(|&key| key);
    }

    /// The mean colour of each row.
    pub fn row_means<H, W>(image: &[f32; [H, W, 3]], means: &mut [f32; [H, 3]]) {
        for y in 0..H {
            for channel in 0..3 {
                means[[y, channel]] = (0..W).map(|x| image[[y, x, channel]]).sum::<f32>() / W as f32;
            }
        }
    }
}
