"""The events of one rank's trace, and the kind of work that each kernel does."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from operator import attrgetter, eq
from typing import Any, Literal, NamedTuple

import msgspec

from gpufacts._profiles.launch import UNSPECIFIED
from gpufacts._trace.reading.recording import RecordedFacts
from gpufacts._trace.reading.serving import batch_of
from gpufacts._trace.reading.stacks import PythonStacks

# What a kernel, a copy or a memset was for.
WorkCategory = Literal[
    "products",
    "attention",
    "convolutions",
    "memory_bound",
    "other_kernels",
    "communication",
    "copies",
]

# The categories whose FLOPs are counted.
WITH_FLOPS: tuple[WorkCategory, ...] = ("products", "attention", "convolutions")

# How the ranges of PyTorch's DataLoader and optimizers begin.
DATA_LOADER, OPTIMIZER, OPTIMIZER_STEP = "enumerate(DataLoader)", "Optimizer.", "Optimizer.step#"
# The name of a replay that Nsight Systems recorded as a whole.
WHOLE_GRAPH = "CUDA graph"
# How the ranges around the code that torch.compile generated begin.
COMPILED_RANGES = ("Torch-Compiled Region", "CompiledFunction", "## Call CompiledFxGraph")

_start, _end = attrgetter("start"), attrgetter("end")
_STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")
# Real programs seldom nest their ranges deeper than this.
_USUAL_DEPTH = 32

# The first match decides.
_CATEGORIES: dict[str, WorkCategory] = {
    # Inductor names a kernel after all that it fused, even the neighbours of a product.
    r"^triton_(poi|red|per|for)_|^triton__?\d+d|reshape_and_cache": "memory_bound",
    r"^(void )?(nccl|rccl|msccl)|nvshmem|deep_ep::|\bep::(internode|intranode)|userbuffers"
    r"|cross_device_reduce|(multimem|shot)_(all_?(reduce|gather)|reduce_?scatter)"
    r"|allreduce_?fusion": "communication",
    r"at::native::(?!.*conv_depthwise).*(elementwise|reduce_kernel)": "memory_bound",
    r"flash|fmha|sdpa|attention|attn|(prefill|decode)with\w+kvcache": "attention",
    r"fprop|dgrad|wgrad|convol|conv[23]d|conv_depthwise|scudnn|winograd|nchwtonhwc"
    r"|nhwctonchw": "convolutions",
    r"gemm|gemv|nvjet|matmul|^bmm_|splitkreduce|marlin|^cijk_|^triton_tem_|fused_moe": "products",
    r"elementwise|reduce_kernel|norm|softmax|catarray|multi_tensor_apply|index|gather|scatter"
    r"|embedding|pool|bn_[fb]w|act_and_mul|nll_loss|dropout|upsample": "memory_bound",
}
_ON_TENSOR_CORES = re.compile(
    r"tf32|tensorop|tensor\d+x|[sd](884|1688|16816)|wmma|dmma|fmha_cutlass\w+_sm80"
)
_ON_ORDINARY_CORES = re.compile(
    r"[sd]gemm|simt|[fd]fma|[sd]cudnn|gemv|gemmk1|gemmSN|dot_kernel|grad_alg|dgrad_engine|winograd"
    r"|fft|depthwise|grouped_direct|_c1_k1_|fmha_cutlass"
)
_FP16_ACCUMULATOR = re.compile(r"h(884|1688|16816)|f16f16_f16f16_f16")
_FEWER_MULTIPLICATIONS = re.compile(r"winograd|fft")
_SPARSE = re.compile(r"sparse|csrm[mv]|spmm|spgemm", re.IGNORECASE)
_ALIGNMENT = re.compile(r"(?:tensorop|wmma).*?_align(\d+)")


class HostRange(msgspec.Struct, gc=False, eq=False):
    """An operator or a named range on one CPU thread."""

    name: str
    start: float
    end: float
    # False for the user's own ranges in a PyTorch trace, whose operators name kernels better.
    is_operator: bool
    # The JSON of its arguments, decoded only if it launched something.
    arguments: msgspec.Raw | None = None
    parent: "HostRange | None" = None


class EnclosingRange:
    """Finds the innermost or outermost range, of one and those around it, that passes a test.

    It remembers its answers, so that the time is linear however deep the ranges nest.
    """

    def __init__(self, test: Callable[[HostRange], bool], *, outermost: bool = False) -> None:
        self._test, self._outermost = test, outermost
        self._found: dict[HostRange | None, HostRange | None] = {None: None}

    def of(self, span: HostRange | None) -> HostRange | None:
        known, unseen = self._found, []
        while span and span not in known:
            unseen.append(span)
            span = span.parent
        found = known[span]
        while unseen:
            span = unseen.pop()
            if not (found and self._outermost) and self._test(span):
                found = span
            known[span] = found
        return found


class CudaCall(msgspec.Struct, gc=False):
    """A call to the CUDA runtime or driver."""

    name: str
    start: float
    end: float
    thread: Hashable

    @property
    def replays_graph(self) -> bool:
        return "GraphLaunch" in self.name


class Message(msgspec.Struct, frozen=True):
    """What PyTorch records of a collective."""

    name: str
    # The larger of the input and the output.
    bytes: int | None = None
    group: str = ""
    group_size: int = 0


class Activity(msgspec.Struct, gc=False):
    """A kernel, a copy or a memset on the GPU."""

    kind: Literal["kernel", "copy", "memset"]
    name: str
    start: float
    duration: float
    # None if it was launched before the recording began.
    launch: CudaCall | None = None
    message: Message | None = None
    # Its grid's size where that tells its work, and otherwise 0.
    blocks: int = 0
    # Set once its operator is known.
    category: WorkCategory = "copies"
    # The JSON of a kernel's arguments, such as its grid and its stream, in a PyTorch trace.
    arguments: msgspec.Raw | None = None
    # Set once the steps are chosen: which of the reported ones launched it, if any did.
    step: int | None = None

    @property
    def end(self) -> float:
        return self.start + self.duration


class HostEvents:
    """What one process did on the CPU.

    One event is inside another if its middle is: older traces round both ends to a microsecond.
    """

    def __init__(
        self,
        ranges: Mapping[Hashable, list[HostRange]],
        calls: Mapping[int, CudaCall],
        recorded: Container[int | None],
    ) -> None:
        """`ranges` are by thread, and `calls` by correlation.

        A correlation is the number that a call shares with the GPU work that it started.
        `recorded` holds those of the GPU work in the trace.
        """
        self.ranges, self.calls = ranges, calls
        # Kernel launches whose kernel the profiler did not record.
        self.lost_launches = _lost_launches(calls, recorded)
        self.starts = {thread: _sort(spans) for thread, spans in ranges.items()}
        self._by_name = {thread: _nest(spans) for thread, spans in ranges.items()}
        self.names = {name for by_name in self._by_name.values() for name in by_name}
        # The N of each ProfilerStep#N, by its name.
        self.profiler_steps = {
            match[0]: int(match[1]) for match in map(_STEP.fullmatch, self.names) if match
        }
        serving = {name for name in self.names if name.startswith(("execute_", "step["))}
        serving = set(filter(batch_of, serving))
        # Every name that marks a step. A serving engine's names repeat, and have no number.
        self.step_numbers = self.profiler_steps | dict.fromkeys(serving, -1)
        # The ranges of the steps in order, and the number of each.
        marks = serving or self.profiler_steps
        self.steps = list(self.all_named(marks))
        self.steps.sort(key=lambda span: (span.start, -span.end))
        self.numbers_of_steps: Sequence[int] = [self.step_numbers[s.name] for s in self.steps]
        if serving:
            self.steps = list(_outermost(self.steps))
            first = min(self.profiler_steps.values(), default=1)
            self.numbers_of_steps = range(first, first + len(self.steps))
        self._by_end: dict[Hashable, list[HostRange]] = {}

    def __del__(self) -> None:
        # Each range would free its parent in turn, and a deep nest would overflow the C stack.
        for span in self.all_ranges():
            span.parent = None

    def all_ranges(self) -> Iterator[HostRange]:
        return chain.from_iterable(self.ranges.values())

    def named(self, names: Container[str], thread: Hashable) -> list[HostRange]:
        """List one thread's ranges that have these names, in order."""
        by_name, spans = self._by_name.get(thread, {}), self.ranges.get(thread, [])
        positions = chain.from_iterable(by_name[name] for name in by_name if name in names)
        return [spans[position] for position in sorted(positions)]

    def all_named(self, names: Container[str]) -> Iterator[HostRange]:
        return chain.from_iterable(self.named(names, thread) for thread in self.ranges)

    def user_names(self) -> set[str]:
        """The names of the ranges that are not operators."""
        return {
            name
            for thread, by_name in self._by_name.items()
            for name, positions in by_name.items()
            if not self.ranges[thread][positions[0]].is_operator
        }

    def innermost(self, thread: Hashable, time: float) -> HostRange | None:
        index = bisect_right(self.starts.get(thread, ()), time)
        span = self.ranges[thread][index - 1] if index else None
        depth = 0
        while span and span.end < time:
            depth += 1
            span = self._last_ended(thread, time) if depth == _USUAL_DEPTH else span.parent
        return span

    def _last_ended(self, thread: Hashable, time: float) -> HostRange:
        """A shortcut out of a deep nest. Of ranges that end together, it gives the outermost."""
        if thread not in self._by_end:
            self._by_end[thread] = sorted(self.ranges[thread], key=_end, reverse=True)[::-1]
        spans = self._by_end[thread]
        return spans[bisect_left(spans, time, key=_end) - 1]

    def around(self, call: CudaCall) -> HostRange | None:
        return self.innermost(call.thread, (call.start + call.end) / 2)


