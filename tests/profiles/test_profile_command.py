"""`gpufacts profile` with a stand-in ncu that replays a recording."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpufacts import InputError, profile
from gpufacts._profiles.collection import ncu as ncu_run
from gpufacts._profiles.read import read_profile

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")

ROOT = Path(__file__).parents[2]
KERNELS, LLAMA = (str(ROOT / "examples" / n) for n in ("h100-kernels.csv", "llama-step.ncu.csv.gz"))
H100 = ("profile", "--gpu", "H100-SXM")
FAILED = "==ERROR== The application returned an error code (9).\n"
# Parts of ncu 2026.1's messages, and the way out of each.
REFUSALS = [
    (
        "a driver resource was unavailable or the user does not have permission. ERR_NVGPUCTRPERM",
        "dcgmi",
    ),
    ("Profiling is not supported on device 0. To find out supported GPUs", "another version"),
    (
        "Profiling is not supported on device 0 as it uses the Windows Subsystem for Linux",
        "outside WSL",
    ),
    ("Profiling is not supported on device 0 as it is part of an active SLI group.", "SLI off"),
    ("Profiling is not supported on the specific SKU of device 0.", "this model"),
    ("Profiling is not supported on the NVIDIA Crypto Mining Processors (CMP)", "this model"),
    ("Profiling is not supported with Multi-Process Server (MPS) enabled", "MPS daemon"),
    ("metrics from GPU units that are shared with other MIG instances.", "whole GPU"),
    ("NVIDIA GPU Performance Counters on the target vGPU device 0.", "host's administrator"),
    ("The confidential computing mode set on device 0 is not supported", "mode turned off"),
]


@pytest.fixture
def ncu(tmp_path, monkeypatch):
    """Puts the stand-in on PATH with these settings. Gives a way to ask for its runs' options."""
    folder = tmp_path / "100% mine"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    # NVIDIA's ncu is also a script that stays, as the parent of the real one.
    standin = f'"{sys.executable}" "{ROOT}/tests/support/ncu_standin.py"'
    script = f'#!/bin/sh\nCALLER=$PPID {standin} "$@"\nexit $?\n'
    (tmp_path / "ncu").write_text(script)
    (tmp_path / "ncu").chmod(0o755)

    def install(recording=KERNELS, **settings):
        Path("standin.json").write_text(json.dumps({"recording": recording, **settings}))
        return lambda: list(map(json.loads, Path("runs.jsonl").read_text().splitlines()))

    return install


def value(words, option):
    return words[words.index(option) + 1]


def run(**options):
    return profile([sys.executable], gpu="H100-SXM", **options)


def counts(path):
    return [
        (one.name, one.duration_s, one.flops, one.bytes) for one in read_profile([path]).launches
    ]


def lower_limits(result):
    launches = read_profile([result.export]).launches
    assert len(launches) == 323
    return sum(launch.flops_accuracy == "lower_limit" for launch in launches)


def test_a_run(ncu, cli_process):
    runs = ncu()
    command = [sys.executable, "-c", "$(touch x); *", "--json"]
    result = cli_process(*H100, "--json", "-k", "regex:.", "-c", 50, "-s", 0, "--", *command)
    assert result.returncode == 0
    assert len(json.loads(result.stdout)["kernels"]) == 9
    assert "the program's output" in result.stderr
    (words,) = runs()
    assert words[-4:] == command
    options = ("clock-control", "kernel-name", "launch-count", "launch-skip")
    assert [value(words, f"--{each}") for each in options] == ["none", "regex:.", "50", "0"]
    assert "sm__ops_path_tensor_src_fp8.sum" in value(words, "--metrics").split(",")
    assert "--devices" not in words
    (export,) = Path().glob("*.csv")
    assert counts(export) == counts(KERNELS) and export.name in result.stderr


def test_the_result_is_the_commands(ncu, cli):
    ncu()
    result = run()
    assert result.to_dict() == json.loads(cli(*H100, "--json", sys.executable).stdout)
    assert f"{result}\n" == cli(*H100, sys.executable).stdout and len(repr(result)) < 120
    with pytest.raises(InputError, match="overwritten"):
        result.save(result.export)


def test_two_runs_give_what_one_run_with_every_counter_gave(ncu):
    runs = ncu(LLAMA, seconds=0.4)
    shown = []
    result = run(two_runs=True, progress=shown.append)
    assert counts(result.export) == counts(LLAMA)
    first, second = (value(words, "--metrics") for words in runs())
    assert "ops_path" not in first and "sass" not in second
    assert {"Profiling launch 323", "Counting tensor work: launch 49 of 49"} <= set(shown)


