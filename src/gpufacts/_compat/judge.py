"""The verdict on one piece of code for one GPU, with its reason."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpufacts._compat.code import Alternatives, CodeFile, CodeImage, image_names
from gpufacts._compat.libraries import described, is_closed, optional_for, pypi_project
from gpufacts._compat.loading import CONCAT_SINCE, Loader, LoadStatus, Tally, tally_modules
from gpufacts._compat.verdict import CompatCause, CompatOutcome, CompatVerdict, severity
from gpufacts._core.architecture import THOR, ComputeCapability, current_number
from gpufacts._core.target import Target
from gpufacts._core.version import Version
from gpufacts._render.text import in_words, some_of
from gpufacts._targets.plan import ORIN_JOINS_AMPERE, TEGRA, machine_code_runs_on
from gpufacts._targets.toolkits import (
    cuda_for_machine_code,
    driver_branch,
    driver_number,
    drivers_for,
    last_cuda,
    toolkits_with,
)


class Explanation(NamedTuple):
    reason: str
    cause: CompatCause | None = None
    remedy: str | None = None
    flag: str | None = None


def judge_files(
    files: Sequence[CodeFile], loader: Loader, torch_cuda: Version | None = None
) -> CompatVerdict:
    """`torch_cuda` picks the library of a package that has one for each CUDA version."""
    others = {f.platform for f in files if f.platform and not f.platform.fits(loader.host)}
    for_host = [file for file in files if file.platform not in others]
    if any(f.platform for f in files) and not any(f.platform for f in for_host):
        return whole_verdict("none", _explain_host(files, loader), files, loader)
    alternatives = Alternatives(essential_files(for_host))
    if alternatives.versions:
        verdict = _judge_alternatives(alternatives, loader, torch_cuda)
    else:
        verdict = _judge_loaded(alternatives.always_loaded, loader, torch_cuda)
    if others and files[0].kind != "list":
        reason = (
            f"{verdict.reason} Its files for {some_of(sorted(map(str, others)))} were not checked."
        )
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


def older_builds(driver: Version, needed: Version) -> str:
    """Name the toolkits whose SASS this driver runs, for code that needs a newer driver."""
    if needed.major > driver.major and cuda_for_machine_code(driver).minor == 0:
        return f"CUDA {driver.major}.x"
    return f"CUDA {driver} or older"


def _judge_loaded(
    files: Sequence[CodeFile], loader: Loader, torch_cuda: Version | None
) -> CompatVerdict:
    tally = tally_modules(files, loader)
    outcome, explanation = _outcome(tally), _explain_modules(tally, loader)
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
    missing = _explain_missing(unloadable, torch_cuda)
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
    opening = "It ships one library per CUDA version"
    if not running:
        opening += ", and none of them runs here"
    elif not (torch_cuda and verdict.runs):
        opening += f", and runs here with CUDA {in_words(running)}"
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


def _explain_host(files: Sequence[CodeFile], loader: Loader) -> Explanation:
    platforms = some_of(file.platform for file in files if file.platform)
    return Explanation(
        f"It is built for {platforms}, and this GPU's host is {loader.host}.",
        "wrong_host",
        f"Get a build for {loader.host}.",
    )


def _explain_missing(files: Sequence[CodeFile], torch_cuda: Version | None) -> Explanation:
    """For files that link CUDA libraries which are not installed."""
    missing = [name for file in files for name in file.missing_libraries]
    cuda = max(filter(None, (file.cuda for file in files)), default=None)
    projects = dict.fromkeys(cuda and pypi_project(name, cuda.major) for name in missing)
    if cuda and torch_cuda and cuda.major != torch_cuda.major:
        remedy = f"Get a build for CUDA {torch_cuda.major}, to match PyTorch."
    elif any("torch_cuda" in name or "c10_cuda" in name for name in missing):
        remedy = "Install a CUDA build of PyTorch."
    elif None in projects:
        remedy = "Install those libraries."
    else:
        remedy = f"Install {in_words(projects)}."
    reason = (
        f"It links against {in_words(missing)}, which cannot be found in the environment or on "
        "this machine's library path."
    )
    return Explanation(reason, "missing_library", remedy)


def _explain_modules(tally: Tally, loader: Loader) -> Explanation:
    needed = tally.cuda_needed()
    last = last_cuda(loader.capability)
    if loader.driver and last and loader.gpu_dropped:
        return Explanation(
            f"A driver for CUDA {loader.driver.cuda} no longer supports this GPU.",
            "dropped_gpu",
            f"Install a driver of branch {driver_branch(last)} (CUDA {last}) or older.",
        )
    if loader.driver and needed and loader.driver_reaches(loader.first_cuda) is False:
        return Explanation(
            f"A driver for CUDA {loader.driver.cuda} is older than this GPU.",
            "old_driver",
            f"Install {drivers_for(needed)}.",
        )
    too_new = needed if loader.driver_reaches(needed) is False else None
    reason = " ".join([*_what_loads(tally, loader, too_new), *_what_fails(tally, loader)])
    lacking = tally.files_not_covered or tally.files_needing_jit
    rebuild, flag = _way_to_sass(lacking, loader.capability)
    if loader.driver and too_new:
        update = f"Install {drivers_for(too_new)}"
        if all(image.kind != "machine_code" for image in tally.images("old_driver")):
            return Explanation(reason, "old_driver", f"{update}, or {rebuild}.", flag)
        older = older_builds(loader.driver.cuda, too_new)
        return Explanation(reason, "old_driver", f"{update}, or get a build made with {older}.")
    if tally.count("missing", needed=True):
        remedy = f"Get a build for this GPU, or {rebuild}." if flag else f"To run it, {rebuild}."
        if flag and len(tally.files_not_covered) < len(tally.files):
            remedy += " If that part is optional, leave it out with --ignore."
        return Explanation(reason, "no_code", remedy, flag)
    if tally.count("unknown", needed=True):
        return Explanation(reason, "unknown_code")
    if tally.files_needing_jit and loader.require_sass:
        return Explanation(reason, "no_sass", f"SASS is required, so {rebuild}.", flag)
    if tally.files_needing_jit:
        return Explanation(reason, remedy=f"To avoid JIT compilation, {rebuild}.", flag=flag)
    if (native := tally.cuda_needed("native")) and not loader.driver_reaches(native):
        reason += f" That needs {drivers_for(native)}."
    if not loader.driver and last:
        reason += f" The last driver branch that supports this GPU is {driver_branch(last)}."
    return Explanation(reason)


def _what_loads(tally: Tally, loader: Loader, too_new: Version | None) -> Iterator[str]:
    total = tally.every.total()

    def subject(status: LoadStatus) -> str:
        count = tally.count(status)
        if count == total:
            return "It has"
        if _is_listed(tally):
            return "Part of it has"
        among = "more" if status != "native" and tally.count("native") else f"of {total:,} modules"
        return f"{count:,} {among} {'has' if count == 1 else 'have'}"

    if images := tally.images("native"):
        yield f"{subject('native')} SASS for this GPU ({_names(images)})."
    if images := tally.images("jit"):
        yield (
            f"{subject('jit')} only {_ir_name(images)} for this GPU ({_names(images)}), which the "
            "driver JIT-compiles on first use."
        )
        needed = tally.cuda_needed("jit")
        if not needed or not any(image.ir_version for image in images):
            yield "The driver must be at least as new as the toolkit that generated the PTX."
        elif loader.driver and loader.driver_reaches(needed):
            yield f"This driver (CUDA {loader.driver.cuda}) can compile it."
        else:
            yield f"That needs {drivers_for(needed)}."
    if loader.driver and too_new:
        images = tally.images("old_driver")
        is_ir = all(image.kind != "machine_code" for image in images)
        code = f"only {_ir_name(images)}" if is_ir else "code"
        yield (
            f"{subject('old_driver')} {code} for this GPU ({_names(images)}) that needs CUDA "
            f"{too_new}, but the driver is too old: it supports only up to CUDA "
            f"{loader.driver.cuda}."
        )
    if any(image.kind == "other" for image in tally.images("unknown")):
        yield f"{subject('unknown')} code that gpufacts cannot read, which may run on this GPU."
    elif images := tally.images("unknown"):
        yield (
            f"{subject('unknown')} code for this GPU ({_names(images)}) packed with nvcc "
            f"--concat. It is not known whether drivers before {driver_number(CONCAT_SINCE)} "
            f"(CUDA {CONCAT_SINCE}) can read that format."
        )


def _what_fails(tally: Tally, loader: Loader) -> Iterator[str]:
    if tally.count("missing") == tally.every.total():
        images = {image for file in tally.files for image in file.distinct_images}
        yield from _near_misses(images, current_number(loader.capability))
        return
    if gaps := tally.count("missing", needed=True):
        subject = f"{gaps:,} {'has' if gaps == 1 else 'have'}"
        yield (
            f"{'The rest has' if _is_listed(tally) else subject} no code for this GPU, so "
            'launching those kernels fails with "no kernel image is available".'
        )
    if unneeded := tally.every.total() - tally.needed.total():
        yield (
            f"{unneeded:,} {'is' if unneeded == 1 else 'are'} for other GPUs or drivers. That is "
            "by design: the library picks its kernels by GPU."
        )
    if 0 < len(tally.files_not_covered) < len(tally.files):
        yield f"The code is missing from {some_of(map(described, tally.files_not_covered))}."


def _is_listed(tally: Tally) -> bool:
    """A list of targets stands for a whole library, so a count of its modules means nothing."""
    return all(file.kind == "list" for file in tally.files)


def _near_misses(images: set[CodeImage], gpu: ComputeCapability) -> Iterator[str]:
    loadable = {image for image in images if image.loadable}
    if not loadable:
        yield "It holds nothing that a driver can load."
        return
    older = [image for image in loadable if current_number(image.target.capability) <= gpu]
    if not older:
        lowest = min(image.target.capability for image in loadable)
        yield f"Its code needs compute capability {lowest} or later, and this GPU is older."
        return
    nearest = max(older, key=lambda image: (image.target, image.kind))
    built, suffix = current_number(nearest.target.capability), nearest.target.suffix
    if suffix == "a":
        yield f"The closest code, {nearest}, runs only on compute capability {built}."
    elif built.major != gpu.major:
        family = f"{built}" if built in TEGRA else f"{built.major}.x"
        yield f"The closest code, {nearest}, runs only on compute capability {family}."
    else:
        yield (
            f"The closest code is {nearest}, but Tegra (Jetson) GPUs do not share SASS with other "
            "GPUs."
        )
        if machine_code_runs_on(nearest.target, gpu, orin_is_ampere=True):
            yield f"Only drivers for CUDA {ORIN_JOINS_AMPERE} or later lift that restriction."
    ptx = {image for image in loadable if image.kind == "ptx"}
    yield f"Its PTX ({_names(ptx)}) is for other GPUs." if ptx else "It has no PTX to fall back on."


def _way_to_sass(files: Collection[str], gpu: ComputeCapability) -> tuple[str, str | None]:
    """Say how to get SASS for a GPU, and give nvcc's flag if the user can rebuild the files."""
    capability = current_number(gpu)
    span = toolkits_with(capability)
    if capability == THOR:
        span = "CUDA 13.0 or later; sm_101 in CUDA 12.8 and 12.9"
    toolkits = f" ({span})" if span else ""
    if files and all(map(is_closed, files)):
        return f"install a release of the library that supports this GPU{toolkits}", None
    flag = Target(capability).gencode()
    return f"rebuild with {flag}{toolkits}", flag


def _ir_name(images: Iterable[CodeImage]) -> str:
    return " or ".join(sorted({"Tile IR" if i.kind == "tile_ir" else "PTX" for i in images}))


def _names(images: Iterable[CodeImage]) -> str:
    return ", ".join(image_names(images))
