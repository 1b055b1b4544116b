"""Eleven of PolyBench's algorithms in PyTorch.

Each takes the arrays of its namesake in ../polybench/algorithms, and gives a tuple that starts with
the first of them. A stencil takes one step in time, and gives both arrays for the next.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

ALPHA, BETA = 1.5, 1.2

Function = Callable[..., tuple[Tensor, ...]]
Stencil = Callable[[Tensor], Tensor]


def jacobi(x: Tensor) -> Tensor:
    return 0.2 * (x[1:-1, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] + x[2:, 1:-1] + x[:-2, 1:-1])


def heat(x: Tensor) -> Tensor:
    around = x[2:, 1:-1, 1:-1] + x[:-2, 1:-1, 1:-1] + x[1:-1, 2:, 1:-1] + x[1:-1, :-2, 1:-1]
    around = around + x[1:-1, 1:-1, 2:] + x[1:-1, 1:-1, :-2]
    return 0.125 * around + 0.25 * x[1:-1, 1:-1, 1:-1]


def in_place(stencil: Stencil) -> Function:
    def step(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        inside = (slice(1, -1),) * a.dim()
        b[inside] = stencil(a)
        a[inside] = stencil(b)
        return a, b

    return step


def in_one_pass(stencil: Stencil) -> Function:
    """Keeps the edges, in a form that compiles to one pass for each half of the step."""

    def half(source: Tensor, old: Tensor) -> Tensor:
        at = torch.arange(len(old), device=old.device)
        inside = along = (at > 0) & (at < len(old) - 1)
        for _ in range(1, old.dim()):
            inside = inside[..., None] & along
        return torch.where(inside, functional.pad(stencil(source), (1, 1) * old.dim()), old)

    def step(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        b = half(a, b)
        return half(b, a), b

    return step


def dominant(noise: Tensor) -> Tensor:
    """The matrix that `dominant` in solvers.rs makes."""
    a = noise.clone()
    a.diagonal().add_(4 * len(a) ** 0.5)
    return a


def lu(a: Tensor) -> tuple[Tensor, ...]:
    # Only the GPU can do without pivots, and the diagonal makes them idle elsewhere.
    return (torch.linalg.lu_factor_ex(a, pivot=not a.is_cuda)[0],)


def cholesky(a: Tensor) -> tuple[Tensor, ...]:
    return (torch.linalg.cholesky_ex(a)[0], a)


# What turns the noise into an input, and a result into what the loops leave; neither is timed.
BEFORE: dict[str, Stencil] = {"torch:lu": dominant, "torch:cholesky": dominant}
AFTER: dict[str, Callable[..., Tensor]] = {"torch:cholesky": lambda low, a: low + a.triu(1)}

WORKLOADS: dict[str, Function] = {
    "torch:lu": lu,
    "torch:cholesky": cholesky,
    "torch:gemm": lambda c, a, b: (torch.addmm(c, a, b, alpha=ALPHA, beta=BETA),),
    "torch:2mm": lambda d, a, b, c, _: (torch.addmm(d, a @ b, c, alpha=ALPHA, beta=BETA),),
    "torch:3mm": lambda _, a, b, c, d, _ab, _cd: ((a @ b) @ (c @ d),),
    "torch:atax": lambda _, a, x, _ax: (a.t() @ (a @ x),),
    "torch:bicg": lambda _s, _q, a, p, r: (a.t() @ r, a @ p),
    "torch:mvt": lambda x1, x2, a, y1, y2: (torch.addmv(x1, a, y1), torch.addmv(x2, a.t(), y2)),
    "torch:gesummv": lambda _, a, b, x, _ax: ((b @ x).addmv_(a, x, alpha=ALPHA, beta=BETA),),
    "torch:jacobi-2d": in_one_pass(jacobi),
    "torch:heat-3d": in_one_pass(heat),
}

# What is faster than the above without a compiler.
EAGER: dict[str, Function] = {
    "torch:jacobi-2d": in_place(jacobi),
    "torch:heat-3d": in_place(heat),
}
