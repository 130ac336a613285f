"""What the health checks and the comparison of peers found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# A fault takes a machine out of service, and a warning does not. A difference is a clue that
# `fleet` found by comparing the machine with its peers or with its own past.
Severity = Literal["fault", "warning", "difference"]
# The next step. "inspect" is for a cause outside the GPU, such as cooling, power or software.
HealthAction = Literal["reset", "reboot", "reseat", "return", "inspect", "none"]
# The worst result. "passed" covers the checks that could be made, and "not checked" means none.
HealthVerdict = Literal["fault", "warning", "not checked", "passed"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that is wrong with a machine or a GPU. `str()` gives the GPU and the cause."""

    # The name of a rule or the kind of a `Problem`, which docs/check.md lists. For a difference it
    # is gpu_count, model, driver_version, measurement, change, or a setting such as power_limit_w.
    rule: str
    severity: Severity
    # A clause, such as "a row remap is pending".
    cause: str
    action: HealthAction
    # What to do, as a sentence.
    remedy: str
    # The machine's name in the report of `check` or `fleet`.
    machine: str | None = None
    # The GPU's index in nvidia-smi. This and the next two are None for the machine as a whole.
    gpu_index: int | None = None
    uuid: str | None = None
    pci_address: str | None = None
    # For a difference, the key of the measurement or of what changed.
    subject: str | None = None
    # For a difference, the count, setting or figure that the machine has.
    value: object = None
    # What its peers have, or what it had before. None where there is no majority.
    expected: object = None

    @property
    def kind(self) -> str:
        """Either "fault" or "warning" or, for a difference, its rule."""
        return self.rule if self.severity == "difference" else self.severity

    def __str__(self) -> str:
        if self.gpu_index is None:
            return f"GPU at {self.pci_address}: {self.cause}" if self.pci_address else self.cause
        place = f" ({self.pci_address})" if self.pci_address else ""
        return f"GPU {self.gpu_index}{place}: {self.cause}"


@dataclass(frozen=True, kw_only=True)
class UncheckedRule:
    """A check that could not be made, and why."""

    # The rule's name. In a fleet it can also be speed, peers, or the key of an inconclusive test.
    rule: str
    # What the rule looks at, in words.
    title: str
    reason: str
    # The GPUs that were not checked, by nvidia-smi's index. Empty means all of them.
    gpu_indices: tuple[int, ...] = ()
    # In a fleet, the names of the machines that were not checked.
    machines: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class MachineHealth:
    """One machine's findings, the checks that it passed, and those that could not be made."""

    # The host name or, for a file that has none, the file's name.
    name: str | None
    # How many physical GPUs responded.
    gpu_count: int
    # Faults come first.
    findings: tuple[Finding, ...]
    # The rules that were checked on every GPU to which they apply, and found nothing.
    passed: tuple[str, ...]
    not_checked: tuple[UncheckedRule, ...]
    # The rules that the caller chose to ignore. They are in none of the three fields above.
    ignored: tuple[str, ...] = ()
    # From `check`: each GPU's gpu_index, uuid and pci_address, with its counts of errors.
    error_counts: tuple[Mapping[str, object], ...] = field(default=(), hash=False)

    @property
    def faults(self) -> tuple[Finding, ...]:
        """The findings that take the machine out of service."""
        return tuple(finding for finding in self.findings if finding.severity == "fault")

    @property
    def verdict(self) -> HealthVerdict:
        """The worst result among its checks."""
        if self.findings:
            return "fault" if self.faults else "warning"
        return "passed" if self.passed else "not checked"