@pytest.mark.parametrize(
    ("second", "uncounted"),
    [
        # In reverse, a persistent GEMM's launches look the same but do other work.
        ({"step": -1}, range(1, 50)),
        ({"step": 2}, range(40, 50)),
        ({"recording": None, "status": 1}, [49]),
    ],
)
def test_a_second_run_that_differs_never_gives_a_wrong_count(ncu, second, uncounted):
    ncu(LLAMA, second=second)
    result = run(two_runs=True)
    assert lower_limits(result) in uncounted and "--two-runs" in result.notes[0]
    launches = read_profile([result.export]).launches
    for ours, recorded in zip(launches, read_profile([LLAMA]).launches, strict=True):
        assert ours.flops.items() <= recorded.flops.items()


@pytest.mark.parametrize(
    ("options", "uncounted"),
    [
        ({}, 0),
        ({"precision": "torch.bfloat16"}, 0),
        ({"precision": ["fp16", "fp8"]}, 49),
        ({"ncu_options": ["--print-fp"]}, 0),
    ],
)
def test_the_program_runs_once(ncu, options, uncounted):
    runs = ncu(LLAMA)
    assert (lower_limits(run(**options)), len(runs())) == (uncounted, 1)
    assert ("src_tf32" in value(runs()[0], "--metrics")) == ("precision" not in options)


@pytest.mark.parametrize(
    ("recording", "options", "advice"),
    [
        (LLAMA, {}, "--precision bf16."),
        (str(ROOT / "tests/recordings/h100/ncu-gemms.csv"), {}, " bf16,fp16,fp64,fp8,int8,tf32."),
        (KERNELS, {"kernel_name": "triad"}, ""),
        (LLAMA, {"precision": "bf16"}, ""),
    ],
)
def test_a_long_run_names_a_faster_way(ncu, monkeypatch, recording, options, advice):
    ncu(recording)
    assert run(**options).notes == ()
    monkeypatch.setattr("gpufacts._profiles.collection.runs.LONG_RUN_S", 0)
    notes = run(**options).notes
    assert advice in notes[0] if advice else notes == ()


def test_two_runs_are_advised_where_they_are_one(ncu, monkeypatch):
    runs = ncu(step=20)
    monkeypatch.setattr("gpufacts._profiles.collection.runs.LONG_RUN_S", 0)
    assert "--two-runs" in run().notes[0]
    run(two_runs=True)
    assert len(runs()) == 2


def test_a_version_without_tensor_counters(ncu):
    runs = ncu(LLAMA, version="2023.1.1")
    result = run()
    assert (lower_limits(result), "2023.2" in result.notes[0]) == (49, True)
    assert "ops_path" not in str(runs())


def test_one_step_of_a_program(ncu, cli):
    runs = ncu()
    cli(*H100, "--start-stop", "--nvtx-range", "step[3]", "--ncu-option=--nvtx", sys.executable)
    for words in runs():
        assert value(words, "--profile-from-start") == "off"
        assert (words.count("--nvtx"), value(words, "--nvtx-push-pop-scope")) == (1, "process")
        assert {r"step\[3\]", r"step\[3\]/"} <= set(words)


def test_a_later_profile_keeps_the_first(ncu):
    ncu()
    assert len({run().export for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("log", "status", "exit_code", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user...\n", 1, 3, "RestrictProfilingToAdminUsers=0"),
        ("==ERROR== ERR_NVGPUCTRPERM - The user...\n", 1, 3, "gpufacts trace"),
        ("==WARNING== No kernels were profiled.\nAvailable Kernels:\n1. triad\n", 0, 2, "1. triad"),
        ("==ERROR== The application returned an error code (1).\n", 1, 2, "program failed"),
        ("", 139, 2, "status 139"),
        *((f"==ERROR== {said}\n{FAILED}", 9, 3, advice) for said, advice in REFUSALS),
    ],
)
def test_a_failure_is_explained_and_loses_nothing(ncu, cli, log, status, exit_code, message):
    ncu(None, log=log, status=status)
    Path("old.csv").write_text("kept")
    result = cli(*H100, "--export", "old.csv", "--", sys.executable)
    assert (result.exit_code, message in " ".join(result.stderr.split())) == (exit_code, True)
    assert Path("old.csv").read_text() == "kept"
    assert sorted(os.listdir()) == ["old.csv", "runs.jsonl", "standin.json"]


def test_a_report_whose_name_ncu_changes_is_found(ncu):
    ncu(report_suffix="z")
    assert len(counts(run().export)) == 9
    ncu(report_suffix="z", conversion="error")
    with pytest.raises(InputError):
        run(export="a.csv")
    assert Path("a.ncu-repz").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="finds ncu's processes in /proc")
