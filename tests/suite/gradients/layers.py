"""Writes layers.json: what PyTorch's autograd gives for the kernels of layers.rs."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]


def embedding(table: Tensor) -> Tensor:
    tokens = (torch.arange(10) ** 2 + 1) % len(table)
    return functional.cross_entropy(table[tokens[:-1]], tokens[1:], reduction="none")


def lstm(x: Tensor, w: Tensor, u: Tensor) -> Tensor:
    cell = torch.nn.LSTM(x.shape[1], w.shape[1], bias=False).double()
    weights = {"weight_ih_l0": w.flatten(0, 1), "weight_hh_l0": u.flatten(0, 1)}
    return torch.func.functional_call(cell, weights, (x,))[0][-1]


def nbody(at: Tensor, mass: Tensor) -> Tensor:
    apart = at - at[:, None]
    return torch.einsum("ijk,j,ij->ik", apart, mass, (apart.square().sum(2) + 0.01) ** -1.5)


def plate(heat: Tensor, rate: Tensor) -> Tensor:
    stencil = heat.new_tensor([[[[0, 1, 0], [1, -4, 1], [0, 1, 0]]]])
    for _ in range(40):
        flow = functional.pad(functional.conv2d(heat[None], stencil)[0], [1] * 4)
        heat = heat + (0.15 + 0.05 * rate) * flow
    return heat


def mixture(weights: Tensor, means: Tensor, logs: Tensor, lower: Tensor, points: Tensor) -> Tensor:
    factors = lower.tril(-1) + logs.exp().diag_embed()
    each = torch.distributions.MultivariateNormal(means, precision_matrix=factors.mT @ factors)
    constant = means.shape[1] / 2 * means.new_tensor(2 * torch.pi).log()
    return (each.log_prob(points[:, None]) + weights.log_softmax(0)).logsumexp(1) + constant


LAYERS: dict[str, tuple[Callable[..., Tensor], list[Shape]]] = {
    "perceptron": (
        lambda *given: functional.gelu(functional.linear(*given)),
        [(4, 7), (5, 7), (5,)],
    ),
    "convolution": (lambda x, w: functional.conv2d(x, w, padding=1), [(2, 2, 4, 5), (3, 2, 3, 3)]),
    "pooling": (lambda x: functional.max_pool2d(x.relu(), 3, 2), [(2, 7, 6)]),
    "softmax": (lambda x: x.softmax(1), [(3, 11)]),
    "layernorm": (lambda x, w, b: functional.layer_norm(x, w.shape, w, b), [(4, 9), (9,), (9,)]),
    "batch_norm": (
        lambda x, w: functional.batch_norm(x, None, None, w, training=True),
        [(3, 2, 5), (2,)],
    ),
    "online_attention": (
        lambda *given: functional.scaled_dot_product_attention(*given, is_causal=True),
        [(6, 4)] * 3,
    ),
    "embedding": (embedding, [(7, 7)]),
    "lstm": (lstm, [(11, 2), (4, 3, 2), (4, 3, 3)]),
    "nbody": (nbody, [(9, 3), (9,)]),
    "plate": (plate, [(5, 6)] * 2),
    "mixture": (mixture, [(3,), (3, 3), (3, 3), (3, 3, 3), (6, 3)]),
}


def made(position: int, shape: Shape) -> Tensor:
    at = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (at * at + 7 * at + 31 * position).sin().view(shape)


def line(name: str) -> str:
    function, shapes = LAYERS[name]
    inputs = [made(position, shape).requires_grad_() for position, shape in enumerate(shapes)]
    output = function(*inputs)
    gradients = torch.autograd.grad(output, inputs, made(len(shapes) + 1, output.shape))
    values = [[round(x, 9) for x in each.flatten().tolist()] for each in (output, *gradients)]
    return f'"{name}": ' + json.dumps({"shapes": [*shapes, output.shape], "values": values})


Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(map(line, LAYERS)) + "\n}\n")
