"""The loops whose accesses the data chooses."""

import itertools

import nvcc
import torch
from timing import Call
from torch import Tensor
from torch.nn import functional

from .program import Peer, Program, in_cuda

SOURCE = "programs/irregular.cu"

CUTOFF = 2.5
# The most particles that a cell holds.
ROOM = 32
SIGN_BIT = -(2**31)


def with_row_starts(draws: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    n = len(draws)
    lengths = (2 * n // (draws + 1)).clamp(max=n // 8)
    return functional.pad(lengths.cumsum(0), (1, 0)).int(), *rest


def spmv(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Tensor:
    row = torch.repeat_interleave(start.diff().long())
    terms = value.double() * x.double()[column.long()]
    return terms.new_zeros(len(x)).index_add_(0, row, terms)


def spmv_in_cusparse(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Call:
    matrix = torch.sparse_csr_tensor(start, column, value, (len(x), len(x)), check_invariants=False)
    return Call(lambda: torch.mv(matrix, x))


def zbuffer(pixel: Tensor, z: Tensor, pixels: int) -> tuple[Tensor, Tensor]:
    pixel = pixel.long()
    depth = z.new_ones(pixels).scatter_reduce_(0, pixel, z, "amin")
    nearest = (z == depth[pixel]).nonzero().flatten()
    ids = pixel.new_full((pixels,), -1)
    return depth, ids.scatter_reduce_(0, pixel[nearest], nearest, "amin", include_self=False)


def zbuffer_in_cuda(pixel: Tensor, z: Tensor, pixels: int) -> Call:
    packed = pixel.new_zeros(pixels, dtype=torch.int64)
    image = z.new_zeros(pixels), pixel.new_zeros(pixels)
    return Call(
        lambda: nvcc.call(SOURCE, "zbuffer", pixel, z, packed, *image, len(z), pixels),
        lambda _: image,
        graph=True,
    )


def groupby(key: Tensor, value: Tensor, groups: int) -> tuple[Tensor, ...]:
    count = key.bincount(minlength=groups)
    parts = value[key.argsort()].split(count.tolist())
    sums = torch.stack([part.sum(dtype=torch.float64) for part in parts])
    return sums, count, torch.stack([part.max() for part in parts])


def groupby_in_cuda(key: Tensor, value: Tensor, groups: int) -> Call:
    table = key.new_zeros(3, groups)

    def read(_: None) -> tuple[Tensor, ...]:
        sums, count, ranks = table
        largest = torch.where(ranks < 0, ranks ^ SIGN_BIT, ~ranks)
        return sums.view(torch.float32), count, largest.view(torch.float32)

    return Call(
        lambda: nvcc.call(SOURCE, "groupby", key, value, table, len(key), groups), read, graph=True
    )


def unsigned(bits: Tensor) -> Tensor:
    return bits.long() & 0xFFFF_FFFF


def sort_in_torch(keys: Tensor) -> Call:
    # Signed numbers in the same order.
    signed = keys ^ SIGN_BIT
    return Call(signed.sort, lambda output: unsigned(output.values ^ SIGN_BIT), graph=keys.is_cuda)


def sort_in_cupy(keys: Tensor) -> Call:
    import cupy  # type: ignore[import-not-found, import-untyped, unused-ignore]

    # CuPy and PyTorch both queue on the default stream.
    theirs = cupy.from_dlpack(keys).view(cupy.uint32)
    return Call(
        lambda: cupy.sort(theirs),
        lambda output: unsigned(torch.from_dlpack(output.view(cupy.int32))),
    )


def on_lattice(within: Tensor) -> tuple[Tensor]:
    along = torch.arange(round(len(within) ** (1 / 3)), device=within.device)
    return (within + torch.cartesian_prod(along, along, along),)


def forces(at: Tensor, side: int) -> Tensor:
    """Goes by the lattice and not by cells: particles three sites apart are beyond the cutoff."""
    sites = round(len(at) ** (1 / 3))
    at = at.double().view(sites, sites, sites, 3)
    padded = functional.pad(at, (0, 0, *[2] * 6), value=-2 * CUTOFF)
    total = torch.zeros_like(at)
    for x, y, z in itertools.product(range(5), repeat=3):
        apart = at - padded[x : x + sites, y : y + sites, z : z + sites]
        squared = apart.square().sum(-1, keepdim=True)
        force = 24 * (2 * squared**-7 - squared**-4) * apart
        total += torch.where((squared > 0) & (squared < CUTOFF**2), force, 0)
    return total


def forces_in_cuda(at: Tensor, side: int) -> Call:
    count, members = (at.new_zeros(side**3, each, dtype=torch.int32) for each in (1, ROOM))
    force = torch.zeros_like(at)
    return Call(
        lambda: nvcc.call(SOURCE, "lj_cells", at, count, members, force, len(at), side),
        lambda _: force,
        graph=True,
    )


def router_inputs(x_draws: Tensor, w_draws: Tensor) -> tuple[Tensor, Tensor]:
    x, w = (x_draws.float() - 4) / 4, (w_draws.float() - 8) / 128
    x[:, 0], w[:, 0] = 1, torch.arange(len(w), device=w.device) / 65_536
    return x.bfloat16(), w.bfloat16()


def route(x: Tensor, w: Tensor, k: int) -> tuple[Tensor, ...]:
    score, expert = top_k(x.double() @ w.double().t(), k)
    tokens = expert.new_zeros(len(w), len(x))
    for each, row in enumerate(tokens):
        found = (expert == each).any(1).nonzero().flatten()
        row[: len(found)] = found
    return expert, score.softmax(1), expert.flatten().bincount(minlength=len(w)), tokens


def route_in_torch(x: Tensor, w: Tensor, k: int) -> Call:
    """Gives the experts' lists end to end, from a sort of bytes."""
    ones = x.new_ones(len(x) * k, dtype=torch.int32)

    def run() -> tuple[Tensor, ...]:
        scores = (
            torch.mm(x, w.t(), out_dtype=torch.float32) if x.is_cuda else x.float() @ w.float().t()
        )
        score, expert = scores.topk(k)
        count = ones.new_zeros(len(w)).scatter_add_(0, expert.view(-1), ones)
        return expert, score.softmax(1), count, expert.view(-1).byte().argsort(stable=True)

    def read(output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        expert, share, count, order = output
        is_listed = torch.arange(len(x), device=x.device) < count[:, None]
        tokens = order.new_zeros(is_listed.shape).masked_scatter_(is_listed, order // k)
        return expert, share, count, tokens

    return Call(run, read, graph=x.is_cuda)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    value, index = x.sort(dim=1, descending=True, stable=True)
    return value[:, :k], index[:, :k]


def top_k_in_torch(x: Tensor, k: int) -> Call:
    def read(output: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """`topk` leaves equal values in any order."""
        value, index = output[0], output[1].sort(dim=1).values
        return value, index.gather(1, top_k(x.gather(1, index), k)[1])

    return Call(lambda: x.topk(k), read, graph=x.is_cuda)


def bfs(to: Tensor, degree: int) -> Tensor:
    neighbours = to.long().view(-1, degree)
    distance = neighbours.new_full((len(neighbours),), -1)
    front = neighbours.new_zeros(1)
    for level in itertools.count():
        distance[front] = level
        front = neighbours[front].unique()
        front = front[distance[front] < 0]
        if len(front) == 0:
            break
    return distance


def bfs_in_cuda(to: Tensor, degree: int) -> Call:
    n = len(to) // degree
    start = torch.arange(n + 1, device=to.device).int() * degree
    distance, last = to.new_zeros(n), to.new_zeros(1)
    return Call(lambda: nvcc.call(SOURCE, "bfs", start, to, distance, last, n), lambda _: distance)


PROGRAMS = {
    "spmv_power": Program(
        spmv, {"cuSPARSE": Peer(spmv_in_cusparse, needs_gpu=True)}, with_row_starts
    ),
    "zbuffer": Program(zbuffer, in_cuda(zbuffer_in_cuda)),
    "groupby": Program(groupby, in_cuda(groupby_in_cuda)),
    "radix": Program(
        lambda keys: unsigned(keys).sort().values,
        {"PyTorch": Peer(sort_in_torch), "CuPy": Peer(sort_in_cupy, "cuda", needs_gpu=True)},
    ),
    "lj_cells": Program(forces, in_cuda(forces_in_cuda), on_lattice),
    "moe_route": Program(route, {"PyTorch": Peer(route_in_torch)}, router_inputs),
    "bfs": Program(bfs, in_cuda(bfs_in_cuda)),
    "top_k": Program(top_k, {"PyTorch": Peer(top_k_in_torch)}),
}
