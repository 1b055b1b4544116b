//! The arrays and calls of attention and decoding.

use anyhow::Result;
use nestrel::{DeviceBuffer, bf16};

use super::Program;
use super::kernels::quantised::GROUP;
use super::kernels::{attention, gpt2, llama, quantised};
use crate::catalogue::{BF16_TOLERANCE, Variant};
use crate::data::{Output, Unchecked};
use crate::trial::{Prepared, Trial};

/// The peer rounds to `bf16` after every operation of every layer.
const MODEL_TOLERANCE: f64 = 4e-2;

pub const PROGRAMS: &[Program] = &[
    Program {
        variants: &[Variant::Respelled, Variant::Nests, Variant::Reshaped],
        ..Program::new("attention_causal", 0.7, BF16_TOLERANCE, attention_causal)
    },
    Program::new("attention_full", 0.7, BF16_TOLERANCE, attention_full),
    Program::new("attention_d64", 0.7, BF16_TOLERANCE, attention_d64),
    Program::new("attention_decode", 0.8, BF16_TOLERANCE, attention_decode),
    Program::new("gemv_int4", 0.9, BF16_TOLERANCE, gemv_int4),
    Program::new("gpt2_step", 1.3, MODEL_TOLERANCE, gpt2_step),
    Program::new("llama_step", 0.6, MODEL_TOLERANCE, llama_step),
];

pub type Halves<const RANK: usize> = DeviceBuffer<bf16, RANK>;

fn attention_causal(trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([4, 16, 4096, 128], [2, 12, 3000, 128]);
    prefill::<true>(trial, shape)
}

fn attention_full(trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([4, 16, 4096, 128], [8, 8, 1500, 128]);
    prefill::<false>(trial, shape)
}

fn attention_d64(trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([8, 12, 1024, 64], [16, 16, 500, 64]);
    prefill::<true>(trial, shape)
}

fn prefill<const CAUSAL: bool>(mut trial: Trial, shape: [usize; 4]) -> Result<Prepared> {
    let mut input = || trial.around::<bf16, _>(0.0, 2.0, shape);
    let (q, k, v) = (input()?, input()?, input()?);
    let out: Halves<4> = trial.zeros(shape)?;
    trial.operations = Some(if CAUSAL { 2 } else { 4 } * out.len() * shape[2]);
    if trial.variant == Some(Variant::Nests) {
        return trial
            .prepare(out, move |on, out| attention::in_nests::<CAUSAL>(on, &q, &k, &v, out));
    }
    either!(trial, out, attention::by_rows::<CAUSAL> | attention::online::<CAUSAL>, |out| (
        &q, &k, &v, out
    ))
}

fn attention_decode(mut trial: Trial) -> Result<Prepared> {
    let [batch, groups, sharing, places, seen, width] =
        trial.sizes([8, 8, 4, 4096, 4000, 128], [24, 4, 7, 2048, 1501, 128]);
    let q = trial.around::<bf16, _>(0.0, 2.0, [batch, groups * sharing, width])?;
    let mut cache = || trial.around::<bf16, _>(0.0, 2.0, [batch, groups, places, width]);
    let (k, v) = (cache()?, cache()?);
    let out: Halves<3> = trial.zeros(q.shape())?;
    trial.tell("seen", seen);
    either!(trial, out, attention::decode | attention::decode_online, |out| (&q, &k, &v, seen, out))
}

/// The packed weights and the scales for `n` outputs, with `groups` scales each.
pub fn int4_weights(
    trial: &mut Trial,
    n: usize,
    groups: usize,
) -> Result<(DeviceBuffer<u8, 2>, Halves<2>)> {
    Ok((trial.whole(256, [n, groups * GROUP / 2])?, trial.around(0.0, 0.1, [n, groups])?))
}

fn gemv_int4(mut trial: Trial) -> Result<Prepared> {
    let [n, groups] = trial.sizes([28_672, 8192 / GROUP], [4096, 14_336 / GROUP]);
    let x = trial.random::<bf16, _>([groups * GROUP])?;
    let (w, scales) = int4_weights(&mut trial, n, groups)?;
    let y: Halves<1> = trial.zeros([n])?;
    either!(trial, y, quantised::gemv | quantised::gemv_by_groups, |y| (&x, &w, &scales, y))
}

