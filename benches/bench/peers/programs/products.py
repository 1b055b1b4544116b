"""Matrix products and convolutions."""

import torch
from timing import Call
from torch import Tensor
from torch.nn import functional

from .attention import INT4
from .program import Peer, Program, eager, in_float64, in_torch

FP8_SCALE = 0.01


def product_in_tf32(a: Tensor, b: Tensor) -> Tensor:
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        return a @ b
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def channels_last(images: Tensor) -> Tensor:
    """Moves nothing: it gives the axes in the order in which PyTorch names them."""
    return images.permute(0, 3, 1, 2)


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(channels_last(x), channels_last(weight), padding=1).permute(0, 2, 3, 1)


def weight_gradient(x: Tensor, dy: Tensor) -> Tensor:
    # Only its shape and layout count.
    weight = x.new_empty(dy.shape[3], 3, 3, x.shape[3])
    arrays = (channels_last(each) for each in (dy, x, weight))
    _, dw, _ = torch.ops.aten.convolution_backward(
        *arrays, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [False, True, False]
    )
    return dw.permute(0, 2, 3, 1)


def swiglu(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    hidden = functional.silu(functional.linear(x, gate)) * functional.linear(x, up)
    return functional.linear(hidden, down)


def scaled_product(x: Tensor, w: Tensor) -> Call:
    scale, one = (torch.tensor(each, device=x.device) for each in (FP8_SCALE, 1.0))
    return Call(
        lambda: torch._scaled_mm(x, w.t(), scale, one, out_dtype=torch.bfloat16), graph=True
    )


def with_ends(x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    """Adds where the tokens of each expert end."""
    count = len(w)
    e = torch.arange(1, count + 1, device=x.device)
    return x, w, (len(x) * e * (e + 1) // (count * (count + 1))).int()


def experts(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    pairs = zip(x.tensor_split(ends[:-1].tolist()), w, strict=True)
    return torch.cat([tokens.double() @ weights.double().t() for tokens, weights in pairs])


def experts_grouped(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    return torch._grouped_mm(x, w.transpose(1, 2), offs=ends)


PROGRAMS = {
    "linear_512": in_torch(lambda x, w, bias: functional.linear(x, w, bias)),
    "linear_vocabulary": in_torch(lambda x, w: functional.linear(x, w)),
    "f32_512": in_torch(lambda x, w, bias: functional.linear(x, w, bias)),
    "tf32": Program(in_float64(torch.mm), {"PyTorch": eager(product_in_tf32)}),
    "conv_7": in_torch(convolve),
    "weight_gradient": Program(in_float64(weight_gradient), {"PyTorch": eager(weight_gradient)}),
    "swiglu": in_torch(swiglu),
    "gemm_i8": Program(
        lambda x, w: (x.double() @ w.double().t()).long(),
        {"PyTorch": eager(lambda x, w: torch._int_mm(x, w.t()))},
    ),
    "gemm_fp8": Program(
        in_float64(lambda x, w: FP8_SCALE * x @ w.t()),
        {"PyTorch": Peer(scaled_product, needs_gpu=True)},
    ),
    "gemm_int4": INT4,
    "experts": Program(experts, {"PyTorch": eager(experts_grouped, needs_gpu=True)}, with_ends),
    "layer_linear": in_torch(lambda x, w, bias: functional.linear(x, w, bias)),
    "layer_conv": in_torch(convolve),
    "saved_gemm": in_torch(lambda a, b: a @ b),
    "saved_skinny": in_torch(lambda a, b: a @ b),
    "saved_softmax": in_torch(lambda x: x.softmax(-1)),
}
