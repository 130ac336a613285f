"""The result of `check`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from gpufacts._core.findings import Finding, HealthVerdict, MachineHealth
from gpufacts._core.jsonform import json_document, to_jsonable
from gpufacts._render.result import Result, views_in

# The fields of GpuState that are worth following over time, and what each counts.
ERROR_COUNTS = {
    "correctable_ecc_errors": "Corrected ECC errors since the last reset.",
    "uncorrectable_ecc_errors": "Uncorrectable ECC errors since the last reset.",
    "rows_remapped_uncorrectable": "Memory rows remapped after an uncorrectable error.",
    "rows_remapped_correctable": "Memory rows remapped after repeated correctable errors.",
    "pages_retired_single_bit": "Memory pages retired after repeated single-bit errors.",
    "pages_retired_double_bit": "Memory pages retired after a double-bit error.",
    "pcie_replays": "PCIe replays since the last reset.",
    "nvlink_crc_errors": "NVLink CRC errors since the last reset.",
    "nvlink_replays": "NVLink replay errors since the last reset.",
    "nvlink_recoveries": "NVLink recovery errors since the last reset.",
}


@dataclass(frozen=True, kw_only=True)
class UnreadableFile:
    """A file or a folder from which no machine could be read."""

    file: str
    reason: str


@dataclass(frozen=True, kw_only=True, repr=False)
class HealthReport(Result):
    """The result of `check`, for one machine or several. `save` can write a Prometheus .prom."""

    _views = views_in(
        "gpufacts._health.views", text="text:report_text", prom="prometheus:prometheus_text"
    )

    machines: tuple[MachineHealth, ...]
    # The files that were read.
    files: tuple[str, ...] = field(default=(), compare=False)
    # With any of these and no fault, the command exits 2.
    unreadable: tuple[UnreadableFile, ...] = ()

    @property
    def ignored(self) -> tuple[str, ...]:
        """The rules that were left out on request."""
        return self.machines[0].ignored

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every machine's faults and warnings."""
        return tuple(finding for machine in self.machines for finding in machine.findings)

    @property
    def faults(self) -> tuple[Finding, ...]:
        """The findings that take a machine out of service. With any, the command exits 1."""
        return tuple(fault for machine in self.machines for fault in machine.faults)

    @property
    def verdict(self) -> HealthVerdict:
        """The worst of the machines' verdicts, where "not checked" is worse than "passed"."""
        verdicts = {machine.verdict for machine in self.machines}
        if self.unreadable:
            verdicts.add("not checked")
        return min(verdicts, key=get_args(HealthVerdict).index)

    @property
    def summary(self) -> str:
        """The report's first line. It names a fault's GPU and cause, so it suits a drain reason."""
        return str(self).partition("\n")[0]

    def __repr__(self) -> str:
        return f"HealthReport({self.summary!r})"

    def text(self, *, details: bool = False) -> str:
        """Return the report. With `details`, list every check that was not made, and why."""
        return str(self._view("text", details=details))

    def to_dict(self) -> dict[str, Any]:
        machines = [
            {"verdict": machine.verdict, **to_jsonable(machine)} for machine in self.machines
        ]
        return json_document(
            {
                "verdict": self.verdict,
                "summary": self.summary,
                "machines": machines,
                "ignored": self.ignored,
                "unreadable": self.unreadable,
            }
        )

    def _inputs(self) -> Iterable[object]:
        return (*self.files, *(unreadable.file for unreadable in self.unreadable))
