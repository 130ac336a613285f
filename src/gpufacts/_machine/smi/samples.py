"""Splits printed GPUs into samples. Only a UUID proves that two of them are one GPU."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise

from gpufacts._core import attributes
from gpufacts._core.attributes import Query
from gpufacts._core.errors import InputError
from gpufacts._machine.interpret.machine import refuse_too_many
from gpufacts._machine.smi.printed import QUERIES, PrintedGpu
from gpufacts._machine.smi.replies import error_code, is_lost, is_read_by_health
from gpufacts._machine.state import READ_FAILURES, STATE_QUERIES

MOST_SAMPLES_KEPT = 2_000
# nvidia-smi takes milliseconds to ask a GPU.
_WITHIN_A_SAMPLE_S = 0.02
_SHORTEST_LOOP = timedelta(seconds=0.9)
# More rows than this, with nothing to tell them apart, are unlikely to be the GPUs of one machine.
_MOST_ANONYMOUS_GPUS = 16
_NUMBER = re.compile(r"(-?\d{1,18}(?:\.\d+)?)(?: ?[A-Za-z%]+)?")
# No rule has a limit for these, so only a failure to read them matters.
_UNLIMITED = {*STATE_QUERIES["fan_speed_percent"].smi, *STATE_QUERIES["power_draw_mw"].smi}
# Of the forms that can stand beside a fuller one, only the table shows a GPU's state.
_IN_THE_TABLE = (STATE_QUERIES["temperature_c"], STATE_QUERIES["uncorrectable_ecc_errors"])

Sample = list[PrintedGpu]


def samples_of(gpus: Sequence[PrintedGpu], name: str) -> list[Sample]:
    """Return the samples that can change a verdict, oldest first. `gpus` are of one form."""
    if not any(map(_marks, gpus)):
        _require_one_sample(gpus, name)
        return [list(gpus)]
    samples = _split(gpus)
    if len(samples) > 1 and all(sample[0].time for sample in samples):
        # A spreadsheet may have sorted the rows by GPU, or the newest first.
        if len({len(sample) for sample in samples}) > 1:
            samples = min(samples, _split(sorted(gpus, key=_time)), key=len)
        samples.sort(key=lambda sample: _time(sample[0]))
    refuse_too_many(max(map(len, samples)))
    samples = _with_sections_joined(samples)
    _require_one_machine(samples, name)
    if len(samples) > 1:
        _mark_a_cut_end(*samples[-2:])
        samples = _that_matter(samples, name)
        _link_to_first(samples)
    return samples


def _time(gpu: PrintedGpu) -> datetime:
    return gpu.time or datetime.min


def _is_csv(gpu: PrintedGpu) -> bool:
    """All the rows of a CSV answer one query, even where a cell is empty."""
    return "run" in gpu.values


def _marks(gpu: PrintedGpu) -> set[str | int | None]:
    """No two GPUs of one sample share any of these."""
    return {gpu.uuid, gpu.address, gpu.index} - {None}


def _split(gpus: Sequence[PrintedGpu]) -> list[Sample]:
    samples: list[Sample] = []
    seen: set[object] = set()
    last_index = None
    for gpu in gpus:
        index = gpu.index
        marks = {gpu.uuid, gpu.address, index}
        if not samples or not seen.isdisjoint(marks):
            is_new = True
        elif index is None or last_index is None:
            is_new = samples[-1][-1].values.get("run") != gpu.values.get("run")
        else:
            # A GPU that was missing from one sample can be back in the next.
            is_new = index < last_index and _time(gpu) - _time(samples[-1][-1]) >= _SHORTEST_LOOP
        if is_new:
            samples.append([])
            seen = set()
        samples[-1].append(gpu)
        seen |= marks
        seen.discard(None)
        last_index = index
    return samples


def _with_sections_joined(samples: list[Sample]) -> list[Sample]:
    """Runs that ask for different things, such as `-q -d ECC` and `-q -d POWER`, are one sample."""
    if _is_csv(samples[0][0]):
        return samples
    joined = samples[:1]
    for sample in samples[1:]:
        pairs = []
        for gpu in sample:
            before = next((one for one in joined[-1] if _is_same(gpu, one)), None)
            if not (before and _adds_to(before, gpu)):
                joined.append(sample)
                break
            pairs.append((before, gpu))
        else:
            for before, gpu in pairs:
                _fill_in(before, gpu)
    return joined


def _adds_to(before: PrintedGpu, gpu: PrintedGpu) -> bool:
    """Whether the two hold different values, and agree wherever both have one."""
    first, second = before.values, gpu.values
    if first.keys() == second.keys() and (before.nvlinks is None) == (gpu.nvlinks is None):
        # Each option of `nvidia-smi nvlink` repeats the GPU's line, whose UUID may be masked.
        is_heading = first.keys() == {"index", "name", "uuid"}
        return is_heading and first == second and before.nvlinks == gpu.nvlinks
    shared = (first.keys() & second.keys()) - {"timestamp"}
    links_agree = None in (before.nvlinks, gpu.nvlinks) or before.nvlinks == gpu.nvlinks
    return links_agree and all(first[key] == second[key] for key in shared)


def _take_parts(gpu: PrintedGpu, other: PrintedGpu) -> None:
    gpu.slices = gpu.slices or other.slices
    gpu.nvlinks = other.nvlinks if gpu.nvlinks is None else gpu.nvlinks


def _require_one_machine(samples: Sequence[Sample], name: str) -> None:
    known: set[str] = set()
    # A GPU that is lost cannot give its UUID, and such a sample is a fault whoever's it is.
    answered = [sample for sample in samples if not all(map(is_lost, sample))]
    for sample in answered if len(answered) > 1 else ():
        if not (uuids := {*filter(None, (gpu.uuid for gpu in sample))}):
            place = sample[0].address or sample[0].values.get("index", "")
            raise InputError(
                f"{name} lists GPU {place} more than once with no UUID, so it may hold samples of "
                "one machine or several machines. For samples, save `nvidia-smi -q`, or add uuid "
                "to --query-gpu. For machines, save a file for each, or add a column named host."
            )
        if known and not known & uuids:
            raise _several_machines(name)
        known |= uuids


def _link_to_first(samples: Sequence[Sample]) -> None:
    """Give the last sample the first one's counters, and whatever only earlier runs asked for."""
    last = {gpu.uuid: gpu for gpu in samples[-1] if gpu.uuid}
    for sample in reversed(samples[:-1]):
        for before in sample:
            if gpu := last.get(before.uuid or ""):
                gpu.first = before
                if not _is_csv(gpu):
                    gpu.values = before.values | gpu.values
                    _take_parts(gpu, before)


