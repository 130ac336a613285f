"""The whole command, through the stand-in driver."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from support.measure_standin import driver_log, measuring_env, shadowing
from support.standin import H100, SOURCES, StandinGpu, standin_env, use_standin, uuid_of
from support.standin_machines import SOUND_H100

import gpufacts
from gpufacts._measure.telemetry import slowest_uplink_gbs

pytestmark = pytest.mark.usefixtures("cuda_extra")

V100 = StandinGpu("Tesla V100-SXM2-32GB", (7, 0), 80, 1530, 877, 4096, 32768)
P100 = StandinGpu("Tesla P100-SXM2-16GB", (6, 0), 56, 1480, 715, 4096, 16384)
CUDA_12 = {"driver_version": "550.54.15", "cuda_version": 12040}


def python_on(env, code):
    command = [sys.executable, "-c", f"import gpufacts, os\n{code}"]
    return subprocess.check_output(command, env=os.environ | env, text=True).split()


def test_a_gpu_at_its_limits_gives_the_datasheet_s_figures(measure, tmp_path):
    result = measure(env=shadowing(tmp_path, "torch", "raise OSError('no libcudnn')"))
    assert result.returncode == 0
    (found,) = result.figures
    # NVIDIA's H100 SXM figures; those of the tensor cores are given at 1830 MHz.
    expected = {"fp64": 33.5, "fp32": 66.9, "fp16_fma": 133.8, "fp64_tensor": 66.9}
    tensor = {"tf32": 494.7, "fp16": 989.4, "bf16": 989.4, "fp8": 1978.9, "int8": 1978.9}
    expected |= {key: value * 1980 / 1830 for key, value in tensor.items()}
    expected |= dict.fromkeys(("dram_read", "dram_write", "dram_copy", "dram_triad"), 3200)
    expected |= {"l1_read": 33454, "shared_read": 33454, "warp_issue": 1045.4}
    expected |= {"host_to_device": 55, "device_to_host": 55}
    assert {key: found[key].value for key in expected} == pytest.approx(expected, rel=2e-3)
    assert {found[key].verdict for key in expected} == {"healthy"}
    assert found["dram_read"].fraction_of_peak == pytest.approx(3200 / 3352.3, rel=1e-3)
    assert found["l2_latency"].per_clock == pytest.approx(280, rel=1e-3)
    assert found["bf16"].sm_clock_mhz == pytest.approx(1980, rel=1e-3)
    assert found["gemm_bf16"].verdict == "skipped"
    assert "PyTorch did not load: OSError: no libcudnn" in result.said
    assert "Skipped (peer_to, peer_both): needs a second GPU" in result.said
    assert "GPU 0: healthy" in result.said
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "\r" not in result.stderr
    assert max(ns for *_, ns in driver_log(tmp_path, "launch_ns")) < 20e6
    assert driver_log(tmp_path, "held")[-1][2] == 0


def test_one_bad_test_loses_none_of_the_others(measure):
    result = measure(
        "--quick",
        "--only=l1_read,shared_read,fp64,fp32,fp16_fma,warp_issue,dram_write",
        faults={"measure.l1_read": "crash", "measure.fp64": 700},
        checks={"fp16_fma": {"wrong": 3}, "shared_read": {"unchecked": 1}},
        dram_gbs=3500,
    )
    assert result.returncode == 1
    (found,) = result.figures
    assert {key: one.verdict for key, one in found.items() if one.value is None} == {
        "dram_write": "invalid",
        **dict.fromkeys(("l1_read", "shared_read", "fp64", "fp16_fma"), "failed"),
    }
    assert found["fp32"].verdict == found["warp_issue"].verdict == "healthy"
    assert "its process died" in found["l1_read"].reason
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in found["fp64"].reason
    assert found["fp16_fma"].reason == "3 of 33,792 results were wrong"
    assert "GPU 0: failed" in result.said


def test_a_hang_is_cut_short_and_the_caller_can_still_fork(tmp_path):
    hangs = dict.fromkeys(("measure.l1_read", "measure.fp64", "measure.fp32"), "hang")
    code = """
