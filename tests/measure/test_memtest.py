"""The memory test. The stand-in driver runs its real kernels, compiled for the host."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.kernels_on_host import host_library
from support.measure_standin import driver_log, shadowing
from support.standin import H100

import gpufacts
from gpufacts._measure.benchmarks import MEMTEST

MIB = 2**20
L2_SIZE, INTEGRATED = 38, 18
SMALL_H100 = replace(H100, cuda=H100.cuda | {L2_SIZE: MIB // 4})
# Where memtest_on_host.cpp plants its faults.
OFFSET, BIT = 0x12340, 1 << 45


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    (kernel,) = MEMTEST.recipe.kernels(None)
    wrapper = Path(__file__).with_name("memtest_on_host.cpp")
    return host_library(kernel, wrapper, tmp_path_factory.mktemp("memtest"))


@pytest.fixture
def memtest(measure, kernels):
    def run(fault="", *, args=("--only", "memtest"), free_mib=6.1, held_mib=0, env=None, **more):
        nvml = H100.nvml | {"MemoryInfo.free": 0}
        gpu = replace(SMALL_H100, memory_mib=int(free_mib) + held_mib, nvml=nvml)
        env = {"GPUFACTS_STANDIN_MEMTEST": str(kernels), "MEMORY_FAULT": fault} | (env or {})
        result = measure(*args, gpus=[gpu], free_gib=free_mib / 1024, env=env, **more)
        result.found = result.figures[0]["memtest"]
        result.report = result.found.memory_test
        return result

    return run


def test_sound_memory_passes_and_is_given_back(memtest, tmp_path):
    result = memtest(args=("--only", "fp32", "--quick", "--memtest"), free_mib=57)
    assert (result.returncode, list(result.figures[0])) == (0, ["fp32", "memtest"])
    assert (result.found.verdict, result.report.wrong_words) == ("healthy", 0)
    assert 0.95 * 57 * MIB <= result.report.tested_bytes < 57 * MIB
    assert "74 patterns over 56 MiB, 98% of the free memory; no wrong word" in result.said
    assert driver_log(tmp_path, "held")[-1][2] == 0


@pytest.mark.parametrize(
    ("fault", "wrong_reads", "pattern"),
    # A bit holds each value in half of the 74 passes.
    [
        ("stuck at one", 37, "address"),
        ("stuck at zero", 37, "address"),
        ("one flip", 1, "random"),
        ("first flip", 1, "address"),
    ],
)
def test_one_wrong_bit_is_found_with_its_place(memtest, tmp_path, fault, wrong_reads, pattern):
    result = memtest(fault)
    assert (result.returncode, result.found.verdict, result.found.value) == (1, "failed", None)
    assert (result.report.wrong_words, result.report.wrong_reads) == (1, wrong_reads)
    (word,) = result.report.places
    assert (word.offset, word.pattern) == (OFFSET, pattern)
    assert int(word.expected, 16) ^ int(word.found, 16) == BIT
    assert f"0x12340 {pattern} {word.expected} {word.found}" in result.said
    (finding,) = gpufacts.fleet(tmp_path / "result.json").findings
    assert finding.message == "memtest: 1 wrong word"


def test_two_addresses_that_share_cells_are_found(memtest):
    (word,) = memtest("shared address").report.places
    assert (int(word.expected, 16), int(word.found, 16)) == (OFFSET, OFFSET + 8 * 2**15)


def test_more_wrong_words_than_the_log_holds_are_not_given_a_count(memtest):
    result = memtest("dead row")
    assert (result.report.wrong_words, result.report.wrong_reads) == (None, 2000)
    assert (result.found.reason, len(result.report.places)) == ("at least 1,024 wrong words", 16)


def test_kernels_that_do_nothing_cannot_pass(memtest):
    result = memtest("no launch")
    assert (result.returncode, result.report.passes) == (1, 0)
    assert "did not find a wrong word that it had planted" in result.found.reason


@pytest.mark.parametrize(
    ("fault", "rises", "verdict", "reason"),
    [
        ("", (0, 0), "healthy", ""),
        ("", (3, 0), "inconclusive", "ECC corrected 3 errors"),
        ("uncorrectable", (0, 1), "failed", "1 uncorrected ECC error; cuLaunchKernel answered"),
    ],
)
def test_ecc_counters_that_move_are_reported(memtest, tmp_path, fault, rises, verdict, reason):
    # The corrected count is 50 until the GPU's memory has been used.
    code = f"""
