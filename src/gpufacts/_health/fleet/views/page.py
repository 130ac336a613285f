"""A fleet as one offline page, with the distribution of each setting and measurement."""

from typing import Any

from gpufacts._health.fleet.differences import has_outliers
from gpufacts._health.fleet.machines import FleetMachine
from gpufacts._health.fleet.result import Distribution, Fleet, FleetGroup
from gpufacts._health.fleet.settings import figure_text as figure
from gpufacts._health.fleet.views import text
from gpufacts._render.page import render_page
from gpufacts._render.table import Column, Table
from gpufacts._render.text import pluralize

# What a machine can be, the gravest first, and the CSS class that shows it.
_STATUSES = {
    "fault": "bad",
    "stands out": "bad",
    "slow group": "bad",
    "warning": "",
    "not checked": "muted",
    "nothing found": "",
}
_BINS = 40
# A lone GPU among thousands must still show.
_LEAST_BAR_PERCENT = 6


def fleet_page(fleet: Fleet) -> str:
    statuses = _statuses(fleet)
    findings, warnings = map(text.lines_by_machine, (fleet.findings, fleet.warnings))
    return render_page(
        "fleet.html",
        title=text.verdict(fleet),
        fleet=fleet,
        totals=text.total_lines(fleet),
        findings=_lines_table("What differs", findings, statuses),
        warnings=_lines_table("Warning", warnings, statuses),
        changes=_lines_table("What changed", text.change_lines(fleet), statuses),
        not_checked=text.not_checked_lines(fleet),
        groups=[
            {
                "name": group.name,
                "size": pluralize(len(group.machines), "machine"),
                "slow": group.slow,
                "settings": sorted(group._settings, key=lambda setting: len(setting.values) == 1),
                "histograms": [_histogram(figures, group) for figures in group.distributions],
            }
            for group in fleet.groups
        ],
        machines=_machines(fleet, statuses),
    )


def _statuses(fleet: Fleet) -> dict[str, str]:
    """Give each machine the gravest of _STATUSES that applies to it."""
    slow_groups = [group for group in fleet.groups if group.slow]
    return (
        {
            machine.name: "nothing found" if machine.is_checked else "not checked"
            for machine in fleet.machines
        }
        | {str(warning.machine): "warning" for warning in fleet.warnings}
        | {machine.name: "slow group" for group in slow_groups for machine in group.machines}
        | dict.fromkeys(fleet.outliers, "stands out")
        | {str(fault.machine): "fault" for fault in fleet.faults}
    )


def _lines_table(
    heading: str, lines: dict[str, list[text.FleetLine]], statuses: dict[str, str]
) -> Table[tuple[str, text.FleetLine]]:
    """The machines that have a fault come first."""
    names = sorted(lines, key=lambda name: statuses.get(name) != "fault")
    return Table(
        [
            Column("Machine", lambda row: row[0]),
            Column(
                heading,
                lambda row: row[1].text,
                css_class=lambda row: "prose bad" if row[1].is_fault else "prose",
            ),
        ],
        [(name, line) for name in names for line in lines[name]],
    )


def _machines(fleet: Fleet, statuses: dict[str, str]) -> Table[FleetMachine]:
    # A first click on a heading puts the largest value first, which must be the gravest.
    order = list(reversed(_STATUSES))
    groups = {machine.name: group.name for group in fleet.groups for machine in group.machines}
    status: Column[FleetMachine] = Column(
        "Status",
        lambda machine: order.index(statuses[machine.name]),
        order.__getitem__,
        css_class=lambda machine: f"word {_STATUSES[statuses[machine.name]]}",
    )
    columns: list[Column[FleetMachine]] = [
        Column("Machine", lambda machine: machine.name),
        status,
        Column("Group", lambda machine: groups[machine.name], on_page="wide"),
        Column("GPUs", lambda machine: len(machine.gpus), str),
        Column("Driver", lambda machine: machine.driver_version),
        Column("Observed", lambda machine: machine.observed_at, on_page="wide", css_class="word"),
        Column("File", lambda machine: machine.file, on_page="extra"),
    ]
    return Table(columns, sorted(fleet.machines, key=status.value, reverse=True))


def _histogram(distribution: Distribution, group: FleetGroup) -> dict[str, Any]:
    test = distribution._test
    ends = (distribution.values[0], distribution.values[-1], distribution.threshold)
    padding = (max(ends) - min(ends)) / _BINS or 1
    low, high = min(ends) - padding, max(ends) + padding

    def place(value: float) -> float:
        return (value - low) / (high - low)

    bins: dict[tuple[int, bool], list[float]] = {}
    for value in distribution.values:
        key = int(place(value) * _BINS), distribution.is_odd(value)
        bins.setdefault(key, []).append(value)
    tallest = max(map(len, bins.values()))
    gpus = pluralize(len(distribution.values), "GPU")
    caption = f"{gpus}: median {figure(distribution.median, test.unit)}"
    if distribution.median_fraction_of_peak is not None:
        caption += f", {distribution.median_fraction_of_peak:.0%} of peak"
    return {
        "title": test.name + ("" if list(group.models) == [test.model] else f", {test.model}"),
        "caption": caption,
        "odd": bool(distribution.slow) or has_outliers(distribution),
        "low": figure(low, ""),
        "high": figure(high, test.unit),
        "median": round(place(distribution.median) * 100, 1),
        "threshold": round(place(distribution.threshold) * 100, 1),
        "bars": [
            {
                "x": column * 100 / _BINS,
                "width": 90 / _BINS,
                "height": round(max(len(values) / tallest * 100, _LEAST_BAR_PERCENT), 1),
                "odd": odd or bool(distribution.slow),
                "title": f"{pluralize(len(values), 'GPU')}: {figure(values[0], '')} to "
                + figure(values[-1], test.unit),
            }
            for (column, odd), values in sorted(bins.items(), key=lambda item: item[0][1])
        ],
    }
