"""`gpufacts.record` and `trace` on a real GPU: a compiled step, its CUDA graphs and its counters.

Each fixture saves its recording before any test judges it.
"""

import gzip
import importlib.util
import json
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import gpufacts
from gpufacts._profiles.read import read_profile

pytestmark = pytest.mark.gpu

PROGRAM = [sys.executable, Path(__file__).with_name("compiled_step.py")]
STEPS = 3


def scrubbed(trace):
    """Without the host's name, or the folders of this checkout and of the user's home."""
    for folder in (Path(__file__).parents[2], Path.home()):
        trace = trace.replace(f'"{folder}/'.encode(), b'"')
    return re.sub(rb'("host_name": ?)"[^"]*"', rb'\1"recorded"', trace)


@pytest.fixture(scope="module")
def record(need, recordings_out, tmp_path_factory):
    """record(way, name) gives the saved trace, and the program's own time for a step."""
    need(importlib.util.find_spec("torch"), "PyTorch")

    def run(way, name):
        folder, path = tmp_path_factory.mktemp(way), recordings_out / "traces" / f"{name}.json.gz"
        ran = subprocess.run([*PROGRAM, way, folder], capture_output=True, text=True)
        assert (folder / "rank0.json.gz").exists(), ran.stderr
        path.parent.mkdir(exist_ok=True)
        trace = gzip.decompress((folder / "rank0.json.gz").read_bytes())
        path.write_bytes(gzip.compress(scrubbed(trace)))
        assert ran.returncode == 0 and "gpufacts.record saved" not in ran.stderr, ran.stderr
        return path, float(ran.stdout.split()[-1])

    return run


@pytest.fixture(scope="module")
def plain(record):
    return record("plain", "compiled_train")


@pytest.fixture(scope="module")
def graphs(record):
    return record("graphs", "compiled_train.graphs")


@pytest.fixture(scope="module")
def counted(plain, recordings_out):
    """Nsight Compute's launches for one step. It runs second, and so finds the kernels compiled."""
    export = recordings_out / "traces" / "compiled_train.ncu.csv"
    gpufacts.profile([*PROGRAM, "count"], start_stop=True, export=export)
    export.write_text(re.sub(r"(?m)^(==PROF== .*\()/.*/", r"\1", export.read_text()))
    return read_profile([export]).launches


def matmul_flops(result):
    matmuls = [one for one in result.operators if one.category == "products"]
    return sum(one.total_flops or 0 for one in matmuls) / result.step_count


@pytest.mark.parametrize("way", ["plain", "graphs"])
def test_the_untraced_step_time_is_the_programs_own(request, way):
    path, own_step_s = request.getfixturevalue(way)
    facts = json.loads(gzip.decompress(path.read_bytes()))["gpufacts"]
    assert statistics.median(facts["untraced_steps_s"]) == pytest.approx(own_step_s, rel=0.1)
    result = gpufacts.trace(path)
    # The step is bound by the GPU, so the profiler hardly slows it.
    assert (result.step_count, result.step_s) == (STEPS, pytest.approx(own_step_s, rel=0.15))


def test_every_inductor_kernel_has_its_parameters(plain):
    document = json.loads(gzip.decompress(plain[0].read_bytes()))
    files = {event.get("args", {}).get("kernel_file") for event in document["traceEvents"]} - {None}
    assert files and files == set(document["gpufacts"]["kernel_parameters"])


def test_a_graph_gets_its_matmuls_from_its_twin(graphs, plain):
    result, twin = gpufacts.trace(graphs[0], shapes_from=plain[0]), gpufacts.trace(plain[0])
    assert b"cudaGraphLaunch" in gzip.decompress(graphs[0].read_bytes())
    assert 0.97 <= matmul_flops(result) / matmul_flops(twin) <= 1
    assert max(one.fraction_of_roof or 0 for one in (*result.operators, *twin.operators)) <= 1


def test_matmul_flops_agree_with_the_counters(plain, counted):
    hardware = sum(launch.flops.get("tensor_bf16", 0) * launch.count for launch in counted)
    assert matmul_flops(gpufacts.trace(plain[0])) == pytest.approx(hardware, rel=0.02)


def test_inductors_bytes_agree_with_the_counters(plain, counted):
    result = gpufacts.trace(plain[0])
    hardware, least, most = Counter(), Counter(), Counter()
    for launch in counted:
        hardware[launch.name] += launch.bytes["dram"] * launch.count
    for operator in result.operators:
        if operator.name.startswith("triton_") and (moved := operator.estimate("total_bytes")):
            least[operator.name] += (moved.at_least or 0) / result.step_count
            most[operator.name] += moved.at_most / result.step_count
    # Writes that are still in L2 when a kernel ends are not counted as its DRAM traffic.
    l2_bytes = result.gpu.l2_bytes
    large = [name for name in most if most[name] > 3 * l2_bytes]
    wrong = {
        name: (least[name], hardware[name], most[name])
        for name in large
        if not 0.95 * least[name] - l2_bytes <= hardware[name] <= 1.15 * most[name]
    }
    assert large and not wrong
