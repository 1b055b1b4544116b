"""The workloads in JAX. Histogram and compaction are absent, as XLA has no kernel for either."""

from collections.abc import Callable
from typing import Any

import jax  # type: ignore[import-not-found, unused-ignore]
import torch
from timing import Call, in_steps, wait_for_torch
from torch import Tensor
from with_torch import blur, jacobi

Array = Any
jnp, lax = jax.numpy, jax.lax


def wide(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def layernorm(x: Array, weight: Array, bias: Array) -> Array:
    """Takes the mean and the variance in one pass, as `standardize` does for JAX's own layers."""
    return (jax.nn.standardize(wide(x), axis=1, epsilon=1e-5) * weight + bias).astype(x.dtype)


def jacobi_within(x: Array, y: Array) -> Array:
    m, n = x.shape
    i, j = jnp.arange(m)[:, None], jnp.arange(n)
    return jnp.where((i > 0) & (i < m - 1) & (j > 0) & (j < n - 1), jnp.pad(jacobi(x), 1), y)


def nbody(at: Array, mass: Array) -> list[Array]:
    dx, dy, dz = (at[axis][None, :] - at[axis][:, None] for axis in range(3))
    inverse = lax.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
    strength = mass * inverse * inverse * inverse
    return [(d * strength).sum(1) for d in (dx, dy, dz)]


def conv3x3(x: Array, weight: Array) -> Array:
    layout = ("NHWC", "OHWI", "NHWC")
    return jax.nn.relu(lax.conv_general_dilated(x, weight, (1, 1), "SAME", None, None, layout))


def convolve_and_pool(x: Array, weight: Array, bias: Array, padding: str) -> Array:
    x = jax.nn.relu(lax.conv(x, weight, (1, 1), padding) + bias[:, None, None])
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def lenet(x: Array, *parameters: Array) -> Array:
    w1, b1, w2, b2, w3, b3, w4, b4, w5, b5 = parameters
    x = convolve_and_pool(convolve_and_pool(x, w1, b1, "SAME"), w2, b2, "VALID")
    x = jax.nn.relu(x.reshape(len(x), -1) @ w3.T + b3)
    x = jax.nn.relu(x @ w4.T + b4)
    return x @ w5.T + b5


def lenet_wide(x: Array, *parameters: Array) -> Array:
    w1, b1, w2, b2, w3, b3, w4, b4 = parameters
    x = convolve_and_pool(convolve_and_pool(x, w1, b1, "VALID"), w2, b2, "VALID")
    return jax.nn.relu(x.reshape(len(x), -1) @ w3.T + b3) @ w4.T + b4


def mlp(x: Array, *parameters: Array) -> Array:
    w1, b1, w2, b2, w3, b3 = parameters
    return jax.nn.relu(jax.nn.relu(x @ w1.T + b1) @ w2.T + b2) @ w3.T + b3


WORKLOADS: dict[str, Callable[..., Any]] = {
    "copy": lambda x: x.copy(),
    "saxpy": lambda x, y: y + 2.5 * x,
    "threshold": lambda x, level: jnp.where(x > level, x, 0.0),
    "bias_gelu": lambda x, bias: jax.nn.gelu(wide(x) + bias).astype(x.dtype),
    "transpose": lambda x: x.T,
    "sum": lambda x: x.sum(),
    "column_sum": lambda x: x.sum(0),
    "softmax": lambda x: jax.nn.softmax(x, axis=1),
    "layernorm": layernorm,
    **dict.fromkeys(["jacobi", "jacobi/dense"], jacobi),
    "jacobi/short": jacobi_within,
    "blur": blur,
    "nbody": nbody,
    "prefix_sum": lambda x: x.cumsum(),
    "jacobi_100": lambda x: jacobi_within(x, x),
    **dict.fromkeys(["sgemm", "dgemm", "gemv", "gemm_bf16", "gemm_bf16_8k"], lambda a, b: a @ b),
    **dict.fromkeys(["gemm_batched", "gemm_skinny", "gemm_odd"], lambda a, b: a @ b),
    "gemm_at": lambda a, b: a.T @ b,
    "gemm_bt": lambda a, b: a @ b.T,
    "gemm_gelu": lambda a, b, bias: jax.nn.gelu(a @ b + bias),
    "conv3x3": conv3x3,
    "conv3x3_nchw": lambda x, weight: jax.nn.relu(lax.conv(x, weight, (1, 1), "SAME")),
    "lenet_wide": lenet_wide,
    "mlp": mlp,
    **dict.fromkeys(["lenet_10000", "lenet_mlir_10000", "lenet_1"], lenet),
}

# The output of these replaces their last input, whose memory they may reuse.
IN_PLACE = {"saxpy", "jacobi/short"}


def describe() -> str:
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"


def to_torch(array: Array) -> Tensor:
    tensor = torch.from_dlpack(array).clone()
    wait_for_torch()
    return tensor


def prepare(name: str, inputs: list[Tensor], steps: int) -> Call | None:
    if name not in WORKLOADS:
        return None
    dtype = inputs[0].dtype
    jax.config.update("jax_enable_x64", dtype == torch.float64)
    jax.config.update("jax_default_matmul_precision", "highest" if dtype == torch.float32 else None)

    # Copies, since JAX cannot reuse memory that it has only borrowed.
    wait_for_torch()
    arrays = jax.block_until_ready([jnp.from_dlpack(each).copy() for each in inputs])
    function = jax.jit(WORKLOADS[name], donate_argnums=len(arrays) - 1 if name in IN_PLACE else ())
    latest = None

    def run() -> Any:
        nonlocal latest
        # Dropped first, so that the next output can take its memory.
        latest = None
        latest = in_steps(function, steps, *arrays)
        if name in IN_PLACE:
            arrays[-1] = latest
        return latest

    return Call(
        run,
        read=lambda output: jax.tree.map(to_torch, output),
        wait=lambda: jax.block_until_ready(latest),
        compiles=True,
    )
