//! Breadth-first search from vertex 0. Vertex `u` has the edges `start[u]..start[u + 1]`, and one
//! that cannot be reached gets the distance -1.

use nestrel::prelude::*;

gpu_kernel! {
    pub fn bfs<N, E>(start: &[u32; N + 1], to: &[u32; E], distance: &mut [i32; N]) {
        distance.fill(-1);
        distance[0] = 0;
        let (mut level, mut changed) = (0, true);
        while changed {
            changed = false;
            #[unordered]
            for u in 0..N {
                if distance[u] == level {
                    for e in start[u] as usize..start[u + 1] as usize {
                        if distance[to[e] as usize] < 0 {
                            distance[to[e] as usize] = level + 1;
                            changed = true;
                        }
                    }
                }
            }
            level += 1;
        }
    }

    /// Keeps the vertices of each level in a queue.
    pub fn bfs_with_queue<N, E>(start: &[u32; N + 1], to: &[u32; E], distance: &mut [i32; N]) {
        distance.fill(-1);
        distance[0] = 0;
        let mut queue = [0u32; N];
        let (mut head, mut tail, mut level) = (0usize, 1usize, 0);
        while head < tail {
            let end = tail;
            level += 1;
            #[unordered]
            for at in head..end {
                let u = queue[at] as usize;
                for e in start[u] as usize..start[u + 1] as usize {
                    if distance[to[e] as usize].compare_exchange(-1, level).is_ok() {
                        queue[tail.fetch_add(1)] = to[e];
                    }
                }
            }
            head = end;
        }
    }
}
