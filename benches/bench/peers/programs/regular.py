"""The regular nests."""

import nvcc
import torch
from timing import Call
from torch import Tensor
from torch.nn import functional

from .program import Program, in_cuda, in_float64, in_torch

SOURCE = "programs/regular.cu"

# Each direction's step along x and along y, and its weight.
D2Q9 = [
    (0, 0, 4 / 9),
    *((x, y, 1 / 9) for x, y in [(1, 0), (0, 1), (-1, 0), (0, -1)]),
    *((x, y, 1 / 36) for x, y in [(1, 1), (-1, 1), (-1, -1), (1, -1)]),
]
OMEGA = 1.2


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.batch_norm(x, None, None, weight, bias, training=True)


def recurrence(a: Tensor, h: Tensor) -> Tensor:
    """Each round doubles the number of steps that an element has taken in."""
    reach = 1
    while reach < len(h):
        h = torch.cat([h[:reach], h[reach:] + a[reach:] * h[:-reach]])
        a = torch.cat([a[:reach], a[reach:] * a[:-reach]])
        reach *= 2
    return h


def lbm_push(f: Tensor) -> Tensor:
    density = f.sum(0)
    ux = sum(f[q] * x for q, (x, _, _) in enumerate(D2Q9)) / density
    uy = sum(f[q] * y for q, (_, y, _) in enumerate(D2Q9)) / density
    pushed = []
    for q, (x, y, weight) in enumerate(D2Q9):
        along = x * ux + y * uy
        settled = weight * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
        pushed.append((f[q] + OMEGA * (settled - f[q])).roll((y, x), (0, 1)))
    return torch.stack(pushed)


def lbm_push_in_cuda(f: Tensor) -> Call:
    g = torch.zeros_like(f)
    return Call(lambda: nvcc.call(SOURCE, "lbm_push", f, g, *f.shape[1:]), lambda _: g, graph=True)


def thomas(*diagonals: Tensor) -> Tensor:
    a, b, c, d = (each.t().contiguous() for each in diagonals)
    for i in range(1, len(b)):
        factor = a[i] / b[i - 1]
        b[i] -= factor * c[i - 1]
        d[i] -= factor * d[i - 1]
    d[-1] /= b[-1]
    for i in reversed(range(len(b) - 1)):
        d[i] = (d[i] - c[i] * d[i + 1]) / b[i]
    return d.t()


def thomas_in_cuda(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Call:
    x = torch.zeros_like(d)
    return Call(
        lambda: nvcc.call(SOURCE, "thomas", a, b, c, d, x, *x.shape), lambda _: x, graph=True
    )


def median(image: Tensor) -> Tensor:
    """The largest value that at most 12 of the 25 are below, found bit by bit."""
    height, width = (extent - 4 for extent in image.shape)
    window = [image[i : i + height, j : j + width] for i in range(5) for j in range(5)]
    found = torch.zeros_like(window[0])
    for bit in reversed(range(8)):
        tried = found | (1 << bit)
        below = sum((each < tried).byte() for each in window)
        found = torch.where(below <= 12, tried, found)
    return found


def median_in_cuda(image: Tensor) -> Call:
    height, width = image.shape
    out = image.new_zeros(height - 4, width - 4)
    return Call(
        lambda: nvcc.call(SOURCE, "median", image, out, height, width), lambda _: out, graph=True
    )


PROGRAMS = {
    "softmax_vocabulary": in_torch(lambda x: x.softmax(1)),
    "batch_norm": in_torch(batch_norm),
    # Its peer is the copy ceiling.
    "recurrence": Program(in_float64(recurrence), {}),
    "lbm_push": Program(in_float64(lbm_push), in_cuda(lbm_push_in_cuda)),
    "thomas": Program(in_float64(thomas), in_cuda(thomas_in_cuda)),
    "median": Program(median, in_cuda(median_in_cuda)),
}
