//! A tiny model in a folder, against plain Rust; files that are wrong; and the real model.

use std::collections::BTreeMap;
use std::fs;

use clap::Parser;
use ndarray::{Array1, Array2, Axis, s};
use nestrel::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Args, run};

const WORDS: usize = 40;
const WIDTH: usize = 24;
const HIDDEN: usize = 56;
const HEADS: usize = 4;
const GROUPS: usize = 2;
const HEAD: usize = 8;
const WINDOW: usize = 5;

type Tensors = BTreeMap<String, Array2<f64>>;

fn tensors() -> Tensors {
    let layer = [
        ("input_layernorm.weight", [1, WIDTH]),
        ("post_attention_layernorm.weight", [1, WIDTH]),
        ("self_attn.q_proj.weight", [HEADS * HEAD, WIDTH]),
        ("self_attn.k_proj.weight", [GROUPS * HEAD, WIDTH]),
        ("self_attn.v_proj.weight", [GROUPS * HEAD, WIDTH]),
        ("self_attn.q_proj.bias", [1, HEADS * HEAD]),
        ("self_attn.k_proj.bias", [1, GROUPS * HEAD]),
        ("self_attn.v_proj.bias", [1, GROUPS * HEAD]),
        ("self_attn.o_proj.weight", [WIDTH, HEADS * HEAD]),
        ("mlp.gate_proj.weight", [HIDDEN, WIDTH]),
        ("mlp.up_proj.weight", [HIDDEN, WIDTH]),
        ("mlp.down_proj.weight", [WIDTH, HIDDEN]),
    ];
    let layers =
        (0..2).flat_map(|l| layer.map(|(name, shape)| (format!("model.layers.{l}.{name}"), shape)));
    let others = [
        ("model.embed_tokens.weight", [WORDS, WIDTH]),
        ("model.norm.weight", [1, WIDTH]),
        ("lm_head.weight", [WORDS, WIDTH]),
    ];
    let mut state = 1u32;
    let mut draw = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (f64::from(state >> 25) - 64.0) / 128.0
    };
    let all = layers.chain(others.map(|(name, shape)| (name.into(), shape)));
    all.map(|(name, shape)| (name, Array2::from_shape_simple_fn(shape, &mut draw))).collect()
}

fn config() -> Value {
    json!({
        "model_type": "mistral", "vocab_size": WORDS, "hidden_size": WIDTH, "intermediate_size": HIDDEN,
        "num_hidden_layers": 2, "num_attention_heads": HEADS, "num_key_value_heads": GROUPS, "head_dim": HEAD,
        "max_position_embeddings": 16, "rms_norm_eps": 1e-5, "sliding_window": WINDOW,
        "rope_scaling": { "type": "linear", "factor": 2.0 },
    })
}

/// The weights are in two files, and the configuration starts with a byte order mark.
fn folder(config: &Value) -> TempDir {
    let (folder, tensors) = (tempfile::tempdir().unwrap(), tensors());
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    write("config.json", format!("\u{feff}{config}"));
    let file_of = |name: &str| if name.contains("mlp") { "b.safetensors" } else { "a.safetensors" };
    let map: BTreeMap<_, _> = tensors.keys().map(|name| (name, file_of(name))).collect();
    write("model.safetensors.index.json", json!({ "weight_map": map }).to_string());
    let bytes =
        |it: &Array2<f64>| it.iter().flat_map(|&it| (it as f32).to_le_bytes()).collect::<Vec<_>>();
    let all: Vec<_> = tensors.iter().map(|(name, it)| (name, it.shape(), bytes(it))).collect();
    for file in ["a.safetensors", "b.safetensors"] {
        let views = all.iter().filter(|it| file_of(it.0) == file).map(|(name, shape, bytes)| {
            (
                name,
                TensorView::new(Dtype::F32, shape[usize::from(shape[0] == 1)..].into(), bytes)
                    .unwrap(),
            )
        });
        safetensors::serialize_to_file(views, None, &folder.path().join(file)).unwrap();
    }
    let words: BTreeMap<_, _> = (0..WORDS).map(|it| (format!("w{it}"), it)).collect();
    let model = json!({ "type": "WordLevel", "vocab": words, "unk_token": "w0" });
    write(
        "tokenizer.json",
        json!({ "model": model, "pre_tokenizer": { "type": "Whitespace" } }).to_string(),
    );
    let template = "{{ bos_token }} {{ messages[0].content.strip() }}{% if add_generation_prompt %} w2{% endif %}";
    write(
        "tokenizer_config.json",
        json!({ "bos_token": { "content": "w1" }, "chat_template": template }).to_string(),
    );
    folder
}