import gpufacts._measure.runner
gpufacts._measure.runner._GRACE_S = 0.1
only = ["l1_read", "shared_read", "fp64", "fp32", "warp_issue"]
machine = gpufacts.measure_ceilings(0, quick=True, only=only, timeout_s=2)
print(*(one.verdict for one in machine.gpus[0].measurements.values()))
print(machine.gpus[0].measurements["warp_issue"].reason.startswith("not tried"))
print("libcuda" in open("/proc/self/maps").read())
"""
    said = python_on(measuring_env(tmp_path, faults=hangs), code)
    assert said == ["failed", "healthy", "failed", "failed", "failed", "True", "False"]
    assert not any(is_running(pid) for pid, *_ in driver_log(tmp_path, "held"))


def test_a_slow_gpu_exits_1_with_the_cause(measure):
    nvml = {"CurrentClocksEventReasons": 0x4, "EnforcedPowerLimit": 300_000, "CurrPcieLinkWidth": 8}
    args = ("--quick", "--only", "fp32,host_to_device", "--json")
    result = measure(*args, clock_mhz=1200, host_gbs=27, nvml=nvml)
    assert result.returncode == 1
    document = json.loads(result.stdout)
    found = document["gpus"][0]["measurements"]
    assert document["format"] == 1
    assert "a power limit lowered to 300 of 700 W" in found["fp32"]["reason"]
    assert "narrow PCIe link: Gen5 x8 where Gen5 x16" in found["host_to_device"]["reason"]
    assert found["fp32"]["verdict"] == found["host_to_device"]["verdict"] == "low"


def test_buffers_take_at_most_half_of_the_free_memory(measure, tmp_path):
    result = measure("--quick", "--only", "dram_write,device_to_host", free_gib=3)
    assert [one.verdict for one in result.figures[0].values()] == ["healthy", "healthy"]
    assert 2**30 < max(size for *_, size in driver_log(tmp_path, "held")) < 1.51 * 2**30


def test_too_little_memory_to_get_past_l2_is_a_skip(measure):
    result = measure("--only", "dram_write", free_gib=0.5)
    assert result.returncode == 0
    assert "Skipped (dram_write): needs 1.953 GiB of free memory" in result.said
    assert "GPU 0: inconclusive" in result.said


def test_chosen_gpus_are_measured_and_copy_to_each_other(measure, tmp_path):
    args = (
        "--quick",
        "--only",
        "fp32,peer_*",
        "--gpu",
        f"2,{uuid_of(0)}",
        "-o",
        f"{tmp_path}/all/",
    )
    first, second, third = measure(*args, gpus=[H100] * 3).figures
    assert not second
    assert list(first) == ["fp32", "peer_to_2", "peer_both_2"]
    assert (third["peer_to_0"].value, third["peer_to_0"].peak) == pytest.approx((390, 450), 1e-3)
    assert (first["peer_both_2"].value, first["peer_both_2"].peak) == pytest.approx(
        (780, 900), 1e-3
    )
    assert {gpu for _, gpu, _ in driver_log(tmp_path, "held")} == {0, 2}
    assert len(list((tmp_path / "all").glob("*.json"))) == 1


def test_an_unusable_gpu_does_not_stop_the_others(measure):
    machine = {"gpus": [H100, P100, H100], "faults": {"measure.context.2": 46}}
    good, old, taken = measure("--quick", "--only", "fp32", **machine).figures
    assert good["fp32"].verdict == "healthy"
    assert (old["fp32"].verdict, taken["fp32"].verdict) == ("skipped", "skipped")
    assert "compute capability 7.0 or later" in old["fp32"].reason
    assert "compute mode" in taken["fp32"].reason


@pytest.mark.parametrize(
    ("error", "mode", "reason"),
    [(999, 2, "compute mode"), (102, 0, "license"), (805, 0, "MPS"), (807, 0, "MPS")],
)
def test_a_gpu_that_policy_keeps_from_us_is_skipped(measure, error, mode, reason):
    kept = replace(H100, cuda=H100.cuda | {20: mode}, nvml=H100.nvml | {"ComputeMode": mode})
    result = measure(
        "--quick", "--only", "fp32", gpus=[H100, kept], faults={"measure.context.1": error}
    )
    assert (result.returncode, result.figures[1]["fp32"].verdict) == (0, "skipped")
    assert reason in result.figures[1]["fp32"].reason


def test_an_mps_share_is_not_low(measure):
    gpus = [replace(H100, sm_count=26)]
    result = measure("--quick", "--only", "dram_read,fp32", gpus=gpus, dram_gbs=1400)
    read, fp32 = result.figures[0].values()
    assert (result.returncode, read.verdict, fp32.verdict) == (0, "inconclusive", "healthy")
    assert (read.value, read.at_least) == (None, pytest.approx(1400, rel=1e-3))
    assert "26 of the GPU's 132 SMs, as under an MPS limit" in read.reason


@pytest.mark.parametrize(
    ("bit", "cause"),
    [(0x10, "sync boost"), (0x100, "display"), (0x200, "board limit"), (0x400, "reliability")],
)
def test_every_clock_reason_of_nvml_is_named(measure, bit, cause):
    nvml = {"CurrentClocksEventReasons": bit}
    result = measure("--quick", "--only", "fp32", clock_mhz=1200, nvml=nvml)
    assert cause in result.figures[0]["fp32"].reason


@pytest.mark.parametrize(("driver_model", "verdict"), [(0, "low"), (1, "inconclusive")])
def test_the_desktop_programs_of_windows_do_not_excuse_a_slow_gpu(
    measure, tmp_path, driver_model, verdict
):
    code = f"""
