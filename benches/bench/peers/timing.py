"""The timing method of timing.rs, which sends its numbers."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# A graph gains nothing on a call that takes this long.
SLOW_SECONDS = 0.05


def wait_for_torch() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@dataclass
class Call:
    """A peer's work on inputs of its own."""

    # Queues the work.
    run: Callable[[], Any]
    # Turns what `run` returned into tensors, and is not timed.
    read: Callable[[Any], Any] = lambda output: output
    wait: Callable[[], object] = wait_for_torch
    # Whether to replay it from a CUDA graph, which leaves Python out.
    graph: bool = False
    compiles: bool = False

    def seconds(self, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            self.run()
        self.wait()
        return time.perf_counter() - start

    def captured(self, calls: int) -> "Call":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                self.run()
        replay = Call(graph.replay)
        replay.seconds(1)
        return replay


@dataclass
class Method:
    batches: int
    batch_seconds: float
    budget_seconds: float
    graph_seconds: float
    max_graph_calls: int

    def microseconds(self, call: Call) -> float:
        """The faster of queued calls and replays: a graph can slow a copy down."""
        once = call.seconds(1)
        queued = self._median(call)
        if not call.graph or once > SLOW_SECONDS:
            return queued * 1e6
        estimate = call.captured(1).seconds(3) / 3
        calls = min(math.ceil(self.graph_seconds / estimate), self.max_graph_calls)
        return min(queued, self._median(call.captured(calls)) / calls) * 1e6

    def _median(self, call: Call) -> float:
        repeats = 1
        while call.seconds(repeats) < self.batch_seconds:
            repeats *= 2
        times: list[float] = []
        while len(times) < self.batches and sum(times) < self.budget_seconds:
            times.append(call.seconds(repeats))
        return statistics.median(times) / repeats


def in_steps(function: Callable[..., Any], steps: int, *inputs: Any) -> Any:
    """Applies `function` to the inputs, and then to its own result."""
    output = function(*inputs)
    for _ in range(steps - 1):
        output = function(*output) if isinstance(output, tuple) else function(output)
    return output
