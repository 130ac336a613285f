"""Builds a roofline: chooses the GPU and the kernels, and judges each."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufacts._catalog.identify import identify
from gpufacts._core.errors import InputError, UnknownFigureError
from gpufacts._core.gpu import Gpu
from gpufacts._profiles.launch import Launch, Profile
from gpufacts._render.kernel_names import short_names
from gpufacts._roofline import notes
from gpufacts._roofline.kernel import RooflineKernel
from gpufacts._roofline.notes import missing_metrics
from gpufacts._roofline.relevant_roofs import absent_and_needed, roofs_of, usual_roofs
from gpufacts._roofline.result import Comparison, Roofline, RunTotals
from gpufacts._roofline.roofs import GpuRoofs, RoofChoice, RoofFinder, RooflineMode
from gpufacts._roofline.run import JudgedRun
from gpufacts._roofline.totals import pair_up

_LISTED, _LISTED_WIDTH = 8, 76
_NAME_BREAK = re.compile(r"\.\.|(?=[<,])|>")


class GpuChoice(NamedTuple):
    # The GPU whose roofs apply.
    gpu: Gpu | None
    # The GPU that the kernels ran on, where that is another one.
    projected_from: Gpu | None = None


def choose_gpu(profile: Profile, named: Gpu | None) -> GpuChoice:
    """Naming a GPU that contradicts the files asks for a projection onto it."""
    profiled = identify(profile.device, source="the profile") if profile.device else None
    if profiled is None or named is None:
        return GpuChoice(named or profiled)
    fitting = [gpu for gpu in named.members if _may_be_the_same(profiled, gpu)]
    if not fitting:
        return GpuChoice(named, projected_from=profiled)
    # The profile's own description of the GPU is preferred, unless the named one has measurements.
    if profiled.product and not named.measurements:
        return GpuChoice(profiled)
    return GpuChoice(fitting[0] if len(fitting) == 1 else named)


def choose_baseline_gpu(baseline: Profile, later: GpuChoice) -> GpuChoice:
    """The baseline shares the later run's GPU, unless its files say that it ran on another."""
    if later.projected_from:
        return later
    choice = choose_gpu(baseline, later.gpu)
    return GpuChoice(choice.projected_from) if choice.projected_from else choice


def _may_be_the_same(profiled: Gpu, other: Gpu) -> bool:
    for field in ("compute_capability", "sm_count", "mig_profile"):
        ours, theirs = getattr(profiled, field), getattr(other, field)
        if ours and theirs and ours != theirs:
            return False
    products = {gpu.product for gpu in profiled.members if gpu.product}
    return not products or other.product is None or other.product in products


def select(launches: Sequence[Launch], kernels: Sequence[str], ranges: Sequence[str]) -> list[int]:
    """The places of the launches that match one of `kernels` and lie in one of `ranges`."""
    places = list(range(len(launches)))
    if ranges:
        wanted = _matching(_range_names(launches), ranges)
        places = [at for at in places if not wanted.isdisjoint(launches[at].nvtx_ranges)]
    if kernels:
        wanted = _matching(_kernel_names(launches), kernels)
        places = [at for at in places if launches[at].name in wanted]
    return places


def nothing_selected(
    launches: Sequence[Launch], kernels: Sequence[str], ranges: Sequence[str]
) -> InputError:
    """The error for an empty selection, with what there is to choose from."""
    if not launches:
        return InputError("There are no launches to analyze.")
    in_ranges = [launches[at] for at in select(launches, (), ranges)]
    if in_ranges:
        names = short_names(_kernel_names(in_ranges), _LISTED_WIDTH).values()
        where = " in those ranges" if ranges else ""
        return InputError(_no_match(f"kernel{where}", kernels, list(names)))
    if known := _range_names(launches):
        return InputError(_no_match("NVTX range", ranges, known))
    return InputError("The input has no NVTX ranges. ncu records them only when given --nvtx.")


def _kernel_names(launches: Iterable[Launch]) -> list[str]:
    return list(dict.fromkeys(launch.name for launch in launches))


def _range_names(launches: Iterable[Launch]) -> list[str]:
    return list(dict.fromkeys(name for launch in launches for name in launch.nvtx_ranges))


def _matching(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """A pattern is tried as plain text first, since pasted names are full of brackets and stars."""
    matched: set[str] = set()
    for pattern in patterns:
        text = pattern.casefold()
        matches = {name for name in names if text in name.casefold()}
        if not matches and (expression := _compiled(pattern)):
            matches = set(filter(expression.search, names))
        if not matches:
            # A name copied from our table is a short one, which may have been cut further.
            parts = _NAME_BREAK.split(text)
            short = short_names(names).items()
            matches = {name for name, brief in short if _has_in_order(brief.casefold(), parts)}
        matched |= matches
    return matched


def _has_in_order(text: str, parts: Iterable[str]) -> bool:
    for part in filter(None, parts):
        _, match, text = text.partition(part)
        if not match:
            return False
    return True


def _compiled(pattern: str) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError):
        return None


def _no_match(what: str, patterns: Sequence[str], names: Sequence[str]) -> str:
    asked = " or ".join(
        f"{pattern!r:.80}" + ("" if _compiled(pattern) else " (not a valid regular expression)")
        for pattern in patterns
    )
    listing = "".join(f"\n  {name[:_LISTED_WIDTH]}" for name in names[:_LISTED])
    more = f"\n  and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return f"No {what} matches {asked}. The input has:{listing}{more}"


