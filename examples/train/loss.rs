//! LeNet-5's loss, whose gradient is derived.

use nestrel::prelude::*;

use super::network::lenet;

// Where each weight and bias starts in the one array that holds them all.
const B1: usize = 6 * 25;
const W2: usize = B1 + 6;
const B2: usize = W2 + 16 * 6 * 25;
const W3: usize = B2 + 16;
const B3: usize = W3 + 120 * 400;
const W4: usize = B3 + 120;
const B4: usize = W4 + 84 * 120;
const W5: usize = B4 + 84;
const B5: usize = W5 + 10 * 84;
pub const PARAMETERS: usize = B5 + 10;
/// The start of each layer's weight, the start of its bias, and its end.
pub const LAYERS: [[usize; 3]; 5] =
    [[0, B1, W2], [W2, B2, W3], [W3, B3, W4], [W4, B4, W5], [W5, B5, PARAMETERS]];

gpu_kernel! {
    /// The sum of the cross entropies of the softmax of each row.
    fn cross_entropy<N, M>(x: &[f32; [N, M]], labels: &[u8; N]) -> f32 {
        let mut loss = 0.0;
        for n in 0..N {
            let largest = x[n].iter().fold(f32::NEG_INFINITY, |top, &x| top.max(x));
            let sum: f32 = x[n].iter().map(|x| (x - largest).exp()).sum();
            loss += largest + sum.ln() - x[[n, labels[n] as usize]];
        }
        loss
    }

    /// What these images add to the mean loss of a batch of `count`, with the parameters `p`.
    #[gradient(p)]
    pub fn loss<N>(
        images: &[f32; [N, 1, 28, 28]],
        labels: &[u8; N],
        count: f32,
        p: &[f32; PARAMETERS],
    ) -> f32 {
        let w1 = &p[..B1].reshape([6, 1, 5, 5]);
        let w2 = &p[W2..B2].reshape([16, 6, 5, 5]);
        let w3 = &p[W3..B3].reshape([120, 400]);
        let w4 = &p[W4..B4].reshape([84, 120]);
        let w5 = &p[W5..B5].reshape([10, 84]);
        let (b1, b2, b3, b4, b5) = (&p[B1..W2], &p[B2..W3], &p[B3..W4], &p[B4..W5], &p[B5..]);
        let mut logits = [0.0f32; [N, 10]];
        lenet(images, w1, b1, w2, b2, w3, b3, w4, b4, w5, b5, &mut logits);
        cross_entropy(&logits, labels) / count
    }
}
