//! A small dense network from the layers of LeNet, such as is run for each pixel or particle.

use nestrel::prelude::*;

use crate::network::{dense, relu};

gpu_kernel! {
    pub fn mlp<N>(
        x: &[f32; [N, 16]],
        w1: &[f32; [32, 16]],
        b1: &[f32; 32],
        w2: &[f32; [32, 32]],
        b2: &[f32; 32],
        w3: &[f32; [4, 32]],
        b3: &[f32; 4],
        y: &mut [f32; [N, 4]],
    ) {
        let mut hidden1 = [0.0f32; [N, 32]];
        dense(x, w1, b1, &mut hidden1);
        relu(&mut hidden1.reshape([N, 32, 1, 1]));

        let mut hidden2 = [0.0f32; [N, 32]];
        dense(&hidden1, w2, b2, &mut hidden2);
        relu(&mut hidden2.reshape([N, 32, 1, 1]));

        dense(&hidden2, w3, b3, y);
    }
}
