"""Makes a PyTorch operator of the crate's two functions, and checks it on the CPU and any GPU.

Its argument is the built library, such as target/release/librms_norm.so.
"""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def load(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("rms_norm", path)
    if spec is None or spec.loader is None:
        sys.exit(f"{path} is not a library")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if len(sys.argv) != 2:
    sys.exit(__doc__)
kernels = load(sys.argv[1])


class RmsNorm(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(context: Any, x: Tensor, w: Tensor) -> Any:
        context.save_for_backward(x, w)
        return kernels.forward(x, w)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Any:
        return kernels.backward(*context.saved_tensors, dy)


def refuses(call: Callable[[], object], words: str) -> None:
    try:
        call()
    except (TypeError, ValueError, RuntimeError) as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"nothing said {words!r}")


def check(device: str) -> None:
    x, w = (
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(5, 37), (37,)]
    )
    for rows in x, x[1::2], x.t().contiguous().t(), x[:0]:
        expected = torch.nn.functional.rms_norm(rows, [37], w, 1e-6)
        torch.testing.assert_close(RmsNorm.apply(rows, w), expected)
    # Sums of floats may be taken in any order.
    assert torch.autograd.gradcheck(RmsNorm.apply, (x, w), nondet_tol=1e-12)
    refuses(lambda: RmsNorm.apply(x.float(), w), "must hold f64, but holds f32")
    refuses(lambda: RmsNorm.apply(x[0], w), "must have rank 2")
    refuses(lambda: RmsNorm.apply(x, w[1:]), "`w`")
    refuses(lambda: kernels.forward(x, [1.0]), "expected a tensor")
    refuses(lambda: RmsNorm.apply(x.to("meta"), w), "unknown device `meta`")
    if device != "cpu":
        refuses(lambda: RmsNorm.apply(x, w.cpu()), "is on the CPU")
    print(f"{device}: the operator agrees with PyTorch's, and passes gradcheck")


check("cpu")
if torch.cuda.is_available():
    check("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        check("cuda")