def _outermost(spans: Iterable[HostRange]) -> Iterator[HostRange]:
    """SGLang may mark one step twice, with one range inside the other."""
    outer = None
    for span in spans:
        if outer is None or (span.start + span.end) / 2 > outer.end:
            yield (outer := span)


def _lost_launches(
    calls: Mapping[int, CudaCall], recorded: Container[int | None]
) -> list[CudaCall]:
    """A launch during a CUDA graph's capture runs nothing, so it has no kernel to lose."""
    lost, captures = [], 0
    without_work = (call for correlation, call in calls.items() if correlation not in recorded)
    of_interest = (c for c in without_work if "LaunchKernel" in c.name or "Capture" in c.name)
    for call in sorted(of_interest, key=_start):
        if "BeginCapture" in call.name:
            captures += 1
        elif "EndCapture" in call.name:
            captures = max(captures - 1, 0)
        elif "LaunchKernel" in call.name and not captures:
            lost.append(call)
    return lost


def _sort(spans: list[HostRange]) -> Sequence[float]:
    """Put the ranges in order, and return their starts."""
    spans.sort(key=_start)
    starts = array("d", map(_start, spans))
    if any(map(eq, starts, islice(starts, 1, None))):
        # Of two ranges that start together, the longer is the outer one.
        spans.sort(key=lambda span: (span.start, -span.end))
    return starts


