"""Occupancy and advice. Expected values are worked by hand from NVIDIA's published limits."""

import json

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpufacts
from gpufacts import launch_advice, occupancy
from gpufacts._occupancy.api import parse_bytes
from gpufacts._occupancy.views.plot import _figure

launches = st.fixed_dictionaries(
    {
        "gpu": st.sampled_from(["sm_53", "sm_60", "sm_75", "sm_86", "sm_90", "sm_120"]),
        "threads": st.integers(1, 1100),
        "registers": st.integers(0, 260),
        "shared_bytes": st.integers(0, 240_000) | st.integers(0, 20_000),
        "barriers": st.integers(0, 17),
        "carveout_percent": st.none() | st.integers(0, 100),
    }
)


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("gpu", ["sm_90", "sm_90a", "9.0", "H100", "h100 sxm", "10de:2330"])
def test_any_way_of_naming_the_gpu(gpu):
    for spec in (gpu, gpufacts.find_gpu(gpu)):
        result = gpufacts.occupancy(spec, threads=256, registers=64, shared_bytes=0)
        assert (result.blocks_per_sm, result.warps_per_sm, result.occupancy) == (4, 32, 0.5)
        assert result.limited_by == ("registers",)


@pytest.mark.parametrize("gpu", ["sm_86", "sm_87", "sm_89", "sm_120"])
def test_these_hold_1536_threads_and_not_2048(gpu):
    # pytorch/pytorch#87115 and #161376, lattice/quda#1403.
    result = occupancy(gpu, threads=512, registers=32)
    assert (result.blocks_per_sm * 512, result.occupancy) == (1536, 1)
    budget = launch_advice(result, target_blocks=4).budget
    assert budget.launch_bounds is None
    assert "an SM holds 48" in budget.reason


@pytest.mark.parametrize("gpu", ["RTX 5090", "sm_120", "sm_87", "RTX 3090", "sm_86"])
def test_these_have_128_cores_per_sm(gpu):
    # cdcseacave/openMVS#1249, NVIDIA/cuda-samples#65.
    assert gpufacts.lookup(gpu).cores_per_sm == 128


def test_hopper_tiles_do_not_fit_capability_12():
    # sgl-project/sglang#17908, pytorch/pytorch#161376.
    def run(gpu, size):
        return occupancy(gpu, threads=128, registers=32, shared_bytes=size)

    assert run("H100", 106496).blocks_per_sm == 2
    refused = run("RTX PRO 6000", 106496)
    assert refused.blocks_per_sm == 0
    assert "101,376" in refused.reason
    assert not refused.needs_opt_in
    assert [run("sm_120", size).blocks_per_sm for size in (101376, 101377)] == [1, 0]
    assert run("sm_120", 101376).carveout_bytes == 102400


@pytest.mark.parametrize(
    ("gpu", "launch", "cause"),
    [
        ("sm_90", {"threads": 1025}, "1024 threads"),
        ("sm_90", {"registers": 256}, "255 registers"),
        ("sm_90", {"threads": 1024, "registers": 65}, "65,536"),
        ("sm_90", {"static_shared_bytes": 49153}, "static"),
        ("sm_61", {"shared_bytes": 49153}, "49,152"),
        ("sm_90", {"barriers": 17}, "16 barriers"),
    ],
)
def test_a_launch_that_cannot_run_says_why(gpu, launch, cause):
    result = occupancy(gpu, **{"threads": 32, "registers": 32} | launch)
    assert (result.blocks_per_sm, result.occupancy) == (0, 0)
    assert cause in result.reason


def test_the_opt_in_starts_above_48_kib():
    results = [occupancy("A100", threads=64, registers=32, shared_bytes=n) for n in (49152, 49153)]
    assert [result.needs_opt_in for result in results] == [False, True]


@pytest.mark.parametrize(
    "text", ["49152", "49,152", "49_152", "48K", "48k", "48KiB", " 48 KB ", "49152 B", "48.0kb"]
)
def test_sizes_as_people_type_them(text):
    assert parse_bytes(text) == 49152


@pytest.mark.parametrize(
    "text", ["", "K", "-1", "49.152", "1,5K", "1,500K", "48G", "1e5", "9" * 99]
)
def test_unclear_sizes_are_refused(text):
    with pytest.raises(gpufacts.InputError, match="48K"):
        parse_bytes(text)


