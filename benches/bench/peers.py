"""Times PyTorch on the benchmark's workloads, and checks Nestrel's outputs against float64.

The benchmark binary embeds this script and runs it with a device name. It first writes a line that
describes PyTorch, then answers each line of JSON on its input with one on its output.
"""

import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Tensor]
Json = dict[str, Any]

BATCHES = 15
BATCH_SECONDS = 0.01
# Enough calls to hide the launch of the graph itself, and few enough to capture quickly.
GRAPH_SECONDS = 0.002
MAX_GRAPH_CALLS = 256


def copy(x: Tensor) -> Tensor:
    return x.clone()


def saxpy(x: Tensor, y: Tensor) -> Tensor:
    return y.add_(x, alpha=2.5)


def threshold(x: Tensor, level: Tensor) -> Tensor:
    return torch.where(x > level, x, 0.0)


def transpose(x: Tensor) -> Tensor:
    return x.t().contiguous()


def sgemm(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def lenet(x: Tensor, *parameters: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3, w4, b4, w5, b5 = parameters
    x = functional.max_pool2d(functional.conv2d(x, w1, b1, padding=2).relu_(), 2)
    x = functional.max_pool2d(functional.conv2d(x, w2, b2).relu_(), 2)
    x = functional.linear(x.flatten(1), w3, b3).relu_()
    x = functional.linear(x, w4, b4).relu_()
    return functional.linear(x, w5, b5)


WORKLOADS: dict[str, Function] = {
    "copy": copy,
    "saxpy": saxpy,
    "threshold": threshold,
    "transpose": transpose,
    "sgemm": sgemm,
    "lenet_10000": lenet,
    "lenet_mlir_10000": lenet,
    "lenet_1": lenet,
}

PEERS: dict[str, Callable[[Function], Function]] = {
    "PyTorch": lambda function: function,
    "torch.compile": lambda function: torch.compile(function, dynamic=False, fullgraph=True),
}


def noise(count: int, seed: int, device: str) -> Tensor:
    """The values of `noise1` in noise.rs, with its u32 arithmetic carried out in int64."""
    bits = (torch.arange(count, device=device) + seed) & 0xFFFF_FFFF
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) * 0x045D_9F3B) & 0xFFFF_FFFF
    return ((bits ^ (bits >> 16)) >> 8).float() / 2**23 - 1


def from_bits(bits: list[int], device: str) -> Tensor:
    return torch.tensor(bits).to(torch.int32).view(torch.float32).to(device)


def make_input(recipe: Json, device: str) -> Tensor:
    shape = recipe["shape"]
    if "bits" in recipe:
        return from_bits(recipe["bits"], device).view(shape)
    return noise(math.prod(shape), recipe["seed"], device).view(shape)


def seconds(batch: Callable[[], object], repeats: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        batch()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def capture(call: Callable[[], object], calls: int) -> Callable[[], object]:
    """Records `calls` calls in a CUDA graph, and returns what replays it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    replay: Callable[[], object] = graph.replay
    replay()
    torch.cuda.synchronize()
    return replay


def microseconds_per_call(call: Callable[[], object], device: str, graph: bool = True) -> float:
    """The method of timing.rs. On a GPU the calls replay from a graph, which leaves Python out."""
    seconds(call, 3, device)
    batch, calls = call, 1
    if device == "cuda" and graph:
        estimate = seconds(capture(call, 1), 3, device) / 3
        calls = min(math.ceil(GRAPH_SECONDS / estimate), MAX_GRAPH_CALLS)
        batch = capture(call, calls)

    repeats = 1
    while seconds(batch, repeats, device) < BATCH_SECONDS:
        repeats *= 2
    median = statistics.median(seconds(batch, repeats, device) for _ in range(BATCHES))
    return median * 1e6 / (repeats * calls)


def relative_error(values: Tensor, reference: Tensor) -> float:
    return float((values.double() - reference).abs().max() / reference.abs().max())


def transfer(request: Json, device: str) -> Json:
    """Times a copy between tensors that exist already. `copy_` waits for it."""
    memory, direction = request["name"].split("_")
    host = torch.ones(request["bytes"] // 4, pin_memory=memory == "pinned")
    there = host.to(device)
    to, source = (there, host) if direction == "up" else (host, there)
    microseconds = microseconds_per_call(lambda: to.copy_(source), device, graph=False)
    peers = [{"name": "PyTorch", "microseconds": microseconds}]
    return {"error": None, "peers": peers, "failures": []}


def answer(request: Json, device: str) -> Json:
    """Checks Nestrel's sample, then checks and times each peer. One that fails is left out."""
    function = WORKLOADS[request["name"]]
    sample = request["ours"]["sample"]
    inputs = [make_input(recipe, device) for recipe in request["ours"]["inputs"]]
    indices = torch.tensor(sample["indices"], device=device)

    reference = function(*(each.double() for each in inputs)).flatten()
    if len(reference) != sample["length"]:
        raise ValueError(f"{len(reference)} outputs, where Nestrel has {sample['length']}")
    reference = reference[indices]
    error = relative_error(from_bits(sample["bits"], device), reference)

    def time_peer(peer: Function) -> Json:
        arguments = [each.clone() for each in inputs]
        outputs: list[Tensor] = []
        first_call = seconds(lambda: outputs.append(peer(*arguments)), 1, device)
        error = relative_error(outputs.pop().flatten()[indices], reference)
        if not error <= request["tolerance"]:
            raise ValueError(f"its output is {error:.1e} from the reference")
        return {
            "microseconds": microseconds_per_call(lambda: peer(*arguments), device),
            "first_call_ms": None if peer is function else first_call * 1e3,
        }

    peers, failures = [], []
    for name, prepare in PEERS.items():
        try:
            peers.append({"name": name, **time_peer(prepare(function))})
        except Exception as cause:
            failures.append(f"{name}: {cause}")
    return {"error": error if math.isfinite(error) else None, "peers": peers, "failures": failures}


def main() -> None:
    device = sys.argv[1]
    # Whatever a library prints goes to stderr, and cannot be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(json.dumps(f"PyTorch {torch.__version__} on {hardware}"), file=replies, flush=True)
    for line in sys.stdin:
        try:
            request = json.loads(line)
            reply = (transfer if "bytes" in request else answer)(request, device)
        except Exception as cause:
            reply = {"error": None, "peers": [], "failures": [f"the reference: {cause!r}"]}
        if device == "cuda":
            torch.cuda.empty_cache()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