def _nest(spans: list[HostRange]) -> dict[str, Sequence[int]]:
    """Give each range its parent, and return the positions of each name's ranges."""
    by_name: dict[str, array[int]] = defaultdict(partial(array, "l"))
    outer = None
    for position, span in enumerate(spans):
        middle = (span.start + span.end) / 2
        while outer and outer.end <= middle:
            outer = outer.parent
        span.parent, outer = outer, span
        by_name[span.name].append(position)
    return dict(by_name)


class Origin(NamedTuple):
    """What a file states of the process that wrote it."""

    rank: int | None = None
    world_size: int | None = None
    process_id: Hashable = None
    # When the recording began, in seconds since 1970.
    start_s: float | None = None


@dataclass(kw_only=True)
class Timeline:
    """One process's work on one GPU."""

    host: HostEvents
    # In order of start.
    activities: list[Activity]
    # CUDA's ordinal of the GPU.
    device_index: int
    # What the file says of the GPU, keyed by Gpu field names.
    device: Mapping[str, Any]
    is_nvidia: bool = True
    origin: Origin = field(default_factory=Origin)
    # Which of the file's processes this is, from 0.
    process: int = 0
    # Its name, which only Nsight Systems records.
    process_name: str = ""
    # Whether this kind of trace can hold the shapes of operators.
    may_have_shapes: bool = True
    # How many of the file's events had no usable time. Each of its timelines gives the same number.
    skipped_events: int = 0
    # What CUPTI reports as overhead, such as the loading of a module.
    overheads: Sequence[HostRange] = ()
    # The Python frames of each thread, if the trace was recorded with stacks.
    stacks: PythonStacks = field(default_factory=PythonStacks)
    # Set if `gpufacts.record` wrote the file.
    recorded: RecordedFacts | None = None

    def __post_init__(self) -> None:
        self.activities.sort(key=_start)

    @cached_property
    def launches(self) -> dict[Hashable, list[float]]:
        """When each thread made the calls that started the activities."""
        starts = defaultdict(list)
        for activity in self.activities:
            if launch := activity.launch:
                starts[launch.thread].append(launch.start)
        return dict(starts)

    @cached_property
    def kernels(self) -> list[Activity]:
        return [activity for activity in self.activities if activity.kind == "kernel"]