import os, pynvml
def count(_, kind, counter):
    return (50, 0)[kind] + {rises}[kind] * os.path.exists(os.environ["GPUFACTS_STANDIN_LOG"])
pynvml.nvmlDeviceGetTotalEccErrors = count
"""
    result = memtest(fault, env=shadowing(tmp_path, "sitecustomize", code))
    assert (result.report.corrected_ecc_errors, result.report.uncorrected_ecc_errors) == rises
    assert result.found.verdict == verdict
    assert reason in (result.found.reason or "")


def test_too_little_coverage_is_no_pass(memtest):
    found = memtest(fragmented=0.2).found
    assert (found.verdict, found.value * 1024) == ("inconclusive", pytest.approx(4))


@pytest.mark.parametrize(
    ("machine", "sign"),
    [
        ({"nvml": {"ComputeRunningProcesses": 2}}, "in use by 1 other process;"),
        ({"nvml": {"ComputeRunningProcesses": 1, "MPSComputeRunningProcesses": 3}}, "2 other"),
        ({"nvml": {"UtilizationRates": 97}}, "97% busy"),
        ({"held_mib": 1000}, "of 1006 MiB is free"),
    ],
)
def test_a_gpu_that_runs_a_job_loses_no_memory(memtest, tmp_path, machine, sign):
    result = memtest(**machine)
    assert (result.returncode, result.found.verdict) == (0, "skipped")
    assert sign in result.found.reason
    assert not (tmp_path / "driver.log").exists()


def test_the_tests_own_process_is_no_job(memtest):
    assert memtest(nvml={"ComputeRunningProcesses": 1}).found.verdict == "healthy"


def test_an_integrated_gpu_leaves_the_system_a_reserve(measure, kernels, tmp_path):
    """An 8 GiB board whose file cache holds all but 2 GiB and 6 MiB."""
    gpu = replace(SMALL_H100, memory_mib=8192, cuda=SMALL_H100.cuda | {INTEGRATED: 1})
    board = {
        "gpus": [gpu],
        "nvml": {"MemoryInfo.free": 0},
        "files": {"proc/meminfo": "MemTotal: 8388608 kB\nMemAvailable: 7340032 kB"},
        "env": {"GPUFACTS_STANDIN_MEMTEST": str(kernels), "MEMORY_FAULT": ""},
    }
    found = measure("--only", "memtest", free_gib=2 + 6 / 1024, **board).figures[0]["memtest"]
    assert (found.verdict, found.memory_test.tested_bytes) == ("inconclusive", 6 * MIB)
    assert "leaves 2 GiB free" in found.reason
    assert "file cache" in found.reason
    found = measure("--only", "memtest", free_gib=1.5, **board).figures[0]["memtest"]
    assert found.verdict == "skipped"
    assert max(held for *_, held in driver_log(tmp_path, "held")) < 7 * MIB


WSL = {"files": {"proc/sys/kernel/osrelease": "6.6.87.2-microsoft-standard-WSL2"}}
WDDM = {"nvml": {"DriverModel": 0}}
NOT_READY = 600


@pytest.mark.parametrize(
    ("machine", "fault", "verdict"),
    [
        (WSL, "", "inconclusive"),
        (WDDM, "", "inconclusive"),
        (WDDM, "stuck at one", "failed"),
        (WSL | {"faults": {"measure.memtest_write": NOT_READY}}, "", "inconclusive"),
        (WSL | {"faults": {"measure.allocate": NOT_READY}}, "", "skipped"),
        ({"faults": {"measure.allocate": NOT_READY}}, "", "failed"),
    ],
)
def test_memory_that_may_be_paged_gets_no_pass_and_no_false_failure(
    memtest, machine, fault, verdict
):
    result = memtest(fault, free_mib=8, **machine)
    assert (result.found.verdict, result.returncode) == (verdict, verdict == "failed")
    assert not result.report or result.report.tested_bytes == 6 * MIB


def test_memory_that_would_sit_in_l2_is_not_tested(measure):
    gpu = replace(H100, memory_mib=100, nvml={"MemoryInfo.free": 0})
    result = measure("--only", "memtest", gpus=[gpu], free_gib=0.1)
    assert "Skipped (memtest): needs 200 MiB of free memory" in result.said
