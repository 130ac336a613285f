"""The result of a roofline analysis: roofs, and kernels judged against them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpufacts._core.estimate import Estimate, ratio
from gpufacts._core.files import StrPath
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.result import Result, views_in
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.roofs import GpuRoofs, Roof, RooflineMode


@dataclass(frozen=True, kw_only=True)
class RunTotals:
    """The sums over every kernel that passed the filters, whether or not `top` kept it."""

    # How many distinct kernels there are.
    kernels: int = 0
    # How many times they ran in all.
    launches: float = 0
    # Their time; None where some kernel has none.
    duration_s: float | None = None
    # The time that reaching the roofs would save.
    saving_s: Estimate | None = None
    # The time that the work would take at the roofs.
    least_time_s: Estimate | None = None
    # The time in the kernels that have a full verdict.
    judged_s: float = 0.0
    # The time in each NVTX range, those inside it included, longest first.
    nvtx_ranges_s: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A run beside its baseline. Each kernel's own counterpart is `RooflineKernel.before`."""

    # The baseline's file name, or "before".
    before_name: str
    # This run's file name, or "after".
    after_name: str
    # The time of the baseline's kernels that passed the filters.
    before_s: float | None
    # The same for this run.
    after_s: float | None
    # The GPU that the baseline was judged by.
    before_gpu: Gpu | None
    # The baseline's kernels that nothing in this run matches.
    only_before: tuple[RooflineKernel, ...]
    # How many steps `before_s` and `after_s` cover, where the runs are traces.
    before_steps: int = 1
    after_steps: int = 1
    # The length of a typical step with its idle time, where the runs are traces.
    before_step_s: float | None = None
    after_step_s: float | None = None
    # By an operator's name, how much its time varies from step to step, as a share of that time.
    spreads: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def speedup(self) -> float | None:
        """The baseline's time over this run's. Traces are compared step for step."""
        return ratio(self.before_s, self.after_s, self.after_steps / self.before_steps)

    @property
    def slowdown(self) -> float | None:
        """How much longer this run takes: 0.05 is 5% longer. For traces it is that of a step."""
        speedup = ratio(self.before_step_s, self.after_step_s) or self.speedup
        return 1 / speedup - 1 if speedup else None


@dataclass(frozen=True, kw_only=True, repr=False)
class Roofline(Result):
    """Kernels against a GPU's roofs, or the roofs alone.

    Its figures are totals. For a trace, its text, picture and page show one step of one rank.
    """

    _views = views_in(
        "gpufacts._roofline.views",
        text="terminal:roofline_text",
        data="data:roofline_dict",
        picture="picture:roofline_picture",
        html="page:roofline_page",
        csv="data:roofline_csv",
        json="data:roofline_json",
    )

    # Whether work is counted in FLOPs or in warp instructions.
    mode: RooflineMode
    # One entry, except for the roofs of several GPUs alone.
    gpus: tuple[GpuRoofs, ...]
    # In order of rank; launches that are not summed stay in file order.
    kernels: tuple[RooflineKernel, ...] = ()
    # The sums over the whole run.
    totals: RunTotals = RunTotals()
    # How many of the longest kernels were asked for.
    top: int | None = None
    # In a projection onto another GPU, the name of the one that the kernels ran on.
    what_if_from: str | None = None
    # The run beside its baseline, if it has one.
    comparison: Comparison | None = None
    # Why a baseline's times do not compare with this run's, as a sentence.
    why_not_comparable: str | None = None
    # What a reader must know to trust the result.
    warnings: tuple[str, ...] = ()
    # How counters, clocks and roofs were handled.
    method_notes: tuple[str, ...] = ()
    # The metrics that the profile lacks.
    missing: tuple[str, ...] = ()
    # The ncu or nvprof command that collects them.
    collect_command: str | None = None
    # Whether that command's file goes beside the profile, rather than in its place.
    collects_the_rest: bool = False
    # What a row is. A trace's "operator" may launch several kernels.
    row_name: str = "kernel"
    # What to divide a total by for one step of one rank.
    steps: int = 1
    # Whether the input marks its steps. If not, a "step" is the whole of it.
    marks_steps: bool = False
    # The files that it was read from.
    sources: tuple[str, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        names = ", ".join(entry.gpu.name if entry.gpu else "GPU not named" for entry in self.gpus)
        return f"Roofline({names!r:.80}, mode={self.mode!r}, {len(self.kernels):,} kernels)"

    @property
    def gpu(self) -> Gpu | None:
        """The GPU whose roofs these are."""
        return self.gpus[0].gpu

    @property
    def roofs(self) -> Mapping[str, Roof]:
        """The roofs that matter to these kernels, each at the highest clock of one that used it."""
        return self.gpus[0].roofs

    @property
    def ranked(self) -> list[RooflineKernel]:
        """The kernels in order of rank."""
        return sorted(self.kernels, key=lambda kernel: kernel.rank)

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings, and then the notes on method."""
        return self.warnings + self.method_notes

    @property
    def lists_launches(self) -> bool:
        """Whether each row is one launch, and not the sum of a kernel's launches."""
        return bool(self.kernels) and self.kernels[0].launch_index is not None

    @property
    def compared(self) -> bool:
        """Whether there is a baseline."""
        return self.comparison is not None

    @property
    def only_before(self) -> tuple[RooflineKernel, ...]:
        """The baseline's kernels that nothing in this run matches."""
        return self.comparison.only_before if self.comparison else ()

    def text(self, *, details: bool = False) -> str:
        """One screen; with `details`, every kernel, the memory levels, the roofs and all notes."""
        return str(self._view("text", details=details))

    def save(self, path: StrPath, *, levels: Sequence[str] = LEVELS) -> None:
        """Write a picture, a page, CSV or JSON. `levels` are the memory levels to draw."""
        self._save(path, levels=levels)

    def _inputs(self) -> Iterable[object]:
        return self.sources
