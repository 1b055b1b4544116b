//! Reads a model's safetensors files, and stacks its layers on the device.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use nestrel::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::config::Config;
use crate::files::{Files, read, read_json};

pub struct Weights {
    pub embedding: DeviceBuffer<bf16, 2>,
    pub gains: DeviceBuffer<bf16, 2>,
    pub qkv: DeviceBuffer<bf16, 4>,
    pub qkv_bias: DeviceBuffer<bf16, 3>,
    pub out: DeviceBuffer<bf16, 4>,
    pub gate: DeviceBuffer<bf16, 3>,
    pub up: DeviceBuffer<bf16, 3>,
    pub down: DeviceBuffer<bf16, 3>,
    /// None if it is the embedding.
    pub words: Option<DeviceBuffer<bf16, 2>>,
}

#[derive(Deserialize)]
struct Shards {
    weight_map: BTreeMap<String, String>,
}

/// The tensors that have not been used yet.
struct Tensors<'a> {
    left: BTreeMap<String, TensorView<'a>>,
    device: &'a Device,
    layers: usize,
}

impl Tensors<'_> {
    fn append(&mut self, name: &str, shape: &[usize], to: &mut Vec<bf16>) -> Result<()> {
        let tensor =
            self.left.remove(name).with_context(|| format!("the weights have no `{name}`"))?;
        ensure!(
            tensor.shape() == shape,
            "`{name}` has the shape {:?}, but config.json makes it {shape:?}",
            tensor.shape()
        );
        let (pairs, words) =
            (tensor.data().as_chunks().0.iter(), tensor.data().as_chunks().0.iter());
        match tensor.dtype() {
            Dtype::BF16 => to.extend(pairs.map(|&it| bf16::from_le_bytes(it))),
            Dtype::F16 => to.extend(pairs.map(|&it| bf16::from_f32(f16::from_le_bytes(it).into()))),
            Dtype::F32 => to.extend(words.map(|&it| bf16::from_f32(f32::from_le_bytes(it)))),
            other => {
                bail!("`{name}` is of the type {other}, and chat reads only BF16, F16 and F32")
            }
        }
        Ok(())
    }

    /// These `parts` of each layer one after another, with their shapes.
    fn layers(&mut self, parts: &[(&str, &[usize])]) -> Result<Vec<bf16>> {
        let mut all = Vec::new();
        for layer in 0..self.layers {
            for (part, shape) in parts {
                self.append(&format!("model.layers.{layer}.{part}"), shape, &mut all)?;
            }
        }
        Ok(all)
    }

    fn upload<const RANK: usize>(
        &self,
        elements: Vec<bf16>,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<bf16, RANK>> {
        Ok(self.device.upload(&ndarray::ArrayD::from_shape_vec(&shape[..], elements)?)?)
    }

    fn stack<const RANK: usize>(
        &mut self,
        parts: &[(&str, &[usize])],
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<bf16, RANK>> {
        let elements = self.layers(parts)?;
        self.upload(elements, shape)
    }

    fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<DeviceBuffer<bf16, 2>> {
        let mut elements = Vec::new();
        self.append(name, &shape, &mut elements)?;
        self.upload(elements, shape)
    }
}

impl Weights {
    pub fn read(files: &Files, config: &Config, device: &Device) -> Result<Self> {
        let (whole, index) = ("model.safetensors", "model.safetensors.index.json");
        let paths = match files.find(whole)? {
            Some(path) => vec![path],
            None => {
                let Some(index) = files.find(index)? else {
                    bail!("the model has neither {whole} nor {index}")
                };
                let names: BTreeSet<_> =
                    read_json::<Shards>(&index)?.weight_map.into_values().collect();
                ensure!(
                    names.iter().all(|it| !it.contains(['/', '\\'])),
                    "{} names a file in another folder",
                    index.display()
                );
                names.iter().map(|name| files.get(name)).collect::<Result<_>>()?
            }
        };
        let contents = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let mut tensors =
            Tensors { left: BTreeMap::new(), device, layers: config.num_hidden_layers };
        for (path, bytes) in paths.iter().zip(&contents) {
            let file = SafeTensors::deserialize(bytes)
                .with_context(|| format!("{} is damaged", path.display()))?;
            tensors.left.extend(file.tensors());
        }
        let weights = Self::of(&mut tensors, config)?;
        let is_spare = |name: &&String| name.ends_with("inv_freq") || *name == "lm_head.weight";
        match tensors.left.keys().find(|name| !is_spare(name)) {
            Some(name) => {
                bail!("the weights have `{name}`, for which a Llama-style model has no use")
            }
            None => Ok(weights),
        }
    }

    fn of(tensors: &mut Tensors<'_>, config: &Config) -> Result<Self> {
        let Config {
            vocab_size: v,
            hidden_size: c,
            intermediate_size: f,
            num_hidden_layers: l,
            num_attention_heads: h,
            ..
        } = *config;
        let (g, d) = (config.groups(), config.width());
        let mut gains = tensors.layers(&[
            ("input_layernorm.weight", &[c]),
            ("post_attention_layernorm.weight", &[c]),
        ])?;
        tensors.append("model.norm.weight", &[c], &mut gains)?;
        let qkv = [
            ("self_attn.q_proj.weight", &[h * d, c][..]),
            ("self_attn.k_proj.weight", &[g * d, c]),
            ("self_attn.v_proj.weight", &[g * d, c]),
        ];
        let biases = [
            ("self_attn.q_proj.bias", &[h * d][..]),
            ("self_attn.k_proj.bias", &[g * d]),
            ("self_attn.v_proj.bias", &[g * d]),
        ];
        Ok(Self {
            embedding: tensors.matrix("model.embed_tokens.weight", [v, c])?,
            gains: tensors.upload(gains, [2 * l + 1, c])?,
            qkv: tensors.stack(&qkv, [l, h + 2 * g, d, c])?,
            qkv_bias: match tensors.left.contains_key("model.layers.0.self_attn.q_proj.bias") {
                true => tensors.stack(&biases, [l, h + 2 * g, d])?,
                false => tensors.device.zeros([l, h + 2 * g, d])?,
            },
            out: tensors.stack(&[("self_attn.o_proj.weight", &[c, h * d])], [l, c, h, d])?,
            gate: tensors.stack(&[("mlp.gate_proj.weight", &[f, c])], [l, f, c])?,
            up: tensors.stack(&[("mlp.up_proj.weight", &[f, c])], [l, f, c])?,
            down: tensors.stack(&[("mlp.down_proj.weight", &[c, f])], [l, c, f])?,
            words: (!config.tie_word_embeddings)
                .then(|| tensors.matrix("lm_head.weight", [v, c]))
                .transpose()?,
        })
    }
}
