"""Trace files as people keep them, and the reason for each refusal."""

import gzip
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.traces import H100, MadeUpTrace

import gpufacts
from gpufacts._trace.reading import files


def figures(path):
    document = gpufacts.trace(path).to_dict()
    operators = {(o["name"], o["shape"]): o["duration_s"] for o in document["operators"]}
    return document["breakdown"] | operators


@pytest.fixture(scope="module")
def text(traces):
    return gzip.decompress((traces / "llama_decode.json.gz").read_bytes()).decode()


def shuffled(text):
    document = json.loads(text)
    random.Random(0).shuffle(document["traceEvents"])
    return json.dumps(document, sort_keys=True).encode()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), indent=8).encode(),
        lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
        lambda text: text.encode().replace(b"aten::view", b"aten::\xff"),
        lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
        shuffled,
    ],
    ids=["plain", "utf-16", "windows", "indented", "list", "not utf-8", "two members", "shuffled"],
)
def test_any_layout_gives_the_same_result(text, traces, tmp_path, saved):
    (tmp_path / "trace").write_bytes(saved(text))
    expected = figures(traces / "llama_decode.json.gz")
    assert figures(tmp_path / "trace") == pytest.approx(expected, abs=1e-8)


@settings(max_examples=200)
@given(st.floats(0.15, 0.999), st.booleans())
def test_a_trace_that_is_cut_anywhere_says_so(traces, tmp_path_factory, share, is_packed):
    data = (traces / "mlp_graph.json.gz").read_bytes()
    data = data if is_packed else gzip.decompress(data)
    path = tmp_path_factory.getbasetemp() / "cut.json"
    path.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(gpufacts.InputError, match="truncated"):
        gpufacts.trace(path)


@pytest.mark.parametrize("name", ['say "hi"', "C:\\Users\\model.py", "line\nbreak"])
def test_the_invalid_json_of_some_versions_is_located(text, tmp_path, name):
    (tmp_path / "trace.json").write_text(text.replace("aten::argmax", name, 1))
    line = text[: text.index("aten::argmax")].count("\n") + 1
    with pytest.raises(gpufacts.InputError, match=f"(?s)line {line:,},.*with_stack"):
        gpufacts.trace(tmp_path / "trace.json")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("empty.json", b"", "is empty"),
        ("profile.csv", b"name,flops\n", "neither a PyTorch"),
        ("snapshot.json", b'{"format": 1}', "neither a PyTorch"),
        ("run.nsys-rep", b"NVIDIA Tegra Profiler Report", "nsys export --type sqlite"),
        ("cpu.json", b'{"traceEvents": []}', "no GPU kernel"),
        ("odd.json", b'{"traceEvents": 3}', "not a PyTorch trace"),
        ("odd.json", b'{"traceEvents": [{"ts": "soon"}]}', "not PyTorch's"),
        ("odd.json", b'{"deviceProperties": [{"numSms": 1%s}]}' % (b"0" * 400), "not a PyTorch"),
        ("deep.json", b'{"traceEvents": [' + b"[" * 10**7, "not a PyTorch trace"),
        ("bad.gz", b"\x1f\x8b" + bytes(100), "damaged"),
        ("other.sqlite", b"SQLite format 3\0" + bytes(100), "not from Nsight Systems"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, cli, name, content, reason):
    (tmp_path / name).write_bytes(content)
    run = cli("trace", tmp_path / name)
    assert run.exit_code == 2 and reason in " ".join(run.stderr.split())


def test_the_limit_is_on_the_unpacked_size(traces, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_GB", 0.0005)
    with pytest.raises(gpufacts.InputError, match="over the limit"):
        gpufacts.trace(traces / "llama_decode.json.gz")


def test_the_categories_of_2021(judge):
    made_up = MadeUpTrace().product(512, 512, 512, us=100)
    for event in made_up.events:
        event["cat"] = {"cpu_op": "Operator", "cuda_runtime": "Runtime"}.get(event["cat"], "Kernel")
        event |= {"tid": "17", "ts": int(event["ts"]) + 1623212756351000}
        event["args"]["external id"] = 0
    assert judge(made_up).operators[0].total_flops == 2 * 512**3


def test_a_kernel_with_no_timestamp_does_not_stretch_the_step(judge):
    made_up = MadeUpTrace()
    made_up.cpu = 1e12
    made_up.product(64, 64, 64, us=100).product(64, 64, 64, us=100)
    next(event for event in made_up.events if event["cat"] == "kernel")["ts"] = 0
    with pytest.raises(gpufacts.InputError, match="before its launch"):
        judge(made_up)


def test_without_a_gpu_times_are_still_given(judge):
    made_up = MadeUpTrace(device=None).product(4096, 4096, 4096, us=200)
    result = judge(made_up)
    assert result.gpu is result.operators[0].fraction_of_roof is None and "--gpu" in str(result)
    assert result.step_s == pytest.approx(200e-6)
    assert judge(made_up, gpu="H100 SXM").operators[0].fraction_of_roof == pytest.approx(
        0.695, abs=1e-3
    )


def test_an_amd_gpu_is_not_taken_for_a_hopper(judge):
    made_up = MadeUpTrace(H100 | {"name": "", "computeMinor": 4}).product(4096, 4096, 4096, us=200)
    made_up.call("hipDeviceSynchronize")
    result = judge(made_up, gpu="H100 SXM")
    assert result.gpu is result.operators[0].fraction_of_roof is None


def test_nsight_systems_numbers_correlations_for_each_process(tmp_path):
    one, two = 101 << 24, 102 << 24
    with closing(sqlite3.connect(tmp_path / "a report?.sqlite")) as db:
        db.executescript(f"""
            CREATE TABLE StringIds (id, value);
            INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'stencil'), (3, 'halo');
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL
                (start, end, globalPid, deviceId, correlationId, demangledName);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
                (100, 4100, {one}, 0, 7, 2), (100, 1100, {two}, 1, 7, 2);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
            INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
                (10, 20, {one + 5}, 7, 1), (10, 20, {two + 5}, 7, 1);
            CREATE TABLE NVTX_EVENTS (start, end, globalTid, text, textId, eventType);
            INSERT INTO NVTX_EVENTS VALUES
                (0, 30, {one + 5}, 'aten::mm, seq = 1, op_id = 9', NULL, 59),
                (0, 30, {two + 5}, NULL, 3, 59);
            CREATE TABLE TARGET_INFO_GPU (id, name, smCount, computeMajor, computeMinor);
            INSERT INTO TARGET_INFO_GPU VALUES
                (0, 'NVIDIA L4', 58, 8, 9), (1, 'NVIDIA L4', 58, 8, 9);
        """)
    result = gpufacts.trace(tmp_path / "a report?.sqlite")
    times = {operator.name: operator.duration_s for operator in result.operators}
    assert times == pytest.approx({"aten::mm": 4e-6, "halo": 1e-6})
    assert [rank.rank for rank in result.ranks] == [0, 1] and result.gpu.name == "NVIDIA L4"


def test_standard_input_with_progress_and_without_pytorch(llama):
    script = (
        "import gpufacts, sys; said = []; gpufacts.trace('-', progress=said.append);"
        "assert said and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=llama.read_bytes(), check=True)
