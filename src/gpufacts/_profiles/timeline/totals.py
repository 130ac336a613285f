"""Operator calls summed by name and shape, over any number of ranks, as `Launch` records."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpufacts._catalog.identify import identify
from gpufacts._core.estimate import Accuracy
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.cached import l2_can_hold, most_l2_bytes
from gpufacts._profiles.launch import UNSPECIFIED, Launch, Profile
from gpufacts._profiles.timeline.counting import Uncounted
from gpufacts._profiles.timeline.events import Timeline, WorkCategory
from gpufacts._profiles.timeline.linking import OperatorCall

_FASTER_THAN_DRAM = Uncounted(
    "upper_limit", "DRAM cannot deliver its arguments so fast, so they overlap or came from cache"
)
_MAY_SHARE = "its inputs may be one tensor, as in x * x"
_UNDECLARED = Uncounted("not_recorded", "its annotation gives no bytes")
_FIRST_WITH_TF32 = (8, 0)
# Two GPUs that differ in one of these have different roofs.
_IDENTITY = ("name", "compute_capability", "sm_count")


@dataclass(slots=True, kw_only=True)
class OperatorTotal:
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
    # The traffic beyond `bytes`, if inputs that look alike are different tensors.
    doubtful_bytes: float = 0.0

    @property
    def detail(self) -> str | None:
        """With the name, what sets this total apart from all others."""
        if self.uncounted and self.uncounted.cause == "no_launch":
            return "(no launch)"
        return " ".join(filter(None, (self.shape, self.precision))) or None

    def add(self, other: "OperatorTotal") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        self.kernel_seconds += other.kernel_seconds
        self.doubtful_bytes += other.doubtful_bytes
        self.uncounted = self.uncounted or other.uncounted
        self.flops = None if self.flops is None or other.flops is None else self.flops + other.flops
        self.bytes = None if self.bytes is None or other.bytes is None else self.bytes + other.bytes
        # Calls that differ in their accumulator alone share the faster one's roof.
        # Its key is the longer: tensor_fp16_acc16.
        self.unit = max(self.unit, other.unit, key=len)

    def launch(self) -> Launch:
        is_limit = self.uncounted is not None and self.uncounted.cause == "upper_limit"
        # Arithmetic that was not counted cannot bound a streaming operator.
        flops = {self.unit if self.flops else "fp32": (self.flops or 0) / self.calls}
        is_counted = self.flops is not None or self.bytes is not None
        moved, accuracy, spread = self._traffic(is_limit=is_limit)
        doubt = _MAY_SHARE if spread else None
        return Launch(
            name=self.name,
            detail=self.detail,
            count=self.calls,
            duration_s=self.seconds / self.calls,
            flops=flops if is_counted else {},
            flops_accuracy="upper_limit" if is_limit and self.flops else "exact",
            bytes={} if moved is None else {"dram": moved / self.calls},
            bytes_accuracy=accuracy,
            bytes_spread=spread,
            bytes_source="shapes",
            mostly_reads=self.mostly_reads,
            uncounted_reason=self.uncounted.reason if self.uncounted else doubt,
        )

    def _traffic(self, *, is_limit: bool) -> tuple[float | None, Accuracy, float | None]:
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
        cls, timeline: Timeline, calls: Iterable[OperatorCall], named: Gpu | None = None
    ) -> "OperatorTotals":
        """`named` stands in where the file does not say which GPU it was."""
        totals = cls()
        totals.device = timeline.device
        gpu = identify(timeline.device, source="the profile") if timeline.device else named
        if not timeline.is_nvidia:
            totals.no_roofs_reason, gpu = "the GPU is not NVIDIA's", None
        dram = _Dram(gpu)
        for call in calls:
            call.row = totals._add(_total_of(call, dram, gpu))
        for row in totals.rows.values():
            if not (row.uncounted or row.is_declared) and dram.is_too_slow_for(row):
                row.uncounted = _FASTER_THAN_DRAM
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

    def profile(self) -> Profile:
        return Profile(
            launches=tuple(row.launch() for row in self.rows.values()),
            device={} if self.no_roofs_reason else self.device,
        )

    def _add(self, row: OperatorTotal) -> tuple[str, str | None]:
        key = row.name, row.detail
        if key in self.rows:
            self.rows[key].add(row)
        else:
            self.rows[key] = row
        return key


class _Dram:
    """What a GPU's memory cannot do. Shapes do not show which arguments share memory."""

    def __init__(self, gpu: Gpu | None) -> None:
        bandwidths = [member.memory_bandwidth_gbs or 0 for member in gpu.members] if gpu else [0]
        self._bytes_per_s = max(bandwidths) * 1e9 if all(bandwidths) else math.inf
        self._gpu, self._l2_bytes = gpu, most_l2_bytes(gpu)

    def rules_out(self, moved: float, seconds: float) -> bool:
        """Whether one call cannot have moved this much, even with all the help that L2 can give.

        At best L2 is full of its inputs at the start, and of its output at the end.
        """
        return seconds > 0 and moved - 2 * self._l2_bytes > self._bytes_per_s * seconds

    def is_too_slow_for(self, row: OperatorTotal) -> bool:
        if not row.bytes or l2_can_hold(row.bytes / row.calls, self._gpu, row.mostly_reads):
            return False
        return row.bytes > self._bytes_per_s * row.seconds


def _total_of(call: OperatorCall, dram: _Dram, gpu: Gpu | None) -> OperatorTotal:
    work, unit, uncounted = call.count
    row = OperatorTotal(name=call.name, category=call.category, uncounted=uncounted, calls=1)
    for activity in call.activities:
        row.seconds += activity.duration
        if activity.kind == "kernel":
            row.kernel_seconds += activity.duration
    if work:
        if work.repeated_bytes and dram.rules_out(work.bytes, row.seconds):
            work = work.with_one_tensor_twice()
        row.shape, row.precision, row.bytes = work.shape, work.precision, work.bytes
        row.mostly_reads = work.mostly_reads
        if work.repeated_bytes:
            row.bytes, row.doubtful_bytes = work.bytes - work.repeated_bytes, work.repeated_bytes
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
