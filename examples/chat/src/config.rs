//! What `config.json` says of a model.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::files::read_json;

const ARCHITECTURES: [&str; 3] = ["llama", "mistral", "qwen2"];
/// No size may pass this, so that products of them cannot overflow.
const MAX_SIZE: usize = 1 << 20;

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    /// One number, several or none.
    #[serde(default)]
    eos_token_id: Value,
}

#[derive(Clone, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = read_json(path)?;
        let kind = json["model_type"].as_str().unwrap_or("not given");
        ensure!(
            ARCHITECTURES.contains(&kind),
            "the architecture is {kind} in {}, and chat runs only {}",
            path.display(),
            ARCHITECTURES.join(", ")
        );
        let parse = || {
            let config: Self = serde_json::from_value(json)?;
            config.check().map(|()| config)
        };
        parse().with_context(|| format!("cannot use {}", path.display()))
    }

    fn check(&self) -> Result<()> {
        let heads = self.num_attention_heads;
        let sizes = [
            self.vocab_size,
            self.hidden_size,
            self.intermediate_size,
            self.num_hidden_layers,
            heads,
            self.groups(),
        ];
        ensure!(
            sizes.iter().all(|size| (1..=MAX_SIZE).contains(size)),
            "each size has to lie between 1 and {MAX_SIZE}"
        );
        ensure!(
            heads.is_multiple_of(self.groups()),
            "{heads} heads cannot share {} heads of keys",
            self.groups()
        );
        ensure!(
            self.width().is_multiple_of(2) && (2..=4096).contains(&self.width()),
            "a head cannot be {} wide",
            self.width()
        );
        ensure!(
            self.hidden_act.as_deref().is_none_or(|it| it == "silu"),
            "the only activation that chat has is silu"
        );
        ensure!(
            self.use_sliding_window != Some(true),
            "chat has no window that differs from layer to layer"
        );
        self.frequencies().map(drop)
    }

    pub fn groups(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The most tokens of a prompt and its answer together.
    pub fn context(&self) -> usize {
        self.max_position_embeddings.unwrap_or(2048).min(MAX_SIZE)
    }

    pub fn window(&self) -> usize {
        self.sliding_window
            .filter(|_| self.model_type == "mistral")
            .unwrap_or(MAX_SIZE)
            .clamp(1, MAX_SIZE)
    }

    pub fn epsilon(&self) -> f32 {
        self.rms_norm_eps.unwrap_or(1e-6)
    }

    pub fn ends_with(&self, token: u32) -> bool {
        self.eos_token_id == token
            || self.eos_token_id.as_array().is_some_and(|all| all.iter().any(|it| *it == token))
    }

    /// By how much each pair of a head's elements turns from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f32>> {
        let rope = self.rope_scaling.clone().or(self.rope_parameters.clone()).unwrap_or_default();
        let base = rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0);
        let given = |value: Option<f64>| value.context("a number of the rotary scaling is missing");
        let frequency = |pair: usize| {
            let plain = base.powf(-2.0 * pair as f64 / self.width() as f64);
            let scaled =
                match rope.rope_type.as_deref().or(rope.r#type.as_deref()).unwrap_or("default") {
                    "default" => plain,
                    "linear" => plain / given(rope.factor)?,
                    // Slow turns are stretched, fast ones stay, and those between are blended.
                    "llama3" => {
                        let turns = given(rope.original_max_position_embeddings)? * plain / TAU;
                        let (low, high) =
                            (given(rope.low_freq_factor)?, given(rope.high_freq_factor)?);
                        let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                        plain * (kept + (1.0 - kept) / given(rope.factor)?)
                    }
                    other => {
                        bail!("chat has no rotary scaling called {other}, only linear and llama3")
                    }
                };
            ensure!(scaled.is_finite(), "the rotary frequencies are not finite");
            Ok(scaled as f32)
        };
        (0..self.width() / 2).map(frequency).collect()
    }
}
