"""What each machine's own health checks found, and what nothing checked."""

from collections.abc import Iterator, Sequence

from gpufacts._core.findings import HealthFinding, Severity
from gpufacts._health.fleet.machines import PARTIAL_FILE, FleetGpu, FleetMachine
from gpufacts._health.fleet.result import FleetFinding, FleetGroup, NotChecked


def problem_findings(machines: Sequence[FleetMachine]) -> Iterator[FleetFinding]:
    for machine in machines:
        for problem in machine.problems:
            if problem.kind == PARTIAL_FILE:
                continue
            # That remedy is for a laptop's user, and not for an admin whose GPUs have vanished.
            text = problem.message if problem.kind == "no_gpu" else str(problem)
            yield FleetFinding(
                machine=machine.name, kind="problem", subject=problem.kind, message=text
            )


def health_findings(machines: Sequence[FleetMachine], severity: Severity) -> Iterator[FleetFinding]:
    for machine in machines:
        for finding in machine.health_findings:
            if finding.severity != severity:
                continue
            gpu = _gpu_of(machine, finding)
            text = finding.cause if gpu else str(finding)
            yield FleetFinding(
                machine=machine.name,
                gpu=gpu,
                kind=severity,
                subject=finding.rule,
                message=f"{text}. {finding.remedy}".rstrip() if severity == "fault" else text,
            )


def find_not_checked(groups: Sequence[FleetGroup]) -> tuple[NotChecked, ...]:
    names: dict[tuple[str, str], list[str]] = {}
    for group in groups:
        for machine in group.machines:
            checks = [] if machine.is_measured else [("speed", "speed")]
            if len(group.machines) == 1:
                checks.append(("peers", "differences from other machines"))
            checks += [(rule.rule, rule.title) for rule in machine.not_checked]
            keys = (test.key for gpu in machine.gpus for test in gpu.figures.inconclusive)
            checks += [(key, f"{key} (inconclusive)") for key in keys]
            for check in dict.fromkeys(checks):
                names.setdefault(check, []).append(machine.name)
    return tuple(
        NotChecked(check=check, title=title, machines=tuple(machines))
        for (check, title), machines in names.items()
    )


def _gpu_of(machine: FleetMachine, finding: HealthFinding) -> FleetGpu | None:
    """The finding's GPU, by its address, or else its UUID or index. A lost GPU is not found."""
    for field, value in (
        ("pci_address", finding.pci_address),
        ("uuid", finding.uuid),
        ("index", finding.gpu_index),
    ):
        if value is not None:
            return next((gpu for gpu in machine.gpus if getattr(gpu, field) == value), None)
    return None