def _mark_a_cut_end(before: Sample, last: Sample) -> None:
    """Ctrl-C or `head` can end a loop's CSV between two rows of a sample."""
    run = last[0].values.get("run")
    is_start = [gpu.uuid for gpu in last] == [gpu.uuid for gpu in before[: len(last)]]
    if len(last) < len(before) and is_start and run and run == before[0].values.get("run"):
        last[0].gap = (
            f"The last sample has {len(last)} of {len(before)} GPUs: either the output is cut "
            "short, or a GPU has vanished."
        )


def _that_matter(samples: list[Sample], name: str) -> list[Sample]:
    """Keep the last sample, and each that first shows a state, or has a reading's extreme."""
    seen: dict[str | None, set[tuple[str, str]]] = {}
    firsts: dict[object, int] = {}
    extremes: dict[object, tuple[float, int]] = {}
    for position, sample in enumerate(samples):
        uuids = tuple(gpu.uuid for gpu in sample)
        firsts.setdefault(uuids, position)
        for uuid, gpu in zip(uuids, sample, strict=True):
            if gpu.nvlinks is not None:
                firsts.setdefault((uuid, *gpu.nvlinks.items()), position)
            readings = seen.setdefault(uuid, set())
            for path, text in gpu.values.items() - readings:
                if path in _UNLIMITED and text[:1].isdigit():
                    continue
                if not is_read_by_health(path, text):
                    continue
                readings.add((path, text))
                if (number := _number(text)) is None:
                    firsts.setdefault((uuid, path, text), position)
                    continue
                for sign in (1, -1):
                    key, extreme = (uuid, path, sign), (sign * number, position)
                    extremes[key] = max(extremes.get(key, extreme), extreme)
    kept = {len(samples) - 1, *firsts.values(), *(position for _, position in extremes.values())}
    if len(kept) > MOST_SAMPLES_KEPT:
        raise InputError(
            f"{name} has over {MOST_SAMPLES_KEPT:,} samples that differ in their health, the limit."
        )
    return [samples[position] for position in sorted(kept)]


