"""Operator calls summed by name and shape, over any number of ranks, as `Launch` records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from gpufacts._catalog.identify import identify
from gpufacts._core.estimate import Accuracy
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import UNSPECIFIED, Launch, Profile, l2_bytes_to_hold, most_l2_bytes
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._trace.operators.arguments import Work
from gpufacts._trace.operators.counting import Count, Uncounted
from gpufacts._trace.operators.linking import OperatorCall
from gpufacts._trace.operators.reuse import reuse_distances
from gpufacts._trace.reading.events import Timeline, WorkCategory

_FASTER_THAN_DRAM = Uncounted(
    "upper_limit", "DRAM cannot deliver its arguments so fast, so they overlap or came from cache"
)
_MAY_SHARE = "its inputs may be one tensor, as in x * x"
_FP32_OR_TF32 = "its kernel's name does not show whether it ran as FP32 or as TF32"
_UNDECLARED = Uncounted("not_recorded", "its annotation gives no bytes")
_FIRST_WITH_TF32 = (8, 0)
# Two GPUs that differ in one of these have different roofs.
_IDENTITY = ("name", "compute_capability", "sm_count")


@dataclass(slots=True, kw_only=True, eq=False)
class OperatorTotal:
    """The calls of one operator on one shape."""

    name: str
    shape: str | None = None
    precision: str | None = None
    category: WorkCategory
    # The key of `Launch.flops`.
    unit: str = UNSPECIFIED
    uncounted: Uncounted | None = None
    is_declared: bool = False
    misaligned_size: int | None = None
    mostly_reads: bool = False
    calls: int = 0
    seconds: float = 0.0
    # The part of `seconds` that was in kernels, and not in copies.
    kernel_seconds: float = 0.0
    flops: float | None = None
    bytes: float | None = None
    # The traffic that it may have beyond `bytes`, as when inputs that look alike are two tensors.
    doubtful_bytes: float = 0.0
    # Whether some call has no lower bound, so that the two above give only an upper bound together.
    lacks_lower_bound: bool = False
    # The least traffic between two uses of a weight or a KV cache that it reads, where known.
    reuse_distance: float | None = None
    # Its seconds by `Place.location`.
    locations: dict[str, float] = field(default_factory=dict)

    @property
    def detail(self) -> str | None:
        """With the name, what sets this total apart from all others."""
        if self.uncounted and self.uncounted.cause == "no_launch":
            return "(no launch)"
        return " ".join(filter(None, (self.shape, self.precision))) or None

    @property
    def location(self) -> str | None:
        """Where most of its time was launched from."""
        return max(self.locations, key=self.locations.__getitem__, default=None)

    def add(self, other: "OperatorTotal") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        self.kernel_seconds += other.kernel_seconds
        self.doubtful_bytes += other.doubtful_bytes
        self.lacks_lower_bound |= other.lacks_lower_bound
        if other.reuse_distance is not None:
            self.add_reuse(other.reuse_distance)
        for location, seconds in other.locations.items():
            self.locations[location] = self.locations.get(location, 0.0) + seconds
        self.uncounted = self.uncounted or other.uncounted
        self.flops = None if self.flops is None or other.flops is None else self.flops + other.flops
        self.bytes = None if self.bytes is None or other.bytes is None else self.bytes + other.bytes
        # Calls that differ in their accumulator alone share the faster one's roof.
        # Its key is the longer: tensor_fp16_acc16.
        self.unit = max(self.unit, other.unit, key=len)

    def add_time(self, call: OperatorCall) -> None:
        self.calls += 1
        self.seconds += (seconds := call.duration)
        # Only a call that the user annotated mixes kernels with copies.
        if call.declared:
            self.kernel_seconds += sum(a.duration for a in call.activities if a.kind == "kernel")
        elif call.activities[0].kind == "kernel":
            self.kernel_seconds += seconds
        if location := call.place.location:
            self.locations[location] = self.locations.get(location, 0.0) + seconds

    def with_work_times(self, factor: int) -> "OperatorTotal":
        return replace(
            self,
            flops=self.flops and self.flops * factor,
            bytes=self.bytes and self.bytes * factor,
            doubtful_bytes=self.doubtful_bytes * factor,
            locations=dict(self.locations),
        )

    def add_reuse(self, distance: float) -> None:
        if self.reuse_distance is None or distance < self.reuse_distance:
            self.reuse_distance = distance

    def launch(self) -> Launch:
        """Describe its average call to the roofline, which hands this total back as `origin`."""
        cause = self.uncounted.cause if self.uncounted else None
        moved, accuracy, spread = self._traffic()
        reason = self.uncounted.reason if self.uncounted else _MAY_SHARE if spread else None
        if not reason and self.precision == "float":
            reason = _FP32_OR_TF32
        return Launch(
            name=self.name,
            detail=self.detail,
            count=self.calls,
            duration_s=self.seconds / self.calls,
            flops={self.unit: self.flops / self.calls} if self.flops else {},
            flops_accuracy="upper_limit" if cause == "upper_limit" and self.flops else "exact",
            has_negligible_flops=not self.flops and (self.flops, moved) != (None, None),
            bytes={} if moved is None else {"dram": moved / self.calls},
            bytes_accuracy=accuracy,
            bytes_spread=spread,
            bytes_source="shapes",
            l2_bytes_to_hold=moved and self.l2_bytes_to_hold(moved),
            has_loose_bounds=True,
            uncounted_reason=reason,
            origin=self,
        )

    def l2_bytes_to_hold(self, total_bytes: float) -> float:
        # A weight stays in L2 only if all that is read before its next use does too.
        held = max(total_bytes / self.calls, self.reuse_distance or 0)
        return l2_bytes_to_hold(held, mostly_reads=self.mostly_reads)

    def _traffic(self) -> tuple[float | None, Accuracy, float | None]:
        is_limit = self.lacks_lower_bound
        if not (self.bytes and self.doubtful_bytes):
            return self.bytes, "upper_limit" if is_limit else "exact", None
        most = self.bytes + self.doubtful_bytes
        if is_limit:
            return most, "upper_limit", None
        return self.bytes, "lower_limit", most / self.bytes


class OperatorTotals:
    """The operators of one timeline or of many, and the GPU that they all ran on."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, str | None], OperatorTotal] = {}
        self.device: Mapping[str, Any] = {}
        # Why no GPU's roofs apply.
        self.no_roofs_reason: str | None = None

    @classmethod
    def of(
        cls, timeline: Timeline, calls: Sequence[OperatorCall], named: Gpu | None = None
    ) -> "OperatorTotals":
        """`named` stands in where the file does not say which GPU it was."""
        totals = cls()
        totals.device = timeline.device
        gpu = identify(timeline.device, source="the profile") if timeline.device else named
        if not timeline.is_nvidia:
            totals.no_roofs_reason, gpu = "the GPU is not NVIDIA's", None
        dram = _Dram(gpu)
        # A model repeats a few calls, so each distinct one is described once.
        alike: dict[object, tuple[OperatorTotal, OperatorTotal]] = {}
        for call in calls:
            count = dram.settled(call)
            if not (known := alike.get(key := (call.name, call.category, count, call.declared))):
                row = _one_call(call, count, gpu)
                known = alike[key] = row, totals._add(row.with_work_times(0))
            row, call.total = known
            row.add_time(call)
        for row, total in alike.values():
            total.add(row.with_work_times(row.calls))
        for index, distance in reuse_distances(calls).items():
            cast(OperatorTotal, calls[index].total).add_reuse(distance)
        for row in totals.rows.values():
            if row.reuse_distance and dram.is_too_slow_for(row):
                # Its speed shows that its calls share a weight, which the shapes could not.
                row.reuse_distance = 0
            if not (row.lacks_lower_bound or row.is_declared) and dram.is_too_slow_for(row):
                row.uncounted, row.lacks_lower_bound = _FASTER_THAN_DRAM, True
        return totals

    def merge(self, other: "OperatorTotals") -> None:
        for row in other.rows.values():
            self._add(row)
        ours, theirs = self.device, other.device
        if any(key in ours and key in theirs and ours[key] != theirs[key] for key in _IDENTITY):
            names = " and ".join(str(device.get("name", "another")) for device in (ours, theirs))
            self.no_roofs_reason = f"the kernels ran on different GPUs ({names})"
        self.device = ours or theirs
        self.no_roofs_reason = self.no_roofs_reason or other.no_roofs_reason

    def kernel_seconds(self) -> float:
        return sum(row.kernel_seconds for row in self.rows.values())

    def counted_fraction(self) -> float | None:
        exact_s = sum(row.kernel_seconds for row in self.rows.values() if not row.uncounted)
        return exact_s / all_s if (all_s := self.kernel_seconds()) else None

    def profile(self, steps: int = 1, *, marks_steps: bool = False) -> Profile:
        return Profile(
            launches=tuple(row.launch() for row in self.rows.values()),
            device={} if self.no_roofs_reason else self.device,
            row_name="operator",
            levels=("dram",),
            steps=steps,
            marks_steps=marks_steps,
            withholds_impossible_shares=True,
        )

    def _add(self, row: OperatorTotal) -> OperatorTotal:
        total = self.rows.setdefault((row.name, row.detail), row)
        if total is not row:
            total.add(row)
        return total