@pytest.mark.parametrize("kernel", ["ncclDevKernel_AllReduce_Sum_f...", "gemm"])
def test_a_stall_in_nccl_is_explained(ncu, kernel):
    ncu(seconds=30, stuck_in=kernel)
    lines = []

    def stop_at_the_stall(line):
        if line.startswith("Profiling launch 10") and not lines:
            lines.append(line)
            raise SystemExit

    with pytest.raises(SystemExit) as stop:
        run(progress=stop_at_the_stall)
    notes = " ".join(getattr(stop.value, "__notes__", ()))
    assert ("NCCL" in lines[0], "single rank" in notes) == (kernel != "gemm",) * 2


def test_a_program_that_fails_late(ncu, cli):
    runs = ncu(log="==ERROR== The application returned an error code (7).\n", status=7)
    result = cli(*H100, "--", sys.executable)
    assert (result.exit_code, len(runs())) == (1, 1)
    assert "triad" in result.stdout and "status 7" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="finds ncu's processes in /proc")
def test_sigterm_keeps_the_launches_so_far(ncu):
    ncu(seconds=30)
    command = [sys.executable, "-m", "gpufacts", *H100, "--export", "a.csv", sys.executable]
    # The tests may be a background job, which hands down an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, before)
        while process.poll() is None and not Path("started").exists():
            time.sleep(0.02)
        process.terminate()
        assert "kept in a.csv" in process.communicate()[1]
    assert (process.returncode, len(counts("a.csv"))) == (143, 2)
    assert sorted(os.listdir()) == ["a.csv", "runs.jsonl", "standin.json", "started"]


@pytest.mark.parametrize(("fault", "status"), [("sigterm", 143), ("error", 2)])
def test_the_report_survives_a_failed_conversion(ncu, cli_process, fault, status):
    ncu(conversion=fault)
    Path("a.ncu-rep").write_text("older")
    result = cli_process(*H100, "--export", "a.csv", sys.executable)
    assert (result.returncode, "kept in a-2.ncu-rep" in result.stderr) == (status, True)
    assert (len(counts("a-2.ncu-rep")), Path("a.ncu-rep").read_text()) == (9, "older")
    assert not Path("a.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["--", "python train.py"], 2, "no shell"),
        (["-o", "a.bmp", "--", sys.executable], 2, "format"),
        (["--baseline", "gone.csv", "--", sys.executable], 2, "gone.csv"),
        (["--export", "a.csv", "-o", "a.csv", "--", sys.executable], 2, "overwrite"),
        (["--export", "in.json", "--gpu", "in.json#0", sys.executable], 2, "overwritten"),
        (["--export", "in.json", "--baseline", "in.json", sys.executable], 2, "overwritten"),
        (["--export", "in.json", sys.executable, "--config=in.json"], 2, "overwritten"),
        (["-o", "in.json", "--gpu", "in.json", sys.executable], 2, "overwritten"),
        (["-o", "in.json", sys.executable, "in.json"], 2, "overwritten"),
        (["--export", "no/folder.csv", "--", sys.executable], 2, "Cannot write"),
        (["--two-runs", "-c", "5", sys.executable], 2, "launch filter"),
        (["--precision", "bf17", sys.executable], 2, "Unknown precision"),
        (["--gpu", "GTX 1080 Ti", "--", sys.executable], 3, "nvprof --csv"),
    ],
)
def test_what_is_refused_before_the_run(ncu, cli, arguments, exit_code, message):
    ncu()
    Path("in.json").write_text("{}")
    result = cli(*H100, *arguments)
    assert (result.exit_code, message in " ".join(result.stderr.split())) == (exit_code, True)
    assert not Path("runs.jsonl").exists()


def test_a_missing_ncu(ncu, monkeypatch, tmp_path):
    (tmp_path / "ncu").unlink()
    monkeypatch.setattr(ncu_run, "_PLACES", ())
    with pytest.raises(InputError, match="nsight-compute"):
        run()
