"""The live probe against cuda-bindings, nvidia-smi and PyTorch, on real hardware."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from support.cuda_oracle import bindings_say, we_say

import gpufacts
from gpufacts._core.attributes import ATTRIBUTES, NVML_DETAILS, NVML_IDENTITY
from gpufacts._machine.interpret.machine import interpret
from gpufacts._machine.snapshot.write import snapshot_json

pytestmark = pytest.mark.gpu

COLUMNS = ["index", "driver_version"] + [
    query.smi[0]
    for query in (*NVML_IDENTITY, *NVML_DETAILS)
    if query.smi[:1] and "/" not in query.smi[0]
]
SMI_ARGUMENTS = {
    "nvidia-smi.xml": ["-q", "-x"],
    "nvidia-smi.txt": ["-q"],
    "nvidia-smi.csv": [f"--query-gpu={','.join(dict.fromkeys(COLUMNS))}", "--format=csv"],
}
# An idle link slows down between one query and the next.
CHANGING = {"pcie_generation_current"}


@pytest.fixture(scope="module")
def machine():
    machine = gpufacts.this_machine(refresh=True)
    assert machine.devices, machine.problems
    return machine


def scrubbed(text, machine):
    """With a made-up UUID for each GPU, and no serial number or process."""
    for number, gpu in enumerate(machine.gpus, 1):
        if gpu.uuid:
            made_up = f"{number:08x}-0000-4000-8000-000000000000"
            text = text.replace(gpu.uuid[4:], made_up)
            text = text.replace(gpu.uuid[4:].replace("-", ""), made_up.replace("-", ""))
    private = r"(?:serial(?:.number)?|pdi|guid|cluster.?uuid|process_name|  name)"
    text = re.sub(rf"(?i)({private}(?:>| +: ))(?!N/A)[^<\s][^<\n]*", r"\1removed", text)
    return re.sub(r"(?s)(<supported_clocks>).*?(</supported_clocks>)", r"\1\2", text)


def python_says(code, **env):
    found = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
    )
    assert found.returncode == 0, found.stderr
    return found.stdout.strip()


def test_a_snapshot_gives_the_same_machine(machine, recordings_out):
    raw = json.loads(scrubbed(json.dumps(snapshot_json(machine)["raw"]), machine))
    recorded = interpret(raw | {"hostname": "recorded"})
    path = gpufacts.save_snapshot(recorded, recordings_out / "snapshot.json")
    assert machine.problems == ()
    assert gpufacts.load_machine(path) == recorded
    assert [gpu.attributes for gpu in recorded.gpus] == [gpu.attributes for gpu in machine.gpus]


def test_every_attribute_agrees_with_cuda_bindings(machine):
    assert [we_say(gpu) for gpu in machine.devices] == bindings_say()


@pytest.mark.parametrize("name", SMI_ARGUMENTS)
def test_every_attribute_agrees_with_nvidia_smi(machine, recordings_out, tmp_path, need, name):
    program = need(shutil.which("nvidia-smi"), "nvidia-smi")
    text = subprocess.check_output([program, *SMI_ARGUMENTS[name]], text=True)
    (recordings_out / name).write_text(scrubbed(text, machine))
    (tmp_path / name).write_text(text)
    printed = {gpu.uuid: gpu for gpu in gpufacts.load_machine(tmp_path / name).gpus}
    for live in (gpu for gpu in machine.gpus if gpu.uuid and not gpu.mig_profile):
        saved = printed[live.uuid]
        for field in ("name", "pci_address", "pci_id", "compute_capability"):
            assert getattr(saved, field) == getattr(live, field)
        assert saved.memory_free_bytes == pytest.approx(live.memory_free_bytes, abs=2**30)
        for attribute in ATTRIBUTES:
            printable = attribute.nvml and attribute.key in live.attributes
            if name.endswith(".csv"):
                printable = printable and attribute.nvml.smi[0] in COLUMNS
            if printable and attribute.key not in CHANGING:
                expected = live.attributes[attribute.key]
                if attribute.unit == "bytes":
                    expected = pytest.approx(expected, abs=2**20)
                assert saved.attributes.get(attribute.key) == expected, attribute.key
        assert saved.attributes["driver_version"] == live.attributes["driver_version"]


def test_active_nvlinks_agree_with_nvidia_smi(machine, need):
    program = need(shutil.which("nvidia-smi"), "nvidia-smi")
    gpu = machine.devices[0].parent or machine.devices[0]
    found = subprocess.run(
        [program, "nvlink", "-s", "-i", gpu.uuid], capture_output=True, text=True
    )
    assert gpu.attributes.get("nvlinks_active", 0) == found.stdout.count("GB/s")


def test_cuda_starts_in_a_fork_after_a_query_and_a_query_works_after_cuda_starts(machine):
    code = """if True:
        import ctypes, os, gpufacts
        gpufacts.devices()
        assert "libcuda" not in open("/proc/self/maps").read()
        if (pid := os.fork()) == 0:
            os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0) != 0)
        print(os.waitpid(pid, 0)[1], ctypes.CDLL("libcuda.so.1").cuInit(0))
        print(len(gpufacts.devices(refresh=True)))
    """
    assert python_says(code).split() == ["0", "0", str(len(machine.devices))]


def test_visible_devices_are_honoured(machine, monkeypatch):
    last = machine.devices[-1]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", last.uuid[:12])
    assert [(gpu.index, gpu.uuid) for gpu in gpufacts.devices()] == [(0, last.uuid)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpufacts.devices() == ()
    assert [problem.kind for problem in gpufacts.this_machine().problems] == ["all_hidden"]


def test_device_i_is_pytorchs_cuda_i(machine, need):
    need(importlib.util.find_spec("torch"), "PyTorch")
    code = """if True:
        import json, torch
        found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        print(json.dumps([[p.name, str(p.uuid), p.multi_processor_count, p.total_memory]
                          for p in found]))
    """
    ours = [[gpu.name, gpu.uuid[4:], gpu.sm_count, gpu.memory_bytes] for gpu in machine.devices]
    assert json.loads(python_says(code)) == ours


def test_check_agrees_with_nvidia_smi_and_is_recorded(machine, recordings_out, tmp_path, need):
    program = need(shutil.which("nvidia-smi"), "nvidia-smi")
    report = gpufacts.check(interval_s=2)
    (live,) = report.machines
    recorded = replace(report, machines=(replace(live, name="recorded"),))
    (recordings_out / "check.json").write_text(scrubbed(json.dumps(recorded.to_dict()), machine))
    (tmp_path / "q.xml").write_text(subprocess.check_output([program, "-q", "-x"], text=True))
    printed = gpufacts.load_machine(tmp_path / "q.xml")
    assert set(printed.health.passed) <= set(live.passed)
    assert set(printed.findings) <= set(live.findings)
    for ours, theirs in zip(machine.states, printed.states, strict=True):
        for name in ("rows_remapped_uncorrectable", "recovery_action", "slowdown_margin_c"):
            assert getattr(theirs, name) in (None, getattr(ours, name)), name
