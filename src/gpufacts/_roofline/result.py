"""The result of a roofline analysis: roofs, and kernels judged against them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gpufacts._core.estimate import Estimate, ratio
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import LEVELS
from gpufacts._render.result import Result
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.roofs import GpuRoofs, Roof, RooflineMode


@dataclass(frozen=True, kw_only=True)
class RunTotals:
    """The sums over every kernel that passed the filters, whether or not `top` kept it."""

    # How many distinct kernels there are.
    kernels: int = 0
    # How many times they ran in all.
    launches: int = 0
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

    @property
    def speedup(self) -> float | None:
        """The baseline's time over this run's."""
        return ratio(self.before_s, self.after_s)


@dataclass(frozen=True, kw_only=True, repr=False)
class Roofline(Result):
    """Kernels against a GPU's roofs, or the roofs alone.

    `save` writes a picture, a page, CSV or JSON; `levels=` limits the memory levels drawn.
    """

    formats: ClassVar[tuple[str, ...]] = ("png", "svg", "pdf", "html", "csv", "json")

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
    # The files that it was read from.
    sources: tuple[str, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        names = ", ".join(entry.gpu.name if entry.gpu else "GPU not named" for entry in self.gpus)
        return f"Roofline({names!r:.80}, mode={self.mode!r}, {len(self.kernels):,} kernels)"

    def __str__(self) -> str:
        return self.text()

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
    def compared(self) -> bool:
        """Whether there is a baseline."""
        return self.comparison is not None

    @property
    def only_before(self) -> tuple[RooflineKernel, ...]:
        """The baseline's kernels that nothing in this run matches."""
        return self.comparison.only_before if self.comparison else ()

    def text(self, *, details: bool = False) -> str:
        """One screen; with `details`, every kernel, the memory levels, the roofs and all notes."""
        from gpufacts._roofline.views.terminal import roofline_text

        return roofline_text(self, details=details)

    def to_dict(self) -> dict[str, Any]:
        """What `gpufacts roofline --json` prints."""
        from gpufacts._roofline.views.data import roofline_dict

        return roofline_dict(self)

    def _content(self, form: str, levels: Sequence[str] = LEVELS) -> str | bytes | Iterable[str]:
        if form in ("csv", "json"):
            from gpufacts._roofline.views.data import roofline_csv, roofline_json

            return roofline_csv(self) if form == "csv" else roofline_json(self)
        if form == "html":
            from gpufacts._roofline.views.page import roofline_page

            return roofline_page(self, levels)
        from gpufacts._roofline.views.picture import roofline_picture

        return roofline_picture(self, form, levels)

    def _inputs(self) -> Iterable[object]:
        return self.sources
