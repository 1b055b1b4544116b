"""Builds cub.cu with nvcc, and calls it on PyTorch's tensors and stream."""

import ctypes

import nvcc
import torch
from timing import Call
from torch import Tensor

WORKLOADS = {"prefix_sum", "histogram", "compaction"}


class Cub:
    def __init__(self) -> None:
        self.library = nvcc.load("cub.cu")

    def describe(self) -> str:
        version = self.library.cub_version()
        return f"CUB {version // 100_000}.{version // 100 % 1000}.{version % 100}"

    def prepare(self, name: str, inputs: list[Tensor], _steps: int) -> Call | None:
        if name not in WORKLOADS:
            return None
        [x] = inputs
        y = x.new_zeros(256, dtype=torch.int32) if name == "histogram" else torch.zeros_like(x)
        # Only compaction changes it.
        count = x.new_full((1,), len(y), dtype=torch.int32)
        size = ctypes.c_size_t()

        def launch(scratch: int | None) -> None:
            status = getattr(self.library, name)(
                ctypes.c_void_p(scratch),
                ctypes.byref(size),
                ctypes.c_void_p(x.data_ptr()),
                ctypes.c_int(len(x)),
                ctypes.c_void_p(y.data_ptr()),
                ctypes.c_void_p(count.data_ptr()),
                ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
            )
            if status != 0:
                raise RuntimeError(f"CUDA error {status}")

        launch(None)
        scratch = x.new_empty(max(size.value, 1), dtype=torch.uint8)
        return Call(lambda: launch(scratch.data_ptr()), read=lambda _: y[: int(count)], graph=True)
