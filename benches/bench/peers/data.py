"""Makes the inputs that Nestrel had, and compares outputs with the reference."""

import math
from typing import Any

import torch
from torch import Tensor

Json = dict[str, Any]


def hashes(count: int, seed: int, device: str) -> Tensor:
    """The values of `hash` in data.rs, with its u32 arithmetic carried out in int64."""
    bits = (torch.arange(count, device=device) + seed) & 0xFFFF_FFFF
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) * 0x045D_9F3B) & 0xFFFF_FFFF
    return bits ^ (bits >> 16)


def make_input(recipe: Json, device: str) -> Tensor:
    shape = recipe["shape"]
    if "bits" in recipe:
        values = torch.tensor(recipe["bits"], dtype=torch.uint32).view(torch.float32)
        return values.to(device).view(shape)
    bits = hashes(math.prod(shape), recipe["seed"], device)
    if "below" in recipe:
        values = bits % recipe["below"]
    else:
        values = ((bits >> 8).float() / 2**23 - 1) * recipe["spread"] + recipe["middle"]
    return values.to(getattr(torch, recipe["dtype"])).view(shape)


class Reference:
    """An output, at the places where Nestrel sampled its own.

    One that is not in float64 involves no rounding, and has to be matched exactly.
    """

    def __init__(self, output: Tensor, sample: Json) -> None:
        self.length = output.numel()
        self.is_exact = output.dtype != torch.float64
        indices = [index for index in sample["indices"] if index < self.length]
        self.indices = torch.tensor(indices or [0], device=output.device)
        self.values = output.flatten()[self.indices].double()

    def error_of_sample(self, sample: Json) -> float:
        if sample["length"] != self.length:
            return math.inf
        values = torch.tensor(sample["bits"], dtype=torch.uint64).view(torch.float64)
        return self._error(values.to(self.values.device))

    def error_of(self, output: Tensor) -> float:
        if output.numel() != self.length:
            return math.inf
        return self._error(output.flatten()[self.indices].double())

    def _error(self, values: Tensor) -> float:
        if self.is_exact:
            return 0.0 if torch.equal(values, self.values) else math.inf
        error = float((values - self.values).abs().max() / self.values.abs().max())
        return math.inf if math.isnan(error) else error
