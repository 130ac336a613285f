"""A report in Prometheus's text format, for node_exporter's textfile collector."""

import time
from collections import Counter

from gpufacts._core.findings import Finding
from gpufacts._health.result import ERROR_COUNTS, HealthReport

_HELP = {
    "faults": "Findings that take the machine out of service.",
    "warnings": "Findings that leave the machine in service.",
    "gpus": "Physical GPUs that answered.",
    "finding": "Findings of one rule on one GPU, or on the machine.",
    "passed": "1 for each rule that was checked and found nothing.",
    "not_checked": "1 for each rule that could not be checked on every GPU.",
    "ignored": "1 for each rule that was left out on request.",
    **ERROR_COUNTS,
    "unreadable_files": "Files that could not be read.",
    "timestamp_seconds": "When this file was written.",
}


def prometheus_text(report: HealthReport) -> str:
    # Prometheus refuses a series that comes twice, so equal labels add up.
    series: dict[str, Counter[str]] = {metric: Counter() for metric in _HELP}
    for machine in report.machines:
        host = {"machine": machine.name or ""}
        series["faults"][_labels(host)] += len(machine.faults)
        series["warnings"][_labels(host)] += len(machine.findings) - len(machine.faults)
        series["gpus"][_labels(host)] += machine.gpu_count
        for finding in machine.findings:
            series["finding"][_labels(host | _finding_labels(finding))] += 1
        for rule in machine.passed:
            series["passed"][_labels(host | {"rule": rule})] = 1
        for unchecked in machine.not_checked:
            series["not_checked"][_labels(host | {"rule": unchecked.rule})] = 1
        for rule in machine.ignored:
            series["ignored"][_labels(host | {"rule": rule})] = 1
        for counts in machine.error_counts:
            gpu = _gpu_labels(counts["gpu_index"], counts["uuid"], counts["pci_address"])
            for metric in ERROR_COUNTS:
                # A count that was not read has no series, since 0 would say that it is sound.
                if isinstance(count := counts[metric], int):
                    series[metric][_labels(host | gpu)] = count
    series["unreadable_files"][""] = len(report.unreadable)
    series["timestamp_seconds"][""] = int(time.time())
    lines = []
    for metric, values in series.items():
        name = f"gpufacts_check_{metric}"
        lines += [f"# HELP {name} {_HELP[metric]}", f"# TYPE {name} gauge"]
        lines += [f"{name}{labels} {value}" for labels, value in values.items()]
    return "\n".join(lines) + "\n"


def _finding_labels(finding: Finding) -> dict[str, str]:
    return {
        **_gpu_labels(finding.gpu_index, finding.uuid, finding.pci_address),
        "rule": finding.rule,
        "severity": finding.severity,
        "action": finding.action,
    }


def _gpu_labels(index: object, uuid: object, address: object) -> dict[str, str]:
    labels = {"gpu": index, "uuid": uuid, "pci_address": address}
    return {name: str(value) for name, value in labels.items() if value is not None}


def _labels(labels: dict[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = (f'{name}="{value.translate(escapes)}"' for name, value in labels.items() if value)
    return f"{{{','.join(pairs)}}}"
