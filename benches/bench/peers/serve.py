"""Times the peers on the benchmark's workloads, and checks every output against float64.

The benchmark binary embeds this folder, and runs this script with its settings as JSON. The script
writes a line that describes the peers, then answers each line of JSON on its input with one.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import with_cub
import with_torch
from data import Json, Reference, make_input
from programs import PROGRAMS
from timing import Call, Method, wait_for_torch
from torch import Tensor

# Takes a workload's name, inputs and steps. Gives None for a workload that the peer does not have.
Peer = Callable[[str, list[Tensor], int], Call | None]

# By peer, function and inputs. A row that repeats an earlier one's work would time a cache hit.
FIRST_CALLS: dict[tuple[object, ...], float | None] = {}

# By program, peer and inputs. The spellings of a program share its peers' times.
PROGRAM_RESULTS: dict[str, Json] = {}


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


def measure(call: Call, error_of: Callable[[Any], float], tolerance: float, method: Method) -> Json:
    """Checks a peer's first output, and times it."""
    wait_for_torch()
    start = time.perf_counter()
    output = call.run()
    call.wait()
    first_call_ms = (time.perf_counter() - start) * 1e3 if call.compiles else None
    error = error_of(call.read(output))
    del output
    if not error <= tolerance:
        raise ValueError(f"its output is {error:.1e} from the reference")
    return {"microseconds": method.microseconds(call), "first_call_ms": first_call_ms}


def of_each(labels: Iterable[str], result_of: Callable[[str], Json | None]) -> Json:
    """The results of the peers that have the workload. One that fails is left out."""
    results, failures = [], []
    for label in labels:
        try:
            if result := result_of(label):
                results.append({"name": label, **result})
        except Exception as cause:
            failures.append(f"{label} is left out: {str(cause)[:1000]}")
    return {"peers": results, "failures": failures}


def verdict(error: float) -> Json:
    return {"checked": True, "error": error if math.isfinite(error) else None}


def compare(request: Json, device: str, peers: dict[str, Peer], method: Method) -> Json:
    """Checks Nestrel's sample, then checks and times each peer."""
    name, ours = request["name"], request["ours"]
    if name not in with_torch.WORKLOADS:
        name = name.partition("/")[0]
    inputs = [make_input(recipe, device) for recipe in ours["inputs"]]
    [sample] = ours["samples"]
    reference = Reference(with_torch.reference(name, inputs, ours["steps"]), sample)

    def error_of(output: Any) -> float:
        return reference.error_of(with_torch.comparable(name, output))

    def result_of(label: str) -> Json | None:
        call = peers[label](name, [each.clone() for each in inputs], ours["steps"])
        if not call:
            return None
        result = measure(call, error_of, request["tolerance"], method)
        work = (label, with_torch.WORKLOADS[name], *((each.shape, each.dtype) for each in inputs))
        return {**result, "first_call_ms": FIRST_CALLS.setdefault(work, result["first_call_ms"])}

    return verdict(reference.error_of_sample(sample)) | of_each(peers, result_of)


def compare_program(request: Json, device: str, chosen: list[str], method: Method) -> Json:
    """The same for a row of the group `programs`, which may have several outputs."""
    name, ours = request["name"].partition("/")[0], request["ours"]
    program, settings, samples = PROGRAMS[name], ours["settings"], ours["samples"]
    inputs = program.arrange(*(make_input(recipe, device) for recipe in ours["inputs"]))
    outputs = as_tuple(program.reference(*inputs, **settings))
    references = [Reference(*pair) for pair in zip(outputs, samples, strict=True)]
    del outputs

    def error_of(output: Any) -> float:
        pairs = zip(references, as_tuple(output), strict=True)
        return max(reference.error_of(each) for reference, each in pairs)

    def result_of(label: str) -> Json | None:
        work = json.dumps([name, label, ours["inputs"], settings])
        if work not in PROGRAM_RESULTS:
            call = program.peers[label].prepare(*(each.clone() for each in inputs), **settings)
            PROGRAM_RESULTS[work] = measure(call, error_of, request["tolerance"], method)
        return PROGRAM_RESULTS[work]

    error = max(map(Reference.error_of_sample, references, samples))
    labels = [label for label, peer in program.peers.items() if peer.runs(chosen, device)]
    return verdict(error) | of_each(labels, result_of)


def as_tuple(output: Any) -> tuple[Tensor, ...]:
    return output if isinstance(output, tuple) else (output,)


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
            elif request["name"].partition("/")[0] in PROGRAMS:
                reply = compare_program(request, device, setup["peers"], method)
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
