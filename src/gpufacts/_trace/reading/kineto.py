"""The Chrome trace JSON that PyTorch's profiler (Kineto) has written since 2021."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from sys import intern
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from gpufacts._core.errors import InputError
from gpufacts._profiles.text.source import Progress
from gpufacts._trace.operators.arguments import element_type
from gpufacts._trace.reading.events import (
    Activity,
    CudaCall,
    HostEvents,
    HostRange,
    Message,
    Origin,
    Timeline,
)
from gpufacts._trace.reading.files import HOW_TO_RECORD, unpacked
from gpufacts._trace.reading.recording import RecordedFacts
from gpufacts._trace.reading.stacks import Moment, PythonStacks

# The capitalised categories are those of 2021.
_OPERATORS = {"cpu_op", "Operator"}
_RANGES = {*_OPERATORS, "user_annotation"}
_CALLS = {"cuda_runtime", "cuda_driver", "Runtime", "xpu_runtime"}
_ACTIVITIES: dict[str, Literal["kernel", "copy", "memset"]] = {
    "kernel": "kernel",
    "Kernel": "kernel",
    "gpu_memcpy": "copy",
    "Memcpy": "copy",
    "gpu_memset": "memset",
    "Memset": "memset",
}
_COUNTER_RANGES = "cuda_profiler_range"
_MICROSECOND = 1e-6
# Events are decoded this many at a time, so that those of no use are never all in memory.
_BATCH = 200
_PROGRESS_STEP = 500 * _BATCH
_Count = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class _Device(Struct, rename="camel"):
    id: int = 0
    name: str = ""
    total_global_mem: _Count = 0
    compute_major: _Count = 0
    compute_minor: _Count = 0
    num_sms: _Count = 0


class _Distributed(Struct):
    rank: int | None = None
    world_size: int | None = None


class _Document(Struct, rename="camel"):
    trace_events: list[Raw] = []
    device_properties: list[_Device] = []
    distributed_info: _Distributed = field(default_factory=_Distributed)
    # Since 2024, times count from this one and not from 1970.
    base_time_nanoseconds: _Count = 0
    gpufacts: RecordedFacts | None = None


class _Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float = math.nan
    dur: float = math.nan
    # What the two ends of a flow share.
    id: int | float | str | None = None
    args: Raw = Raw(b"{}")


class _Link(Struct, gc=False):
    """The arguments of a CUDA call, or of the GPU work that it started."""

    correlation: int | None = None
    device: int | None = None
    collective: str | None = field(default=None, name="Collective name")
    elements_in: _Count = field(default=0, name="In msg nelems")
    elements_out: _Count = field(default=0, name="Out msg nelems")
    dtype: str = ""
    group: str = field(default="", name="Process Group Name")
    group_ranks: str = field(default="", name="Process Group Ranks")
    group_size: int = field(default=0, name="Group size")


class _Grid(Struct):
    grid: tuple[int, int, int] = (0, 0, 0)


# Some versions write numbers as strings, which only lax decoding reads.
_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_link = msgspec.json.Decoder(_Link, strict=False).decode
_decode_grid = msgspec.json.Decoder(_Grid).decode


class _HasCountersError(Exception):
    pass


class _Events:
    """The events of one file, sorted into what the CPU and each GPU did."""

    def __init__(self) -> None:
        self.ranges: dict[Hashable, list[HostRange]] = defaultdict(list)
        self.calls: dict[int, CudaCall] = {}
        # Each GPU's activities, with their correlations.
        self.by_device: dict[int, list[tuple[int | None, Activity]]] = defaultdict(list)
        self.first_us: float | None = None
        self.process_id: Hashable = None
        self.skipped = 0
        # When the profiler stopped.
        self.end = math.inf
        self.overheads: list[HostRange] = []
        self.stacks = PythonStacks()
        # One object for each thread, since many events keep theirs.
        self._threads: dict[Hashable, Hashable] = {}
        # The two ends of each flow from a forward operator to a backward one, by phase and ID.
        self._flow_ends: dict[str, dict[Hashable, Moment]] = {"s": {}, "f": {}}

    def add(self, events: Iterable[_Event]) -> None:
        """Sort a batch. Most of the time that a large file takes is spent in this loop."""
        first_us, inf = self.first_us, math.inf
        pid = tid = thread = None
        for event in events:
            category, is_span = event.cat, event.ph == "X"
            if not (is_span or category == "fwdbwd"):
                continue
            if category == _COUNTER_RANGES:
                raise _HasCountersError
            ts, dur = event.ts, event.dur if is_span else 0.0
            if not (0 <= dur < inf and -inf < ts < inf):
                self.skipped += category in _RANGES or category in _CALLS or category in _ACTIVITIES
                continue
            # Microseconds since 1970 leave a float no room for fractions.
            if first_us is None:
                first_us = self.first_us = ts
            start = (ts - first_us) * _MICROSECOND
            end = start + dur * _MICROSECOND
            if event.tid != tid or event.pid != pid or thread is None:
                pid, tid = event.pid, event.tid
                thread = self._threads.setdefault((pid, tid), (pid, tid))
            if category in _RANGES:
                self.process_id = pid
                span = HostRange(intern(event.name), start, end, category in _OPERATORS, event.args)
                self.ranges[thread].append(span)
            elif category == "python_function":
                # A C function has no file or line to show.
                if not event.name.startswith("<built-in"):
                    frames = self.stacks.frames[thread]
                    frames.starts.append(start)
                    frames.ends.append(end)
                    frames.names.append(intern(event.name))
            elif category in _CALLS:
                if (correlation := _decode_link(event.args).correlation) is not None:
                    self.calls[correlation] = CudaCall(intern(event.name), start, end, thread)
            elif category in _ACTIVITIES:
                self._add_activity(event, start)
            elif category == "overhead":
                self.overheads.append(HostRange(event.name, start, end, is_operator=False))
            elif category == "Trace":
                self.end = end
            elif event.ph in self._flow_ends:
                self._flow_ends[event.ph][event.id] = Moment(thread, start)

    def flows(self) -> Iterator[tuple[Moment, Moment]]:
        for number, backward in self._flow_ends["f"].items():
            forward = self._flow_ends["s"].get(number)
            if forward and forward.time <= backward.time:
                yield forward, backward

    def _add_activity(self, event: _Event, start: float) -> None:
        link = _decode_link(event.args)
        name = intern(event.name)
        activity = Activity(_ACTIVITIES[event.cat], name, start, event.dur * _MICROSECOND)
        activity.arguments = event.args
        if "multi_tensor_apply" in name:
            activity.blocks = _decode_grid(event.args).grid[0]
        if link.collective:
            activity.message = _message(link.collective, link)
        device = link.device
        if device is None:
            device = event.pid if isinstance(event.pid, int) else 0
        # The External id of a kernel is wrong in files from 2022 to 2024; its correlation never is.
        self.by_device[device].append((link.correlation, activity))


def read_kineto(path: str, progress: Progress | None) -> list[Timeline]:
    """One timeline for each GPU that did work."""
    document = _document(path, unpacked(path, progress))
    events = _Events()
    try:
        for batch in _batches(path, document.trace_events, progress):
            events.add(batch)
    except _HasCountersError:
        raise InputError(
            f"{path} was recorded with CUPTI's counters, which replace the kernels' times. "
            "Record it again without experimental_config's profiler_metrics."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} has an event that is not PyTorch's: {error}.") from error
    return _timelines(document, events)


def _document(path: str, data: bytes | bytearray) -> _Document:
    try:
        # Chrome's format also allows the list of events alone.
        document = msgspec.json.decode(data, type=_Document | list[Raw], strict=False)
    except (msgspec.ValidationError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a PyTorch trace: {error}. {HOW_TO_RECORD}") from error
    except msgspec.DecodeError as error:
        raise _invalid_json(path, data, str(error)) from error
    return document if isinstance(document, _Document) else _Document(trace_events=document)


def _invalid_json(path: str, data: bytes | bytearray, problem: str) -> InputError:
    place = re.search(r"\(byte (\d+)\)", problem)
    # A cut in the middle of a number makes that number invalid.
    if not place or int(place[1]) >= len(data.rstrip(b"\0 \r\n")):
        return InputError(
            f"{path} is truncated: it was cut short while it was written or copied. "
            "Copy or record it again."
        )
    byte = int(place[1])
    line = data.count(b"\n", 0, byte) + 1
    near = " ".join(data[max(byte - 50, 0) : byte + 30].decode(errors="replace").split())
    return InputError(
        f"{path} is not valid JSON at line {line:,}, near: {near}\n"
        "Some PyTorch versions write a stray comma, or a name whose quotes, backslashes and "
        "control characters are not escaped. Correct that line, or record again: with a newer "
        "PyTorch, or with with_stack off and no such character in a record_function name."
    )


def _batches(path: str, events: list[Raw], progress: Progress | None) -> Iterator[list[_Event]]:
    """Decode the events in order. This empties their list, whose memory the records then reuse."""
    count = len(events)
    events.reverse()
    for done in range(0, count, _BATCH):
        if progress and not done % _PROGRESS_STEP:
            progress(f"Reading {path}: {done / count:.0%} of {count:,} events")
        batch = events[: -_BATCH - 1 : -1]
        del events[-_BATCH:]
        try:
            decoded = list(map(_decode_event, batch))
        except (UnicodeDecodeError, msgspec.DecodeError):
            # PyTorch has written names that are not UTF-8.
            decoded = [_decode_event(bytes(raw).decode(errors="replace")) for raw in batch]
        yield decoded


def _message(name: str, link: _Link) -> Message:
    type_ = element_type(link.dtype)
    return Message(
        name=name,
        bytes=type_.bytes * max(link.elements_in, link.elements_out) if type_ else None,
        group=f"{link.group} {link.group_ranks}",
        group_size=link.group_size,
    )


def _timelines(document: _Document, events: _Events) -> list[Timeline]:
    recorded = set()
    for correlation, activity in chain.from_iterable(events.by_device.values()):
        activity.launch = None if correlation is None else events.calls.get(correlation)
        recorded.add(correlation)
    host = HostEvents(dict(events.ranges), events.calls, recorded)
    for step in host.steps:
        # A step that is open when the profiler stops lasts until the trace has been processed.
        if step.start < events.end < step.end:
            step.end = events.end
    events.stacks.flows += events.flows()
    origin = Origin(
        rank=document.distributed_info.rank,
        world_size=document.distributed_info.world_size,
        process_id=events.process_id,
        start_s=document.base_time_nanoseconds / 1e9 + (events.first_us or 0) * _MICROSECOND,
    )
    devices = {device.id: device for device in document.device_properties}
    # AMD's and Intel's traces use CUDA's categories and give their GPUs a compute capability.
    is_nvidia = not (
        any(call.name.startswith(("hip", "urEnqueue", "piEnqueue")) for call in host.calls.values())
        or any(re.match("AMD|Intel|gfx", device.name) for device in devices.values())
    )
    return [
        Timeline(
            host=host,
            activities=[activity for _, activity in work],
            device_index=index,
            device=_facts(devices[index]) if index in devices and is_nvidia else {},
            is_nvidia=is_nvidia,
            origin=origin,
            skipped_events=events.skipped,
            overheads=events.overheads,
            stacks=events.stacks,
            recorded=document.gpufacts,
        )
        for index, work in sorted(events.by_device.items())
    ]


def _facts(device: _Device) -> dict[str, Any]:
    facts = {
        "name": device.name,
        "sm_count": device.num_sms,
        "memory_bytes": device.total_global_mem,
    }
    if device.compute_major:
        facts["compute_capability"] = f"{device.compute_major}.{device.compute_minor}"
    return {key: value for key, value in facts.items() if value}
