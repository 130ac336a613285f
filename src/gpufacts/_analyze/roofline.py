"""Rooflines from files, launch records or a plain table."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from gpufacts._core.errors import InputError
from gpufacts._core.estimate import Accuracy
from gpufacts._core.files import StrPath
from gpufacts._core.gpu import Gpu
from gpufacts._core.peaks import as_number, precision_name
from gpufacts._profiles.launch import LEVELS, BytesSource, Launch, Profile
from gpufacts._render.text import duration
from gpufacts._resolve.find import GpuSpec, find_gpu, find_gpus, is_capability
from gpufacts._roofline.analysis import analyse, roofs_alone
from gpufacts._roofline.notes import RUNS_DO_NOT_COMPARE
from gpufacts._roofline.result import Roofline
from gpufacts._roofline.roofs import RoofChoice, RooflineMode

if TYPE_CHECKING:
    from gpufacts._trace.run import TracedRun

_ACCURACIES, _BYTES_SOURCES = get_args(Accuracy), get_args(BytesSource)
# One run: a file or several, `Launch` records, or rows with name, flops, bytes and seconds, which
# may be a data frame.
RooflineSource = (
    StrPath
    | Profile
    | Launch
    | Mapping[str, Any]
    | Iterable[StrPath]
    | Iterable[Launch]
    | Iterable[Mapping[str, Any]]
)


def roofline(
    source: RooflineSource | None = None,
    *,
    gpu: GpuSpec | Sequence[GpuSpec] = None,
    mode: RooflineMode | None = None,
    per_launch: bool = False,
    kernel: str | Sequence[str] = (),
    nvtx: str | Sequence[str] = (),
    top: int | None = None,
    baseline: RooflineSource | None = None,
    precision: object = None,
    roofs: RoofChoice = "best",
    progress: Callable[[str], None] | None = None,
) -> Roofline:
    """Judge kernels against a GPU's roofs. With no `source`, give the roofs alone.

    Args:
        source: One run. It is the output of Nsight Compute or nvprof, a PyTorch trace, `Launch`
            records, or mappings or a data frame with name, flops, bytes and seconds.
        gpu: The GPU whose roofs apply; by default the one that the files name, or with no source
            this machine's. Another GPU than the files' gives a projection onto it. With no
            source, it may be a list.
        mode: "flop" or "instruction". The default is "flop", unless the profile suits only the
            instruction roofline.
        per_launch: List each launch instead of summing the launches of a kernel.
        kernel: Keep the kernels whose names contain this text, or else match it as a regular
            expression.
        nvtx: Keep the launches inside NVTX ranges that match in the same way.
        top: Keep this many of the longest kernels.
        baseline: An earlier run to compare with, in any form that `source` takes.
        precision: The precision of FLOPs that are given without one, such as "bf16".
        roofs: "best" (measured, else the profile's, else theoretical), "theoretical" or
            "published".
        progress: Called with a line of text as the files are read.

    Raises:
        InputError: A file cannot be read, an option is invalid, or the filters match no kernel.
        UnknownGpuError: `gpu` names no known GPU.
        UnknownFigureError: The roofs alone were asked for, and none is known for this GPU.

    Example:
        >>> import gpufacts
        >>> row = {"name": "matmul", "flops": 2e12, "bytes": 1e9, "seconds": 3.1e-3}
        >>> result = gpufacts.roofline([row], gpu="H100-SXM", precision="bf16")
        >>> round(result.kernels[0].fraction_of_roof, 2)
        0.65
    """
    _check_choice("mode", mode or "flop", get_args(RooflineMode))
    _check_choice("roofs", roofs, get_args(RoofChoice))
    if top is not None and not (isinstance(top, int) and top >= 1):
        raise InputError(f"top is a count of 1 or more, not {top!r}.")
    precision = None if precision is None else precision_name(precision)
    several = (
        [gpu]
        if is_capability(gpu) or isinstance(gpu, str) or not isinstance(gpu, Sequence)
        else gpu
    )
    specs = [spec for spec in several if spec is not None]
    if source is None:
        if baseline is not None or kernel or nvtx or top or per_launch:
            raise InputError("Comparing, filtering and listing launches need a profile. Name one.")
        return roofs_alone(_products(specs, roofs), mode or "flop", precision, roofs, _paths(specs))
    if len(specs) > 1:
        raise InputError("A profile is judged against one GPU. Name one, or give no profile.")

    named = find_gpu(specs[0]) if specs else None
    now = _items(source)
    earlier = [] if baseline is None else _items(baseline)
    judge = partial(
        analyse,
        gpu=named,
        mode=mode,
        per_launch=per_launch,
        kernel=_patterns("kernel", kernel),
        nvtx=_patterns("nvtx", nvtx),
        top=top,
        precision=precision,
        roofs=roofs,
        names=_run_names(_paths(earlier), _paths(now)),
        inputs=_paths([*now, *earlier, *specs]),
    )
    run = _read(now, named, progress, per_launch)
    if not earlier:
        return judge(_profile_of(run))
    before = _read(earlier, named, progress, per_launch)
    if isinstance(run, Profile) or isinstance(before, Profile):
        profile, old = _profile_of(run), _profile_of(before)
        result = judge(profile, baseline=old)
        if not result.comparison:
            return replace(result, why_not_comparable=RUNS_DO_NOT_COMPARE)
        if profile.row_name != old.row_name:
            return replace(result, why_not_comparable="Only one of the two runs is a trace.")
        if result.totals.kernels == len(result.kernels) and not any(
            k.before for k in result.kernels
        ):
            return replace(result, why_not_comparable="The two runs have no kernel in common.")
        return result

    from gpufacts._trace.comparison import comparable_profiles, why_not_comparable, with_steps

    if why_not := why_not_comparable(run, before):
        result = judge(_profile_of(run))
        return replace(result, warnings=(*result.warnings, why_not), why_not_comparable=why_not)
    profile, old, note = comparable_profiles(run, before)
    result = judge(
        replace(profile, notes=(*run.notes, *filter(None, [note]))),
        baseline=replace(old, notes=tuple(before.notes)),
    )
    # A filter asks about some operators, and not about the whole step.
    if kernel or nvtx:
        return with_steps(result, run, before, whole_step=False)
    subject = "a step" if run.step_count else "the trace"
    on_idle_time = (
        f"These are the kernels' times. With idle time, {subject} "
        f"took {duration(before.step_s)} in the baseline and now takes {duration(run.step_s)}."
    )
    return with_steps(replace(result, warnings=(on_idle_time, *result.warnings)), run, before)


def _profile_of(run: "Profile | TracedRun") -> Profile:
    return run if isinstance(run, Profile) else replace(run.profile(), notes=tuple(run.notes))


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. Use one of {', '.join(choices)}.")


def _patterns(name: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
    patterns = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if given is not None and not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"{name} is a text or a list of texts, not {given!r:.60}.")
    return tuple(filter(None, patterns))


def _products(specs: Sequence[GpuSpec], roofs: RoofChoice) -> list[Gpu]:
    """Each product that the names cover, once. Published ceilings are the same for them all."""
    products: dict[object, Gpu] = {}
    for spec in specs or [None]:
        for gpu in find_gpus(spec):
            for product in (gpu,) if roofs == "published" else gpu.members:
                products.setdefault((product.name, tuple(product.measurements.items())), product)
    return list(products.values())


def _items(source: RooflineSource) -> list[Any]:
    """The paths, launches or rows of a source."""
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        # Iterating a data frame gives its headings, which would pass for file names.
        frame: Any = source
        has_named_index = getattr(getattr(frame, "index", None), "name", None) is not None
        source = (frame.reset_index() if has_named_index else frame).to_dict("records")
    is_single = isinstance(source, str | os.PathLike | Mapping) or not isinstance(source, Iterable)
    items: list[Any] = [source] if is_single else list(source)  # type: ignore[arg-type]
    if not items:
        raise InputError("There are no launches to analyze. For the roofs alone, give no source.")
    return items


def _paths(items: Iterable[object]) -> list[str]:
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]


def _run_names(before: Sequence[str], after: Sequence[str]) -> tuple[str, str]:
    """The runs' first files, with their folders only where the names are alike."""
    old = before[0] if before else "before"
    new = after[0] if after else "after"
    short = os.path.basename(os.path.normpath(old)), os.path.basename(os.path.normpath(new))
    return short if short[0] != short[1] else (old, new)


def _read(
    items: list[Any], gpu: Gpu | None, progress: Callable[[str], None] | None, per_launch: bool
) -> "Profile | TracedRun":
    if len(items) == 1 and isinstance(items[0], Profile):
        return items[0]
    if len(_paths(items)) == len(items):
        # The readers add half to the start-up time, which figures typed by hand need not pay.
        from gpufacts._profiles.read import read_profile
        from gpufacts._trace.reading.files import trace_format

        if any(os.path.isdir(path) or trace_format(path) for path in items):
            from gpufacts._trace.run import run_for_roofline

            return run_for_roofline(items, gpu, progress)
        return read_profile(items, progress=progress, average=not per_launch)
    if all(isinstance(item, Launch) for item in items):
        return Profile(launches=tuple(map(_checked, items)))
    from gpufacts._profiles.table.rows import launches_from_rows

    return launches_from_rows(items)


def _checked(launch: Launch) -> Launch:
    figures = (launch.duration_s or 0, *launch.flops.values(), *launch.bytes.values())
    if not launch.count >= 1 or not all(0 <= as_number(figure) < math.inf for figure in figures):
        raise InputError(
            f"Launch {launch.name!r} needs a count of 1 or more, and a time, FLOPs and bytes "
            "that are finite and not negative. Leave out what is unknown."
        )
    for level in launch.bytes:
        _check_choice("level", level, LEVELS)
    _check_choice("accuracy", launch.flops_accuracy, _ACCURACIES)
    _check_choice("accuracy", launch.bytes_accuracy, _ACCURACIES)
    _check_choice("bytes_source", launch.bytes_source, _BYTES_SOURCES)
    return launch
