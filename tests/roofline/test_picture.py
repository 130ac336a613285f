"""Pictures, checked by where matplotlib really puts each text."""

import io
import sys
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pytest import approx
from support.launches import launch, seeded_launches

from gpufacts import InputError, Launch, MissingExtraError, plot_roofline, roofline
from gpufacts._profiles.launch import LEVELS
from gpufacts._roofline.views.chart.describe import describe_chart
from gpufacts._roofline.views.picture import PANEL_SIZES

pytestmark = pytest.mark.filterwarnings("error")

H100 = "H100-SXM"
EXAMPLE = Path(__file__).parents[2] / "examples" / "h100-kernels.csv"
CASES = {
    "1 kernel": lambda: roofline(seeded_launches(1), gpu=H100),
    "9 compared": lambda: roofline(seeded_launches(9), baseline=seeded_launches(9, 3), gpu=H100),
    "500 kernels": lambda: roofline(seeded_launches(500), gpu=H100),
    "instructions": lambda: roofline(seeded_launches(9), gpu=H100, mode="instruction"),
    "a real profile": lambda: roofline(EXAMPLE),
    "copies alone": lambda: roofline(EXAMPLE, kernel="transpose"),
    "roofs": lambda: roofline(gpu="B200"),
    "several GPUs": lambda: roofline(gpu=[H100, "H200-SXM", "A100", "RTX4090"]),
    "no GPU": lambda: roofline(seeded_launches(9)),
    "nothing": lambda: roofline([Launch(name="failed")]),
}


def chart_of(result):
    return describe_chart(result, LEVELS, PANEL_SIZES)


@pytest.mark.parametrize("case", CASES)
def test_texts_stay_inside_the_figure_and_apart(case):
    figure = plot_roofline(CASES[case]()).figure
    figure.draw_without_rendering()
    texts = [text for axes in figure.axes for text in axes.texts if text.get_text()]
    assert texts
    boxes = {text: text.get_window_extent() for text in texts}
    for text, box in boxes.items():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    # The box of a sloping text is mostly empty.
    upright = [text for text in texts if round(text.get_rotation()) % 90 == 0]
    for one, other in combinations(upright, 2):
        assert not boxes[one].padded(-0.5).overlaps(boxes[other].padded(-0.5)), (one, other)


def test_the_callers_axes_hold_the_kernel_and_the_roofs():
    axes = Figure(figsize=(5, 4), layout="constrained").subplots()
    result = roofline([launch(dram=5e8)], gpu=H100)
    assert plot_roofline(result, axes) is axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    drawn = [line.get_xydata().tolist() for line in axes.lines]
    assert axes.collections[-1].get_offsets().tolist() == [[2, 1]]
    # The DRAM roof ends at the datasheet's ridge: 66.9 TFLOP/s over 3.35 TB/s.
    assert any(points[-1] == approx([19.96, 66.9e3], rel=1e-3) for points in drawn)
    axes.figure.savefig(io.BytesIO(), format="png")


def test_the_walls_of_the_instruction_model():
    result = roofline(seeded_launches(1), gpu=H100, mode="instruction")

    def walls(panel):
        lines = plot_roofline(result, Figure().subplots(), panel=panel).lines
        return {line.get_xdata()[0] for line in lines if line.is_dashed()}

    assert walls("global") == {1, 1 / 4, 1 / 8, 1 / 16, 1 / 32}
    assert walls("shared") >= {1, 1 / 32}
    with pytest.raises(InputError):
        plot_roofline(result, panel="texture")


def test_an_arrow_leads_from_before_to_after():
    result = roofline([launch(seconds=1e-3)], baseline=[launch(seconds=1e-2)], gpu=H100)
    panel = chart_of(result).panels[0]
    assert [mark.at for mark in panel.marks] == [approx((1, 1000))]
    (arrow,) = [line for line in panel.layers[0].lines if line.colour == "good"]
    tail, tip = (height for _, height in arrow.points[:2])
    assert tail == approx(100) and 700 < tip < 1000


