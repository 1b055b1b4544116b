//! Answers a prompt with a Llama-style language model. The model's loops are in kernels.rs.

#![cfg_attr(not(test), forbid(unsafe_code))]

mod config;
mod files;
mod kernels;
mod model;
#[cfg(test)]
mod tests;
mod text;
mod weights;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use nestrel::prelude::*;
use serde_json::json;

use config::Config;
use files::Files;
use model::{Model, room_after};
use weights::Weights;

/// Answers a prompt with a Llama-style language model, always taking the likeliest token.
///
/// Runs on the first GPU, or on the CPU where there is none. NESTREL_DEVICE=cuda, cuda:N or cpu
/// chooses another device.
#[derive(Parser)]
#[command(name = "chat")]
struct Args {
    /// What to ask
    #[arg(default_value = "Why is the sky blue?")]
    prompt: Vec<String>,

    /// A folder with config.json, tokenizer.json and safetensors files, or a name on the Hugging Face Hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,

    /// The most tokens of the answer
    #[arg(long, default_value_t = 256)]
    tokens: usize,

    /// Takes the prompt as numbers of tokens, and prints JSON: the tokens that follow, the first logits
    /// and the speeds
    #[arg(long)]
    measure: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    match Device::best()
        .map_err(Into::into)
        .and_then(|it| run(&args, &it, &mut io::stdout().lock()))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|it: &io::Error| it.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A GPU keeps activations in `bf16`, which its tensor cores multiply. The CPU gains nothing by that.
fn run(args: &Args, device: &Device, out: &mut impl Write) -> Result<()> {
    let files = Files::open(&args.model)?;
    let config = Config::read(&files.get("config.json")?)?;
    match (args.measure, device.cudarc_stream().is_some()) {
        (false, true) => answer::<bf16>(args, &files, &config, device, out),
        (false, false) => answer::<f32>(args, &files, &config, device, out),
        (true, true) => measure::<bf16>(args, &files, &config, device, out),
        (true, false) => measure::<f32>(args, &files, &config, device, out),
    }
}

fn answer<A: Float>(
    args: &Args,
    files: &Files,
    config: &Config,
    device: &Device,
    out: &mut impl Write,
) -> Result<()> {
    let tokenizer = text::tokenizer(files)?;
    let mut unread = text::tokens(&args.prompt.join(" "), &tokenizer, files)?;
    let (room, weights) =
        (room_after(&unread, args.tokens, config)?, Weights::read(files, config, device)?);
    let (mut model, mut words) = (
        Model::<A>::new(config, &weights, unread.len() + room, device)?,
        tokenizer.decode_stream(true),
    );
    for _ in 0..room {
        let next = model.read(&unread)?;
        if config.ends_with(next) {
            break;
        }
        write!(
            out,
            "{}",
            words.step(next).map_err(anyhow::Error::from_boxed)?.unwrap_or_default()
        )?;
        out.flush()?;
        unread = vec![next];
    }
    Ok(writeln!(out)?)
}

/// The second of two runs counts, since the first compiles.
fn measure<A: Float>(
    args: &Args,
    files: &Files,
    config: &Config,
    device: &Device,
    out: &mut impl Write,
) -> Result<()> {
    let prompt = args.prompt.iter().map(|it| it.parse()).collect::<Result<Vec<u32>, _>>()?;
    let (room, weights) =
        (room_after(&prompt, args.tokens, config)?, Weights::read(files, config, device)?);
    let mut model = Model::<A>::new(config, &weights, prompt.len() + room, device)?;
    let mut once = || {
        model.length = 0;
        let start = Instant::now();
        let mut tokens = vec![model.read(&prompt)?];
        let (prefill, logits, start) = (start.elapsed(), model.logits.to_vec()?, Instant::now());
        while tokens.len() < room {
            tokens.push(model.read(&tokens[tokens.len() - 1..])?);
        }
        let [prefill, decoding] = [(prompt.len(), prefill), (tokens.len() - 1, start.elapsed())]
            .map(|(count, time)| count as f64 / time.as_secs_f64());
        anyhow::Ok(
            json!({ "tokens": tokens, "logits": logits, "prefill": prefill, "decoding": decoding }),
        )
    };
    once()?;
    Ok(writeln!(out, "{}", once()?)?)
}
