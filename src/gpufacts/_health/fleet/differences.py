"""How a machine differs from its group, in its settings and in its speeds."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpufacts._core.findings import Finding
from gpufacts._health.fleet.machines import FleetGpu, FleetMachine, difference, gpu_label
from gpufacts._health.fleet.result import Distribution, SettingTally, SettingValue, models_text
from gpufacts._health.fleet.settings import DRIVER, MODEL, SETTINGS, ComparedTest, SettingRule

# Where this share of a group is low in a test, its GPUs are not listed one by one.
_NEARLY_ALL = 0.9


class _Reading(NamedTuple):
    """A setting's value on one GPU or, with no GPU, on one machine."""

    machine: str
    gpu: FleetGpu | None
    value: Any


def find_differences(
    usual_models: Mapping[str, int], machines: Sequence[FleetMachine]
) -> Iterator[Finding]:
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


def _setting_differences(model: str, machines: Sequence[FleetMachine]) -> Iterator[Finding]:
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
    machines: Sequence[FleetMachine], findings: Sequence[Finding]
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


def _build_differences(machine: FleetMachine, usual: Counter[str]) -> Iterator[Finding]:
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


def _odd_values(rule: SettingRule, machines: Sequence[Sequence[_Reading]]) -> Iterator[Finding]:
    """`machines` holds each machine's readings of one setting."""
    values = [reading.value for readings in machines for reading in readings]
    rounded = _commonest_neighbors(rule, Counter(values))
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


def _commonest_neighbors(rule: SettingRule, counts: Counter[Any]) -> dict[Any, Any]:
    """For each value, the commonest one within the setting's tolerance of it."""
    if not rule.tolerance:
        return {value: value for value in counts}
    distinct: list[Any] = []
    neighbors = {}
    for value, _ in counts.most_common():
        neighbors[value] = next((other for other in distinct if rule.same(other, value)), value)
        if neighbors[value] == value:
            distinct.append(value)
    return neighbors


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


def find_distributions(machines: Sequence[FleetMachine]) -> dict[ComparedTest, Distribution]:
    values, fractions, low_reasons = defaultdict(list), defaultdict(list), defaultdict(list)
    for figures in (gpu._figures for machine in machines for gpu in machine.gpus):
        for test, value in figures.values.items():
            values[test].append(value)
        for test, fraction in figures.fractions_of_peak.items():
            fractions[test].append(fraction)
        for test in figures.failures.keys() & figures.values.keys():
            low_reasons[test].append(figures.failures[test])
    return {
        test: _distribution(test, sorted(test_values), fractions[test], low_reasons[test])
        for test, test_values in values.items()
    }


def has_outliers(distribution: Distribution) -> bool:
    lowest, highest = distribution.values[0], distribution.values[-1]
    return distribution.is_odd(lowest) or distribution.is_odd(highest)


def find_slow_gpus(
    machines: Sequence[FleetMachine], distributions: dict[ComparedTest, Distribution]
) -> Iterator[Finding]:
    """Each figure beyond its group's threshold, and each failed test that is not the group's."""
    with_outliers = {test for test, group in distributions.items() if has_outliers(group)}
    low_everywhere = {
        test
        for test, group in distributions.items()
        if group.slow and group.low_gpus >= _NEARLY_ALL * len(group.values)
    }
    named_gpus = ((machine.name, gpu) for machine in machines for gpu in machine.gpus)
    for name, gpu in named_gpus:
        values, failures = gpu._figures.values, gpu._figures.failures
        # Most groups have no outlier, and then only the failures need a look.
        for test in (values | failures) if with_outliers else failures:
            value, failure = values.get(test), failures.get(test)
            median = None
            if value is not None and test in with_outliers and distributions[test].is_odd(value):
                median = distributions[test].median
            elif not failure or (value is not None and test in low_everywhere):
                continue
            yield difference(
                name,
                gpu,
                rule="measurement",
                subject=test.key,
                value=value,
                expected=median,
                cause=_message(test, value, median, failure),
            )


def _distribution(
    test: ComparedTest, values: list[float], fractions: list[float], low_reasons: list[str]
) -> Distribution:
    # Of an even count this takes the better, so that of two GPUs the slow one is the odd one.
    median = (statistics.median_low if test.is_latency else statistics.median_high)(values)
    fraction = statistics.median_high(fractions) if fractions else None
    slow = None
    if len(values) > 1 and len(low_reasons) > len(values) / 2:
        of_peak = "" if fraction is None else f", {fraction:.0%} of the theoretical peak"
        ((reason, _),) = Counter(low_reasons).most_common(1)
        slow = (
            f"{test.name} has a median of {test.show(median)}{of_peak}, and is low on "
            f"{len(low_reasons):,} of {len(values):,} GPUs: {reason}"
        )
    return Distribution(
        _test=test,
        values=tuple(values),
        median=median,
        threshold=test.threshold(median),
        median_fraction_of_peak=fraction,
        low_gpus=len(low_reasons),
        slow=slow,
    )


def _message(
    test: ComparedTest, value: float | None, median: float | None, failure: str | None
) -> str:
    message = test.name if value is None else f"{test.name} {test.show(value)}"
    if value is not None and median is not None:
        share = f"{value / median:.0%} of" if median else "against"
        message += f", {share} the median {test.show(median)}"
    return f"{message}: {failure}" if failure else message
