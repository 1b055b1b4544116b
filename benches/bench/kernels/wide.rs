//! A wider network from the layers of LeNet.

use nestrel::prelude::*;

use crate::network::{conv2d, dense, max_pool, relu};

gpu_kernel! {
    pub fn lenet<N>(
        images: &[f32; [N, 1, 28, 28]],
        w1: &[f32; [20, 1, 5, 5]],
        b1: &[f32; 20],
        w2: &[f32; [50, 20, 5, 5]],
        b2: &[f32; 50],
        w3: &[f32; [500, 800]],
        b3: &[f32; 500],
        w4: &[f32; [10, 500]],
        b4: &[f32; 10],
        logits: &mut [f32; [N, 10]],
    ) {
        let mut maps1 = [0.0f32; [N, 20, 24, 24]];
        conv2d::<0>(images, w1, b1, &mut maps1);
        relu(&mut maps1);
        let mut pooled1 = [0.0f32; [N, 20, 12, 12]];
        max_pool(&maps1, &mut pooled1);

        let mut maps2 = [0.0f32; [N, 50, 8, 8]];
        conv2d::<0>(&pooled1, w2, b2, &mut maps2);
        relu(&mut maps2);
        let mut pooled2 = [0.0f32; [N, 50, 4, 4]];
        max_pool(&maps2, &mut pooled2);

        let mut hidden = [0.0f32; [N, 500]];
        dense(&pooled2.reshape([N, 800]), w3, b3, &mut hidden);
        relu(&mut hidden.reshape([N, 500, 1, 1]));
        dense(&hidden, w4, b4, logits);
    }
}
