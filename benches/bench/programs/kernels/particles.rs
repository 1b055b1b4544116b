//! Lennard-Jones forces, by way of lists of the particles in each cell of a cube.

use nestrel::prelude::*;

/// The reach of the force, and the side of a cell.
pub const CUTOFF: f32 = 2.5;
/// The most particles that a cell holds.
const ROOM: usize = 32;

gpu_kernel! {
    fn cell_of(coordinate: f32) -> usize {
        (coordinate / CUTOFF) as usize
    }

    /// The force over the distance.
    fn strength(squared: f32) -> f32 {
        let inverse = 1.0 / squared;
        let sixth = inverse * inverse * inverse;
        24.0 * inverse * sixth * (2.0 * sixth - 1.0)
    }

    /// The cube has `side` cells each way.
    pub fn forces<N>(side: usize, at: &[f32; [N, 3]], force: &mut [f32; [N, 3]]) {
        let mut count = [0usize; side * side * side];
        let mut members = [0usize; [side * side * side, ROOM]];
        for i in 0..N {
            let c = (cell_of(at[[i, 0]]) * side + cell_of(at[[i, 1]])) * side + cell_of(at[[i, 2]]);
            let slot = count[c];
            count[c] += 1;
            members[[c, slot]] = i;
        }
        for i in 0..N {
            let (cx, cy, cz) = (cell_of(at[[i, 0]]), cell_of(at[[i, 1]]), cell_of(at[[i, 2]]));
            let (mut fx, mut fy, mut fz) = (0.0f32, 0.0f32, 0.0f32);
            for x in cx.saturating_sub(1)..(cx + 2).min(side) {
                for y in cy.saturating_sub(1)..(cy + 2).min(side) {
                    for z in cz.saturating_sub(1)..(cz + 2).min(side) {
                        let c = (x * side + y) * side + z;
                        for slot in 0..count[c] {
                            let j = members[[c, slot]];
                            let dx = at[[i, 0]] - at[[j, 0]];
                            let dy = at[[i, 1]] - at[[j, 1]];
                            let dz = at[[i, 2]] - at[[j, 2]];
                            let squared = dx * dx + dy * dy + dz * dz;
                            if j != i && squared < CUTOFF * CUTOFF {
                                let f = strength(squared);
                                fx += f * dx;
                                fy += f * dy;
                                fz += f * dz;
                            }
                        }
                    }
                }
            }
            force[[i, 0]] = fx;
            force[[i, 1]] = fy;
            force[[i, 2]] = fz;
        }
    }

    /// Has cells on three axes with an empty layer around them, and sums in `force`.
    pub fn forces_in_output<N>(side: usize, at: &[f32; [N, 3]], force: &mut [f32; [N, 3]]) {
        let mut count = [0u32; [side + 2, side + 2, side + 2]];
        let mut members = [0u32; [side + 2, side + 2, side + 2, ROOM]];
        for i in 0..N {
            let (x, y, z) = (cell_of(at[i][0]) + 1, cell_of(at[i][1]) + 1, cell_of(at[i][2]) + 1);
            members[[x, y, z, count[[x, y, z]] as usize]] = i as u32;
            count[[x, y, z]] += 1;
        }
        force.fill(0.0);
        for i in 0..N {
            for near in 0..27 {
                let x = cell_of(at[i][0]) + near / 9;
                let y = cell_of(at[i][1]) + near / 3 % 3;
                let z = cell_of(at[i][2]) + near % 3;
                for slot in 0..count[[x, y, z]] as usize {
                    let j = members[[x, y, z, slot]] as usize;
                    let mut squared = 0.0;
                    for axis in 0..3 {
                        squared += (at[i][axis] - at[j][axis]).powi(2);
                    }
                    if j == i || squared >= CUTOFF * CUTOFF {
                        continue;
                    }
                    for axis in 0..3 {
                        force[i][axis] += strength(squared) * (at[i][axis] - at[j][axis]);
                    }
                }
            }
        }
    }
}
