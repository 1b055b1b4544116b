//! Dynamic programs, which fill a table of integers.

algorithms! {
    /// The shortest paths between all pairs of nodes
    fn floyd_warshall<N = 2800>(path: &mut [i32; [N, N]] = |_, noise| 5001.0 + 5000.0 * noise) {
        for k in 0..N {
            for i in 0..N {
                for j in 0..N {
                    let through = path[[i, k]] + path[[k, j]];
                    path[[i, j]] = if path[[i, j]] < through { path[[i, j]] } else { through };
                }
            }
        }
    }

    /// The most pairs that each stretch of a strand of RNA can form
    fn nussinov<N = 2500>(
        table: &mut [i32; [N, N]] = |_, _| 0.0, bases: &[i8; N] = |_, noise| 2.0 + 2.0 * noise,
    ) {
        for i in (0..N).rev() {
            for j in i + 1..N {
                if j >= 1 {
                    table[[i, j]] = table[[i, j]].max(table[[i, j - 1]]);
                }
                if i + 1 < N {
                    table[[i, j]] = table[[i, j]].max(table[[i + 1, j]]);
                }
                if j >= 1 && i + 1 < N {
                    if i < j - 1 {
                        let pair = if bases[i] + bases[j] == 3 { 1 } else { 0 };
                        table[[i, j]] = table[[i, j]].max(table[[i + 1, j - 1]] + pair);
                    } else {
                        table[[i, j]] = table[[i, j]].max(table[[i + 1, j - 1]]);
                    }
                }
                for k in i + 1..j {
                    table[[i, j]] = table[[i, j]].max(table[[i, k]] + table[[k + 1, j]]);
                }
            }
        }
    }
}
