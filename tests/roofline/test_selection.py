"""Summing, ranking, filtering and comparing."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.launches import launch, profiled

from gpufacts import InputError, Launch, roofline

H100 = "H100-SXM"


def names(launches, **options):
    return [kernel.name for kernel in roofline(launches, gpu=H100, **options).kernels]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.floats(1e-6, 10), st.integers(1, 9)), min_size=1)
)
def test_sums_keep_every_launch_and_second(rows):
    kernels = roofline([launch(name, time, count=count) for name, time, count in rows]).kernels
    for kernel in kernels:
        own = [(time, count) for name, time, count in rows if name == kernel.name]
        assert kernel.launches == sum(count for _, count in own)
        assert kernel.duration_s == approx(sum(time * count for time, count in own))
        assert kernel.flops == {"fp32": kernel.launches * 1e9}
    assert {kernel.name for kernel in kernels} == {name for name, _, _ in rows}


def test_a_metric_of_only_some_launches_has_no_sum():
    result = roofline([launch(bytes={"l2": 5, "dram": 7}, warp_instructions=3), launch(dram=1)])
    kernel = result.kernels[0]
    assert (kernel.bytes, kernel.counts.warp_instructions) == ({"dram": 8}, None)
    assert any("Only some launches" in note for note in result.notes)


def test_flops_of_only_some_launches_give_no_total():
    launches = [profiled(flops={"fp64": 9}), launch(bytes_source="counters")]
    kernel = roofline(launches, gpu=H100).kernels[0]
    assert (kernel.total_flops, kernel.bound) == (None, None)


def test_launches_of_different_shapes_are_different_kernels():
    launches = [launch(detail=shape) for shape in ("8x8", "64x64", "8x8")]
    result = roofline(launches, baseline=[launch(detail="64x64", seconds=3)])
    found = {kernel.detail: (kernel.launches, kernel.speedup) for kernel in result.kernels}
    assert found == {"8x8": (2, None), "64x64": (1, 3)}


def test_percentages_are_averaged_over_time():
    launches = [launch(seconds=s, throughput={"sm": busy}) for s, busy in ((3, 0.8), (1, 0.4))]
    assert roofline(launches).kernels[0].counts.throughput == approx({"sm": 0.7})


def test_rows_of_a_table_add_up_across_precisions():
    rows = [
        {"name": "a", "flops": 5, "bytes": 1, "seconds": 1, "dtype": p} for p in ("fp32", "bf16")
    ]
    assert roofline(rows, gpu=H100).kernels[0].flops == {"fp32": 5, "tensor_bf16": 5}


def test_a_failed_launch_is_left_out_and_said_to_be():
    result = roofline([launch(), Launch(name="k"), launch()])
    assert (result.kernels[0].launches, result.kernels[0].duration_s) == (2, 2)
    assert any("left out" in note for note in result.notes)


def test_a_launch_shape_passes_through_where_the_launches_share_it():
    launches = [launch(threads_per_block=256, blocks=blocks) for blocks in (1, 2)]
    counts = roofline(launches).kernels[0].counts
    assert (counts.threads_per_block, counts.blocks) == (256, None)


RUN = [launch("short", 0.1), launch("long but fast", 2, dram=6e12), launch("slow", 1)]


def test_kernels_rank_by_saving_and_launches_stay_in_order():
    assert names(RUN) == ["slow", "long but fast", "short"]
    listed = roofline(RUN, gpu=H100, per_launch=True).kernels
    assert [(kernel.launch_index, kernel.rank) for kernel in listed] == [(0, 3), (1, 2), (2, 1)]


def test_top_is_by_time():
    assert names(RUN, top=1) == ["long but fast"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("GEMM", 2), ("gemm<2>(float*", 1), ("^copy$|<4>", 2), (["copy", "<2>"], 2)],
)
def test_filter(pattern, expected):
    launches = [launch(name) for name in ("gemm<2>(float*)", "gemm<4>(float*)", "copy")]
    assert len(names(launches, kernel=pattern)) == expected


def test_a_filter_that_matches_nothing_lists_the_kernels():
    with pytest.raises(InputError, match="long but fast"):
        names(RUN, kernel="gemm(")


@pytest.mark.parametrize("pattern", ["x{99999999999}", "(" * 5000, "[", "(?P<"])
def test_a_pattern_that_does_not_compile_is_refused(pattern):
    with pytest.raises(InputError, match="not a valid regular expression"):
        names(RUN, kernel=pattern)


IN_RANGES = [
    launch("gemm", 1, nvtx_ranges=("step", "forward")),
    launch("gemm", 2, nvtx_ranges=("step", "backward")),
    launch("adam", 4, nvtx_ranges=("step", "optimiser")),
    launch("init", 8),
]


def test_nvtx_ranges_are_shown_and_filter():
    result = roofline(IN_RANGES)
    assert result.totals.nvtx_ranges_s == {"step": 7, "optimiser": 4, "backward": 2, "forward": 1}
    assert "NVTX ranges: step 7 s, optimiser 4 s" in str(result)
    shared = {kernel.name: kernel.nvtx_ranges for kernel in result.kernels}
    assert shared == {"gemm": ("step",), "adam": ("step", "optimiser"), "init": ()}
    assert [kernel.duration_s for kernel in roofline(IN_RANGES, nvtx="back").kernels] == [2]
    assert names(IN_RANGES, nvtx="step", kernel="adam") == ["adam"]


def test_a_kernel_keeps_only_the_ranges_above_the_first_that_differs():
    stacks = [("step", "forward", "mlp"), ("step", "backward", "mlp"), ("step", "forward")]
    (kernel,) = roofline([launch(nvtx_ranges=stack) for stack in stacks]).kernels
    assert kernel.nvtx_ranges == ("step",)


@pytest.mark.parametrize(("launches", "says"), [(IN_RANGES, "forward"), (RUN, "no NVTX ranges")])
def test_an_nvtx_filter_that_matches_nothing_says_what_there_is(launches, says):
    with pytest.raises(InputError, match=says):
        names(launches, nvtx="loss")


def pairs(before, after, **options):
    result = roofline(map(launch, after), baseline=map(launch, before), **options)
    matched = {kernel.name: kernel.before and kernel.before.name for kernel in result.kernels}
    return matched, [kernel.name for kernel in result.only_before]


def test_runs_pair_by_name_then_by_function():
    assert pairs(["a", "b<16>(int)", "x", "y"], ["z", "b<32>(int)", "a"]) == (
        {"a": "a", "b<32>(int)": "b<16>(int)", "z": None},
        ["x", "y"],
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("softmax", "memset"),
        ("map<Softmax>(float*)", "map<Fill>(float*)"),
        ("gemm(1024)", "gemm(4096)"),
        ("conv(fused)", "conv(plain)"),
        ("gemm(m=64, n=2*64)", "gemm(m=32, n=2*32)"),
        ("layer1", "layer2"),
    ],
)
def test_a_kernel_of_another_name_is_new_and_not_renamed(old, new):
    assert pairs(["a", old], ["a", new]) == ({"a": "a", new: None}, [old])


@pytest.mark.parametrize(
    ("old", "new"),
    [("f(float*)", "f(float*, int)"), ("Sobel<double>(uchar4 *)", "Sobel<float>(uchar4 *)")],
)
def test_a_kernel_pairs_across_a_new_parameter_or_precision(old, new):
    assert pairs([old], [new]) == ({new: old}, [])


def test_one_of_several_tile_sizes_is_not_taken_for_another():
    assert pairs(["f<1>", "f<2>"], ["f<1>", "f<3>"]) == ({"f<1>": "f<1>", "f<3>": None}, ["f<2>"])


def test_top_does_not_make_the_other_kernels_look_removed():
    assert pairs(["a", "b"], ["a", "b"], top=1) == ({"a": "a"}, [])


def test_a_speedup_is_the_ratio_of_the_times_shown():
    result = roofline([launch(seconds=5e-4)] * 4, baseline=[launch(seconds=1e-3)])
    kernel = result.kernels[0]
    assert (kernel.speedup, kernel.speedup_per_launch) == (0.5, 2)
    assert (result.comparison.before_s, result.comparison.speedup) == (1e-3, 0.5)
    assert re.search(r"k +1 to 4 +1 ms +2 ms +2x slower", str(result))


def test_a_data_frame_is_a_table():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"name": ["a", "a"], "flops": 1e9, "bytes": 1e6, "time_ms": [1, 2]})
    assert roofline(frame, gpu=H100).kernels[0].duration_s == approx(3e-3)
    assert roofline(frame.set_index("name")).kernels[0].name == "a"
