"""Gradients by autograd. The last input is the gradient that arrives at the output."""

import functools
import itertools
from typing import Any

import torch
from timing import Call
from torch import Tensor
from torch.nn import functional

from .attention import attend
from .program import Function, Peer, Program, compile_afresh

LENET = [(6, 1, 5, 5), (16, 6, 5, 5), (120, 400), (84, 120), (10, 84)]


def lenet(p: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    shapes = [each for shape in LENET for each in (shape, shape[:1])]
    parts = p.split([torch.Size(shape).numel() for shape in shapes])
    layers = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
    x = functional.max_pool2d(functional.conv2d(images, *layers[:2], padding=2).relu(), 2)
    x = functional.max_pool2d(functional.conv2d(x, *layers[2:4]).relu(), 2).flatten(1)
    x = functional.linear(functional.linear(x, *layers[4:6]).relu(), *layers[6:8]).relu()
    return functional.cross_entropy(functional.linear(x, *layers[8:]), labels.long())


def nbody(at: Tensor, mass: Tensor) -> Tensor:
    apart = at[None] - at[:, None]
    return (apart * (mass * (apart.square().sum(-1) + 0.01).rsqrt() ** 3)[..., None]).sum(1)


def heat_step(plate: Tensor, rate: Tensor) -> Tensor:
    around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    return plate + rate * functional.pad(around - 4 * plate[1:-1, 1:-1], [1] * 4)


def heat(plate: Tensor, rate: Tensor, step: Function = heat_step) -> Tensor:
    for _ in range(100):
        plate = step(plate, rate)
    return plate


def heat_compiled() -> Function:
    """Compiles one step, since all of them together take minutes."""
    return functools.partial(heat, step=compile_afresh(heat_step))


def mixture(weights: Tensor, means: Tensor, logs: Tensor, lower: Tensor, points: Tensor) -> Tensor:
    factors = lower.tril(-1) + logs.exp().diag_embed()
    rows = torch.einsum("kij,nkj->nki", factors, points[:, None] - means)
    terms = weights + logs.sum(1) - rows.square().sum(2) / 2
    return terms.logsumexp(1) - weights.logsumexp(0)


def both_ways(function: Function, wanted: int) -> Function:
    """Gives the gradients for the first `wanted` inputs, or else the output."""

    def run(*inputs: Tensor, forward: int = 0) -> Any:
        if forward:
            return function(*inputs[:-1])
        leaves = [each.detach().requires_grad_() for each in inputs[:wanted]]
        with torch.enable_grad():
            return torch.autograd.grad(function(*leaves, *inputs[wanted:-1]), leaves, inputs[-1])

    return run


def peer(function: Function, wanted: int, compiles: bool) -> Peer:
    def prepare(*inputs: Tensor, forward: int = 0) -> Call:
        fused = heat_compiled if function is heat else lambda: compile_afresh(function)
        run = both_ways(fused() if compiles else function, wanted)
        return Call(
            lambda: run(*inputs, forward=forward), graph=inputs[0].is_cuda, compiles=compiles
        )

    return Peer(prepare, "compile" if compiles else "torch")


def derived(function: Function, wanted: int) -> Program:
    def reference(*inputs: Tensor, forward: int = 0) -> Any:
        wide = [each.double() if each.is_floating_point() else each for each in inputs]
        return both_ways(function, wanted)(*wide, forward=forward)

    peers = {"PyTorch": False, "torch.compile": True}
    return Program(reference, {name: peer(function, wanted, how) for name, how in peers.items()})


def attention_by_heads(*inputs: Tensor) -> tuple[Tensor, ...]:
    one = both_ways(lambda q, k, v: attend(q, k, v, causal=True), 3)
    places = itertools.product(*map(range, inputs[0].shape[:2]))
    heads = [one(*(each[place].double() for each in inputs)) for place in places]
    return tuple(torch.stack(each) for each in zip(*heads, strict=True))


def fused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


LENET_GRADIENT = derived(lenet, 1)
LENET_GRADIENT.arrange = lambda images, labels, p: (p, images, labels, p.new_ones(()))

PROGRAMS = {
    "lenet_gradient": LENET_GRADIENT,
    "attention_gradient": Program(
        attention_by_heads, {"PyTorch": peer(fused_attention, 3, compiles=False)}
    ),
    "softmax_gradient": derived(lambda x: x.softmax(1), 1),
    "layernorm_gradient": derived(lambda x, w, b: functional.layer_norm(x, w.shape, w, b), 3),
    "convolution_gradient": derived(lambda x, w: functional.conv2d(x, w, padding=1), 2),
    "nbody_gradient": derived(nbody, 2),
    "heat_gradient": derived(heat, 2),
    "mixture_gradient": derived(mixture, 4),
}