class _Dram:
    """What a GPU's memory cannot do. Shapes do not show which arguments share memory."""

    def __init__(self, gpu: Gpu | None) -> None:
        bandwidths = [member.memory_bandwidth_gbs or 0 for member in gpu.members] if gpu else [0]
        self._bytes_per_s = max(bandwidths) * 1e9 if all(bandwidths) else math.inf
        self._l2_bytes = most_l2_bytes(gpu)

    def rules_out(self, moved: float, seconds: float) -> bool:
        """Whether one call cannot have moved this much, even with all the help that L2 can give.

        At best L2 is full of its inputs at the start, and of its output at the end.
        """
        return seconds > 0 and moved - 2 * self._l2_bytes > self._bytes_per_s * seconds

    def settled(self, call: OperatorCall) -> Count:
        """Narrow a call's count by what it had no time to move."""
        work, unit, uncounted = call.count
        if work and work.in_place_bytes and work.least_bytes:
            work = self._narrowed(work, call.duration)
            uncounted = uncounted if work.upper_limit else None
        if work and work.repeated_bytes and self.rules_out(work.bytes, call.duration):
            work = work.with_one_tensor_twice()
        return call.count if work is call.count.work else Count(work, unit, uncounted)

    def _narrowed(self, work: Work, seconds: float) -> Work:
        """Leave out each buffer that the call had no time to both read and write."""
        least = work.least_bytes
        more = sum(
            size for size in work.in_place_bytes if not self.rules_out(least + size, seconds)
        )
        if not more:
            return work._replace(bytes=least, least_bytes=0, upper_limit=None)
        return work._replace(bytes=min(work.bytes, least + more))

    def is_too_slow_for(self, row: OperatorTotal) -> bool:
        if not row.bytes or row.l2_bytes_to_hold(row.bytes) < self._l2_bytes:
            return False
        return row.bytes > self._bytes_per_s * row.seconds