import pynvml
pynvml.nvmlDeviceGetDriverModel = lambda _: [{driver_model}] * 2
pynvml.nvmlDeviceGetComputeRunningProcesses = lambda _: [None] * 9
"""
    env = shadowing(tmp_path, "sitecustomize", code)
    result = measure("--quick", "--only", "dram_write", dram_gbs=1500, env=env)
    assert result.figures[0]["dram_write"].verdict == verdict


@pytest.mark.parametrize(
    ("ports", "gbs"),
    [
        ([(16, 16), (32, 16), (32, 16)], 31.5),
        ([(32, 16), (32, 16), (32, 8), (8, 16), (32, 16)], 7.88),
        ([(16, 16)], None),
        ([(16, 16), ("Unknown", 16), (32, 16)], None),
    ],
    ids=["older CPU", "two switches", "no switch", "unknown speed"],
)
def test_the_slowest_uplink_is_read_from_sysfs(tmp_path, monkeypatch, ports, gbs):
    folder = tmp_path / "sys/devices/pci0000:00"
    for bus, (speed, lanes) in enumerate([*ports, (32, 16)]):
        (folder := folder / f"0000:{bus:02}:00.0").mkdir(parents=True)
        (folder / "max_link_speed").write_text(f"{speed} GT/s PCIe\n")
        (folder / "max_link_width").write_text(f"{lanes}\n")
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices" / folder.name).symlink_to(folder)
    monkeypatch.setenv("GPUFACTS_SYSROOT", str(tmp_path))
    assert slowest_uplink_gbs(folder.name) == (gbs and pytest.approx(gbs, rel=1e-3))


def test_a_fast_gpu_with_a_pending_row_remap_is_not_healthy(measure):
    sick = replace(SOUND_H100, nvml=SOUND_H100.nvml | {"RemappedRows.2": 1})
    result = measure("--quick", "--only", "fp32", gpus=[SOUND_H100, sick])
    assert result.returncode == 1
    assert "Fault: GPU 1 (0000:02:00.0): a row remap is pending." in result.said
    assert "GPU 0: healthy (1 test: 1 healthy) GPU 1: fault (1 test: 1 healthy)" in result.said
    assert "Not checked:" in result.said
    other = measure("--quick", "--only", "fp32", "--gpu", 0, gpus=[SOUND_H100, sick])
    assert (other.returncode, "a row remap is pending" in other.said) == (0, True)


def test_a_lost_gpu_is_a_fault_of_the_machine_and_not_of_its_neighbour(measure):
    lost = {"nvml.devices.1.handle": 15}
    result = measure("--quick", "--only", "fp32", "--gpu", 0, gpus=[SOUND_H100] * 2, faults=lost)
    assert result.returncode == 1
    assert "GPU 0: healthy (1 test: 1 healthy) Machine: fault (" in result.said


def test_slow_nvlinks_fail_the_pass_mark(measure):
    result = measure("--quick", "--only", "peer_to", gpus=[H100] * 2, peer_gbs=300)
    assert (result.returncode, result.figures[0]["peer_to_1"].verdict) == (1, "low")


def test_the_result_is_a_machine_that_prints_and_saves_as_the_command_does(cli_process, tmp_path):
    env, folder = measuring_env(tmp_path), f"{tmp_path}/saved/"
    code = f"""