def analyse(
    profile: Profile,
    gpu: Gpu | None = None,
    baseline: Profile | None = None,
    *,
    mode: RooflineMode | None = None,
    per_launch: bool = False,
    kernel: Sequence[str] = (),
    nvtx: Sequence[str] = (),
    top: int | None = None,
    precision: str | None = None,
    roofs: RoofChoice = "best",
    names: tuple[str, str] = ("before", "after"),
    inputs: Iterable[object] = (),
) -> Roofline:
    """Judge a run's launches. `gpufacts.roofline` documents the options.

    `names` are those of the baseline and the run, and `inputs` the files that both came from.
    """
    model = mode or _fitting_mode(profile)

    def judged(run: Profile, on: GpuChoice) -> JudgedRun:
        finder = RoofFinder(
            on.gpu,
            model,
            roofs,
            precision=precision,
            is_projection=on.projected_from is not None,
            withholds_impossible_shares=run.withholds_impossible_shares,
        )
        return JudgedRun(run, select(run.launches, kernel, nvtx), finder, per_launch=per_launch)

    choice = choose_gpu(profile, gpu)
    run = judged(profile, choice)
    if not run.rows:
        raise nothing_selected(profile.launches, kernel, nvtx)
    totals = run.totals()
    if baseline is None:
        kernels, comparison, on_baseline = run.kernels(top), None, []
    elif baseline.marks_steps != profile.marks_steps:
        kernels, comparison, on_baseline = run.kernels(top), None, [notes.RUNS_DO_NOT_COMPARE]
    else:
        earlier = judged(baseline, choose_baseline_gpu(baseline, choice))
        before, comparison = _compared(earlier, run, totals, names)
        kernels = run.kernels(top, before)
        on_baseline = list(notes.on_comparison(kernels, choice.gpu, comparison.before_gpu))
        on_baseline += [f"In the baseline: {note}" for note in baseline.notes]
    if not per_launch:
        kernels.sort(key=lambda row: row.rank)

    gpu_roofs = roofs_of(kernels, profile.levels, run.finder)
    warnings, method_notes = _notes(run, kernels, gpu_roofs)
    ran_on = choice.projected_from or choice.gpu
    missing = missing_metrics(profile, [row.counts for row in kernels], ran_on, model)
    return Roofline(
        mode=model,
        gpus=(gpu_roofs,),
        kernels=tuple(kernels),
        totals=totals,
        top=top,
        what_if_from=choice.projected_from.name if choice.projected_from else None,
        comparison=comparison,
        warnings=(*profile.notes, *warnings, *on_baseline),
        method_notes=(*profile.counter_notes, *method_notes),
        missing=missing.names,
        collect_command=missing.command,
        collects_the_rest=missing.collects_the_rest,
        row_name=profile.row_name,
        steps=profile.steps,
        marks_steps=profile.marks_steps,
        sources=tuple(map(str, inputs)),
    )


def roofs_alone(
    gpus: Sequence[Gpu],
    mode: RooflineMode,
    precision: str | None,
    roofs: RoofChoice,
    inputs: Iterable[object] = (),
) -> Roofline:
    entries = [usual_roofs(RoofFinder(gpu, mode, roofs), precision) for gpu in gpus]
    if not any(entry.roofs for entry in entries):
        raise UnknownFigureError(f"No roof is known. {next(iter(entries[0].absent.values()))}")
    absent = (key for entry in entries for key in entry.absent)
    return Roofline(
        mode=mode,
        gpus=tuple(entries),
        warnings=(
            *notes.on_absent_roofs(entries, absent),
            *notes.on_upper_limits(entries),
            *notes.on_published_roofs(entries, mode),
        ),
        sources=tuple(map(str, inputs)),
    )


def _notes(
    run: JudgedRun, kernels: Sequence[RooflineKernel], roofs: GpuRoofs
) -> tuple[list[str], list[str]]:
    """The warnings and the notes on method. An absent roof is a warning if a verdict needs it."""
    needed = absent_and_needed(kernels, roofs)
    warnings = [
        *notes.on_absent_roofs([roofs], needed),
        *notes.on_upper_limits([roofs]),
        *notes.on_laptop_clock(roofs.gpu, kernels),
        *notes.on_fp8_accumulation(kernels),
        *notes.on_sums(run.rows),
    ]
    method_notes = [
        *notes.on_absent_roofs([roofs], roofs.absent.keys() - needed),
        *notes.on_published_roofs([roofs], run.finder.mode),
        *notes.on_method(kernels, roofs, run.finder),
    ]
    return warnings, method_notes


def _fitting_mode(profile: Profile) -> RooflineMode:
    """The FLOP model, unless the profile was collected for the other."""
    if any(launch.flops for launch in profile.launches):
        return "flop"
    return "instruction" if any(map(_suits_instruction_model, profile.launches)) else "flop"


def _suits_instruction_model(launch: Launch) -> bool:
    # Nsight Compute's usual sets count instructions too, but have percentages in place of traffic.
    has_only_percentages = launch.throughput and not launch.transactions
    return bool(launch.warp_instructions or launch.thread_instructions) and not has_only_percentages


def _compared(
    earlier: JudgedRun, later: JudgedRun, totals: RunTotals, names: tuple[str, str]
) -> tuple[dict[int, RooflineKernel], Comparison]:
    """The earlier kernel for each row of `later` that has one, and the runs side by side."""
    old_kernels = earlier.kernels()
    pairs = pair_up(earlier.identities(), later.identities())
    paired = set(pairs.values())
    comparison = Comparison(
        before_name=names[0],
        after_name=names[1],
        before_s=earlier.totals().duration_s,
        after_s=totals.duration_s,
        before_gpu=earlier.finder.gpu,
        only_before=tuple(old for at, old in enumerate(old_kernels) if at not in paired),
        before_steps=earlier.profile.steps,
        after_steps=later.profile.steps,
    )
    return {new: old_kernels[old] for new, old in pairs.items()}, comparison
