"""Measurements as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpufacts._core.estimate import Estimate, between
from gpufacts._core.findings import Finding
from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement, MemoryTest, WrongWord
from gpufacts._machine.views.text import findings_text, not_checked_line, numbered_as_listed
from gpufacts._measure.families import FAMILIES, family_of
from gpufacts._measure.result import MeasuredMachine
from gpufacts._measure.verdict import overall_verdict
from gpufacts._render.table import Column, Table
from gpufacts._render.text import number, paragraph, pluralize, sections, size_text


def _share_of_peak(measured: Measurement) -> float | Estimate | None:
    if measured.at_least and measured.peak:
        # A lower bound is rounded down, so that it stays true.
        return between(int(measured.at_least / measured.peak * 100) / 100, None)
    return measured.fraction_of_peak


_COLUMNS: list[Column[Measurement]] = [
    Column("\nValue", lambda measured: measured.estimate, number),
    Column("", lambda measured: measured.unit),
    Column("\nPeak", lambda measured: measured.peak, number),
    Column("Of\npeak", _share_of_peak, "{:.0%}".format),
    Column("Per\nclock", lambda measured: measured.per_clock, number),
    Column("\nMHz", lambda measured: measured.sm_clock_mhz, "{:.0f}".format),
    Column("\nSpread", lambda measured: measured.spread, "{:.1%}".format),
    Column("\nVerdict", lambda measured: measured.verdict),
]
_WRONG_WORD_COLUMNS: list[Column[WrongWord]] = [
    Column("Offset", lambda word: word.offset, hex),
    Column("Pattern", lambda word: word.pattern),
    Column("Written", lambda word: word.expected),
    Column("Read", lambda word: word.found),
]
_LEGEND = (
    "Peak is the theoretical peak at the rated clock. Per clock is the work of one SM in one "
    "cycle, or a latency in cycles. MHz is the SM clock, measured inside the kernel. Spread is the "
    "interquartile range of the timings over their median."
)
_LONGER_TESTS = "To find overheating or rare memory errors, add --sustain 120 and --memtest."
_SWEEP_COLUMNS = {"sweep_bandwidth": "Read, GB/s", "sweep_latency": "Latency, ns"}


def measurements_text(machine: MeasuredMachine) -> str:
    gpus = machine.measured_gpus
    blocks = [block for gpu in gpus for block in _gpu_blocks(gpu)]
    is_brief = not any({"sustained", "memtest"} & gpu.measurements.keys() for gpu in gpus)
    tests = (measured for gpu in gpus for measured in gpu.measurements.values())
    if any(measured.sm_clock_mhz or measured.peak for measured in tests):
        blocks.append(paragraph(f"{_LEGEND} {_LONGER_TESTS}" if is_brief else _LEGEND))
    blocks.append(not_checked_line(machine.health.not_checked, "`gpufacts check --details`"))
    blocks.append(findings_text(numbered_as_listed(machine, machine.health.findings)))
    verdicts = [_verdict_line(gpu, machine.faults_of(gpu)) for gpu in gpus]
    verdicts += (
        paragraph(f"Machine: fault ({fault})", rest="  ") for fault in machine.machine_faults
    )
    blocks.append("\n".join(verdicts))
    return sections(blocks)


def _gpu_blocks(gpu: Gpu) -> Iterator[str]:
    yield paragraph(f"GPU {gpu.index}: {gpu.name}")
    blocks = [_main_table(gpu.measurements), _sweep_table(gpu.measurements)]
    for measured in gpu.measurements.values():
        if measured.memory_test:
            blocks += _memory_test_blocks(measured.memory_test)
    yield from filter(None, (*blocks, "\n".join(_notes(gpu.measurements))))


def _main_table(measurements: Mapping[str, Measurement]) -> str:
    by_heading: dict[str | None, list[str]] = {family.heading: [] for family in FAMILIES.values()}
    for key, measured in measurements.items():
        if measured.verdict != "skipped":
            by_heading.setdefault(family_of(measured.family).heading, []).append(key)
    groups = {heading: keys for heading, keys in by_heading.items() if heading and keys}
    rows = [key for keys in groups.values() for key in keys]
    headings = {keys[0]: [heading] for heading, keys in groups.items()}

    def above(key: str) -> list[str]:
        return ["", *headings[key]] if key in headings and key != rows[0] else headings.get(key, [])

    figures = (replace(column, unknown="").through(measurements.__getitem__) for column in _COLUMNS)
    return Table([Column("\nTest", str), *figures], rows).text(above=above)


def _sweep_table(measurements: Mapping[str, Measurement]) -> str:
    columns: list[Column[float]] = [Column("Size", float, size_text)]
    sizes: set[float] = set()
    for key, title in _SWEEP_COLUMNS.items():
        if key in measurements and (curve := measurements[key].curve):
            figures = {point["bytes"] or 0: _point_estimate(point) for point in curve}
            columns.append(Column(title, figures.get, number, unknown=""))
            sizes.update(figures)
    return Table(columns, sorted(sizes)).text()


def _point_estimate(point: Mapping[str, float | None]) -> Estimate | None:
    value = point.get("value")
    return (
        between(point.get("at_least"), point.get("at_most")) if value is None else Estimate(value)
    )


def _memory_test_blocks(test: MemoryTest) -> Iterator[str]:
    words = "no wrong word"
    if test.wrong_reads:
        words = pluralize(test.wrong_reads, "wrong read")
        words += f" of {pluralize(test.wrong_words, 'word')}" if test.wrong_words else ""
    ecc = "ECC counters: not checked, since the driver does not report them."
    if test.corrected_ecc_errors is not None and test.uncorrected_ecc_errors is not None:
        ecc = (
            f"New ECC errors: {test.corrected_ecc_errors:,} corrected, "
            f"{test.uncorrected_ecc_errors:,} uncorrected."
        )
    yield paragraph(
        f"Memory test: {pluralize(test.passes, 'pattern')} over {size_text(test.tested_bytes)}, "
        f"{test.tested_bytes / test.free_bytes:.0%} of the free memory; {words}. {ecc}",
        rest="  ",
    )
    if test.places:
        more = "\n..." if test.wrong_words != len(test.places) else ""
        yield Table(_WRONG_WORD_COLUMNS, test.places).text() + more


def _notes(measurements: Mapping[str, Measurement]) -> Iterator[str]:
    """Each reason once, with the tests that it applies to."""
    keys_by_reason: dict[tuple[str, str], list[str]] = {}
    for key, measured in measurements.items():
        if measured.reason:
            note = (measured.verdict or "not judged", measured.reason)
            keys_by_reason.setdefault(note, []).append(key)
    for (verdict, reason), keys in keys_by_reason.items():
        text = f"{verdict.capitalize()} ({', '.join(keys)}): {reason.rstrip('.')}."
        yield paragraph(text, rest="  ")
    sustained = measurements.get("sustained")
    if sustained and (ranges := ", ".join(_ranges(sustained))):
        yield paragraph(f"Under the sustained load: {ranges}.", rest="  ")


def _ranges(sustained: Measurement) -> Iterator[str]:
    for field, unit in (("sm_clock_mhz", "MHz"), ("power_w", "W"), ("temperature_c", "C")):
        if values := [value for point in sustained.curve if (value := point.get(field))]:
            yield f"{min(values):.0f} to {max(values):.0f} {unit}"


def _verdict_line(gpu: Gpu, faults: Sequence[Finding]) -> str:
    verdicts = [measured.verdict or "not judged" for measured in gpu.measurements.values()]
    kinds = ("failed", "invalid", "low", "inconclusive", "healthy", "not judged", "skipped")
    tally = ", ".join(f"{verdicts.count(kind)} {kind}" for kind in kinds if kind in verdicts)
    # However fast it is, a GPU with a fault is not healthy.
    verdict = "fault" if faults else overall_verdict(gpu.measurements.values())
    tests = pluralize(len(verdicts), "test")
    return paragraph(f"GPU {gpu.index}: {verdict} ({tests}: {tally})", rest="  ")
