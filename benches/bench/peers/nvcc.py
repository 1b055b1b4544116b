"""Builds the CUDA sources of this folder with nvcc, and calls them on PyTorch's stream."""

import ctypes
import functools
import os
import shutil
import subprocess
from pathlib import Path

import torch
from torch import Tensor


def build(source: Path, library: Path, architecture: str) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    nvcc = shutil.which("nvcc") or toolkit / "bin" / "nvcc"
    options = ["-O3", "-std=c++17", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"]
    done = subprocess.run(
        [nvcc, *options, source, "-o", library], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"nvcc failed: {done.stderr[-2000:]}")


@functools.cache
def load(name: str) -> ctypes.CDLL:
    source = Path(__file__).parent / name
    library = source.with_suffix(".so")
    if not library.exists():
        major, minor = torch.cuda.get_device_capability()
        build(source, library, f"sm_{major}{minor}")
    return ctypes.CDLL(str(library))


def call(source: str, function: str, *arguments: Tensor | int) -> None:
    """The function takes a pointer for each tensor, an `int` for each number, and the stream."""
    values = [
        ctypes.c_int(each) if isinstance(each, int) else ctypes.c_void_p(each.data_ptr())
        for each in arguments
    ]
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if status := getattr(load(source), function)(*values, stream):
        raise RuntimeError(f"CUDA error {status}")