result = gpufacts.measure_ceilings(0, quick=True, only="fp32")
result.save({folder!r})
assert isinstance(result, gpufacts.Machine) and len(repr(result)) < 100
assert gpufacts.fleet(result).groups[0].distributions[0].key == "fp32"
print(result)
"""
    printed = python_on(env, code)
    assert printed == cli_process("measure", "--quick", "--only", "fp32", env=env).stdout.split()
    (saved,) = (tmp_path / "saved").iterdir()
    assert gpufacts.load_machine(saved).gpus[0].measurements["fp32"].verdict == "healthy"


def test_a_mig_slice_is_measured_by_its_own_size(measure):
    part = replace(H100, name=f"{H100.name} MIG 1g.10gb", sm_count=16, memory_bus_bits=640)
    part = replace(part, memory_mib=9984, cuda={38: 5 * 2**20})
    gpus = [replace(H100, sm_count=16, slices=(part,))]
    found = measure("--quick", "--only", "dram_write,fp32", gpus=gpus, dram_gbs=400).figures[0]
    assert found["fp32"].value == pytest.approx(66.9 * 16 / 132, rel=2e-3)
    assert found["fp32"].verdict == found["dram_write"].verdict == "healthy"


def test_curves_are_saved_and_drawn(measure, tmp_path):
    args = ("--only", "fp32", "--sweep", "--sustain", 1, "-o", tmp_path / "curves.svg")
    result = measure(*args, nvml={"PowerUsage": 695_000}, free_gib=0.01)
    (found,) = result.figures
    sizes = [point["bytes"] for point in found["sweep_latency"].curve]
    assert (sizes[0], sizes[-1]) == (16 * 2**10, 4 * 2**20)
    assert found["sustained"].reason == "too little free memory"
    result = measure(*args[:2], *args[3:], nvml={"PowerUsage": 695_000})
    sustained = result.figures[0]["sustained"]
    assert (sustained.verdict, sustained.rate_key) == ("healthy", "tensor_bf16")
    assert [point["power_w"] for point in sustained.curve] == [695] * 4
    assert "Power (W)" in (tmp_path / "curves.svg").read_text()


def test_a_wrong_result_under_load_fails_and_keeps_the_curve(measure):
    checks = {"tensor_bf16": {"wrong": 1, "after": 20}}
    result = measure("--only", "fp32", "--quick", "--sustain", 30, checks=checks)
    sustained = result.figures[0]["sustained"]
    assert (result.returncode, sustained.value) == (1, None)
    assert "results were wrong, after" in sustained.reason
    assert sustained.curve


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("faults", [{}, {"measure.fp32": "hang"}], ids=["working", "hung"])
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_worker_outlives_the_command(tmp_path, sent, status, faults):
    command = [sys.executable, "-m", "gpufacts", "measure", "--only", "fp32", "--sustain", "600"]
    process = subprocess.Popen(
        command,
        env=os.environ | measuring_env(tmp_path, faults=faults),
        # A shell's background job ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "driver.log").exists)
    wait_until(lambda: faults or any(ns > 2e7 for *_, ns in driver_log(tmp_path, "launch_ns")))
    process.send_signal(sent)
    assert process.wait(20) == status
    wait_until(lambda: not any(is_running(pid) for pid, *_ in driver_log(tmp_path, "held")))
    if not faults:
        # It was asked to stop, and so waited for its kernels: MPS needs that.
        assert driver_log(tmp_path, "queued")[-1][2] == 0


@pytest.mark.parametrize(
    ("machine", "extra"), [({}, "cu13"), (CUDA_12, "cu12"), ({"gpus": [V100]}, "cu12")]
)
def test_a_missing_extra_is_named(measure, tmp_path, machine, extra):
    result = measure("--quick", env=shadowing(tmp_path, "cuda", ""), **machine)
    assert result.returncode == 2
    assert (
        result.said == f'Error: Measuring needs the {extra} extra: pip install "gpufacts[{extra}]"'
    )


@pytest.mark.parametrize("machine", [CUDA_12, {"gpus": [V100]}])
def test_cuda_13_is_refused_where_it_cannot_work(measure, machine):
    if pytest.importorskip("cuda.bindings").__version__.startswith("12"):
        pytest.skip("needs the cu13 extra")
    result = measure("--quick", **machine)
    assert result.returncode == 2
    assert result.stderr.endswith('pip install "gpufacts[cu12]"\n')


def test_no_gpu_exits_3(cli, monkeypatch, tmp_path):
    use_standin(monkeypatch, tmp_path, libraries=())
    result = cli("measure", "--json")
    assert (result.exit_code, result.stdout) == (3, "")
    assert result.stderr.startswith("Error: No NVIDIA GPU was found, so there is nothing")
    assert result.stderr.count(".") == 1


def test_a_driver_that_only_answers_queries_is_no_usable_gpu(cli_process, tmp_path):
    result = cli_process("measure", "--quick", "--json", env=standin_env(tmp_path, [H100]))
    assert (result.returncode, result.stdout) == (3, "")
    assert "its driver cannot run kernels" in " ".join(result.stderr.split())


@pytest.mark.parametrize("elapsed_ms", ["0", "1"])
def test_launches_that_do_nothing_give_no_figure(measure, monkeypatch, tmp_path, elapsed_ms):
    source = (SOURCES / "measure_standin.c").read_text()
    source = source.replace("const char *unused;", "const char *unused; return 0;")
    (tmp_path / "measure_standin.c").write_text(source.replace("(*end - *start) / 1e6", elapsed_ms))
    monkeypatch.setattr("support.measure_standin.SOURCES", tmp_path)
    result = measure("--quick", "--only", "dram_write,l1_latency,fp32", "-o", tmp_path / "a.svg")
    assert result.returncode == 1
    assert {(one.value, one.verdict) for one in result.figures[0].values()} == {(None, "failed")}
    assert "No figure" in (tmp_path / "a.svg").read_text()


def test_the_run_s_own_work_is_not_taken_for_another_s(measure, tmp_path):
    # NVML, as a worker sees it: busy once any worker has used the GPU.
    code = """
