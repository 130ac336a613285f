"""Measurements as a picture: the curves where there are any, else each figure's share of peak."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._measure.result import MeasuredMachine
from gpufacts._render.figures import (
    COLOURS,
    escape_missing_glyphs,
    fonts_for,
    label,
    new_figure,
    on_white,
)
from gpufacts._render.text import size_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class _Panel(NamedTuple):
    key: str
    x: str
    y: str
    y_label: str


_PANELS = (
    _Panel("sweep_bandwidth", "bytes", "value", "Read bandwidth (GB/s)"),
    _Panel("sweep_latency", "bytes", "value", "Latency (ns)"),
    _Panel("sustained", "seconds", "value", "Throughput (TFLOP/s)"),
    _Panel("sustained", "seconds", "sm_clock_mhz", "SM clock (MHz)"),
    _Panel("sustained", "seconds", "power_w", "Power (W)"),
    _Panel("sustained", "seconds", "temperature_c", "Temperature (°C)"),
)
_SIZE_TICKS = tuple(2**power for power in range(14, 36, 3))
_LINE_STYLES = ("-", "--", ":")


def measurements_picture(machine: MeasuredMachine) -> "Figure":
    gpus = machine.measured_gpus
    panels = [panel for panel in _PANELS if any(_points(gpu, panel) for gpu in gpus)]
    if panels:
        rows = (len(panels) + 1) // 2
        figure = new_figure(10, 0.6 + 2.6 * rows)
        for place, panel in enumerate(panels, 1):
            _draw_curves(figure.add_subplot(rows, min(len(panels), 2), place), gpus, panel)
    else:
        figure = new_figure(8, 6)
        _draw_shares(figure.add_subplot(), gpus)
    title = escape_missing_glyphs(", ".join(dict.fromkeys(gpu.name for gpu in gpus)))
    figure.suptitle(label(title), wrap=True, **fonts_for(title))
    for axes in figure.axes:
        axes.grid(color="0.9")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    if len(gpus) > 1:
        handles, names = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=8, frameon=False)
    return figure


def _points(gpu: Gpu, panel: _Panel) -> list[tuple[float, float]]:
    curve = gpu.measurements[panel.key].curve if panel.key in gpu.measurements else ()
    pairs = ((point.get(panel.x), point.get(panel.y)) for point in curve)
    return [(x, y) for x, y in pairs if x is not None and y is not None]


def _draw_curves(axes: "Axes", gpus: Sequence[Gpu], panel: _Panel) -> None:
    is_sweep = panel.x == "bytes"
    for place, gpu in enumerate(gpus):
        lap, colour = divmod(place, len(COLOURS))
        points = _points(gpu, panel)
        axes.plot(
            [x for x, _ in points],
            [y for _, y in points],
            _LINE_STYLES[lap % len(_LINE_STYLES)],
            color=COLOURS[colour],
            marker="." if is_sweep else "",
            label=f"GPU {gpu.index}",
        )
    axes.set_ylabel(panel.y_label)
    axes.set_ylim(0, axes.dataLim.ymax * 1.1)
    axes.set_xlabel("Working set" if is_sweep else "Seconds under load")
    if not is_sweep:
        axes.set_xlim(left=0)
        return
    axes.set_xscale("log", base=2)
    axes.set_xticks([size for size in _SIZE_TICKS if size <= axes.dataLim.xmax])
    axes.xaxis.set_major_formatter(lambda size, _: size_text(size))
    sizes = {gpu.l2_bytes for gpu in gpus}
    if len(sizes) == 1 and (l2_bytes := sizes.pop()):
        axes.axvline(l2_bytes, color="0.5", linestyle=":")
        axes.text(
            l2_bytes, 1, " L2 size", va="top", color="0.4", transform=axes.get_xaxis_transform()
        )


def _draw_shares(axes: "Axes", gpus: Sequence[Gpu]) -> None:
    for place, gpu in enumerate(gpus):
        tests = {
            label(measured.title or key): measured for key, measured in gpu.measurements.items()
        }
        shares = {
            name: measured.fraction_of_peak * 100
            for name, measured in tests.items()
            if measured.fraction_of_peak is not None
        }
        lap, colour = divmod(place, len(COLOURS))
        style = {"color": COLOURS[colour], "marker": "os^"[lap % 3], "label": f"GPU {gpu.index}"}
        axes.plot(list(shares.values()), list(shares), " ", **style)  # type: ignore[arg-type]
        # The share alone does not tell, since a sound GPU reaches only 75% in some tests.
        for name, share in shares.items():
            if tests[name].verdict == "low":
                axes.text(share, name, "low  ", ha="right", va="center", color=on_white("bad"))  # type: ignore[arg-type]
    if not any(len(line.get_xydata()) for line in axes.lines):  # type: ignore[arg-type]
        axes.set_yticks([])
        axes.set_title("No figure that has a theoretical peak was measured")
    axes.axvline(100, color="0.5", linestyle=":")
    axes.set_xlim(0, max(axes.dataLim.xmax, 100) * 1.05)
    axes.invert_yaxis()
    axes.set_xlabel("Measured, as a percentage of the theoretical peak")
