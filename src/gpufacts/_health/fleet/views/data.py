"""A fleet for scripts: JSON and CSV."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from gpufacts._core.findings import Finding
from gpufacts._core.jsonform import json_document
from gpufacts._health.fleet.machines import TOTALLED_PRECISIONS, FleetGpu, gpu_label
from gpufacts._health.fleet.result import (
    Distribution,
    Fleet,
    FleetGroup,
    MachineChange,
)
from gpufacts._health.fleet.settings import SETTINGS
from gpufacts._render.table import csv_text

_MACHINE_COLUMNS = ("machine", "file", "group", "stands_out", "driver_version")
_GPU_COLUMNS = ("gpu", "pci_address", "uuid", "model", "compute_capability")


def fleet_json(fleet: Fleet) -> dict[str, Any]:
    totals, targets = fleet.totals, fleet.targets
    return json_document(
        {
            "healthy": fleet.healthy,
            "outliers": fleet.outliers,
            "findings": list(map(_finding, fleet.findings)),
            "warnings": list(map(_finding, fleet.warnings)),
            "not_checked": [
                {
                    "check": one.rule,
                    "title": one.title,
                    "reason": one.reason,
                    "machines": one.machines,
                }
                for one in fleet.not_checked
            ],
            "ignored": fleet.ignored,
            "groups": list(map(_group, fleet.groups)),
            "changes": [
                vars(history) | {"changes": list(map(_change, history.changes))}
                for history in fleet.histories
            ],
            "totals": {
                "machines": len(fleet.machines),
                "gpus": fleet.gpu_count,
                "repeated_gpus": fleet.repeated_gpus,
                "memory_gib": totals["memory_gib"].value,
                "memory_bandwidth_gbs": totals["memory_bandwidth_gbs"].value,
                "peak_tflops": {name: totals[name].value for name in TOTALLED_PRECISIONS},
                "incomplete": {key: total for key, total in totals.items() if total.value is None},
            },
            "targets": targets
            and {
                "cuda": str(targets.cuda),
                "nvcc": targets.nvcc,
                "cmake": targets.cmake,
                "torch": targets.torch,
                "notes": targets.notes,
            },
            "unreadable": fleet.unreadable,
            "notes": [*fleet.notes, *filter(None, [fleet.no_targets_reason])],
        }
    )


def fleet_csv(fleet: Fleet) -> str:
    """A row for each GPU, and one for a machine that has none."""
    tests = (figures._test for group in fleet.groups for figures in group.distributions)
    columns = list(dict.fromkeys((test.name, test.unit) for test in tests))
    header = [*_MACHINE_COLUMNS, *_GPU_COLUMNS, *(rule.key for rule in SETTINGS)]
    header += [f"{name} ({unit})" for name, unit in columns]
    header += ["findings", "warnings", "not_checked"]
    return csv_text(chain([header], _rows(fleet, columns)))


def _rows(fleet: Fleet, columns: list[tuple[str, str]]) -> Iterator[list[object]]:
    findings, warnings = _by_machine(fleet.findings), _by_machine(fleet.warnings)
    not_checked: dict[str, list[str]] = {}
    for entry in fleet.not_checked:
        for name in entry.machines:
            not_checked.setdefault(name, []).append(entry.rule)
    for group in fleet.groups:
        group_name, slow = group.name, group.slow
        for machine in group.machines:
            name = machine.name
            labels = {gpu.label for gpu in machine.gpus}
            for gpu in machine.gpus or (None,):
                messages = _messages(findings.get(name, ()), gpu, labels)
                yield [
                    *(name, machine.file, group_name, bool(messages), machine.driver_version),
                    *_gpu_cells(gpu, columns),
                    " | ".join((*messages, *slow)),
                    " | ".join(_messages(warnings.get(name, ()), gpu, labels)),
                    " ".join(not_checked.get(name, ())),
                ]


def _by_machine(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    by_machine: dict[str, list[Finding]] = {}
    for finding in findings:
        by_machine.setdefault(str(finding.machine), []).append(finding)
    return by_machine


def _messages(findings: Iterable[Finding], gpu: FleetGpu | None, labels: set[str]) -> list[str]:
    """A GPU that is gone has no row, so its finding goes on all the machine's rows."""
    messages = []
    for finding in findings:
        label = gpu_label(finding)
        if label not in labels or finding.subject == "gpu" or finding.rule == "lost_gpu":
            messages.append(_message(finding, str(finding)))
        elif gpu and label == gpu.label:
            messages.append(_message(finding, finding.cause))
    return messages


def _message(finding: Finding, text: str) -> str:
    return f"{text}. {finding.remedy}".rstrip() if finding.severity == "fault" else text


def _gpu_cells(gpu: FleetGpu | None, columns: list[tuple[str, str]]) -> list[object]:
    if gpu is None:
        return [None] * (len(_GPU_COLUMNS) + len(SETTINGS) + len(columns))
    figures = gpu._figures.values.items()
    values = {(test.name, test.unit): value for test, value in figures if test.model == gpu.model}
    return [
        *(gpu.index, gpu.pci_address, gpu.uuid, gpu.model, gpu.compute_capability),
        *(gpu.settings.get(rule.key) for rule in SETTINGS),
        *map(values.get, columns),
    ]


def _finding(finding: Finding) -> dict[str, Any]:
    gpu = {"index": finding.gpu_index, "pci_address": finding.pci_address, "uuid": finding.uuid}
    return {
        "machine": finding.machine,
        "gpu": gpu if gpu_label(finding) or finding.uuid else None,
        "kind": finding.kind,
        "message": _message(finding, finding.cause),
        **vars(finding),
        "subject": finding.subject if finding.severity == "difference" else finding.rule,
    }


def _change(change: MachineChange) -> dict[str, Any]:
    gpu = change.gpu
    identity = gpu and {"index": gpu.index, "pci_address": gpu.pci_address, "uuid": gpu.uuid}
    return vars(change) | {"gpu": identity}


def _group(group: FleetGroup) -> dict[str, Any]:
    return {
        "name": group.name,
        "models": group.models,
        "machines": [machine.name for machine in group.machines],
        "drivers": group.drivers,
        "slow": group.slow,
        "measurements": list(map(_distribution, group.distributions)),
    }


def _distribution(distribution: Distribution) -> dict[str, Any]:
    test, values = distribution._test, distribution.values
    return {
        "key": test.key,
        "model": test.model,
        "unit": test.unit,
        "native": test.native,
        "link": test.link,
        "count": len(values),
        "min": values[0],
        "median": distribution.median,
        "max": values[-1],
        "threshold": distribution.threshold,
        "median_fraction_of_peak": distribution.median_fraction_of_peak,
    }