@pytest.mark.parametrize(
    "launch",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"threads": "many"},
        {"registers": -1},
        {"registers": float("nan")},
        {"shared_bytes": -1},
        {"carveout_percent": 101},
    ],
)
def test_bad_arguments(launch):
    with pytest.raises(gpufacts.InputError, match="whole number"):
        occupancy("sm_90", **{"threads": 32, "registers": 32} | launch)


def test_numbers_from_numpy_and_division():
    assert occupancy("sm_90", threads=numpy.int16(256), registers=128 / 2).blocks_per_sm == 4


def test_the_smallest_change():
    advice = launch_advice(occupancy("sm_90", threads=256, registers=72))
    assert [(change.at_most, change.result.blocks_per_sm) for change in advice.changes] == [
        ({"registers": 64}, 4),
        ({"threads": 224}, 4),
    ]


def test_two_limits_must_both_give_way():
    advice = launch_advice(occupancy("sm_90", threads=256, registers=72, shared_bytes="64K"))
    assert advice.changes[0].at_most == {"registers": 64, "shared_bytes": 233472 // 4 - 1024}


@given(launches)
def test_each_change_gains_a_block_and_none_could_be_smaller(launch):
    now = occupancy(**launch)
    for change in launch_advice(now).changes:
        assert occupancy(**launch | change.at_most).blocks_per_sm > now.blocks_per_sm
        for field, most in change.at_most.items():
            looser = launch | change.at_most | {field: most + 1}
            assert occupancy(**looser).blocks_per_sm <= now.blocks_per_sm


@given(launches, st.integers(1, 33))
def test_a_budget_reaches_its_target(launch, blocks):
    budget = launch_advice(occupancy(**launch), target_blocks=blocks).budget
    if budget.reason:
        least = launch | {"registers": 0, "shared_bytes": 0}
        assert launch["barriers"] > 16 or occupancy(**least).blocks_per_sm < blocks
    else:
        spent = launch | {"registers": budget.registers, "shared_bytes": budget.shared_bytes}
        assert occupancy(**spent).blocks_per_sm >= blocks
        assert occupancy(**spent | {"registers": budget.registers + 1}).blocks_per_sm < blocks


@pytest.mark.parametrize(
    ("grid", "full", "tail", "efficiency"),
    [(528, 1, 0, 1), (529, 1, 1, 529 / 1056), (10, 0, 10, 10 / 528)],
)
def test_waves_on_132_sms(grid, full, tail, efficiency):
    waves = launch_advice(occupancy("H100 SXM", threads=256, registers=64), grid_blocks=grid).waves
    assert (waves.full_waves, waves.tail_blocks, waves.efficiency) == (full, tail, efficiency)


@pytest.mark.parametrize("gpu", ["H100", "sm_90"])
def test_waves_are_absent_without_an_sm_count(gpu):
    advice = launch_advice(occupancy(gpu, threads=256, registers=64), grid_blocks=1000)
    assert advice.waves is None
    assert "SM count" in advice.notes[0]


def test_the_command(cli):
    result = cli("occupancy", "H100 SXM", "-t", "16x16", "-r", 72, "-s", "50K", "--grid", "40x25")
    assert result.exit_code == 0
    assert max(map(len, result.stdout.splitlines())) <= 80
    for text in (
        "3 blocks per SM, 24 of 64 warps: 37.5% occupancy, limited by registers",
        "64 registers or fewer gives 4",
        "cudaFuncAttributeMaxDynamicSharedMemorySize, 51200",
        "__launch_bounds__(256, 3) allows 80 registers",
        "2 full waves and a tail of 208",
    ):
        assert text in words(result.stdout)


@pytest.mark.parametrize(("target", "blocks"), [("4", 4), ("100%", 6), ("67%", 4), ("66,7 %", 4)])
def test_targets(cli, target, blocks):
    result = cli("occupancy", "--gpu", "sm_86", "-t", 256, "-r", 99, "--target", target, "--json")
    assert (
        json.loads(result.stdout)["budget"]["launch_bounds"] == f"__launch_bounds__(256, {blocks})"
    )


def test_the_command_exits_1_when_the_launch_cannot_run(cli):
    arguments = ("occupancy", "sm_120", "-t", 128, "-r", 32, "-s", "104K")
    assert "Cannot run" in cli(*arguments).stdout
    result = cli(*arguments, "--json")
    assert (result.exit_code, json.loads(result.stdout)["blocks_per_sm"]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sm_90", "-t", 256], "--registers"),
        (["sm_90", "-r", 32, "-t", "32,8"], "32x8"),
        (["sm_90", "-r", 32, "-t", "1x1x128"], "64 in z"),
        (["sm_90", "-r", 32, "--target", "0.5"], "75%"),
        (["sm_90", "-r", 32, "--target", "150%"], "100%"),
        (["sm_90", "-r", 32, "-o", "curves.gif"], ".png"),
        (["sm_90", "--gpu", "sm_80", "-r", 32], "one GPU"),
        (["no such card", "-r", 32], "no such card"),
    ],
)
def test_bad_input_exits_2(cli, arguments, cause):
    result = cli("occupancy", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in words(result.stderr)


def test_the_three_curves(cli, tmp_path):
    figure = _figure(occupancy("sm_90", threads=256, registers=64), "cost$_{")
    threads, registers, shared = (dict(axes.lines[0].get_xydata()) for axes in figure.axes)
    assert (threads[32], threads[1024]) == (50, 50)
    assert (registers[32], registers[33], registers[255]) == (100, 75, 12.5)
    assert (shared[56], shared[56.125], shared[227]) == (50, 37.5, 12.5)
    assert cli("occupancy", "sm_90", "-r", 64, "-o", tmp_path / "curves.png").exit_code == 0
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "size"),
    [("49.15Kbyte", 49152), ("32.77 Kbyte/block", 32768), ("48 Kbyte", 48000), ("47.5K", 48640)],
)
def test_nsight_computes_kbyte_is_1000_bytes(text, size):
    assert parse_bytes(text) == size


