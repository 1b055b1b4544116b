"""Builds cub.cu with nvcc, and calls it on PyTorch's tensors and stream."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import torch
from timing import Call
from torch import Tensor

WORKLOADS = {"prefix_sum", "histogram", "compaction"}

SOURCE = Path(__file__).with_name("cub.cu")
LIBRARY = SOURCE.with_suffix(".so")


def build(architecture: str) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    nvcc = shutil.which("nvcc") or toolkit / "bin" / "nvcc"
    options = ["-O3", "-std=c++17", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"]
    done = subprocess.run(
        [nvcc, *options, SOURCE, "-o", LIBRARY], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"nvcc failed: {done.stderr[-2000:]}")


class Cub:
    def __init__(self) -> None:
        if not LIBRARY.exists():
            major, minor = torch.cuda.get_device_capability()
            build(f"sm_{major}{minor}")
        self.library = ctypes.CDLL(str(LIBRARY))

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
