"""Thread block clusters."""

import itertools
import json

import pytest

from gpufacts import InputError, UnknownFigureError, launch_advice, occupancy

# One block fills an SM, as in cuBLAS's Hopper GEMMs.
WHOLE_SM = {"threads": 384, "registers": 168, "shared_bytes": "200K"}


def advice(gpu, size, grid=None):
    return launch_advice(occupancy(gpu, **WHOLE_SM, cluster_size=size), grid_blocks=grid)


def test_pairs_fill_the_gpu():
    # Nsight Compute's launch__cluster_max_active for those GEMMs, on the recorded H100.
    found = advice("H100 SXM", 2, grid=264)
    assert (found.clusters.fewest_resident, found.clusters.most_resident) == (66, 66)
    assert (found.waves.full_waves, found.waves.tail_blocks) == (2, 0)


def test_larger_clusters_give_a_range_and_no_exact_waves():
    # accel-sim/gpu-app-collection#87: clusters of 8 reach 120 of an H100's 132 SMs.
    found = advice("H100 SXM", 8, grid=128)
    assert found.clusters.fewest_resident <= 120 // 8 <= found.clusters.most_resident
    assert (found.clusters.fewest_waves, found.clusters.most_waves, found.waves) == (1, 2, None)


@pytest.mark.parametrize("size", range(2, 17))
def test_the_range_holds_every_layout_of_gpcs(size):
    # A GH100 has 8 GPCs of up to 9 TPCs, each of two SMs.
    layouts = itertools.combinations_with_replacement(range(0, 19, 2), 8)
    counts = {sum(sms // size for sms in layout) for layout in layouts if sum(layout) == 132}
    clusters = advice("H100 SXM", size).clusters
    assert clusters.fewest_resident <= min(counts) <= max(counts) <= clusters.most_resident


def test_sizes_past_8_need_the_opt_in(cli):
    # cupy/cupy#8778: 16 blocks fail with CUDA_ERROR_INVALID_CLUSTER_SIZE.
    assert [advice("sm_90", size).clusters.needs_opt_in for size in (8, 9)] == [False, True]
    printed = cli("occupancy", "H100 SXM", "-t", 256, "-r", 32, "--cluster", "4x4").stdout
    assert "cudaFuncAttributeNonPortableClusterSizeAllowed" in printed


@pytest.mark.parametrize(
    ("gpu", "size", "cause"),
    # jax-ml/jax#33720 has Thor's limit.
    [("A100", 2, "9.0 or later"), ("H100", 32, "at most 16"), ("sm_110", 16, "at most 8")],
)
def test_a_cluster_that_cannot_launch(cli, gpu, size, cause):
    result = cli("occupancy", gpu, "-t", 128, "-r", 32, "--cluster", size, "--json")
    assert result.exit_code == 1
    assert cause in json.loads(result.stdout)["reason"]


def test_with_no_registers_the_opt_in_is_still_named(cli):
    message = cli("occupancy", "H100", "--cluster", 16).stderr
    assert "with the opt-in" in " ".join(message.split())


def test_an_unknown_limit_is_not_a_refusal():
    with pytest.raises(UnknownFigureError, match="up to 8 are portable"):
        occupancy("sm_121", threads=128, registers=32, cluster_size=16)


def test_the_grid_is_whole_clusters(cli):
    with pytest.raises(InputError, match="up to 136"):
        advice("H100 SXM", 8, grid=132)
    result = cli("occupancy", "H100", "-r", 32, "--cluster", "2x2", "--grid", "4x33")
    assert (result.exit_code, "multiple" in result.stderr) == (2, True)
