"""Judge some files on one GPU: their host, their libraries, and then their modules."""

from collections.abc import Sequence
from dataclasses import replace

from gpufacts._compat.alternatives import Alternatives
from gpufacts._compat.code import CodeFile
from gpufacts._compat.libraries import optional_for
from gpufacts._compat.loading import Loader
from gpufacts._compat.reasons import (
    Explanation,
    explain_host,
    explain_missing,
    explain_modules,
)
from gpufacts._compat.tally import Tally, tally_modules
from gpufacts._compat.verdict import CompatOutcome, CompatVerdict, severity
from gpufacts._core.version import Version
from gpufacts._render.text import in_words, some_of
from gpufacts._targets.drivers import drivers_for


def judge_files(
    files: Sequence[CodeFile], loader: Loader, torch_cuda: Version | None = None
) -> CompatVerdict:
    """`torch_cuda` picks the library of a package that has one for each CUDA version."""
    others = {f.platform for f in files if f.platform and not f.platform.fits(loader.host)}
    for_host = [file for file in files if file.platform not in others]
    if any(f.platform for f in files) and not any(f.platform for f in for_host):
        return whole_verdict("none", explain_host(files, loader), files, loader)
    alternatives = Alternatives(essential_files(for_host))
    if alternatives.versions:
        verdict = _judge_alternatives(alternatives, loader, torch_cuda)
    else:
        verdict = _judge_loaded(alternatives.always_loaded, loader, torch_cuda)
    if others and files[0].kind != "list":
        reason = f"{verdict.reason} Its files for {some_of(sorted(map(str, others)))} are left out."
        return replace(verdict, reason=reason)
    return verdict


def essential_files(files: Sequence[CodeFile]) -> Sequence[CodeFile]:
    """The files without optional libraries, such as the profiler's, unless there is no other."""
    return [file for file in files if not optional_for(file.name)] or files


def whole_verdict(
    outcome: CompatOutcome, explanation: Explanation, files: Sequence[CodeFile], loader: Loader
) -> CompatVerdict:
    """A verdict that holds for all of `files`, whatever their modules are."""
    return CompatVerdict(
        name=loader.name,
        compute_capability=loader.capability,
        host=loader.host,
        outcome=outcome,
        runs=None if outcome == "unknown" else outcome in ("native", "jit"),
        modules=sum(file.distinct_modules.total() for file in files),
        files_not_covered=tuple(file.name for file in files),
        driver_cuda=loader.driver and loader.driver.cuda,
        **explanation._asdict(),
    )


def _judge_loaded(
    files: Sequence[CodeFile], loader: Loader, torch_cuda: Version | None
) -> CompatVerdict:
    tally = tally_modules(files, loader)
    outcome, explanation = _outcome(tally), explain_modules(tally, loader)
    verdict = whole_verdict(outcome, explanation, files, loader)
    verdict = replace(
        verdict,
        runs=verdict.runs if tally.files_not_covered else True,
        modules=tally.every.total(),
        native_modules=tally.count("native"),
        jit_modules=tally.count("jit"),
        files_not_covered=tuple(tally.files_not_covered),
        cuda_needed=tally.cuda_needed(),
        driver_sufficient=loader.driver_reaches(tally.cuda_needed()),
    )
    if verdict.cause == "no_sass":
        lacking = tuple(tally.files_needing_jit)
        verdict = replace(verdict, outcome="jit", runs=False, files_not_covered=lacking)
    unloadable = [file for file in files if file.missing_libraries]
    if not unloadable:
        return verdict
    missing = explain_missing(unloadable, torch_cuda)
    names = tuple(dict.fromkeys(name for file in unloadable for name in file.missing_libraries))
    if outcome == "none":
        # Installing the libraries would not help, so the code's own fault comes first.
        return replace(
            verdict, reason=f"{verdict.reason} {missing.reason}", missing_libraries=names
        )
    return replace(whole_verdict("none", missing, unloadable, loader), missing_libraries=names)


def _outcome(tally: Tally) -> CompatOutcome:
    running = tally.count("native") + tally.count("jit")
    if running == tally.every.total():
        return "jit" if tally.count("jit") else "native"
    failing = tally.count("missing", needed=True) + tally.count("old_driver", needed=True)
    if tally.count("unknown", needed=True) and not (running and failing):
        return "unknown"
    return "partial" if running else "none"


def _judge_alternatives(
    alternatives: Alternatives, loader: Loader, torch_cuda: Version | None
) -> CompatVerdict:
    """The verdict for the library that would load, and which of the others would run."""
    verdicts = {
        cuda: _judge_for_cuda(cuda, alternatives, loader, torch_cuda)
        for cuda in alternatives.versions
    }
    least = min(map(severity, verdicts.values()))
    best = [cuda for cuda, verdict in verdicts.items() if severity(verdict) == least]
    running = tuple(cuda for cuda in best if verdicts[cuda].runs)
    if torch_cuda:
        verdict = _judge_for_cuda(torch_cuda, alternatives, loader, torch_cuda)
    else:
        verdict = verdicts[_nearest_to_driver(best, loader)]
    opening = "It loads one library of several, by CUDA version"
    if not running:
        opening += ", and none of them would do"
    elif not (torch_cuda and verdict.runs):
        opening += f", and CUDA {in_words(running)} would do"
    if torch_cuda and running and verdict.runs is False and verdict.cause != "missing_library":
        remedy = f"Use a PyTorch that is built with CUDA {_nearest_to_driver(running, loader)}."
        if verdict.cause == "old_driver" and verdict.cuda_needed:
            remedy += f" Or install {drivers_for(verdict.cuda_needed)}."
        verdict = replace(verdict, remedy=remedy)
    return replace(verdict, reason=f"{opening}. {verdict.reason}", library_cudas_that_run=running)


def _judge_for_cuda(
    cuda: Version, alternatives: Alternatives, loader: Loader, torch_cuda: Version | None
) -> CompatVerdict:
    libraries = alternatives.loaded_for(cuda, loader.capability)
    if not libraries:
        versions = in_words(alternatives.versions)
        explanation = Explanation(
            f"It has libraries for CUDA {versions}, and none for CUDA {cuda.major}.",
            "no_library",
            f"Get a release that supports CUDA {cuda.major}.",
        )
        return whole_verdict("none", explanation, (), loader)
    loaded = [*alternatives.always_loaded, *libraries]
    if torch_cuda and cuda.major != torch_cuda.major:
        # A PyTorch for that version would bring its own CUDA libraries.
        loaded = [replace(file, missing_libraries=()) for file in loaded]
    verdict = _judge_loaded(loaded, loader, torch_cuda)
    why = f"for PyTorch's CUDA {cuda}" if torch_cuda else f"the one for CUDA {cuda}"
    judged = f"This verdict is for {some_of(file.name for file in libraries)}, {why}."
    return replace(
        verdict, reason=f"{judged} {verdict.reason}", library_cuda=libraries[0].cuda or cuda
    )


def _nearest_to_driver(versions: Sequence[Version], loader: Loader) -> Version:
    """The version that the driver suits best. With no driver known, the least demanding one."""
    if loader.driver is None:
        return min(versions)
    cuda = loader.driver.cuda
    return min(
        versions, key=lambda v: (abs(v.major - cuda.major), v > cuda, abs(v.minor - cuda.minor))
    )