def _one_call(call: OperatorCall, count: Count, gpu: Gpu | None) -> OperatorTotal:
    """Describe the work of one call, with no time yet."""
    work, unit, uncounted = count
    row = OperatorTotal(name=call.name, category=call.category, uncounted=uncounted)
    if uncounted and uncounted.cause == "upper_limit":
        row.lacks_lower_bound = not (work and work.least_bytes)
    if work:
        row.shape, row.precision, row.bytes = work.shape, work.precision, work.bytes
        row.mostly_reads = work.mostly_reads
        if work.repeated_bytes:
            row.bytes, row.doubtful_bytes = work.bytes - work.repeated_bytes, work.repeated_bytes
        elif work.least_bytes:
            row.bytes, row.doubtful_bytes = work.least_bytes, work.bytes - work.least_bytes
        if work.flops:
            if unit == UNSPECIFIED and _lacks_tf32(gpu):
                unit = "fp32"
            row.flops, row.unit, row.misaligned_size = work.flops, unit, work.misaligned_size
            row.precision = {"tf32": "tf32", UNSPECIFIED: "float"}.get(unit, work.precision)
    elif (declared := call.declared) and not uncounted:
        row.is_declared, row.flops, row.bytes = True, declared.flops, declared.bytes
        row.precision, row.unit = declared.precision, declared.precision or UNSPECIFIED
        counts = {"FLOP": declared.flops, "B": declared.bytes}
        row.shape = ", ".join(f"{count:.3g} {name}" for name, count in counts.items() if count)
        if declared.bytes is None:
            row.uncounted = _UNDECLARED
    return row


def _lacks_tf32(gpu: Gpu | None) -> bool:
    return bool(gpu and gpu.compute_capability and gpu.compute_capability < _FIRST_WITH_TF32)


def total_of(kernel: RooflineKernel) -> OperatorTotal:
    """Return the total that a row of a trace's roofline was made from."""
    return cast(OperatorTotal, kernel.counts.origin)
