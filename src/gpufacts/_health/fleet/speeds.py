"""Compares measurements with their group's median, and finds groups that are slow as a whole."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gpufacts._core.findings import HealthFinding
from gpufacts._health.fleet.figures import ComparedTest
from gpufacts._health.fleet.machines import FleetMachine, difference
from gpufacts._health.fleet.result import Distribution

# Where this share of a group is low in a test, its GPUs are not listed one by one.
_NEARLY_ALL = 0.9


def find_distributions(machines: Sequence[FleetMachine]) -> dict[ComparedTest, Distribution]:
    values, fractions, low_reasons = defaultdict(list), defaultdict(list), defaultdict(list)
    for figures in (gpu.figures for machine in machines for gpu in machine.gpus):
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
) -> Iterator[HealthFinding]:
    """Each figure beyond its group's threshold, and each failed test that is not the group's."""
    with_outliers = {test for test, group in distributions.items() if has_outliers(group)}
    low_everywhere = {
        test
        for test, group in distributions.items()
        if group.slow and group.low_gpus >= _NEARLY_ALL * len(group.values)
    }
    named_gpus = ((machine.name, gpu) for machine in machines for gpu in machine.gpus)
    for name, gpu in named_gpus:
        values, failures = gpu.figures.values, gpu.figures.failures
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
        test=test,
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
