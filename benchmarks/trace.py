"""Traces of a few steps and of hundreds, beside HolisticTraceAnalysis.

That peer needs an older pandas, so it has an environment of its own: set HTA_PYTHON to its python.
"""

import gzip
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpufacts
from benchmarks.harness import Case, gpufacts_command

STEP = Path(__file__).parent.parent / "examples" / "llama-step.json.gz"
_HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""
_IDS = ("correlation", "External id")
# This makes four in five events Python frames, as in a recording with stacks.
_STACK_DEPTH = 100


def python_frames(events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Make up stacks for the forward pass: a module around each operator, and calls in that."""
    step = next(e for e in events if e.get("cat") == "user_annotation")
    operators = [e for e in events if e.get("cat") == "cpu_op" and e["tid"] == step["tid"]]
    reached = 0.0
    for number, operator in enumerate(sorted(operators, key=lambda event: event["ts"])):
        if operator["ts"] < reached:
            continue
        reached = operator["ts"] + operator["dur"]
        names = [f"model/layers.py({depth}): forward" for depth in range(_STACK_DEPTH)]
        names[1::6] = [
            f"nn.Module: Block{depth}_{number % 32}" for depth in range(len(names[1::6]))
        ]
        names[2::6] = ["torch/nn/modules/module.py(1743): _call_impl"] * len(names[2::6])
        names[-1] = f"model/operators.py(1): {operator['name']}"
        for name in names:
            arguments = {"Python parent id": number, "Python id": number, "Ev Idx": number}
            yield operator | {"cat": "python_function", "name": name, "args": arguments}


def write_longer(
    source: Path, path: Path, megabytes: float, rank: int = 0, *, stacks: bool = False
) -> None:
    """Repeat a trace's steps, with later times and new IDs, until the file is this large."""
    document = json.loads(gzip.decompress(source.read_bytes()))
    events = document.pop("traceEvents")
    events += list(python_frames(events)) if stacks else []
    timed = [event for event in events if event["ph"] == "X"]
    period = max(e["ts"] + e["dur"] for e in timed) - min(e["ts"] for e in timed)
    ids = 1 + max(event.get("args", {}).get(key, 0) for event in timed for key in _IDS)

    def moved(event: dict[str, Any], repeat: int) -> dict[str, Any]:
        copy = {**event, "ts": round(event.get("ts", 0) + repeat * period, 3)}
        if args := event.get("args"):
            copy["args"] = args | {key: args[key] + repeat * ids for key in _IDS if key in args}
        if "id" in event:
            copy["id"] = event["id"] + repeat * ids
        name, _, number = event["name"].partition("ProfilerStep#")
        if number and not name:
            copy["name"] = f"ProfilerStep#{int(number) + 10 * repeat}"
        return copy

    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        header = json.dumps(document | {"distributedInfo": {"rank": rank}})
        file.write(header[:-1] + ',\n"traceEvents": [\n')
        repeat = 0
        while file.tell() < megabytes * 1e6:
            lines = (json.dumps(moved(event, repeat)) for event in events)
            file.write(",\n" * bool(repeat) + ",\n".join(lines))
            repeat += 1
        file.write("]}")


def cases(scratch: Path) -> Iterator[Case]:
    yield Case(name="trace(), two steps of Llama", ours=partial(gpufacts.trace, STEP))
    yield Case(name="trace, two steps of Llama", ours=gpufacts_command("trace", STEP))
    python = os.environ.get("HTA_PYTHON")
    for megabytes in (15, 150):
        folder = scratch / f"{megabytes}"
        write_longer(STEP, folder / "rank0.json", megabytes)
        yield Case(
            name=f"trace, {megabytes} MB",
            ours=gpufacts_command("trace", folder),
            peer=[python, "-c", _HTA, folder] if python else None,
            peer_name="HolisticTraceAnalysis",
        )
    for megabytes in (100, 1000):
        file = scratch / "stacks" / f"{megabytes}.json"
        write_longer(STEP, file, megabytes, stacks=True)
        yield Case(
            name=f"trace, {megabytes:,} MB with stacks", ours=gpufacts_command("trace", file)
        )
    ranks = scratch / "ranks"
    for rank in range(32):
        write_longer(STEP, ranks / f"rank{rank}.json", 5, rank)
    yield Case(name="trace, 32 ranks of 5 MB", ours=gpufacts_command("trace", ranks))
