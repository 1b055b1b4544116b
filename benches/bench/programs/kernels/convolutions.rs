//! F filters of 3×3 over images that are padded with one zero. Channels come last.

use nestrel::prelude::*;

gpu_kernel! {
    pub fn forward<N, H, W, C, F>(
        x: &[bf16; [N, H, W, C]],
        weight: &[bf16; [F, 3, 3, C]],
        y: &mut [bf16; [N, H, W, F]],
    ) {
        for n in 0..N {
            for i in 0..H {
                for j in 0..W {
                    for f in 0..F {
                        let mut sum = 0.0;
                        for p in 0..3 {
                            for q in 0..3 {
                                if i + p >= 1 && i + p <= H && j + q >= 1 && j + q <= W {
                                    for c in 0..C {
                                        sum +=
                                            x[[n, i + p - 1, j + q - 1, c]] * weight[[f, p, q, c]];
                                    }
                                }
                            }
                        }
                        y[[n, i, j, f]] = sum;
                    }
                }
            }
        }
    }

    /// Copies the images into a frame of zeros, and so needs no branch.
    pub fn forward_padded<N, H, W, C, F>(
        x: &[bf16; [N, H, W, C]],
        weight: &[bf16; [F, 3, 3, C]],
        y: &mut [bf16; [N, H, W, F]],
    ) {
        let mut padded = [bf16::ZERO; [N, H + 2, W + 2, C]];
        padded[[.., 1..H + 1, 1..W + 1]].copy_from(x);
        for n in 0..N {
            for f in 0..F {
                for i in 0..H {
                    for j in 0..W {
                        let mut sum = 0.0f32;
                        for c in 0..C {
                            for p in 0..3 {
                                for q in 0..3 {
                                    sum +=
                                        padded[[n, i + p, j + q, c]] as f32 * weight[[f, p, q, c]] as f32;
                                }
                            }
                        }
                        y[[n, i, j, f]] = sum as bf16;
                    }
                }
            }
        }
    }

    /// The gradient of the weights, from that of the output.
    pub fn weight_gradient<N, H, W, C, F>(
        x: &[bf16; [N, H, W, C]],
        dy: &[bf16; [N, H, W, F]],
        dw: &mut [bf16; [F, 3, 3, C]],
    ) {
        for f in 0..F {
            for p in 0..3 {
                for q in 0..3 {
                    for c in 0..C {
                        let mut sum = 0.0;
                        for n in 0..N {
                            for i in 0..H {
                                for j in 0..W {
                                    if i + p >= 1 && i + p <= H && j + q >= 1 && j + q <= W {
                                        sum += dy[[n, i, j, f]] * x[[n, i + p - 1, j + q - 1, c]];
                                    }
                                }
                            }
                        }
                        dw[[f, p, q, c]] = sum;
                    }
                }
            }
        }
    }

    /// Has the loops of the forward pass, and adds each term to its weight's sum.
    pub fn weight_gradient_by_pixels<N, H, W, C, F>(
        x: &[bf16; [N, H, W, C]],
        dy: &[bf16; [N, H, W, F]],
        dw: &mut [bf16; [F, 3, 3, C]],
    ) {
        let mut sums = [0.0f32; [F, 3, 3, C]];
        for n in 0..N {
            for i in 0..H {
                for j in 0..W {
                    for f in 0..F {
                        for p in 0..3 {
                            for q in 0..3 {
                                if i + p < 1 || i + p > H || j + q < 1 || j + q > W {
                                    continue;
                                }
                                for c in 0..C {
                                    sums[[f, p, q, c]] +=
                                        dy[[n, i, j, f]] as f32 * x[[n, i + p - 1, j + q - 1, c]] as f32;
                                }
                            }
                        }
                    }
                }
            }
        }
        for f in 0..F {
            for p in 0..3 {
                for q in 0..3 {
                    for c in 0..C {
                        dw[[f, p, q, c]] = sums[[f, p, q, c]] as bf16;
                    }
                }
            }
        }
    }
}
