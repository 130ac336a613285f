"""A CUDA graph of 1,000 kernels, replayed 10 and 1,000 times, with and without a reference."""

import json
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpufacts
from benchmarks.harness import Case, gpufacts_command

_KERNELS = 1000
_H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "numSms": 132}


def _event(category: str, name: str, start: float, duration: float, args: dict[str, Any]) -> str:
    times = {"ts": round(start, 3), "dur": round(duration, 3)}
    return json.dumps({"ph": "X", "cat": category, "name": name, **times, "args": args})


def _events(steps: int, *, replayed: bool) -> Iterator[str]:
    """Layers of five matmuls, each followed by a GELU."""
    noise, now, correlation = random.Random(0), 0.0, 0
    for _ in range(steps):
        for index in range(_KERNELS):
            width = 1024 * (1 + index // 2 % 5)
            if index % 2:
                operator, shapes = "aten::gelu", [[512, width]]
                kernel, blocks, us = "vectorized_elementwise_kernel", width // 2, width / 500
            else:
                operator, shapes = "aten::mm", [[512, 4096], [4096, width]]
                kernel, blocks, us = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT", 132, width / 100
            if not (replayed and index):
                correlation += 1
                call = "cudaGraphLaunch" if replayed else "cudaLaunchKernel"
                yield _event("cuda_runtime", call, now, 1, {"correlation": correlation})
            if not replayed:
                types = ["c10::BFloat16"] * len(shapes)
                yield _event(
                    "cpu_op", operator, now, 1, {"Input Dims": shapes, "Input type": types}
                )
            launch = {"device": 0, "stream": 7, "correlation": correlation}
            launch_config = {"grid": [blocks, 1, 1], "block": [128, 1, 1], "shared memory": 0}
            us *= noise.uniform(0.98, 1.02)
            yield _event("kernel", kernel, now + 2, us, launch | launch_config)
            now += us + 1


def write_trace(path: Path, steps: int, *, replayed: bool) -> Path:
    with path.open("w") as file:
        file.write(f'{{"deviceProperties": [{json.dumps(_H100)}], "traceEvents": [\n')
        file.write(",\n".join(_events(steps, replayed=replayed)))
        file.write("]}")
    return path


def cases(scratch: Path) -> Iterator[Case]:
    reference = write_trace(scratch / "eager.json", 3, replayed=False)
    small = write_trace(scratch / "10.json", 10, replayed=True)
    large = write_trace(scratch / "1000.json", 1000, replayed=True)
    yield Case(
        name="trace(shapes_from=), 10 replays of 1,000 kernels",
        ours=partial(gpufacts.trace, small, shapes_from=reference),
        peer=partial(gpufacts.trace, small),
        peer_name="no reference",
    )
    yield Case(
        name="trace --shapes-from, 1,000 replays of 1,000 kernels",
        ours=gpufacts_command("trace", large, "--shapes-from", reference),
        peer=gpufacts_command("trace", large),
        peer_name="no reference",
    )