/// The logits after the last of `tokens`, from nothing but them.
fn plain(tokens: &[usize]) -> Array1<f64> {
    let tensors = tensors();
    let normed = |x: &Array2<f64>, gain: &Array2<f64>| {
        x / (x.pow2().mean_axis(Axis(1)).unwrap().insert_axis(Axis(1)) + 1e-5).sqrt() * gain
    };
    let mut x = tensors["model.embed_tokens.weight"].select(Axis(0), tokens);
    for layer in 0..2 {
        let of = |name: &str| &tensors[&format!("model.layers.{layer}.{name}")];
        let input = normed(&x, of("input_layernorm.weight"));
        let [q, k, v] = ["q", "k", "v"].map(|it| {
            input.dot(&of(&format!("self_attn.{it}_proj.weight")).t())
                + of(&format!("self_attn.{it}_proj.bias"))
        });
        let [q, k] = [q, k].map(|x| {
            Array2::from_shape_fn(x.dim(), |(t, c)| {
                let angle =
                    t as f64 / 2.0 / 10_000f64.powf((c % (HEAD / 2) * 2) as f64 / HEAD as f64);
                let other =
                    if c % HEAD < HEAD / 2 { -x[[t, c + HEAD / 2]] } else { x[[t, c - HEAD / 2]] };
                x[[t, c]] * angle.cos() + other * angle.sin()
            })
        });
        let mut mixed = Array2::<f64>::zeros(q.dim());
        for (t, h) in ndarray::indices([tokens.len(), HEADS]) {
            let (own, g) = (s![t, h * HEAD..(h + 1) * HEAD], h / (HEADS / GROUPS));
            let seen = s![(t + 1).saturating_sub(WINDOW)..=t, g * HEAD..(g + 1) * HEAD];
            let weights = (k.slice(seen).dot(&q.slice(own)) / (HEAD as f64).sqrt()).exp();
            mixed.slice_mut(own).assign(&(weights.dot(&v.slice(seen)) / weights.sum()));
        }
        x += &mixed.dot(&of("self_attn.o_proj.weight").t());
        let input = normed(&x, of("post_attention_layernorm.weight"));
        let [gate, up] =
            ["gate", "up"].map(|it| input.dot(&of(&format!("mlp.{it}_proj.weight")).t()));
        x += &(&gate / ((-&gate).exp() + 1.0) * up).dot(&of("mlp.down_proj.weight").t());
    }
    tensors["lm_head.weight"].dot(&normed(&x, &tensors["model.norm.weight"]).row(tokens.len() - 1))
}

fn greedy(prompt: &[usize], count: usize) -> Vec<usize> {
    let mut tokens = prompt.to_vec();
    for _ in 0..count {
        let logits = plain(&tokens);
        tokens.extend((0..WORDS).max_by(|&a, &b| logits[a].total_cmp(&logits[b])));
    }
    tokens.split_off(prompt.len())
}

fn chat(folder: &TempDir, device: &Device, args: &str) -> Result<String, String> {
    let model = ["chat", "--model", folder.path().to_str().unwrap()];
    let (args, mut out) = (Args::parse_from(model.into_iter().chain(args.split(' '))), Vec::new());
    run(&args, device, &mut out).map_err(|error| format!("{error:#}"))?;
    Ok(String::from_utf8(out).unwrap())
}