def test_a_size_that_could_be_either_names_both():
    with pytest.raises(gpufacts.InputError, match=r"50,330 B .* 49,150 B"):
        parse_bytes("49.15KB")


def test_a_size_pasted_from_nsight_compute(cli):
    assert "66.7% occ" in cli("occupancy", "sm_120", "-t", 512, "-r", 64, "-s", "49.15Kbyte").stdout


def test_too_much_shared_memory_cannot_run_whatever_the_registers(cli):
    result = cli("occupancy", "T4", "-s", 70000)
    assert result.exit_code == 1
    assert "Cannot run. A block has at most 65,536 B" in words(result.stdout)
    document = json.loads(cli("occupancy", "T4", "-s", 70000, "--json").stdout)
    assert (document["registers"], document["blocks_per_sm"], document["changes"]) == (None, 0, [])
    # It fits an A100's 163 KiB, and not the 99 KiB of the other Amperes.
    assert cli("occupancy", "Ampere", "-s", 120000).exit_code == 1


def test_a_generation_is_a_family(cli):
    result = cli("occupancy", "Pascal", "-t", 128, "-r", 32, "-s", 90000)
    assert (result.exit_code, result.stdout.count("Cannot run")) == (1, 2)
    assert occupancy("Pascal", threads=128, registers=32, shared_bytes=90000).blocks_per_sm == 0
    with pytest.raises(gpufacts.AmbiguousGpuError, match="sm_80 holds 16; sm_86 holds 12"):
        occupancy("Ampere", threads=128, registers=32)


@pytest.mark.parametrize("gpus", ["8.6;9.0a", "86 90-real", "8.6 9.0+PTX", "RTX 3090,H100"])
def test_a_list_of_targets_as_compat_takes_it(cli, gpus):
    document = json.loads(cli("occupancy", gpus, "-t", 256, "-r", 32, "--json").stdout)
    assert [row["blocks_per_sm"] for row in document["kernels"]] == [6, 8]


def test_the_result_prints_as_the_command(cli):
    arguments = ("occupancy", "sm_90", "-r", 72)
    result = occupancy("sm_90", registers=72)
    assert f"{result}\n" == cli(*arguments).stdout
    assert result.to_dict() == json.loads(cli(*arguments, "--json").stdout)
