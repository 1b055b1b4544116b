"""The workloads in PyTorch: eager, compiled, and in float64 as the reference."""

from collections.abc import Callable
from typing import Any

import torch
import with_polybench
from timing import Call, in_steps
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Any]


def jacobi(x: Tensor) -> Tensor:
    return 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def jacobi_into(x: Tensor, y: Tensor) -> Tensor:
    y[1:-1, 1:-1] = jacobi(x)
    return y


def framed(interior: Tensor) -> Tensor:
    return functional.pad(interior, (1, 1, 1, 1))


def jacobi_within(x: Tensor, y: Tensor) -> Tensor:
    """Keeps the edge of `y`, in the form that compiles to the fastest code."""
    m, n = x.shape
    i, j = torch.arange(m, device=x.device)[:, None], torch.arange(n, device=x.device)
    return torch.where((i > 0) & (i < m - 1) & (j > 0) & (j < n - 1), framed(jacobi(x)), y)


def blur(x: Tensor) -> Tensor:
    across = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 3
    return (across[:-2] + across[1:-1] + across[2:]) / 3


def nbody(at: Tensor, mass: Tensor) -> list[Tensor]:
    dx, dy, dz = (at[axis][None, :] - at[axis][:, None] for axis in range(3))
    inverse = torch.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
    strength = mass * inverse * inverse * inverse
    return [(d * strength).sum(1) for d in (dx, dy, dz)]


def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def conv3x3(x: Tensor, weight: Tensor) -> Tensor:
    """The permutations move nothing: they present the arrays as channels-last."""
    y = functional.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), padding=1)
    return y.relu_().permute(0, 2, 3, 1)


def lenet(x: Tensor, *parameters: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3, w4, b4, w5, b5 = parameters
    x = functional.max_pool2d(functional.conv2d(x, w1, b1, padding=2).relu_(), 2)
    x = functional.max_pool2d(functional.conv2d(x, w2, b2).relu_(), 2)
    x = functional.linear(x.flatten(1), w3, b3).relu_()
    x = functional.linear(x, w4, b4).relu_()
    return functional.linear(x, w5, b5)


def lenet_wide(x: Tensor, *parameters: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3, w4, b4 = parameters
    for weight, bias in ((w1, b1), (w2, b2)):
        x = functional.max_pool2d(functional.conv2d(x, weight, bias).relu_(), 2)
    return functional.linear(functional.linear(x.flatten(1), w3, b3).relu_(), w4, b4)


def mlp(x: Tensor, *parameters: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3 = parameters
    for weight, bias in ((w1, b1), (w2, b2)):
        x = functional.linear(x, weight, bias).relu_()
    return functional.linear(x, w3, b3)


WORKLOADS: dict[str, Function] = {
    "copy": lambda x: x.clone(),
    "saxpy": lambda x, y: y.add_(x, alpha=2.5),
    "threshold": lambda x, level: torch.where(x > level, x, 0.0),
    "bias_gelu": lambda x, bias: gelu(x + bias),
    "transpose": lambda x: x.t().contiguous(),
    "sum": lambda x: x.sum(),
    "column_sum": lambda x: x.sum(0),
    "softmax": lambda x: x.softmax(1),
    "layernorm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    **dict.fromkeys(["jacobi", "jacobi/dense"], jacobi),
    "jacobi/short": jacobi_within,
    "blur": blur,
    "nbody": nbody,
    "prefix_sum": lambda x: x.cumsum(0),
    "histogram": lambda x: torch.histc(x, 256, -1, 1),
    "compaction": lambda x: x.masked_select(x > 0),
    "jacobi_100": lambda x: jacobi_within(x, x),
    **dict.fromkeys(["sgemm", "dgemm", "gemv", "gemm_bf16", "gemm_bf16_8k"], lambda a, b: a @ b),
    **dict.fromkeys(["gemm_batched", "gemm_skinny", "gemm_odd"], lambda a, b: a @ b),
    "gemm_at": lambda a, b: a.T @ b,
    "gemm_bt": lambda a, b: a @ b.T,
    "gemm_gelu": lambda a, b, bias: gelu(torch.addmm(bias, a, b)),
    "conv3x3": conv3x3,
    "conv3x3_nchw": lambda x, weight: functional.conv2d(x, weight, padding=1).relu_(),
    "lenet_wide": lenet_wide,
    "mlp": mlp,
    **dict.fromkeys(["lenet_10000", "lenet_mlir_10000", "lenet_1"], lenet),
    **with_polybench.WORKLOADS,
}

# What eager PyTorch does faster in another form.
EAGER: dict[str, Function] = {
    "jacobi/short": jacobi_into,
    "gemm_gelu": lambda a, b, bias: torch._addmm_activation(bias, a, b, use_gelu=True),
    **with_polybench.EAGER,
}

# Library calls that may wait for the device, and that torch.compile has no code of its own for.
ONLY_EAGER = {"histogram", "compaction", "torch:lu", "torch:cholesky"}

# Brings any peer's output to the shape of Nestrel's, outside the timed call.
RESHAPE: dict[str, Function] = {"jacobi": framed, "nbody": torch.stack}


def comparable(name: str, output: Any) -> Tensor:
    if name in with_polybench.AFTER:
        return with_polybench.AFTER[name](*output)
    if name in with_polybench.WORKLOADS:
        return output[0]
    return RESHAPE[name](output) if name in RESHAPE else output


def prepared(name: str, inputs: list[Tensor]) -> list[Tensor]:
    before = with_polybench.BEFORE.get(name)
    return [before(each) for each in inputs] if before else inputs


def reference(name: str, inputs: list[Tensor], steps: int) -> Tensor:
    copies = [each.to(torch.float64, copy=True) for each in prepared(name, inputs)]
    return comparable(name, in_steps(WORKLOADS[name], steps, *copies))


def configure(device: str) -> str:
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    return f"PyTorch {torch.__version__} on {hardware}, TF32 off"


def eager(name: str, inputs: list[Tensor], steps: int) -> Call:
    function, inputs = EAGER.get(name, WORKLOADS[name]), prepared(name, inputs)
    graph = inputs[0].is_cuda and name not in ONLY_EAGER
    return Call(lambda: in_steps(function, steps, *inputs), graph=graph)


def compiled(name: str, inputs: list[Tensor], steps: int) -> Call | None:
    if name in ONLY_EAGER:
        return None
    # A function may be compiled for only a few shapes.
    torch.compiler.reset()
    function = torch.compile(WORKLOADS[name], dynamic=False, fullgraph=True)
    return Call(lambda: in_steps(function, steps, *inputs), graph=inputs[0].is_cuda, compiles=True)