#[test]
fn logits_and_tokens_are_those_of_plain_rust() {
    let (folder, prompt) = (folder(&config()), [3, 1, 4, 1, 5, 9, 26]);
    for device in [Device::cpu(), Device::simulator()] {
        let found: Value =
            chat(&folder, &device, "--measure --tokens 4 3 1 4 1 5 9 26").unwrap().parse().unwrap();
        assert_eq!(found["tokens"], json!(greedy(&prompt, 4)));
        for (found, wanted) in found["logits"].as_array().unwrap().iter().zip(plain(&prompt)) {
            assert!((found.as_f64().unwrap() - wanted).abs() < 1e-4, "{found}, not {wanted}");
        }
    }
}

#[test]
fn an_answer_ends_with_its_token_or_with_the_context() {
    let (mut config, wanted) = (config(), greedy(&[1, 7, 8, 2], 12));
    let words = |tokens: &[usize]| {
        tokens.iter().map(|it| format!("w{it}")).collect::<Vec<_>>().join(" ") + "\n"
    };
    assert_eq!(chat(&folder(&config), &Device::cpu(), "w7 w8"), Ok(words(&wanted)));
    config["eos_token_id"] = json!([99, wanted[3]]);
    let end = wanted.iter().position(|&it| it == wanted[3]).unwrap();
    assert_eq!(chat(&folder(&config), &Device::cpu(), "w7 w8"), Ok(words(&wanted[..end])));
}

#[test]
fn what_is_wrong_is_named() {
    let refuses = |folder: &TempDir, args: &str, wanted: &str| {
        let error = chat(folder, &Device::cpu(), args).unwrap_err();
        assert!(error.contains(wanted), "{error}");
    };
    refuses(&folder(&config()), &["w3"; 14].join(" "), "too long: it has 16 tokens");
    refuses(&folder(&config()), "--measure 40", "knows only 40");
    for (key, value, wanted) in [
        ("model_type", json!("gpt2"), "the architecture is gpt2"),
        ("hidden_size", json!(32), "but config.json makes it [32]"),
        ("num_attention_heads", json!(0), "each size has to lie between"),
        ("num_hidden_layers", json!(1), "the weights have `model.layers.1."),
        ("num_hidden_layers", json!(3), "the weights have no `model.layers.2."),
        ("vocab_size", json!("many"), "cannot use"),
        ("rope_scaling", json!({ "rope_type": "yarn" }), "no rotary scaling called yarn"),
    ] {
        let mut config = config();
        config[key] = value;
        refuses(&folder(&config), "w3", wanted);
    }
    for file in ["config.json", "tokenizer.json", "model.safetensors.index.json", "b.safetensors"] {
        let folder = folder(&config());
        let path = folder.path().join(file);
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();
        refuses(&folder, "w3", &format!("{file} is damaged"));
        fs::remove_file(&path).unwrap();
        refuses(&folder, "w3", file);
    }
}

#[test]
fn on_a_gpu_attention_is_one_pass_and_a_prompt_gets_matrix_products() {
    for (tokens, products) in [(512, 5), (1, 0)] {
        let sizes = [
            ("T", tokens),
            ("V", 49_152),
            ("C", 576),
            ("L", 30),
            ("H", 9),
            ("G", 3),
            ("S", 1024),
            ("D", 64),
            ("F", 1536),
        ];
        let explanation = crate::kernels::forward::kernel::<bf16>()
            .explain(&Device::simulator(), &sizes)
            .unwrap()
            .to_string();
        println!("{explanation}");
        assert!(explanation.contains("in one pass"), "{explanation}");
        let found =
            ["a matrix product", "2 products at once"].map(|it| explanation.matches(it).count());
        assert!(found[0] + found[1] >= products, "{explanation}");
    }
}

/// The text is what `transformers` makes in `float32`.
#[test]
#[ignore = "it downloads 270 MB"]
fn the_real_model_says_what_transformers_does() {
    let mut out = Vec::new();
    run(&Args::parse_from(["chat", "--tokens", "32"]), &Device::cpu(), &mut out).unwrap();
    assert_eq!(
        String::from_utf8(out).unwrap(),
        "The sky is blue because of a process called Rayleigh scattering. This is the scattering of light \
        by tiny particles in the atmosphere, specifically nitrogen and oxygen molecules.\n"
    );
}
