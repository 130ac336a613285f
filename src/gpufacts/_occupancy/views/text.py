"""Occupancy as text."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from gpufacts._core.estimate import exact
from gpufacts._core.gpu import Gpu
from gpufacts._occupancy.advice import advice_on, advise, why_upper_bound
from gpufacts._occupancy.fit import SURE_BLOCKS_PER_SM, barriers_per_sm, needs_cluster_opt_in
from gpufacts._occupancy.result import (
    Budget,
    Clusters,
    KernelOccupancy,
    LaunchAdvice,
    LaunchChange,
    Occupancy,
    OccupancyTable,
    Waves,
)
from gpufacts._render.kernel_names import short_names
from gpufacts._render.table import Column, Table
from gpufacts._render.text import (
    format_estimate,
    in_words,
    paragraph,
    plural,
    pluralize,
    terminal_width,
)

_RESOURCE_NAMES = {
    "warps": "warp slots",
    "registers": "registers",
    "shared_memory": "shared memory",
    "barriers": "barriers",
    "blocks": "block slots",
}
_SHORT_RESOURCE_NAMES = _RESOURCE_NAMES | {"shared_memory": "shared"}
_BOUNDS = {
    "threads": "{} threads or fewer",
    "registers": "{} registers or fewer",
    "shared_bytes": "{:,} B of shared memory or less",
    "barriers": "{} barriers or fewer",
}
_LABEL_WIDTH = 15
# The width of a table row without its name.
_FIGURES_WIDTH = 51


def percent(fraction: float) -> str:
    """To three digits, since occupancy comes in exact steps such as 37.5%."""
    return f"{fraction * 100:.3g}%"


def gpu_title(gpu: Gpu) -> str:
    target = gpu.require("compute_capability").sm
    return gpu.name if target in gpu.name else f"{gpu.name} ({target})"


def launch_title(result: Occupancy) -> str:
    kernel = result.kernel
    threads = pluralize(kernel.threads, "thread")
    if result.is_best_block_size:
        threads = f"{threads} (the best size)" if result.blocks_per_sm else ""
    parts = (
        threads,
        "" if kernel.registers is None else pluralize(kernel.registers, "register"),
        f"{kernel.shared_bytes:,} B shared",
        f"clusters of {kernel.cluster_size}" if kernel.cluster_size > 1 else "",
    )
    return ", ".join(filter(None, parts))


def launch_text(launch: Occupancy | LaunchAdvice) -> str:
    return _advice_text(advice_on(launch))


def _advice_text(advice: LaunchAdvice, row: KernelOccupancy | None = None) -> str:
    current = advice.occupancy
    heading = [
        row.name if row else "",
        f"{gpu_title(current.gpu)}: {launch_title(current)}",
        _verdict(current),
    ]
    parts = ["\n".join(map(paragraph, filter(None, heading)))]
    # Without the registers, or past a cluster limit, the resources are beside the point.
    if current.kernel.registers is not None and current.limited_by:
        remarks = (
            paragraph(text, first=label.ljust(_LABEL_WIDTH))
            for label, text in _remarks(advice, row)
        )
        parts += [_resources(current), "\n".join(remarks)]
    return "\n\n".join(parts)


def table_text(result: OccupancyTable) -> str:
    rows, notes = result.kernels, list(result.notes)
    if result.detailed:
        parts = [_advice_text((result._advise or advise)(row.occupancy), row) for row in rows]
    elif rows[0].compiled is None:
        parts = [_rows_text("GPU", rows, lambda row: gpu_title(row.occupancy.gpu))]
    else:
        parts = list(_target_sections(rows))
    if not result.detailed:
        bounds = (row.occupancy for row in rows if row.occupancy.is_upper_bound)
        notes += dict.fromkeys(map(why_upper_bound, bounds))
    if not result.detailed and any(
        row.occupancy.is_best_block_size and row.occupancy.blocks_per_sm for row in rows
    ):
        notes.append("Each row uses its best block size. Pass --threads to set one.")
    return "\n\n".join([*parts, *map(paragraph, notes)])


def _target_sections(rows: Sequence[KernelOccupancy]) -> Iterator[str]:
    names = short_names((row.name for row in rows), max(terminal_width() - _FIGURES_WIDTH, 20))
    by_title: dict[str, list[KernelOccupancy]] = {}
    for row in rows:
        gpu, target = row.occupancy.gpu, row.compiled and row.compiled.target
        title = gpu_title(gpu)
        if target and target != gpu.require("compute_capability").sm:
            title += f", built for {target}"
        by_title.setdefault(title, []).append(row)
    for title, group in by_title.items():
        yield f"{paragraph(title)}\n{_rows_text('Kernel', group, lambda row: names[row.name])}"


def _rows_text(
    heading: str, rows: Sequence[KernelOccupancy], label: Callable[[KernelOccupancy], str]
) -> str:
    figures: list[Column[Occupancy]] = [
        Column("Threads", _threads, str, unknown=""),
        Column("Regs", lambda result: result.kernel.registers, str, unknown=""),
        Column("Shared\nbytes", lambda result: result.kernel.shared_bytes, _with_commas),
        Column("Blocks\nper SM", lambda result: result.estimate("blocks_per_sm"), str),
        Column("Occu-\npancy", lambda result: result.estimate("occupancy"), percent),
        Column("Limited by", _short_limits, wraps=True),
    ]
    columns = [
        Column(heading, label, wraps=True),
        *(column.through(attrgetter("occupancy")) for column in figures),
    ]
    warnings = (
        paragraph(f"{label(row)}: {text}", rest="  ") for row in rows for text in _warnings(row)
    )
    return "\n".join([Table(columns, rows).text(), *warnings])


def _threads(result: Occupancy) -> int | None:
    """No block size is best for a kernel that cannot run."""
    return None if result.is_best_block_size and not result.blocks_per_sm else result.kernel.threads


def _with_commas(count: float) -> str:
    return f"{count:,.0f}"


def _short_limits(result: Occupancy) -> str:
    limits = () if result.occupancy == 1 else result.limited_by
    return ", ".join(_SHORT_RESOURCE_NAMES[name] for name in limits)


def blocks_text(result: Occupancy) -> str:
    blocks = result.estimate("blocks_per_sm")
    return format_estimate(blocks, lambda count: pluralize(round(count), "block"), words=True)


def _occupancy_text(result: Occupancy) -> str:
    return format_estimate(result.estimate("occupancy"), percent, words=True)


def _limits(result: Occupancy) -> str:
    return " and ".join(_RESOURCE_NAMES[name] for name in result.limited_by)


def _verdict(current: Occupancy) -> str:
    if not current.blocks_per_sm:
        return f"Cannot run. {current.reason}"
    limit = "" if current.occupancy == 1 else f", limited by {_limits(current)}"
    blocks = blocks_text(current)
    return (
        f"{blocks[0].upper()}{blocks[1:]} per SM, {current.warps_per_sm} of "
        f"{current.max_warps_per_sm} warps: {_occupancy_text(current)} occupancy{limit}."
    )


def _resources(current: Occupancy) -> str:
    uses = {
        "warps": (current.warps_per_block, current.max_warps_per_sm),
        "registers": (current.allocated_registers, current.gpu.registers_per_sm),
        "shared_memory": (current.allocated_shared_bytes, current.carveout_bytes),
        "barriers": (current.kernel.barriers, barriers_per_sm(current.gpu)),
        "blocks": (1, current.gpu.max_blocks_per_sm),
    }
    blocks = current.blocks_by_resource

    def title(name: str) -> str:
        return _RESOURCE_NAMES[name].capitalize() + (" (B)" if name == "shared_memory" else "")

    columns: list[Column[str]] = [
        Column("Resource", title),
        Column("Used per block", lambda name: uses[name][0], _with_commas, unknown=""),
        Column("Available per SM", lambda name: uses[name][1], _with_commas, unknown=""),
        Column("Max blocks", blocks.get, str),
        Column("", lambda name: "<- limit" if name in current.limited_by else ""),
    ]
    return Table(columns, [name for name in blocks if blocks[name] is not None]).text()


def _remarks(advice: LaunchAdvice, row: KernelOccupancy | None) -> Iterator[tuple[str, str]]:
    current = advice.occupancy
    if current.needs_opt_in:
        yield "Opt-in", _opt_in(current)
    for position, change in enumerate(advice.changes):
        label = "Gain a block" if current.blocks_per_sm else "To run"
        yield "  or" if position else label, _change(change)
    if advice.best_block_sizes:
        yield "Block sizes", _block_sizes(advice.best_block_sizes)
    yield "Launch bounds", _budget(advice.budget)
    if advice.spare_shared_bytes is not None:
        yield "Shared memory", _spare(current, advice.spare_shared_bytes)
    if advice.clusters:
        if advice.clusters.needs_opt_in:
            yield "Opt-in", _cluster_opt_in(advice.clusters)
        if advice.clusters.most_resident:
            yield "Clusters", _clusters(advice.clusters, current)
    if advice.waves:
        yield "Waves", _waves(advice.waves)
    if row and row.compiled and row.compiled.spill_store_bytes:
        yield "Spills", _spills(row.compiled.spill_store_bytes)
    for note in advice.notes:
        yield "Note", note


def _opt_in(current: Occupancy) -> str:
    dynamic = current.kernel.shared_bytes - current.kernel.static_shared_bytes
    return (
        f"Over {current.gpu.shared_bytes_per_block:,} B, the launch fails unless the memory is "
        "dynamic and you first call cudaFuncSetAttribute(kernel, "
        f"cudaFuncAttributeMaxDynamicSharedMemorySize, {dynamic})."
    )


def _change(change: LaunchChange) -> str:
    bounds = ", with ".join(_BOUNDS[field].format(most) for field, most in change.at_most.items())
    comma = "," if len(change.at_most) > 1 else ""
    result = change.result
    return f"{bounds}{comma} gives {blocks_text(result)} ({percent(result.occupancy)})."


def _block_sizes(best: Sequence[Occupancy]) -> str:
    sizes = in_words((result.kernel.threads for result in best), "or")
    return f"Occupancy is highest with {sizes} threads ({_occupancy_text(best[0])})."


def _budget(budget: Budget) -> str:
    if budget.reason:
        blocks = pluralize(budget.blocks_per_sm, "block")
        return f"{blocks} of {budget.threads} threads cannot fit: {budget.reason}."
    return (
        f"{budget.launch_bounds} allows {budget.registers} registers per thread, and "
        f"{budget.shared_bytes:,} B of shared memory per block."
    )


def _spare(current: Occupancy, spare: int) -> str:
    if not spare:
        return "A block cannot use any more without lowering the occupancy."
    free = current.gpu.require("shared_bytes_per_block") - current.kernel.shared_bytes
    opt_in = f" ({free:,} B without the opt-in)" if 0 <= free < spare else ""
    return f"A block can use {spare:,} B more at this occupancy{opt_in}."


def _waves(waves: Waves) -> str:
    text = (
        f"{pluralize(waves.grid_blocks, 'block')} at {waves.blocks_per_wave:,} per wave: "
        f"{pluralize(waves.full_waves, 'full wave')} and "
    )
    if not waves.tail_blocks:
        return f"{text}no tail."
    return (
        f"{text}a tail of {waves.tail_blocks:,}, which fills "
        f"{percent(waves.tail_blocks / waves.blocks_per_wave)} of the GPU. "
        f"Across all waves, {percent(waves.efficiency)} of the block slots are in use."
    )


def _cluster_opt_in(clusters: Clusters) -> str:
    return (
        f"Clusters of more than {clusters.portable_size} blocks are not portable. The launch fails "
        "unless you first call cudaFuncSetAttribute(kernel, "
        "cudaFuncAttributeNonPortableClusterSizeAllowed, 1)."
    )


def _clusters(clusters: Clusters, current: Occupancy) -> str:
    text = f"The GPU holds {format_estimate(clusters.resident, _with_commas, words=True)} at once"
    if exact(clusters.resident):
        return f"{text}."
    if waves := clusters.waves:
        count = format_estimate(waves, _with_commas, words=True)
        text += f", so the grid takes {count} {plural(round(waves.upper or waves.value), 'wave')}"
    if current.kernel.cluster_size > 2:
        text += ". A cluster must fit within one GPC, and GPC sizes vary from card to card"
    if clusters.fewest_resident and current.blocks_per_sm > SURE_BLOCKS_PER_SM:
        text += f". Clusters might not fill more than {SURE_BLOCKS_PER_SM} of an SM's block slots"
    return f"{text}; cudaOccupancyMaxActiveClusters gives your card's count."


def _spills(spilled: int) -> str:
    return f"{spilled:,} B of register spill stores. A lower register cap would spill more."


def _warnings(row: KernelOccupancy) -> Iterator[str]:
    result = row.occupancy
    if result.reason:
        yield f"Cannot run. {result.reason}"
    if result.needs_opt_in:
        yield "Needs the shared memory opt-in."
    if result.blocks_per_sm and needs_cluster_opt_in(result):
        yield "Needs the opt-in for non-portable cluster sizes."
    if row.compiled and row.compiled.spill_store_bytes:
        yield _spills(row.compiled.spill_store_bytes)
