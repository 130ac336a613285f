"""The first screen, and the details behind it."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.launches import launch, seeded_launches

from gpufacts import Launch, roofline
from gpufacts._core.estimate import Accuracy
from gpufacts._profiles.launch import LEVELS, BytesSource
from gpufacts._roofline.views.data import roofline_csv
from gpufacts.types import Profile

LLAMA = Path(__file__).parents[2] / "examples" / "llama-step.ncu.csv.gz"
H100 = "H100-SXM"


@pytest.fixture(scope="module")
def llama():
    return roofline(LLAMA)


def fits_a_screen(text):
    lines = text.split("\n")
    return len(lines) <= 45 and max(map(len, lines)) <= 80 and all(map(str.isprintable, lines))


def rows_of(text):
    """The first table's rows, as cells."""
    body = re.search(r"^-+  -[- ]*\n(.*?)\n\n", text, re.MULTILINE | re.DOTALL)[1]
    return [re.split(r"  +", line.strip()) for line in body.split("\n")]


def test_a_training_step_takes_one_screen(llama):
    text = str(llama)
    assert fits_a_screen(text)
    assert "323 launches of 72 kernels" in text
    *rows, rest = rows_of(text)
    assert rows[0][1] == "FusedAdamMathFunctor"
    assert len({row[1] for row in rows}) == len(rows)
    assert rest[0] == f"{72 - len(rows)} others"
    assert sum(int(row[2]) for row in rows) + int(rest[1]) == 323
    assert {row[4].split()[1] for row in rows} == {"GB/s", "TFLOP/s"}
    assert not re.search("HFMA2|Ridge|MHz", text)


def test_the_name_has_the_widest_column(llama):
    widths = list(map(len, re.search(r"^-+  -[- ]*$", str(llama), re.MULTILINE)[0].split()))
    assert widths[1] == max(widths)


def test_no_kernel_far_below_the_roofs_is_said_to_be_bound_by_one(llama):
    slow = [kernel for kernel in llama.kernels if (kernel.fraction_of_roof or 1) < 0.06]
    assert len(slow) > 20
    assert {kernel.bound for kernel in slow} == {"too_short", "latency"}


def test_the_details_hold_every_kernel_and_roof(llama):
    text = llama.text(details=True)
    assert len(rows_of(text)) == 72
    assert "Ridge" in text
    assert all(note.split()[-1] in text for note in llama.notes)


