//! A model on a device, with its cache.

use anyhow::{Result, ensure};
use nestrel::prelude::*;

use crate::config::Config;
use crate::kernels::forward;
use crate::weights::Weights;

pub struct Model<'a, A> {
    config: &'a Config,
    weights: &'a Weights,
    device: &'a Device,
    frequencies: DeviceBuffer<f32, 1>,
    cache: DeviceBuffer<A, 5>,
    pub logits: DeviceBuffer<f32, 1>,
    /// The tokens in the cache.
    pub length: usize,
}

/// How many tokens can follow `prompt`, of those that are `wanted`.
pub fn room_after(prompt: &[u32], wanted: usize, config: &Config) -> Result<usize> {
    let (length, most) = (prompt.len(), config.context());
    ensure!(length > 0, "the prompt is empty");
    ensure!(
        length < most,
        "the prompt is too long: it has {length} tokens, and the model takes {most} with its answer"
    );
    let unknown = prompt.iter().find(|&&token| token as usize >= config.vocab_size);
    ensure!(
        unknown.is_none(),
        "the prompt has the token {}, and the model knows only {}",
        unknown.unwrap_or(&0),
        config.vocab_size
    );
    Ok(wanted.min(most - length))
}

impl<'a, A: Float> Model<'a, A> {
    /// With a cache for at least so many `tokens`.
    pub fn new(
        config: &'a Config,
        weights: &'a Weights,
        tokens: usize,
        device: &'a Device,
    ) -> Result<Self> {
        // Few sizes of cache make for few compilations.
        let places = tokens.max(1024).next_power_of_two();
        Ok(Self {
            frequencies: device.upload(&config.frequencies()?)?,
            cache: device.zeros([
                config.num_hidden_layers,
                2,
                config.groups(),
                places,
                config.width(),
            ])?,
            logits: device.zeros([config.vocab_size])?,
            length: 0,
            config,
            weights,
            device,
        })
    }

    /// Reads more `tokens`, and gives the likeliest next one.
    pub fn read(&mut self, tokens: &[u32]) -> Result<u32> {
        let (config, Weights { embedding, gains, qkv, qkv_bias, out, gate, up, down, words }) =
            (self.config, self.weights);
        let next = forward(
            self.device,
            tokens,
            self.length,
            config.window(),
            config.epsilon(),
            &self.frequencies,
            embedding,
            gains,
            qkv,
            qkv_bias,
            out,
            gate,
            up,
            down,
            words.as_ref().unwrap_or(embedding),
            &mut self.cache,
            &mut self.logits,
        )?;
        self.length += tokens.len();
        Ok(next)
    }
}
