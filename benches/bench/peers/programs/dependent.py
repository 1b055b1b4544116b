"""The loops in which each step needs earlier ones."""

import nvcc
import torch
from timing import Call
from torch import Tensor
from torch.nn import functional

from .program import Program, eager, in_cuda, in_float64

SOURCE = "programs/dependent.cu"

DIAGONAL = 4.01
MOST_ITERATIONS = 1000
MATCH, MISMATCH, GAP = 2, -1, -1


def solve_poisson(b: Tensor, width: int) -> Tensor:
    """Exactly: sines along each axis make the matrix diagonal."""

    def modes(n: int) -> tuple[Tensor, Tensor]:
        at = torch.arange(1, n + 1, dtype=b.dtype, device=b.device)
        angles = at * torch.pi / (n + 1)
        return (at[:, None] * angles).sin() * (2 / (n + 1)) ** 0.5, 2 * angles.cos()

    grid = b.view(-1, width)
    (down, vertical), (across, horizontal) = (modes(n) for n in grid.shape)
    return down @ (down @ grid @ across / (DIAGONAL - vertical[:, None] - horizontal)) @ across


def cg_in_cuda(b: Tensor, width: int) -> Call:
    n = len(b)
    i = torch.arange(n, device=b.device)
    inside = torch.stack([i >= width, i % width > 0, i >= 0, (i + 1) % width > 0, i + width < n], 1)
    start = functional.pad(inside.sum(1).cumsum(0), (1, 0)).int()
    column = torch.stack([i - width, i - 1, i, i + 1, i + width], 1)[inside].int()
    value = b.new_tensor([-1, -1, DIAGONAL, -1, -1]).expand(n, 5)[inside]
    x, r, p, q = (torch.zeros_like(b) for _ in range(4))
    dots = b.new_zeros(2, MOST_ITERATIONS + 1)
    return Call(
        lambda: nvcc.call(
            SOURCE, "cg", start, column, value, b, x, r, p, q, dots, n, MOST_ITERATIONS
        ),
        lambda _: x,
    )


def needleman(a: Tensor, b: Tensor) -> Tensor:
    """Within a row, the gaps make a running maximum."""
    gaps = GAP * torch.arange(len(b) + 1, device=b.device)
    rows = [gaps]
    for paired in torch.where(a[:, None] == b, MATCH, MISMATCH):
        best = rows[-1] + GAP
        best[1:] = best[1:].maximum(rows[-1][:-1] + paired)
        rows.append((best - gaps).cummax(0).values + gaps)
    return torch.stack(rows)


def needleman_in_cuda(a: Tensor, b: Tensor) -> Call:
    score = a.new_zeros(len(a) + 1, len(b) + 1, dtype=torch.int32)
    return Call(
        lambda: nvcc.call(SOURCE, "needleman", a, b, score, len(a), len(b)),
        lambda _: score,
        graph=True,
    )


def sat(image: Tensor) -> Tensor:
    return image.cumsum(1, dtype=torch.int32).cumsum(0, dtype=torch.int32)


def fft(x: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))


def floyd(edge: Tensor) -> Tensor:
    distance = edge.clone().fill_diagonal_(0)
    for k in range(len(edge)):
        distance = distance.minimum(distance[:, k, None] + distance[k])
    return distance


def floyd_in_cuda(edge: Tensor) -> Call:
    distance = torch.zeros_like(edge)
    return Call(
        lambda: nvcc.call(SOURCE, "floyd", edge, distance, len(edge)),
        lambda _: distance,
        graph=True,
    )


PROGRAMS = {
    "cg": Program(solve_poisson, in_cuda(cg_in_cuda)),
    "needleman": Program(needleman, in_cuda(needleman_in_cuda)),
    "sat": Program(lambda image: image.long().cumsum(0).cumsum(1), {"PyTorch": eager(sat)}),
    "fft": Program(in_float64(fft), {"cuFFT": eager(fft)}),
    "floyd": Program(floyd, in_cuda(floyd_in_cuda)),
}
