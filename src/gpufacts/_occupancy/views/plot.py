"""The three curves: occupancy against block size, registers and shared memory."""

from typing import TYPE_CHECKING, NamedTuple

from gpufacts._core.architecture import SHARED_GRANULE_BYTES
from gpufacts._core.errors import InputError
from gpufacts._occupancy.advice import by_block_size
from gpufacts._occupancy.fit import most_shared_bytes, refit
from gpufacts._occupancy.result import LaunchAdvice, Occupancy, OccupancyTable
from gpufacts._occupancy.views.text import blocks_text, gpu_title, launch_title, percent
from gpufacts._render.figures import COLOURS, label, new_figure
from gpufacts._render.kernel_names import short_names
from gpufacts._render.text import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class _Panel(NamedTuple):
    title: str
    # The field of BlockResources that varies along the curve.
    field: str
    curve: list[Occupancy]
    # The step between ticks, in `unit`.
    tick: int
    unit: int = 1


def launch_picture(launch: Occupancy | LaunchAdvice) -> "Figure":
    return _figure(launch.occupancy if isinstance(launch, LaunchAdvice) else launch)


def table_picture(table: OccupancyTable) -> "Figure":
    if len(table.kernels) > 1:
        raise InputError(
            f"A plot shows one kernel on one GPU, and there are {len(table.kernels):,}. "
            "Choose the kernel, and name one GPU."
        )
    return _figure(table.kernels[0].occupancy, table.kernels[0].name)


def _figure(current: Occupancy, kernel_name: str = "") -> "Figure":
    if current.kernel.registers is None:
        raise InputError("The curves depend on the registers per thread. Give them too.")
    registers = range(1, current.gpu.require("max_registers_per_thread") + 1)
    sizes = range(0, most_shared_bytes(current.gpu) + 1, SHARED_GRANULE_BYTES)
    panels = (
        _Panel("Threads per block", "threads", by_block_size(current), tick=128),
        _Panel(
            "Registers per thread",
            "registers",
            [refit(current, registers=count) for count in registers],
            tick=32,
        ),
        _Panel(
            "Shared memory per block (KiB)",
            "shared_bytes",
            [refit(current, shared_bytes=size) for size in sizes],
            tick=32 if sizes[-1] > 128 * 1024 else 16,
            unit=1024,
        ),
    )
    figure = new_figure(12, 4)
    all_axes = figure.subplots(1, len(panels), sharey=True)
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, current)
    default_bytes = current.gpu.require("shared_bytes_per_block")
    if sizes[-1] > default_bytes:
        opt_in = (default_bytes / 1024, sizes[-1] / 1024)
        all_axes[-1].axvspan(*opt_in, color="0.93", zorder=0, label="Needs the opt-in")
    all_axes[-1].legend(loc="best")
    is_bound = any(result.is_upper_bound for panel in panels for result in panel.curve)
    quantity = "Upper bound on occupancy" if is_bound else "Occupancy"
    all_axes[0].set_ylabel(f"{quantity} (% of {current.max_warps_per_sm} warps)")
    outcome = f"{blocks_text(current)} per SM, {percent(current.occupancy)}"
    lines = (
        kernel_name and short_names([kernel_name], 100)[kernel_name],
        f"{shorten(gpu_title(current.gpu), 50)}: {launch_title(current)}: "
        + (outcome if current.blocks_per_sm else "cannot run"),
    )
    figure.suptitle("\n".join(label(line) for line in lines if line))
    return figure


def _draw_panel(axes: "Axes", panel: _Panel, current: Occupancy) -> None:
    xs = [getattr(result.kernel, panel.field) / panel.unit for result in panel.curve]
    ys = [result.occupancy * 100 for result in panel.curve]
    # Use is rounded up, so a value holds from the point before it.
    axes.step(xs, ys, where="pre", color=COLOURS[0])
    axes.set_xticks(range(0, int(xs[-1]) + 2, panel.tick))
    point = getattr(current.kernel, panel.field) / panel.unit, current.occupancy * 100
    axes.plot(*point, "o", color=COLOURS[1], clip_on=False, label="This launch")
    axes.set(xlabel=panel.title, xlim=(0, None), ylim=(0, 104), yticks=range(0, 101, 25))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
