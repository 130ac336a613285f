"""How the machines of a group differ in build and settings. Unknown is never different."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpufacts._core.findings import HealthFinding
from gpufacts._health.fleet.machines import FleetGpu, FleetMachine, difference, gpu_label
from gpufacts._health.fleet.result import SettingTally, SettingValue, models_text
from gpufacts._health.fleet.settings import DRIVER, MODEL, SETTINGS, SettingRule


class _Reading(NamedTuple):
    """A setting's value on one GPU or, with no GPU, on one machine."""

    machine: str
    gpu: FleetGpu | None
    value: Any


def find_differences(
    usual_models: Mapping[str, int], machines: Sequence[FleetMachine]
) -> Iterator[HealthFinding]:
    for machine in machines:
        yield from _build_differences(machine, Counter(usual_models))
    drivers = [
        [_Reading(machine=machine.name, gpu=None, value=machine.driver_version)]
        for machine in machines
        if machine.driver_version
    ]
    yield from _odd_values(DRIVER, drivers)
    for model in usual_models:
        yield from _setting_differences(model, machines)


def _setting_differences(model: str, machines: Sequence[FleetMachine]) -> Iterator[HealthFinding]:
    by_machine = {
        machine.name: [gpu for gpu in machine.gpus if gpu.model == model] for machine in machines
    }
    by_key = _count_settings(gpu for gpus in by_machine.values() for gpu in gpus)
    reported = set()
    for rule in SETTINGS:
        key = rule.key
        if not rule.between_peers or len(by_key[key]) < 2:
            continue
        readings = (
            [_Reading(name, gpu, gpu.settings[key]) for gpu in gpus if key in gpu.settings]
            for name, gpus in by_machine.items()
        )
        for finding in _odd_values(rule, list(filter(None, readings))):
            place = finding.machine, gpu_label(finding)
            reported.add((place, key))
            if not any((place, cause) in reported for cause in rule.follows):
                yield finding


def _count_settings(gpus: Iterable[FleetGpu]) -> defaultdict[str, Counter[Any]]:
    """Count each value of each setting. Most GPUs are set alike, and are counted together."""
    by_key: defaultdict[str, Counter[Any]] = defaultdict(Counter)
    for settings, count in Counter(tuple(gpu.settings.items()) for gpu in gpus).items():
        for key, value in settings:
            by_key[key][value] += count
    return by_key


def tally_settings(
    machines: Sequence[FleetMachine], findings: Sequence[HealthFinding]
) -> Iterator[SettingTally]:
    """Each setting's values, marked odd where the findings name them."""
    gpus = [gpu for machine in machines for gpu in machine.gpus]
    by_key = _count_settings(gpus)
    columns: list[tuple[SettingRule, Counter[Any]]] = [
        (DRIVER, Counter(machine.driver_version for machine in machines)),
        (MODEL, Counter(gpu.model for gpu in gpus)),
        *((rule, by_key[rule.key]) for rule in SETTINGS),
    ]
    odd_values = {(finding.rule, finding.value) for finding in findings}
    for rule, counts in columns:
        # Values that are shown alike are counted together.
        shown: Counter[str] = Counter()
        odd = {rule.show(value) for value in counts if (rule.key, value) in odd_values}
        for value, count in counts.items():
            if value is not None:
                shown[rule.show(value)] += count
        if shown:
            values = (SettingValue(text, count, text in odd) for text, count in shown.most_common())
            yield SettingTally(rule.key, rule.label, tuple(values))


def _build_differences(machine: FleetMachine, usual: Counter[str]) -> Iterator[HealthFinding]:
    models = machine.models
    if models == usual:
        return
    if models.total() < usual.total():
        yield difference(
            machine.name,
            None,
            rule="gpu_count",
            value=models.total(),
            expected=usual.total(),
            cause=f"GPU count {models.total()}; peers have {usual.total()}",
        )
    # Where it has too many of a usual model, no one of them is the odd one.
    unusual: list[FleetGpu | None] = [gpu for gpu in machine.gpus if gpu.model not in usual]
    for gpu in unusual or ([None] if len(usual) > 1 else []):
        value = gpu.model if gpu else models_text(models)
        expected = next(iter(usual)) if len(usual) == 1 else models_text(usual)
        yield difference(
            machine.name,
            gpu,
            rule=MODEL.key,
            value=value,
            expected=expected,
            cause=f"model {value}; peers have {expected}",
        )


def _odd_values(
    rule: SettingRule, machines: Sequence[Sequence[_Reading]]
) -> Iterator[HealthFinding]:
    """`machines` holds each machine's readings of one setting."""
    values = [reading.value for readings in machines for reading in readings]
    rounded = _commonest_neighbours(rule, Counter(values))
    mixes = [Counter(rounded[reading.value] for reading in readings) for readings in machines]
    votes = Counter(rounded[value] for value in values)
    if len(votes) < 2:
        return
    usual_mix = _usual_mix(rule, mixes)
    winners = [value for value, count in votes.items() if count == max(votes.values())]
    usual = max(winners) if len(winners) == 1 or rule.more_is_better else None
    if usual_mix:
        peers = f"peers have {_counts_text(rule, usual_mix)} in each machine"
    elif usual is None:
        peers = f"no majority among {_counts_text(rule, votes)}"
    else:
        peers = f"peers have {rule.show(usual)}"
    for readings, mix in zip(machines, mixes, strict=True):
        surplus = set(mix - usual_mix) if usual_mix else mix.keys() - {usual}
        if rule.more_is_better:
            # A value stands out only where it takes the place of a better one.
            replaced = usual_mix - mix if usual_mix else [usual]
            surplus = {value for value in surplus if any(value < other for other in replaced)}
        for machine, gpu, value in readings:
            if rounded[value] in surplus:
                yield difference(
                    machine,
                    gpu,
                    rule=rule.key,
                    value=value,
                    expected=None if usual_mix else usual,
                    cause=f"{rule.label} {rule.show(value)}; {peers}",
                )


def _commonest_neighbours(rule: SettingRule, counts: Counter[Any]) -> dict[Any, Any]:
    """For each value, the commonest one within the setting's tolerance of it."""
    if not rule.tolerance:
        return {value: value for value in counts}
    distinct: list[Any] = []
    neighbours = {}
    for value, _ in counts.most_common():
        neighbours[value] = next((other for other in distinct if rule.same(other, value)), value)
        if neighbours[value] == value:
            distinct.append(value)
    return neighbours


def _usual_mix(rule: SettingRule, mixes: Sequence[Counter[Any]]) -> Counter[Any] | None:
    """The values that most machines mix alike, as where each has one x8 slot."""
    ((items, machines),) = Counter(frozenset(mix.items()) for mix in mixes).most_common(1)
    is_repeated = machines > 1 or rule.varies_by_design
    if len(items) > 1 and is_repeated and machines > len(mixes) / 2:
        return Counter(dict(sorted(items)))
    return None


def _counts_text(rule: SettingRule, counts: Counter[Any]) -> str:
    listed = [f"{rule.show(value)} ({count:,})" for value, count in counts.most_common(4)]
    return ", ".join([*listed, "..."] if len(counts) > len(listed) else listed)