@lru_cache(maxsize=1024)
def _number(text: str) -> float | None:
    return float(match[1]) if (match := _NUMBER.fullmatch(text.replace(",", "."))) else None


def merge_forms(forms: Sequence[Sample], name: str) -> Sample:
    """One log can list its GPUs in several forms. The first is the fullest."""
    merged: Sample = []
    for form in forms:
        known = list(merged)
        for gpu in form:
            verdicts = [_is_same(gpu, other) for other in known]
            if True in verdicts:
                _fill_in(known[verdicts.index(True)], gpu)
            elif None not in verdicts:
                if any(_marks(gpu) & _marks(other) for other in known):
                    raise _several_machines(name)
                merged.append(gpu)
    counts = (gpu.values.get("attached_gpus") or gpu.values.get("count", "") for gpu in merged)
    attached = [int(count) for count in counts if count.isdecimal() and len(count) < 5]
    drivers = {gpu.values.get("driver_version") for form in forms for gpu in form} - {None}
    if len(drivers) > 1 or (attached and len(merged) > max(attached)):
        raise _several_machines(name)
    if attached and len(merged) < max(attached):
        merged[0].gap = f"The output lists {len(merged)} of {max(attached)} attached GPUs."
    return merged


def _is_same(gpu: PrintedGpu, other: PrintedGpu) -> bool | None:
    """None if nothing tells."""
    pairs = ((gpu.uuid, other.uuid), (gpu.address, other.address), (gpu.index, other.index))
    agreed = [first == second for first, second in pairs if None not in (first, second)]
    return agreed[0] if agreed else None


def _fill_in(gpu: PrintedGpu, other: PrintedGpu) -> None:
    if gpu.values.get("name", "").endswith("...") and other.text_of(attributes.NAME):
        del gpu.values["name"]
    values = dict(other.values)
    # Each form has its own key for a value. The fuller form's counts, unless it would hide a fault.
    for query in QUERIES:
        if own := gpu.text_of(query):
            outranked = gpu.values if _is_worse(query, other.text_of(query), own) else values
            for path in query.smi:
                outranked.pop(path, None)
    gpu.values = values | gpu.values
    _take_parts(gpu, other)


def _is_worse(query: Query, text: str, other: str) -> bool:
    if query not in _IN_THE_TABLE:
        return False
    return error_code(text) in READ_FAILURES or (_number(text) or 0) > (_number(other) or 0)


def _several_machines(name: str) -> InputError:
    return InputError(
        f"{name} holds several machines, and does not name them. Save a file for each, or give a "
        "CSV a column named host."
    )


def _require_one_sample(gpus: Sequence[PrintedGpu], name: str) -> None:
    """Rows with no index, address or UUID may be GPUs, samples or hosts."""
    if len(gpus) > _MOST_ANONYMOUS_GPUS or not _is_one_sample(gpus):
        raise InputError(
            f"The {len(gpus):,} rows of {name} may be different GPUs or repeated samples. Add uuid "
            "to the columns of --query-gpu, and keep the header."
        )


def _is_one_sample(gpus: Sequence[PrintedGpu]) -> bool:
    if gpus[-1].values.get("run", "0") != "0":
        return False
    if any(gpu.time for gpu in gpus):
        gaps = (_time(gpu) - _time(before) for before, gpu in pairwise(gpus))
        return all(0 <= gap.total_seconds() <= _WITHIN_A_SAMPLE_S for gap in gaps)
    if gpus[-1].values.get("count") == str(len(gpus)):
        return True
    marks = [(gpu.text_of(attributes.NAME), gpu.values.get("serial")) for gpu in gpus]
    repeats = any(marks[period:] == marks[:-period] for period in range(1, len(gpus)))
    # Nobody samples what cannot change, such as the name and the total memory.
    return not (repeats and any(gpu.has_changing_values for gpu in gpus))
