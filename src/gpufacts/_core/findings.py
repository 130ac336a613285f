"""What the checks found on one machine."""

from dataclasses import dataclass
from typing import Literal

# A fault takes a machine out of service, and a warning does not.
Severity = Literal["fault", "warning"]
# The next step. "inspect" is for a cause outside the GPU, such as cooling, power or software.
HealthAction = Literal["reset", "reboot", "reseat", "return", "inspect", "none"]
# The worst result. "passed" covers the checks that could be made, and "not checked" means none.
HealthVerdict = Literal["fault", "warning", "not checked", "passed"]


@dataclass(frozen=True, kw_only=True)
class HealthFinding:
    """One thing that is wrong. Its text is one line, with the GPU and the cause."""

    # The name of a rule, or the kind of a `Problem`. docs/check.md lists them.
    rule: str
    severity: Severity
    # A clause, such as "a row remap is pending".
    cause: str
    action: HealthAction
    # What to do, as a sentence.
    remedy: str
    # The GPU's index in nvidia-smi. This and the next two are None for the machine as a whole.
    gpu_index: int | None = None
    uuid: str | None = None
    pci_address: str | None = None

    def __str__(self) -> str:
        if self.gpu_index is None:
            return f"GPU at {self.pci_address}: {self.cause}" if self.pci_address else self.cause
        place = f" ({self.pci_address})" if self.pci_address else ""
        return f"GPU {self.gpu_index}{place}: {self.cause}"


@dataclass(frozen=True, kw_only=True)
class UncheckedRule:
    """A check that could not be made, and why."""

    rule: str
    # What the rule looks at, in words.
    title: str
    reason: str
    # The GPUs that it was not made on, by nvidia-smi's index. Empty means all.
    gpu_indices: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class MachineHealth:
    """One machine's findings, the checks that it passed, and those that could not be made."""

    # The host name or, for a file that has none, the file's name.
    name: str | None
    # The physical GPUs that answered.
    gpu_count: int
    # Faults come first.
    findings: tuple[HealthFinding, ...]
    # The rules that were checked on every GPU to which they apply, and found nothing.
    passed: tuple[str, ...]
    not_checked: tuple[UncheckedRule, ...]

    @property
    def faults(self) -> tuple[HealthFinding, ...]:
        """The findings that take the machine out of service."""
        return tuple(finding for finding in self.findings if finding.severity == "fault")

    @property
    def verdict(self) -> HealthVerdict:
        """The worst that was found."""
        if self.findings:
            return self.findings[0].severity
        return "passed" if self.passed else "not checked"
