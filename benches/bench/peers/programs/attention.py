"""Attention, and products with weights of four bits."""

import torch
from timing import Call
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .program import Peer, Program, eager

# The weights that share a scale.
GROUP = 128


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """The definition, in float64."""
    scores = q.double() @ k.double().mT / q.shape[-1] ** 0.5
    if causal:
        at = torch.arange(q.shape[-2], device=q.device)
        scores.masked_fill_(at > at[:, None], -torch.inf)
    return scores.softmax(-1) @ v.double()


def prefill(causal: bool) -> Program:
    def reference(*inputs: Tensor) -> Tensor:
        return torch.stack([attend(q, k, v, causal) for q, k, v in zip(*inputs, strict=True)])

    def fused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def in_cudnn(*inputs: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return fused(*inputs)

    return Program(reference, {"PyTorch": eager(fused), "cuDNN": eager(in_cudnn, needs_gpu=True)})


def by_groups(q: Tensor, k: Tensor, v: Tensor, seen: int) -> tuple[Tensor, Tensor, Tensor]:
    """The heads that share a head of the cache, as its queries."""
    return q.unflatten(1, (k.shape[1], -1)), k[:, :, :seen], v[:, :, :seen]


def decode(q: Tensor, k: Tensor, v: Tensor, seen: int) -> Tensor:
    return functional.scaled_dot_product_attention(
        q[:, :, None], k[:, :, :seen], v[:, :, :seen], enable_gqa=True
    )


def decode_by_groups(q: Tensor, k: Tensor, v: Tensor, seen: int) -> Tensor:
    return functional.scaled_dot_product_attention(*by_groups(q, k, v, seen))


def int4_product(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
    levels = torch.stack([w & 15, w >> 4], -1).view(*scales.shape, GROUP)
    return x.double() @ ((levels.double() - 8) * scales.double()[..., None]).flatten(1).t()


def int4_product_packed(x: Tensor, w: Tensor, scales: Tensor) -> Call:
    """PyTorch wants a byte's first weight in its high half, and an offset beside each scale."""
    packed = torch.ops.aten._convert_weight_to_int4pack((w << 4) | (w >> 4), 8)
    pairs = torch.stack([scales.t(), torch.zeros_like(scales.t())], -1).contiguous()
    rows = x.view(-1, x.shape[-1])
    return Call(lambda: torch.ops.aten._weight_int4pack_mm(rows, packed, GROUP, pairs), graph=True)


INT4 = Program(int4_product, {"PyTorch": Peer(int4_product_packed, needs_gpu=True)})

PROGRAMS = {
    "attention_causal": prefill(causal=True),
    "attention_full": prefill(causal=False),
    "attention_d64": prefill(causal=True),
    "attention_decode": Program(
        lambda q, k, v, seen: attend(*by_groups(q, k, v, seen)),
        {"PyTorch": eager(decode), "by groups": eager(decode_by_groups)},
    ),
    "gemv_int4": INT4,
}
