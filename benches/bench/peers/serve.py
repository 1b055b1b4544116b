"""Times the peers on the benchmark's workloads, and checks every output against float64.

The benchmark binary embeds this folder, and runs this script with its settings as JSON. The script
writes a line that describes the peers, then answers each line of JSON on its input with one.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import with_cub
import with_torch
from data import Json, Reference, make_input
from timing import Call, Method, wait_for_torch
from torch import Tensor

# Takes a workload's name, inputs and steps. Gives None for a workload that the peer does not have.
Peer = Callable[[str, list[Tensor], int], Call | None]

# By peer, function and inputs. A row that repeats an earlier one's work would time a cache hit.
FIRST_CALLS: dict[tuple[object, ...], float] = {}


def start_peers(setup: Json) -> tuple[dict[str, Peer], str]:
    """The peers that were chosen and could start, and a description of them."""
    chosen = setup["peers"]
    notes = [with_torch.configure(setup["device"])]
    peers: dict[str, Peer] = {}
    if "torch" in chosen:
        peers["PyTorch"] = with_torch.eager
    if "compile" in chosen:
        peers["torch.compile"] = with_torch.compiled

    wants_cub = "cub" in chosen and not with_cub.WORKLOADS.isdisjoint(setup["names"])
    with ThreadPoolExecutor() as pool:
        # nvcc runs while JAX starts, and ends before anything is timed.
        building = pool.submit(with_cub.Cub) if wants_cub and setup["device"] == "cuda" else None
        if "jax" in chosen:
            try:
                import with_jax

                notes.append(with_jax.describe())
                peers["JAX"] = with_jax.prepare
            except Exception as cause:
                notes.append(f"JAX is LEFT OUT ({cause})")
    if building:
        try:
            cub = building.result()
            notes.append(cub.describe())
            peers["CUB"] = cub.prepare
        except Exception as cause:
            notes.append(f"CUB is LEFT OUT ({cause})")
    return peers, "; ".join(notes)


def transfer(request: Json, device: str) -> Json:
    """Times a copy between tensors that exist already. `copy_` waits for it."""
    memory, direction = request["name"].split("_")
    host = torch.ones(request["bytes"] // 4, pin_memory=memory == "pinned")
    there = host.to(device)
    to, source = (there, host) if direction == "up" else (host, there)
    microseconds = Method(**request["method"]).microseconds(Call(lambda: to.copy_(source)))
    return {"peers": [{"name": "PyTorch", "microseconds": microseconds}]}


def compare(request: Json, device: str, peers: dict[str, Peer], method: Method) -> Json:
    """Checks Nestrel's sample, then checks and times each peer. One that fails is left out."""
    name, ours = request["name"], request["ours"]
    if name not in with_torch.WORKLOADS:
        name = name.partition("/")[0]
    inputs = [make_input(recipe, device) for recipe in ours["inputs"]]
    reference = Reference(with_torch.reference(name, inputs, ours["steps"]), ours["sample"])
    error = reference.error_of_sample(ours["sample"])

    def measure(label: str, call: Call) -> Json:
        wait_for_torch()
        start = time.perf_counter()
        output = call.run()
        call.wait()
        elapsed_ms = (time.perf_counter() - start) * 1e3
        work = (label, with_torch.WORKLOADS[name], *((each.shape, each.dtype) for each in inputs))
        first_call_ms = FIRST_CALLS.setdefault(work, elapsed_ms) if call.compiles else None
        error = reference.error_of(with_torch.comparable(name, call.read(output)))
        del output
        if not error <= request["tolerance"]:
            raise ValueError(f"its output is {error:.1e} from the reference")
        return {"microseconds": method.microseconds(call), "first_call_ms": first_call_ms}

    results, failures = [], []
    for label, prepare in peers.items():
        try:
            if call := prepare(name, [each.clone() for each in inputs], ours["steps"]):
                results.append({"name": label, **measure(label, call)})
        except Exception as cause:
            failures.append(f"{label} is left out: {str(cause)[:1000]}")
    finite = error if math.isfinite(error) else None
    return {"checked": True, "error": finite, "peers": results, "failures": failures}


def main() -> None:
    setup = json.loads(sys.argv[1])
    device, method = setup["device"], Method(**setup["method"])
    # Whatever a library prints goes to stderr, and cannot be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    peers, description = start_peers(setup)
    print(json.dumps(description), file=replies, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if "bytes" in request:
                reply = transfer(request, device)
            else:
                reply = compare(request, device, peers, method)
        except Exception as cause:
            reply = {"failures": [f"the reference: {cause!r}"]}
        try:
            wait_for_torch()
            torch.cuda.empty_cache()
        except Exception:
            reply["broken"] = True
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
