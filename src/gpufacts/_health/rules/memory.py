"""Rules on a GPU's memory, and on the InfoROM that records its errors."""

from gpufacts._health.rules.subject import Failed, Outcome, Subject, Unchecked
from gpufacts._machine.problems import REMEDIES
from gpufacts._render.text import plural

_MOST_REMAPPED_ROWS = 512
_MOST_RETIRED_PAGES = 63
_FEW_SPARE_ROWS = "Run `gpufacts measure --memtest`, and ask the vendor whether to replace it."


def _any_set(*flags: tuple[bool | None, str]) -> Outcome:
    """Each flag comes with the cause to report if it is set."""
    if causes := [cause for flag, cause in flags if flag]:
        return Failed(causes[0])
    return Unchecked() if any(flag is None for flag, _ in flags) else "passed"


def unrepairable_memory(subject: Subject) -> Outcome:
    return _any_set((subject.state.unrepairable_memory, "it has unrepairable memory"))


def sram_threshold(subject: Subject) -> Outcome:
    cause = "its uncorrectable SRAM errors exceed the driver's threshold"
    return _any_set((subject.state.sram_threshold_exceeded, cause))


def row_remap(subject: Subject) -> Outcome:
    state = subject.state
    if state.row_remap_failed:
        return Failed("a row remap has failed", action="return")
    if state.row_remap_pending:
        return Failed("a row remap is pending")
    if (rows := state.rows_remapped_uncorrectable or 0) >= _MOST_REMAPPED_ROWS:
        cause = f"{rows} rows are remapped for uncorrectable errors"
        return Failed(cause, "warning", "inspect", _FEW_SPARE_ROWS)
    # A GPU either remaps rows or retires pages.
    if state.row_remap_pending is None and state.page_retirement_pending is not None:
        return "not applicable"
    return Unchecked() if None in (state.row_remap_pending, state.row_remap_failed) else "passed"


def retired_pages(subject: Subject) -> Outcome:
    state = subject.state
    counts = (state.pages_retired_single_bit, state.pages_retired_double_bit)
    if (pages := sum(filter(None, counts))) >= _MOST_RETIRED_PAGES:
        pending = ", and more are pending" if state.page_retirement_pending else ""
        return Failed(f"{pages} memory pages are retired{pending}", action="return")
    if state.page_retirement_pending:
        return Failed("a page retirement is pending")
    if state.page_retirement_pending is None and state.row_remap_pending is not None:
        return "not applicable"
    return Unchecked() if None in (*counts, state.page_retirement_pending) else "passed"


def uncorrectable_ecc(subject: Subject) -> Outcome:
    state = subject.state
    in_sram = (state.sram_parity_errors or 0) + (state.sram_double_bit_errors or 0)
    if errors := max(state.uncorrectable_ecc_errors or 0, in_sram):
        return Failed(f"{errors} uncorrectable ECC {plural(errors, 'error')} since the last reset")
    if subject.gpu.attributes.get("ecc_enabled") is False:
        return Unchecked("ECC is off")
    return Unchecked() if state.uncorrectable_ecc_errors is None else "passed"


def repair_pending(subject: Subject) -> Outcome:
    return _any_set(
        (subject.state.channel_repair_pending, "a memory channel repair is pending"),
        (subject.state.tpc_repair_pending, "a TPC repair is pending"),
    )


def inforom(subject: Subject) -> Outcome:
    if (valid := subject.state.inforom_valid) is None:
        return Unchecked()
    corrupt = Failed("the InfoROM is corrupted", "warning", "inspect", REMEDIES["corrupt_inforom"])
    return "passed" if valid else corrupt