@pytest.mark.parametrize("mode", ["flop", "instruction"])
@pytest.mark.parametrize("count", [1, 17, 300])
@pytest.mark.parametrize("compared", [False, True])
def test_any_run_fits_the_screen(mode, count, compared):
    launches = [replace(one, count=1 + at % 7) for at, one in enumerate(seeded_launches(count))]
    profile = Profile(launches=tuple(launches), notes=("A long warning. " * 12,) * (count // 17))
    baseline = seeded_launches(count + 20, 2) if compared else None
    assert fits_a_screen(str(roofline(profile, baseline=baseline, gpu=H100, mode=mode)))


def test_typed_counts_far_below_every_roof_only_suggest_latency():
    result = roofline(launch(dram=3352e9 * 0.02), gpu=H100)
    kernel = result.to_dict()["kernels"][0]
    assert rows_of(str(result))[0][4] == "latency?"
    assert (kernel["bound"], kernel["tightest_roof"]) == (None, "dram")


def test_a_name_in_the_table_selects_its_kernel(llama):
    for rank, name, *_ in rows_of(str(llama))[:-1]:
        selected = roofline(Profile(launches=tuple(k.counts for k in llama.kernels)), kernel=name)
        assert llama.ranked[int(rank) - 1].name in [kernel.name for kernel in selected.kernels]


def test_operators_that_differ_only_in_their_last_words_look_unlike():
    shapes = [f"4x4096x16x128, 4 kv heads, {mask} bf16" for mask in ("causal", "full")]
    operators = [launch("aten::_flash_attention_backward", detail=shape) for shape in shapes]
    text = str(roofline(operators, gpu=H100))
    assert fits_a_screen(text)
    assert all(words in text for words in ("2 kernels", "causal", "full"))


def test_integer_products_are_in_operations_a_second():
    assert "990 TOP/s" in str(roofline(launch(flops={"int8": 990e12}), gpu=H100))


def test_without_times_the_intensity_is_shown():
    result = roofline([launch("a", None, dram=5e8), launch("b", None)], gpu=H100)
    assert [row[1:4] for row in rows_of(str(result))] == [["a", "?", "2"], ["b", "?", "1"]]


def test_top_lists_that_many_and_sums_the_rest():
    result = roofline([launch(f"k{at}", at + 1) for at in range(60)], gpu=H100, top=50)
    *rows, rest = rows_of(str(result))
    assert (len(rows), rest[:2]) == (50, ["10 others", "55 s"])
    assert (result.totals.kernels, result.totals.duration_s) == (60, approx(1830))


def test_a_long_kernel_with_nothing_to_save_is_still_shown():
    launches = [launch(f"k{at}") for at in range(60)] + [launch("big", 50, 3352e9 * 49.9)]
    assert "big" in [row[1] for row in rows_of(str(roofline(launches, gpu=H100)))]


def test_a_comparison_shows_what_changed_and_what_is_gone():
    same = [launch(f"k{at}", 9) for at in range(60)]
    result = roofline(
        [*same, launch("slower", 3)], baseline=[*same, launch("slower"), launch("old")]
    )
    rows = rows_of(str(result))
    assert ["slower", "1 s", "3 s", "3x slower"] in [row[1:5] for row in rows]
    assert re.search(r"\n +old +1 s +gone", str(result))
    assert "From before to after: 542 s to 543 s" in str(result)


figures = st.sampled_from([0, 1e-9, 1.0, 1e12])
shares = st.sampled_from([0, 0.3, 0.95])
any_launch = st.builds(
    Launch,
    name=st.sampled_from("abc"),
    detail=st.sampled_from([None, "8x8"]),
    nvtx_ranges=st.sampled_from([(), ("step",), ("step", "forward")]),
    count=st.sampled_from([1, 3]),
    duration_s=st.none() | figures,
    flops=st.dictionaries(st.sampled_from(["fp32", "bf16", "fp8", "fp4", "unspecified"]), figures),
    flops_accuracy=st.sampled_from(get_args(Accuracy)),
    used_tensor_cores=st.none() | st.booleans(),
    bytes=st.dictionaries(st.sampled_from(LEVELS), figures),
    bytes_accuracy=st.sampled_from(get_args(Accuracy)),
    bytes_source=st.sampled_from(get_args(BytesSource)),
    transactions=st.dictionaries(st.sampled_from(LEVELS), figures),
    warp_instructions=st.none() | figures,
    throughput=st.dictionaries(st.sampled_from(["sm", "memory", *LEVELS]), shares),
    stalls=st.dictionaries(st.sampled_from(["barrier", "selected"]), shares),
)


@given(
    launches=st.lists(any_launch, min_size=1, max_size=4),
    baseline=st.none() | st.lists(any_launch, min_size=1, max_size=4),
    gpu=st.sampled_from([None, H100, "RTX 4090", "RTX 4090 Laptop", "T4", "sm_90"]),
    device=st.sampled_from([{}, {"name": "NVIDIA H100 80GB HBM3"}]),
    mode=st.sampled_from(["flop", "instruction"]),
    per_launch=st.booleans(),
    top=st.sampled_from([None, 1]),
)
def test_every_view_takes_any_launches_and_csv_agrees_with_json(launches, device, **options):
    result = roofline(Profile(launches=tuple(launches), device=device), **options)
    assert not re.search(r"\b(nan|inf|None)\b| -\d", str(result) + result.text(details=True))
    rows = csv.DictReader(io.StringIO("".join(roofline_csv(result))))
    for row, kernel in zip(rows, result.to_dict()["kernels"], strict=True):
        cells = {"rank": kernel["rank"], "occupancy": kernel["occupancy"]}
        for field in ("at_least", "at_most", "fractions", "throughput"):
            cells |= {f"{field}_{key}": value for key, value in kernel[field].items()}
        assert {key: float(row[key]) if row[key] else None for key in cells} == cells
