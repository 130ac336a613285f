"""Profiles recorded on real GPUs, against what their kernels' source says they do."""

import importlib.util
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx
from support import known_kernels
from support.known_kernels import ELEMENTS, FMAS, by_name, work

from gpufacts import InputError
from gpufacts._profiles.read import read_profile

EXAMPLE = Path(__file__).parents[2] / "examples" / "h100-kernels.csv"


@pytest.fixture
def h100(recordings):
    return lambda name: read_profile([recordings / "h100" / f"ncu-{name}.csv"])


@pytest.fixture
def report(need, recordings):
    need(importlib.util.find_spec("ncu_report"), "ncu-report")
    return recordings / "h100" / "ncu-traps.ncu-rep"


def test_the_example():
    profile = read_profile([EXAMPLE])
    known_kernels.check_kernels(profile)
    assert profile.device == {
        "name": "NVIDIA H100 80GB HBM3",
        "compute_capability": (9, 0),
        "sm_count": 132,
        "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "memory_bus_bits": 5120,
        "memory_bytes": approx(80 * 2**30, rel=0.02),
        "l2_bytes": 50 * 2**20,
    }


@pytest.mark.parametrize("name", ["traps", "traps-details", "traps-summary"])
def test_counters_that_mislead(h100, name):
    profile = h100(name)
    known_kernels.check_traps(profile)
    assert by_name(profile)["axpy_fp16"].flops_accuracy == "upper_limit"


def test_library_gemms(h100):
    known_kernels.check_gemms(h100("gemms"))


def test_the_full_set_counts_overlapping_tensor_metrics_once(h100):
    kernels = by_name(h100("set-full"))
    gemm = kernels["gemm_wmma"]
    assert work(gemm) == {"tensor_fp16": approx(2 * 2048**3, rel=1e-4)}
    assert work(kernels["triad"]) == {"fp32": approx(2 * ELEMENTS, rel=1e-4)}
    assert kernels["triad"].used_tensor_cores is False
    # NVIDIA's Hopper whitepaper: 4096 dense FP16 operations a clock in each SM.
    assert gemm.roofs["tensor_fp16"] == approx(132 * 4096 * gemm.sm_clock_mhz * 1e6, rel=1e-4)


def test_the_roofline_set_pairs_its_cache_bytes_with_their_own_roofs(h100):
    profile = h100("set-roofline")
    triad = by_name(profile)["triad"]
    assert triad.bytes["l2"] == approx(8 * ELEMENTS, rel=0.01)
    assert triad.roofs["l1"] == approx(132 * 128 * triad.sm_clock_mhz * 1e6, rel=1e-3)
    assert set(triad.transactions) == {"dram"}
    assert by_name(profile)["fma_fp16"].flops["ordinary_fp16"] == approx(4 * FMAS, rel=1e-3)
    assert "leaves stores out" in " ".join(profile.counter_notes)


def test_a_report_agrees_with_its_export(report, h100, tmp_path):
    renamed = tmp_path / "no-suffix"
    renamed.write_bytes(report.read_bytes())
    for path in (report, renamed):
        profile = read_profile([path])
        known_kernels.check_traps(profile)
        assert profile.device["name"] == "NVIDIA H100 80GB HBM3"
        for ours, theirs in zip(profile.launches, h100("traps-details").launches, strict=True):
            assert (ours.name, ours.blocks) == (theirs.name, theirs.blocks)
            assert ours.duration_s == approx(theirs.duration_s)
            assert {level: ours.bytes[level] for level in theirs.bytes} == approx(theirs.bytes)


@pytest.mark.parametrize("share", [0.0001, 0.1, 0.5, 0.9999])
def test_a_truncated_report(report, tmp_path, share):
    content = report.read_bytes()
    (tmp_path / "cut.ncu-rep").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match="truncated"):
        read_profile([tmp_path / "cut.ncu-rep"])


def test_l1_is_a_bound_where_bulk_copies_were_not_counted():
    launches = read_profile([EXAMPLE.with_name("llama-step.ncu.csv.gz")]).launches
    gemms = [launch for launch in launches if launch.name.startswith("nvjet")]
    assert (len(launches), len(gemms)) == (323, 45)
    assert all(launch.l1_lacks_bulk_copies for launch in gemms)
    assert {launch.blocks_per_cluster for launch in gemms} == {2}
    assert not any(one.l1_lacks_bulk_copies for one in launches if "elementwise" in one.name)


@pytest.mark.parametrize("launches", [1, 2])
def test_a_bound_on_l1_bytes_leaves_the_other_levels_exact(cli, launches):
    text = (Path(__file__).parent / "samples" / "hopper-l1.txt").read_text()
    result = cli("roofline", "-", "--gpu", "H100 SXM", "--json", stdin=text * launches)
    (kernel,) = json.loads(result.stdout)["kernels"]
    assert kernel["bytes"] == {"l1": None, "l2": 1e9 * launches, "dram": 1e9 * launches}
    assert kernel["at_least"]["bytes_l1"] == 18_750_000 * 32 * launches
    assert (kernel["bandwidth_gbs"]["l1"], kernel["fractions"]["l1"]) == (None, None)


@pytest.fixture
def ncu_export(need, report, tmp_path):
    """What ncu prints of a report with these options, read back."""
    ncu = need(shutil.which("ncu"), "Nsight Compute's ncu")

    def export(path, options):
        (tmp_path / "out").write_bytes(subprocess.check_output([ncu, "-i", path, *options.split()]))
        return read_profile([tmp_path / "out"]).launches

    return export


@pytest.fixture
def sobel(need):
    folder = Path(need(shutil.which("ncu"), "Nsight Compute's ncu")).resolve().parent
    samples = sorted(folder.glob("extras/samples/instructionMix/sobelDouble.ncu-rep"))
    return need(samples, "the sample reports of Nsight Compute")[0]


@pytest.mark.parametrize("form", ["", "--csv"])
@pytest.mark.parametrize(
    "options",
    [
        "--print-details all",
        "--print-details all --print-metric-name label-name --print-rule-details",
        "--page raw --print-summary per-kernel",
        "--page raw --print-metric-instances values",
    ],
)
def test_every_export_of_a_full_report_agrees_with_it(ncu_export, sobel, form, options):
    (ours,), (theirs,) = ncu_export(sobel, f"{form} {options}"), read_profile([sobel]).launches
    assert ours.flops["fp64"] > 0
    assert ours.flops == approx(theirs.flops, rel=0.01)
    assert ours.duration_s == approx(theirs.duration_s, rel=0.01)
    assert ours.bytes["dram"] == approx(theirs.bytes["dram"], rel=0.01)
    # ncu's own advice: FP64 is the busiest pipe at 86.4%, and texture stalls are 73.9% of cycles.
    assert (ours.busiest_pipe, ours.pipes["fp64"]) == ("fp64", approx(0.864, abs=5e-4))
    assert ours.stalls["tex_throttle"] == approx(0.739, abs=5e-4)


@pytest.mark.parametrize("options", ["", "--print-summary per-kernel", "--print-summary per-gpu"])
def test_the_default_page_gives_percentages_and_the_shape(ncu_export, sobel, options):
    (launch,) = ncu_export(sobel, options)
    assert launch.throughput == approx(
        {"sm": 0.8525, "memory": 0.0197, "l1": 0.02, "l2": 0.011, "dram": 0.0111}
    )
    assert (launch.achieved_occupancy, launch.theoretical_occupancy) == approx((0.955, 1))
    assert (launch.blocks, launch.threads_per_block, launch.registers_per_thread) == (4096, 256, 34)
