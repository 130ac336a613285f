"""The result of `check`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, get_args

from gpufacts._core.findings import HealthFinding, HealthVerdict, MachineHealth
from gpufacts._core.jsonform import json_document, plain
from gpufacts._render.result import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class HealthReport(Result):
    """The passive checks of one machine or several. `save` also writes Prometheus's .prom."""

    formats: ClassVar[tuple[str, ...]] = ("json", "prom")

    machines: tuple[MachineHealth, ...]
    # The files that were read.
    files: tuple[str, ...] = field(default=(), compare=False)

    @property
    def findings(self) -> tuple[HealthFinding, ...]:
        """Every machine's faults and warnings."""
        return tuple(finding for machine in self.machines for finding in machine.findings)

    @property
    def faults(self) -> tuple[HealthFinding, ...]:
        """The findings that take a machine out of service. With any, the command exits 1."""
        return tuple(fault for machine in self.machines for fault in machine.faults)

    @property
    def verdict(self) -> HealthVerdict:
        """The worst of the machines' verdicts, where "not checked" is worse than "passed"."""
        verdicts = {machine.verdict for machine in self.machines}
        return min(verdicts, key=get_args(HealthVerdict).index)

    @property
    def summary(self) -> str:
        """One line. With a fault it starts with the GPU and the cause, as a drain reason should."""
        from gpufacts._health.views.text import summary_line

        return summary_line(self)

    def __repr__(self) -> str:
        return f"HealthReport({self.summary!r})"

    def __str__(self) -> str:
        from gpufacts._health.views.text import report_text

        return report_text(self)

    def to_dict(self) -> dict[str, Any]:
        machines = [{"verdict": machine.verdict, **plain(machine)} for machine in self.machines]
        return json_document(
            {"verdict": self.verdict, "summary": self.summary, "machines": machines}
        )

    def _content(self, form: str) -> str | bytes | Iterable[str]:
        from gpufacts._health.views.prometheus import prometheus_text

        return prometheus_text(self) if form == "prom" else super()._content(form)

    def _inputs(self) -> Iterable[object]:
        return self.files
