//! Stores to places that the data chooses.

use nestrel::prelude::*;

gpu_kernel! {
    /// The nearest point in each pixel, and the first of those that tie. The far plane is at 1.
    pub fn zbuffer<N, P>(pixel: &[u32; N], z: &[f32; N], depth: &mut [f32; P], id: &mut [i32; P]) {
        depth.fill(1.0);
        id.fill(-1);
        for i in 0..N {
            let p = pixel[i] as usize;
            if z[i] < depth[p] {
                depth[p] = z[i];
                id[p] = i as i32;
            }
        }
    }

    /// Skips the points that are hidden, and assigns a tuple.
    pub fn zbuffer_skipping<N, P>(
        pixel: &[u32; N],
        z: &[f32; N],
        depth: &mut [f32; P],
        id: &mut [i32; P],
    ) {
        for p in 0..P {
            (depth[p], id[p]) = (1.0, -1);
        }
        for i in 0..N {
            let (p, distance) = (pixel[i] as usize, z[i]);
            if depth[p] <= distance {
                continue;
            }
            (id[p], depth[p]) = (i as i32, distance);
        }
    }

    pub fn groupby<N, G>(
        key: &[u32; N],
        value: &[f32; N],
        sum: &mut [f32; G],
        count: &mut [u32; G],
        largest: &mut [f32; G],
    ) {
        sum.fill(0.0);
        count.fill(0);
        largest.fill(f32::NEG_INFINITY);
        for i in 0..N {
            let g = key[i] as usize;
            sum[g] += value[i];
            count[g] += 1;
            largest[g] = largest[g].max(value[i]);
        }
    }

    fn tally(value: f32, sum: &mut f32, count: &mut u32, largest: &mut f32) {
        if value > *largest {
            *largest = value;
        }
        *count += 1;
        *sum += value;
    }

    /// Hands a helper the group's elements, and keeps the maximum with a conditional store.
    pub fn groupby_with_helper<N, G>(
        key: &[u32; N],
        value: &[f32; N],
        sum: &mut [f32; G],
        count: &mut [u32; G],
        largest: &mut [f32; G],
    ) {
        for g in 0..G {
            (sum[g], count[g], largest[g]) = (0.0, 0, f32::NEG_INFINITY);
        }
        for i in 0..N {
            let g = key[i] as usize;
            tally(value[i], &mut sum[g], &mut count[g], &mut largest[g]);
        }
    }

    /// A counting sort for each byte, from the lowest.
    pub fn radix<N>(keys: &[u32; N], sorted: &mut [u32; N]) {
        sorted.copy_from(keys);
        let mut out = [0u32; N];
        for pass in 0..4 {
            let mut count = [0usize; 256];
            for i in 0..N {
                count[((sorted[i] >> (8 * pass)) & 255) as usize] += 1;
            }
            let mut next = [0usize; 256];
            for b in 1..256 {
                next[b] = next[b - 1] + count[b - 1];
            }
            for i in 0..N {
                let key = sorted[i];
                let b = ((key >> (8 * pass)) & 255) as usize;
                out[next[b]] = key;
                next[b] += 1;
            }
            std::mem::swap(sorted, &mut out);
        }
    }

    fn counting_sort<N>(keys: &[u32; N], shift: u32, out: &mut [u32; N]) {
        let mut end = [0u32; 256];
        for i in 0..N {
            end[(keys[i] >> shift) as usize % 256] += 1;
        }
        for b in 1..256 {
            end[b] += end[b - 1];
        }
        for i in (0..N).rev() {
            let b = (keys[i] >> shift) as usize % 256;
            end[b] -= 1;
            out[end[b] as usize] = keys[i];
        }
    }

    /// Fills each bucket from its end, and goes to and fro between two arrays.
    pub fn radix_backwards<N>(keys: &[u32; N], sorted: &mut [u32; N]) {
        let mut other = [0u32; N];
        counting_sort(keys, 0, &mut other);
        counting_sort(&other, 8, sorted);
        counting_sort(sorted, 16, &mut other);
        counting_sort(&other, 24, sorted);
    }
}
