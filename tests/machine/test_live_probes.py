"""What the probes ask of a live driver, and what they leave alone."""

from dataclasses import replace

import pytest
from support.standin import A100_PCIE, H100, RTX_2060, standin_env, use_standin
from support.standin_machines import SOUND_H100, describe

import gpufacts

# A broken probe gets this error at once, where a real daemon would make it wait.
MPS_CONNECTION_FAILED = 805


def under_mps(pipes):
    """Two GPUs, of which the MPS daemon serves the second."""
    raw = describe([H100, SOUND_H100])
    raw["cuda"]["mps"] = {"pipes": pipes, "visible": "1"}
    return raw


@pytest.mark.parametrize("command", ["check", "list", "snapshot"])
@pytest.mark.parametrize("private", [False, True])
def test_looking_at_a_machine_does_not_join_mps(cli_process, tmp_path, command, private):
    raw = under_mps(tmp_path if private else "/tmp/nvidia-mps")
    env = standin_env(tmp_path, raw, faults={"cuda.mps.visible": MPS_CONNECTION_FAILED})
    env |= {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)} if private else {}
    result = cli_process(command, "--json", env=env)
    assert result.returncode == 0
    assert "CUDA does not start" not in result.stdout


def test_a_programs_own_devices_are_those_that_mps_gives_it(monkeypatch, tmp_path):
    use_standin(monkeypatch, tmp_path, under_mps(tmp_path))
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    _, second = gpufacts.this_machine().devices
    assert [(gpu.index, gpu.uuid) for gpu in gpufacts.devices()] == [(0, second.uuid)]
    assert gpufacts.find_gpu(0).uuid == second.uuid


def test_without_mps_one_probe_serves_both_questions(monkeypatch, tmp_path):
    use_standin(monkeypatch, tmp_path, [RTX_2060])
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path / "absent"))
    assert gpufacts.this_machine().devices[0] is gpufacts.devices()[0]


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf")])
def test_a_timeout_must_be_a_time(seconds):
    with pytest.raises(gpufacts.InputError, match="timeout"):
        gpufacts.this_machine(timeout_s=seconds)


# nvidia-ml-py 13.620 has the first structure, and CUDA 13.5's nvml.h the second.
@pytest.mark.parametrize(
    "body",
    ["if (out[0] != 0x1000008) return 25; out[1] = {flag};", "out[0] = {flag};"],
    ids=["after a version", "alone"],
)
@pytest.mark.parametrize("flag", [0, 1])
def test_unrepairable_memory_is_read_in_either_layout(probe, body, flag):
    function = "int nvmlDeviceGetUnrepairableMemoryFlag_v1(char *device, unsigned *out)"
    machine = probe(
        [SOUND_H100], extra_nvml_c=f"{function} {{ {body.format(flag=flag)} return 0; }}"
    )
    assert machine.states[0].unrepairable_memory is bool(flag)


def test_crc_errors_before_hopper_include_those_in_data(probe):
    counters = {"nvlinks": [2] * 12, "NvLinkErrorCounter:2": 1, "NvLinkErrorCounter:3": 100}
    (state,) = probe([replace(A100_PCIE, nvml=counters)]).states
    assert (state.nvlink_crc_errors, state.nvlink_failed_recoveries) == (12 * 101, None)


def test_blackwells_failed_recoveries_are_counted_apart(probe):
    fields = {"nvlinks": [2], "FieldValues:215": 5, "NvLinkErrors.failed_recovery": 2}
    (state,) = probe([replace(H100, nvml=fields)]).states
    assert (state.nvlink_recoveries, state.nvlink_failed_recoveries) == (5, 2)


def test_only_a_saved_or_checked_machine_has_its_flash_memory_read(cli_process, tmp_path):
    env = standin_env(tmp_path, [SOUND_H100], faults={"nvml.devices.0.InforomValid": "crash"})
    crashed = [
        "driver crashed" in cli_process(command, env=env).stdout
        for command in ("list", "snapshot", "check")
    ]
    assert crashed == [False, True, True]