@lru_cache(maxsize=1 << 14)
def category_of(kernel: str) -> WorkCategory:
    # The types of the kernel's parameters name other things, so they are cut off.
    name = kernel.replace("(anonymous namespace)::", "").partition("(")[0][:300].lower()
    matches = (category for pattern, category in _CATEGORIES.items() if re.search(pattern, name))
    return next(matches, "other_kernels")


def unit_of(precision: str, kernels: Iterable[str]) -> str:
    """The key of `Launch.flops` for a product of this precision that ran these kernels."""
    names = " ".join(kernels)
    on_tensor_cores = _ON_TENSOR_CORES.search(names)
    on_ordinary_cores = _ON_ORDINARY_CORES.search(names)
    match precision:
        # PyTorch calls FP32 and TF32 both float, and their roofs are far apart.
        case "fp32" if on_tensor_cores:
            return "tf32"
        case "fp32" if not on_ordinary_cores:
            return UNSPECIFIED
        case "fp64" if on_tensor_cores or not on_ordinary_cores:
            return "tensor_fp64"
        case "fp16" if _FP16_ACCUMULATOR.search(names):
            return "tensor_fp16_acc16"
    return precision


def saves_multiplications(kernels: Iterable[str]) -> bool:
    """Whether a convolution ran as Winograd or an FFT, with fewer FLOPs than its shapes give."""
    return any(map(_FEWER_MULTIPLICATIONS.search, kernels))


def is_sparse(kernels: Iterable[str]) -> bool:
    """Whether a matmul ran in cuSPARSE or the like. Older traces show that in no other way."""
    return any(map(_SPARSE.search, kernels))


def is_fp32_product(kernel: str) -> bool:
    """Whether this is a product or convolution in FP32 that tensor cores would speed up."""
    is_fp32 = re.search(r"sgemm|scudnn|f32f32_f32f32_f32|grad_(alg\d_)?engine<float", kernel)
    return bool(is_fp32) and not re.search(r"half|bfloat|fp16|tf32|tensorop", kernel)


def is_misaligned_product(kernel: str) -> bool:
    """Whether this is a tensor-core kernel that loads less than 16 bytes at a time."""
    alignment = _ALIGNMENT.search(kernel)
    is_16_bit = re.search(r"f16|_h\d+gemm", kernel)
    if not alignment or re.search(r"_d884", kernel):
        return False
    return int(alignment[1]) < (8 if is_16_bit else 4)
