"""The programs that Nestrel runs from structs, iterators and the standard library."""

import nvcc
import torch
from timing import Call
from torch import Tensor

from . import irregular
from .program import Peer, Program, compiled, in_cuda, in_float64


def trace_in_cuda(spheres: Tensor, expected: Tensor, width: int, samples: int) -> Call:
    height = len(expected)
    image = spheres.new_zeros(height, width, 3)

    def run() -> Tensor:
        sizes = len(spheres), height, width, samples
        nvcc.call("programs/tracer.cu", "render", spheres, image, *sizes)
        return image.mean(1)

    return Call(run, graph=True)


def pulls(bodies: Tensor, on: Tensor) -> Tensor:
    apart = bodies[None, :, :3] - on[:, None, :3]
    strength = bodies[:, 3] * (apart.square().sum(-1) + 0.01).rsqrt() ** 3
    return (apart * strength[..., None]).sum(1)


def nbody(bodies: Tensor) -> Tensor:
    return torch.cat([pulls(bodies, part) for part in bodies.split(1024)])


def sort_in_cub(keys: Tensor) -> Call:
    output, scratch = torch.empty_like(keys), keys.new_empty(2 * len(keys) + 2**20)
    sizes = 4 * len(scratch), len(keys)
    return Call(
        lambda: nvcc.call("programs/sort.cu", "sort_keys", keys, output, scratch, *sizes),
        lambda _: irregular.unsigned(output),
        graph=True,
    )


PROGRAMS = {
    "tracer": Program(lambda _, expected, **sizes: expected.double(), in_cuda(trace_in_cuda)),
    "nbody_structs": Program(
        in_float64(nbody), {"torch.compile": compiled(lambda bodies: pulls(bodies, bodies))}
    ),
    "spmv_iterators": irregular.PROGRAMS["spmv_power"],
    "sort": Program(
        irregular.PROGRAMS["radix"].reference, {"CUB": Peer(sort_in_cub, "cuda", needs_gpu=True)}
    ),
}
