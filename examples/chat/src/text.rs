//! From a prompt to tokens, in the model's own chat template.

use anyhow::{Context, Result, anyhow};
use minijinja::{Environment, Error, ErrorKind, context};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::files::{Files, read_json, read_text};

pub fn tokenizer(files: &Files) -> Result<Tokenizer> {
    let path = files.get("tokenizer.json")?;
    let mut tokenizer = Tokenizer::from_bytes(read_text(&path)?)
        .map_err(|why| anyhow!("{} is damaged: {why}", path.display()))?;
    // A prompt that is too long is refused, not cut short.
    tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
    Ok(tokenizer)
}

/// A model without a template goes on with the prompt as it is.
pub fn tokens(prompt: &str, tokenizer: &Tokenizer, files: &Files) -> Result<Vec<u32>> {
    let settings: Value = files
        .find("tokenizer_config.json")?
        .map(|path| read_json(&path))
        .transpose()?
        .unwrap_or_default();
    let template = match settings["chat_template"].as_str() {
        Some(template) => Some(template.into()),
        None => files
            .find("chat_template.jinja")?
            .map(|path| anyhow::Ok(String::from_utf8(read_text(&path)?)?))
            .transpose()?,
    };
    let text = match &template {
        Some(template) => {
            render(template, prompt, &settings).context("cannot use the model's chat template")?
        }
        None => prompt.into(),
    };
    Ok(tokenizer
        .encode(text, template.is_none())
        .map_err(anyhow::Error::from_boxed)?
        .get_ids()
        .into())
}

fn render(template: &str, prompt: &str, settings: &Value) -> Result<String, Error> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |why: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, why))
    });
    let [bos_token, eos_token] = ["bos_token", "eos_token"].map(|name| {
        settings[name].as_str().or(settings[name]["content"].as_str()).unwrap_or_default()
    });
    let messages = [context! { role => "user", content => prompt }];
    jinja.render_str(
        template,
        context! { messages, add_generation_prompt => true, bos_token, eos_token },
    )
}
