"""Measurements as text."""

from collections.abc import Iterator, Mapping, Sequence

from gpufacts._core.findings import HealthFinding
from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement, MemoryTest
from gpufacts._machine.views.findings import findings_text, not_checked_line, numbered_as_listed
from gpufacts._measure.families import FAMILIES, family_of
from gpufacts._measure.result import MeasuredMachine
from gpufacts._measure.verdict import overall_verdict
from gpufacts._render.text import counted, number, paragraph, sections, size_text, table

_HEADER = (
    "\nTest",
    "\nValue",
    "",
    "\nPeak",
    "Of\npeak",
    "Per\nclock",
    "\nMHz",
    "\nSpread",
    "\nVerdict",
)
_LEGEND = (
    "Peak is theoretical, at the rated clock. MHz is measured inside the kernel. Per clock is for "
    "one SM; for a latency it is cycles."
)
_HEAT = "A few seconds cannot show heat soak or rare errors: --sustain 120 and --memtest can."
_SWEEP_COLUMNS = {"sweep_bandwidth": "Read, GB/s", "sweep_latency": "Latency, ns"}


def measurements_text(machine: MeasuredMachine) -> str:
    gpus = machine.measured_gpus
    blocks = [block for gpu in gpus for block in _gpu_blocks(gpu)]
    is_brief = not any({"sustained", "memtest"} & gpu.measurements.keys() for gpu in gpus)
    tests = (measured for gpu in gpus for measured in gpu.measurements.values())
    if any(measured.sm_clock_mhz or measured.peak for measured in tests):
        blocks.append(paragraph(f"{_LEGEND} {_HEAT}" if is_brief else _LEGEND))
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
    sections: dict[str | None, list[tuple[str, ...]]] = {f.heading: [] for f in FAMILIES.values()}
    for key, measured in measurements.items():
        if measured.verdict != "skipped":
            heading = family_of(measured.family).heading
            sections.setdefault(heading, []).append(_row(key, measured))
    rows: list[tuple[str, ...]] = []
    for heading, section in sections.items():
        if heading and section:
            rows += [("",), (heading,), *section]
    return table(_HEADER, rows[1:], right=(1, 3, 4, 5, 6, 7)) if rows else ""


def _row(key: str, measured: Measurement) -> tuple[str, ...]:
    def shown(value: float | None, form: str = "") -> str:
        if value is None:
            return ""
        return format(value, form) if form else number(value)

    of_peak = shown(measured.fraction_of_peak, ".0%")
    if measured.at_least and measured.peak:
        of_peak = f">{int(measured.at_least / measured.peak * 100)}%"
    return (
        key,
        _figure(measured.value, measured.at_least, measured.at_most),
        measured.unit,
        shown(measured.peak),
        of_peak,
        shown(measured.per_clock),
        shown(measured.sm_clock_mhz, ".0f"),
        shown(measured.spread, ".1%"),
        measured.verdict or "",
    )


def _figure(value: float | None, at_least: float | None, at_most: float | None) -> str:
    figures = (("", value), (">", at_least), ("<", at_most))
    return next((sign + number(figure) for sign, figure in figures if figure is not None), "")


def _sweep_table(measurements: Mapping[str, Measurement]) -> str:
    columns = {
        title: {
            point["bytes"] or 0: _figure(*map(point.get, ("value", "at_least", "at_most")))
            for point in measurements[key].curve
        }
        for key, title in _SWEEP_COLUMNS.items()
        if key in measurements and measurements[key].curve
    }
    rows = [
        [size_text(size), *(column.get(size, "") for column in columns.values())]
        for size in sorted({size for column in columns.values() for size in column})
    ]
    return table(("Size", *columns), rows, right=(0, 1, 2)) if rows else ""


def _memory_test_blocks(test: MemoryTest) -> Iterator[str]:
    words = "no wrong word"
    if test.wrong_reads:
        words = counted(test.wrong_reads, "wrong read")
        words += f" of {counted(test.wrong_words, 'word')}" if test.wrong_words else ""
    ecc = "ECC counters: not checked, since the driver gives none."
    if test.corrected_ecc_errors is not None and test.uncorrected_ecc_errors is not None:
        ecc = (
            f"New ECC errors: {test.corrected_ecc_errors:,} corrected, "
            f"{test.uncorrected_ecc_errors:,} uncorrected."
        )
    yield paragraph(
        f"Memory test: {counted(test.passes, 'pattern')} over {size_text(test.tested_bytes)}, "
        f"{test.tested_bytes / test.free_bytes:.0%} of the free memory; {words}. {ecc}",
        rest="  ",
    )
    if test.places:
        rows = [
            (f"{word.offset:#x}", word.pattern, word.expected, word.found) for word in test.places
        ]
        more = [("...",)] if test.wrong_words != len(rows) else []
        yield table(("Offset", "Pattern", "Written", "Read"), [*rows, *more], right=(0,))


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
        yield paragraph(f"Under the unbroken load: {ranges}.", rest="  ")


def _ranges(sustained: Measurement) -> Iterator[str]:
    for field, unit in (("sm_clock_mhz", "MHz"), ("power_w", "W"), ("temperature_c", "C")):
        if values := [value for point in sustained.curve if (value := point.get(field))]:
            yield f"{min(values):.0f} to {max(values):.0f} {unit}"


def _verdict_line(gpu: Gpu, faults: Sequence[HealthFinding]) -> str:
    verdicts = [measured.verdict or "not judged" for measured in gpu.measurements.values()]
    kinds = ("failed", "invalid", "low", "inconclusive", "healthy", "not judged", "skipped")
    tally = ", ".join(f"{verdicts.count(kind)} {kind}" for kind in kinds if kind in verdicts)
    # However fast it is, a GPU with a fault is not healthy.
    verdict = "fault" if faults else overall_verdict(gpu.measurements.values())
    tests = counted(len(verdicts), "test")
    return paragraph(f"GPU {gpu.index}: {verdict} ({tests}: {tally})", rest="  ")