import os, pynvml, types
used = os.path.exists(os.environ["GPUFACTS_STANDIN_LOG"])
pynvml.nvmlDeviceGetUtilizationRates = lambda _: types.SimpleNamespace(gpu=99 * used)
"""
    gpus = [replace(H100, nvml=H100.nvml | {"nvlinks": []})] * 2
    env = shadowing(tmp_path, "sitecustomize", code)
    found = measure("--quick", "--only", "fp32,peer_to", gpus=gpus, env=env).figures[0]
    assert (found["peer_to_1"].conditions.busy_percent, found["peer_to_1"].verdict) == (0, None)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("-o", "nowhere/result.json"), "No such file or directory"),
        (("-o", "taken/results/"), "is not a writable folder"),
        (("-o", "result.csv"), "End the name with one of .png"),
        (("--only", "dram"), "Try dram_read, dram_write"),
        (("--sustain", "nan"), "from 1 to 86400 seconds"),
        (("--sustain", "0"), "from 1 to 86400 seconds"),
        (("--gpu", "4"), "one of these: 0 (NVIDIA H100"),
        (("--gpu", "A100"), "Give the index or UUID"),
    ],
)
def test_bad_input_is_refused_before_measuring(cli, monkeypatch, tmp_path, args, message):
    use_standin(monkeypatch, tmp_path, [H100])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    result = cli("measure", *args)
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


def test_under_mps_the_gpu_that_is_named_is_the_one_that_ran(measure, tmp_path):
    mps, env = {"pipes": tmp_path, "visible": "1"}, {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)}
    measure("--only", "fp32", "--quick", gpus=[H100] * 2, mps=mps, env=env)
    gpus = gpufacts.load_machine(tmp_path / "result.json").gpus
    assert [gpu.pci_address for gpu in gpus if gpu.measurements] == ["0000:02:00.0"]