def test_the_caption_gives_each_roofs_origin_and_what_is_not_drawn():
    chart = chart_of(roofline([launch(), Launch(name="failed")], gpu=H100))
    assert "theoretical, 1980 MHz" in chart.origins
    assert "1 with no time" in chart.caption


def test_the_axes_fit_the_kernels_that_hold_the_time():
    long = [launch(f"long {n}", 1e-3, flops={"fp32": n * 1e9}) for n in range(1, 12)]
    short = launch("short", 3e-6, dram=1e2, flops={"fp32": 1e2})
    alone, both = (chart_of(roofline(one, gpu=H100)) for one in (long, [*long, short]))
    assert (both.panels[0].x, both.panels[0].y) == (alone.panels[0].x, alone.panels[0].y)
    (cross,) = [mark for mark in both.panels[0].marks if mark.kind == "beyond"]
    assert cross.at == (1, both.panels[0].y.low)
    assert "beyond the axes" in both.caption


def test_a_marks_area_shows_its_time():
    axes = plot_roofline(roofline([launch("a", 4.0), launch("b", 1.0)], gpu=H100))
    large, small = axes.collections[-1].get_sizes()
    assert large / small == approx(4)


def test_a_kernel_with_no_flops_stands_at_its_share_of_the_roof():
    # The datasheet gives 3.35 TB/s.
    copy = launch("copy", 2e-3, dram=3.35e9, flops={"fp32": 0})
    shares = chart_of(roofline([launch(), copy], gpu=H100)).panels[1]
    assert [mark.at for mark in shares.marks] == [approx((0.5, 2e-3), rel=1e-2)]


@pytest.mark.parametrize(("accuracy", "side"), [("lower_limit", 1), ("upper_limit", -1)])
def test_a_limit_is_hollow_with_an_arrow_towards_the_truth(accuracy, side):
    chart = chart_of(roofline([launch(seconds=1e-3, flops_accuracy=accuracy)], gpu=H100))
    ((mark,), (layer,)) = chart.panels[0].marks, chart.panels[0].layers
    tip = next(line for line in layer.lines if line.rank).points[1]
    assert mark.kind == "limit" and "upper or lower bound" in chart.caption
    assert (tip[0] - mark.at[0]) * side > 0 and (tip[1] - mark.at[1]) * side > 0


def test_a_projection_stands_on_the_other_gpus_roof_as_a_limit():
    result = roofline(EXAMPLE, gpu="T4", kernel="fma_fp32")
    marks = chart_of(result).panels[0].marks
    # The T4's datasheet gives 8.1 TFLOP/s.
    assert {mark.kind for mark in marks} == {"limit"}
    assert marks[0].at[1] == approx(8100, rel=1e-2)


extreme = st.one_of(st.just(0.0), st.floats(1e-30, 1e30))


@settings(max_examples=25)
@given(st.lists(st.tuples(extreme, extreme, st.floats(1e-30, 1e30)), min_size=1, max_size=3))
def test_any_figures_give_a_chart_that_holds_its_marks(rows):
    launches = [
        launch(str(place), seconds, moved, flops={"fp32": flops})
        for place, (flops, moved, seconds) in enumerate(rows)
    ]
    panel = chart_of(roofline(launches, gpu=H100)).panels[0]
    for x, y in (panel.place(mark.at) for mark in panel.marks):
        assert 0 <= x <= panel.x.length and 0 <= y <= panel.y.length


@pytest.mark.parametrize(
    ("form", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_each_format_saves(form, start, tmp_path):
    roofline(seeded_launches(9), gpu=H100).save(tmp_path / f"out.{form}", levels=["dram"])
    assert (tmp_path / f"out.{form}").read_bytes().startswith(start)


@pytest.mark.parametrize("ending", ["png", "pdf"])
def test_without_the_extra_it_is_named(ending, monkeypatch, tmp_path):
    for module in ("matplotlib", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=r"gpufacts\[plot\]"):
        roofline(gpu=H100).save(tmp_path / f"roofs.{ending}")