/// Matrices that keep the size of what they multiply along their last axis.
pub fn weights<const RANK: usize>(trial: &mut Trial, shape: [usize; RANK]) -> Result<Halves<RANK>> {
    trial.around(0.0, (shape[RANK - 1] as f32).sqrt().recip(), shape)
}

const TOKEN: usize = 77;
/// Wide enough that attention picks out some places, and so shows in the logits.
const CACHE_SPREAD: f32 = 4.0;

/// The second shape is GPT-2 medium. Only the logits are checked: rounding can change the token.
fn gpt2_step(mut trial: Trial) -> Result<Prepared> {
    let [words, layers, heads, width, room, position] =
        trial.sizes([50_257, 12, 12, 64, 1024, 511], [50_257, 24, 16, 64, 1024, 300]);
    let c = heads * width;
    let (embedding, places) =
        (trial.random::<bf16, _>([words, c])?, trial.random::<bf16, _>([room, c])?);
    let gains = trial.around::<bf16, _>(1.0, 0.25, [2 * layers + 1, c])?;
    let shifts = trial.around::<bf16, _>(0.0, 0.25, gains.shape())?;
    let mut linear = |n, k| -> Result<(Halves<3>, Halves<2>)> {
        Ok((weights(&mut trial, [layers, n, k])?, trial.around(0.0, 0.1, [layers, n])?))
    };
    let (qkv, out, up, down) =
        (linear(3 * c, c)?, linear(c, c)?, linear(4 * c, c)?, linear(c, 4 * c)?);
    let cache = trial.around::<bf16, _>(0.0, CACHE_SPREAD, [layers, 2, heads, room, width])?;
    let written =
        (trial.zeros::<f32, _>([words])?, Unchecked((cache, trial.zeros::<u32, _>([1])?)));
    trial.tell("token", TOKEN);
    trial.tell("position", position);
    either!(trial, written, gpt2::step | gpt2::step_by_heads, |(
        logits,
        Unchecked((cache, next)),
    )| (
        TOKEN, position, &embedding, &places, &gains, &shifts, &qkv.0, &qkv.1, &out.0, &out.1,
        &up.0, &up.1, &down.0, &down.1, cache, logits, next
    ))
}

/// The shapes are those of Llama 3.2 1B and TinyLlama, with the embedding as the last matrix.
fn llama_step(mut trial: Trial) -> Result<Prepared> {
    let [words, layers, groups, sharing, width, hidden, room, position] = trial
        .sizes([128_256, 16, 8, 4, 64, 8192, 1024, 511], [32_000, 22, 4, 8, 64, 5632, 2048, 1000]);
    let (c, shared) = (groups * sharing * width, groups * width);
    let embedding = trial.random::<bf16, _>([words, c])?;
    let gains = trial.around::<bf16, _>(1.0, 0.25, [2 * layers + 1, c])?;
    let mut bytes = embedding.bytes()? + gains.bytes()?;
    let mut matrices = |n, k| {
        bytes += layers * n * k * size_of::<bf16>();
        weights(&mut trial, [layers, n, k])
    };
    let (q, k, v, out) =
        (matrices(c, c)?, matrices(shared, c)?, matrices(shared, c)?, matrices(c, c)?);
    let (gate, up, down) = (matrices(hidden, c)?, matrices(hidden, c)?, matrices(c, hidden)?);
    let cache = trial.around::<bf16, _>(0.0, CACHE_SPREAD, [layers, 2, groups, room, width])?;
    let written =
        (trial.zeros::<f32, _>([words])?, Unchecked((cache, trial.zeros::<u32, _>([1])?)));
    trial.bytes_to_copy = Some(bytes);
    trial.tell("token", TOKEN);
    trial.tell("position", position);
    either!(trial, written, llama::step | llama::step_by_heads, |(
        logits,
        Unchecked((cache, next)),
    )| (
        TOKEN, position, &embedding, &gains, &q, &k, &v, &out, &gate, &up, &down, cache, logits,
        next
    ))
}
