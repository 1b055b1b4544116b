"""Holds chat against `transformers`: its logits, its greedy tokens, and on a GPU its speed.

    python3 compare.py target/release/chat [MODEL]

Without a model, both sides run SmolLM2-135M's shapes with the same random weights.
"""

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, StaticCache

PROMPT = "Why is the sky blue?"
RANDOM_PROMPT_TOKENS = 512
NEW_TOKENS = 32
TIMED_TOKENS = 256


def random_model(folder: str) -> None:
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)


def ours(program: str, model: str, prompt: list[int], count: int) -> Any:
    command = [program, "--measure", "--model", model, "--tokens", str(count), *map(str, prompt)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def greedy(model: Any, prompt: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """The logits after the prompt, and the tokens that follow it."""
    result = model(prompt, use_cache=True)
    first, tokens = result.logits[0, -1].float().cpu(), []
    for _ in range(NEW_TOKENS):
        token = result.logits[:, -1:].argmax(-1)
        tokens.append(int(token))
        result = model(token, past_key_values=result.past_key_values)
    return first, tokens


def speeds(model: Any, prompt: torch.Tensor) -> tuple[float, float]:
    """Tokens a second in prefill and in decoding, compiled, with a static cache and CUDA graphs."""
    cache = StaticCache(config=model.config, max_cache_len=1024)
    places = torch.arange(1024, device="cuda")

    def step(tokens: torch.Tensor, at: torch.Tensor) -> Any:
        result = model(tokens, past_key_values=cache, cache_position=at, logits_to_keep=1)
        return result.logits[:, -1:].argmax(-1)

    length = prompt.shape[1]
    step(prompt, places[:length])
    compiled = torch.compile(step, mode="reduce-overhead", dynamic=False)
    for _ in range(4):
        cache.reset()
        torch.cuda.synchronize()
        start = time.perf_counter()
        token = compiled(prompt, places[:length].clone()).clone()
        int(token)
        middle = time.perf_counter()
        for at in range(length, length + TIMED_TOKENS - 1):
            token = compiled(token, places[at : at + 1].clone()).clone()
            int(token)
        end = time.perf_counter()
    return length / (middle - start), (TIMED_TOKENS - 1) / (end - middle)


@torch.no_grad()  # type: ignore[untyped-decorator]
def compare(program: str, name: str, prompt: list[int]) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    tokens = torch.tensor([prompt], device=device)
    logits, wanted = greedy(model, tokens)
    found = ours(program, name, prompt, TIMED_TOKENS if device == "cuda" else NEW_TOKENS)
    error = (torch.tensor(found["logits"]) - logits).abs().max()
    print(f"logits up to {logits.abs().max():.3f}; chat is within {error:.6f} of float32")
    print(f"{NEW_TOKENS} tokens are the same: {found['tokens'][:NEW_TOKENS] == wanted}: {wanted}")
    print(f"chat: prefill {found['prefill']:.0f}, decoding {found['decoding']:.0f} tokens a second")
    if device == "cuda":
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
        error = (greedy(model, tokens)[0] - logits).abs().max()
        print(f"transformers in bfloat16 is within {error:.6f}", flush=True)
        prefill, decoding = speeds(model, tokens)
        print(f"transformers: prefill {prefill:.0f}, decoding {decoding:.0f} tokens a second")


def main() -> None:
    program, *models = sys.argv[1:]
    for name in models:
        messages = [{"role": "user", "content": PROMPT}]
        tokenizer = AutoTokenizer.from_pretrained(name)
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        compare(program, name, prompt["input_ids"])
    if not models:
        with tempfile.TemporaryDirectory() as folder:
            random_model(folder)
            compare(program, folder, torch.randint(49152, (RANDOM_PROMPT_TOKENS,)).tolist())


if __name__ == "__main__":
    main()
