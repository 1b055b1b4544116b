"""One token through a language model."""

from collections.abc import Callable

import torch
from timing import Call
from torch import Tensor
from torch.nn import functional

from .attention import attend
from .program import Function, Peer, Program, compile_afresh

ROTARY_BASE = 500_000.0


def gpt2_layer(x: Tensor, position: int, *parameters: Tensor) -> Tensor:
    gain, shift, next_gain, next_shift, w_qkv, b_qkv, w_out, b_out, *rest = parameters
    w_up, b_up, w_down, b_down, cache = rest
    heads, width = cache.shape[2], cache.shape[4]
    normed = functional.layer_norm(x, gain.shape, gain, shift)
    qkv = functional.linear(normed, w_qkv, b_qkv).view(3, 1, heads, 1, width)
    cache[:, :, :, position : position + 1] = qkv[1:]
    k, v = cache[0, :, :, : position + 1], cache[1, :, :, : position + 1]
    mixed = functional.scaled_dot_product_attention(qkv[0], k, v)
    x = x + functional.linear(mixed.reshape(1, -1), w_out, b_out)
    normed = functional.layer_norm(x, gain.shape, next_gain, next_shift)
    hidden = functional.gelu(functional.linear(normed, w_up, b_up), approximate="tanh")
    return x + functional.linear(hidden, w_down, b_down)


def gpt2_step(
    layer: Function, *inputs: Tensor, token: int, position: int
) -> Callable[[], tuple[Tensor, Tensor]]:
    """Gives each layer tensors of its own, as a model has them, and returns the step."""
    embedding, places, gains, shifts, *linears, cache = inputs
    norms = gains[:-1:2], shifts[:-1:2], gains[1::2], shifts[1::2]
    stacks = zip(*norms, *linears, cache[:, :, None], strict=True)
    layers = [[each.clone() for each in stack] for stack in stacks]

    def step() -> tuple[Tensor, Tensor]:
        x = embedding[token : token + 1] + places[position]
        for parameters in layers:
            x = layer(x, position, *parameters)
        x = functional.layer_norm(x, x.shape[1:], gains[-1], shifts[-1])
        logits = functional.linear(x, embedding)
        return logits, logits.argmax(-1)

    return step


def gpt2_reference(*inputs: Tensor, **settings: int) -> Tensor:
    return gpt2_step(gpt2_layer, *(each.double() for each in inputs), **settings)()[0]


def gpt2_peer(compiles: bool) -> Peer:
    def prepare(*inputs: Tensor, **settings: int) -> Call:
        # One compiled layer serves them all.
        step = gpt2_step(
            compile_afresh(gpt2_layer) if compiles else gpt2_layer, *inputs, **settings
        )
        return Call(step, lambda output: output[0], graph=inputs[0].is_cuda, compiles=compiles)

    return Peer(prepare, "compile" if compiles else "torch")


def llama_reference(*inputs: Tensor, token: int, position: int) -> Tensor:
    embedding, gains, *stacks = inputs
    groups, _, width = stacks[-1].shape[2:]
    pairs = torch.arange(0, width, 2, dtype=torch.float64, device=gains.device)
    turns = torch.polar(torch.ones_like(pairs), position / ROTARY_BASE ** (pairs / width))

    def normed(x: Tensor, row: int) -> Tensor:
        return x * (x.square().mean() + 1e-5).rsqrt() * gains[row].double()

    def rotated(x: Tensor) -> Tensor:
        turned = torch.view_as_complex(x.view(groups, -1, width // 2, 2)) * turns
        return torch.view_as_real(turned).flatten(2)

    x = embedding[token].double()
    for layer, parameters in enumerate(zip(*stacks, strict=True)):
        w_q, w_k, w_v, w_out, w_gate, w_up, w_down, cache = (each.double() for each in parameters)
        y = normed(x, 2 * layer)
        k = torch.cat([cache[0, :, :position], rotated(w_k @ y)], 1)
        v = torch.cat([cache[1, :, :position], (w_v @ y).view(groups, 1, width)], 1)
        x = x + w_out @ attend(rotated(w_q @ y), k, v).flatten()
        y = normed(x, 2 * layer + 1)
        x = x + w_down @ (functional.silu(w_gate @ y) * (w_up @ y))
    return embedding.double() @ normed(x, -1)


PROGRAMS = {
    "gpt2_step": Program(
        gpt2_reference, {"PyTorch": gpt2_peer(False), "torch.compile": gpt2_peer(True)}
    ),
    # Its peer is the copy ceiling.
    "llama_step": Program(llama_reference, {}),
}
