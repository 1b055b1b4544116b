"""What a program has on this side: a reference, and its peers.

Their functions take the inputs in the order in which Rust made them, and its settings by keyword.
They give a tensor, or a tuple with one for each of Nestrel's outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from timing import Call
from torch import Tensor

Function = Callable[..., Any]


@dataclass
class Peer:
    # Does all that is not timed, such as packing weights.
    prepare: Callable[..., Call]
    # The value of --peers that asks for it.
    choice: str = "torch"
    needs_gpu: bool = False

    def runs(self, chosen: list[str], device: str) -> bool:
        return self.choice in chosen and (device == "cuda" or not self.needs_gpu)


@dataclass
class Program:
    # Gives float64, or another type where the output has to be exact.
    reference: Function
    peers: dict[str, Peer]
    # Makes the inputs out of the random arrays, as Rust does.
    arrange: Callable[..., tuple[Tensor, ...]] = lambda *inputs: inputs


def in_float64(function: Function) -> Function:
    return lambda *inputs, **settings: function(*(each.double() for each in inputs), **settings)


def eager(function: Function, needs_gpu: bool = False) -> Peer:
    def prepare(*inputs: Tensor, **settings: int) -> Call:
        return Call(lambda: function(*inputs, **settings), graph=inputs[0].is_cuda)

    return Peer(prepare, needs_gpu=needs_gpu)


def compile_afresh(function: Function) -> Any:
    # A function may be compiled for only a few shapes.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def compiled(function: Function) -> Peer:
    def prepare(*inputs: Tensor) -> Call:
        fused = compile_afresh(function)
        return Call(lambda: fused(*inputs), graph=inputs[0].is_cuda, compiles=True)

    return Peer(prepare, "compile")


def in_torch(function: Function) -> Program:
    """One function as the reference, as the eager peer and as the compiled one."""
    peers = {"PyTorch": eager(function), "torch.compile": compiled(function)}
    return Program(in_float64(function), peers)


def in_cuda(prepare: Callable[..., Call]) -> dict[str, Peer]:
    return {"CUDA": Peer(prepare, "cuda", needs_gpu=True)}
