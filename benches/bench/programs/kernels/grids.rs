//! Work on the neighbourhood of each point of a grid.

use nestrel::prelude::*;

/// The nine directions of the lattice D2Q9.
const EX: [i32; 9] = [0, 1, 0, -1, 0, 1, -1, -1, 1];
const EY: [i32; 9] = [0, 0, 1, 0, -1, 1, 1, -1, -1];
const WEIGHTS: [f32; 9] = {
    let (straight, diagonal) = (1.0 / 9.0, 1.0 / 36.0);
    [4.0 / 9.0, straight, straight, straight, straight, diagonal, diagonal, diagonal, diagonal]
};

gpu_kernel! {
    /// A lattice Boltzmann step: each cell collides, and pushes to its periodic neighbours.
    pub fn lbm_push<H, W>(omega: f32, f: &[f32; [9, H, W]], g: &mut [f32; [9, H, W]]) {
        for y in 0..H {
            for x in 0..W {
                let (mut density, mut ux, mut uy) = (0.0f32, 0.0f32, 0.0f32);
                for q in 0..9 {
                    density += f[[q, y, x]];
                    ux += EX[q] as f32 * f[[q, y, x]];
                    uy += EY[q] as f32 * f[[q, y, x]];
                }
                ux /= density;
                uy /= density;
                for q in 0..9 {
                    let along = EX[q] as f32 * ux + EY[q] as f32 * uy;
                    let settled = WEIGHTS[q]
                        * density
                        * (1.0 + 3.0 * along + 4.5 * along * along - 1.5 * (ux * ux + uy * uy));
                    let to_x = (x as i32 + EX[q]).rem_euclid(W as i32) as usize;
                    let to_y = (y as i32 + EY[q]).rem_euclid(H as i32) as usize;
                    g[[q, to_y, to_x]] = f[[q, y, x]] + omega * (settled - f[[q, y, x]]);
                }
            }
        }
    }

    fn moments(cell: &[f32; 9]) -> (f32, f32, f32) {
        let (mut density, mut px, mut py) = (0.0f32, 0.0f32, 0.0f32);
        for q in 0..9 {
            density += cell[q];
            px += cell[q] * EX[q] as f32;
            py += cell[q] * EY[q] as f32;
        }
        (density, px / density, py / density)
    }

    fn equilibrium(q: usize, density: f32, ux: f32, uy: f32) -> f32 {
        let along = 3.0 * (EX[q] as f32 * ux + EY[q] as f32 * uy);
        WEIGHTS[q] * density * (1.0 + along + 0.5 * along * along - 1.5 * (ux * ux + uy * uy))
    }

    fn neighbour(at: usize, step: i32, extent: usize) -> usize {
        (at as isize + step as isize + extent as isize) as usize % extent
    }

    /// With `x` outermost, a view of each cell, and `%` to wrap.
    pub fn lbm_push_with_helpers<H, W>(omega: f32, f: &[f32; [9, H, W]], g: &mut [f32; [9, H, W]]) {
        for x in 0..W {
            for y in 0..H {
                let cell = &f[[.., y, x]];
                let (density, ux, uy) = moments(cell);
                for q in 0..9 {
                    g[[q, neighbour(y, EY[q], H), neighbour(x, EX[q], W)]] =
                        (1.0 - omega) * cell[q] + omega * equilibrium(q, density, ux, uy);
                }
            }
        }
    }

    /// The median of each 5×5 window, by a selection sort that stops at the middle.
    pub fn median<H, W>(image: &[u8; [H, W]], out: &mut [u8; [H - 4, W - 4]]) {
        for y in 0..H - 4 {
            for x in 0..W - 4 {
                let mut window = [0u8; 25];
                for i in 0..5 {
                    for j in 0..5 {
                        window[i * 5 + j] = image[[y + i, x + j]];
                    }
                }
                for i in 0..13 {
                    for j in i + 1..25 {
                        if window[j] < window[i] {
                            window.swap(i, j);
                        }
                    }
                }
                out[[y, x]] = window[12];
            }
        }
    }

    fn bubble_sort<N>(values: &mut [u8; N]) {
        for pass in 1..N {
            for i in 0..N - pass {
                let (left, right) = (values[i], values[i + 1]);
                values[i] = left.min(right);
                values[i + 1] = left.max(right);
            }
        }
    }

    /// Sorts the whole window around each centre.
    pub fn median_by_bubbling<H, W>(image: &[u8; [H, W]], out: &mut [u8; [H - 4, W - 4]]) {
        for y in 2..H - 2 {
            for x in 2..W - 2 {
                let mut window = [0u8; 25];
                for k in 0..25 {
                    window[k] = image[[y + k / 5 - 2, x + k % 5 - 2]];
                }
                bubble_sort(&mut window);
                out[[y - 2, x - 2]] = window[12];
            }
        }
    }
}
