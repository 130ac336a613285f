"""A verdict in few words, for a heading or a line of a table."""

from collections.abc import Sequence
from posixpath import basename

from gpufacts._compat.libraries import described, is_cuda_library
from gpufacts._compat.reasons import older_builds
from gpufacts._compat.verdict import CompatVerdict, PackageVerdict
from gpufacts._render.text import some_of
from gpufacts._targets.drivers import driver_number, first_cuda

_HEADLINES = {
    "native": "runs natively",
    "jit": "runs after JIT compilation",
    "unknown": "unknown",
    "partial": "runs only in part",
    "none": "does not run",
}
_MARKS = {"unknown": "?", "partial": "PART", "none": "NO"}
MARK_MEANINGS = {
    "jit": "runs after JIT compilation",
    "PTX": "has no SASS",
    "PART": "runs only in part",
    "?": "unknown",
    "-": "does not count here",
}
_CAUSES = {
    "dropped_gpu": "the driver has dropped this GPU",
    "without_cuda": "built without CUDA",
    "wrong_host": "built for another host",
    "no_library": "no library for PyTorch's CUDA",
    "unknown_code": "not all of its targets are known",
    "unread": "not all of it could be read",
    "no_cuda_code": "holds no CUDA code",
    "compiled_at_run_time": "compiles its kernels at run time",
    "contradicted": "the report shows otherwise",
}


def headline(verdict: CompatVerdict) -> str:
    if verdict.cause == "no_sass":
        return "has no SASS"
    return "runs" if verdict.outcome == "partial" and verdict.runs else _HEADLINES[verdict.outcome]


def short_headline(verdict: CompatVerdict) -> str:
    return headline(verdict).removesuffix(" compilation")


def mark(judged: PackageVerdict) -> str:
    """A verdict as a cell of a grid, in which only the failures have capitals."""
    verdict = judged.verdict
    if verdict.runs:
        return "jit" if verdict.outcome == "jit" else "yes"
    if not judged.counts:
        return "-"
    return "PTX" if verdict.cause == "no_sass" else _MARKS[verdict.outcome]


def gpu_title(verdict: CompatVerdict, among: Sequence[CompatVerdict]) -> str:
    """The GPU's name, with the driver or the host where those tell it from others."""
    title = f"{verdict.name} ({verdict.compute_capability})"
    alike = [other for other in among if other.name == verdict.name]
    if verdict.driver_cuda and len({other.driver_cuda for other in alike}) > 1:
        title += f", driver for CUDA {verdict.driver_cuda}"
    if any(verdict.host) and len({other.host for other in alike}) > 1:
        title += f", on {verdict.host}"
    return title


def package_remark(judged: PackageVerdict) -> str:
    """Why a package runs or does not, and the way out."""
    package, verdict = judged.package, judged.verdict
    if verdict.cause is None:
        if package.optional_for:
            return f"CUDA code only for {package.optional_for}"
        if verdict.library_cuda:
            return f"with its CUDA {verdict.library_cuda} library"
        if verdict.outcome == "jit":
            return f"only PTX for {verdict.compute_capability.sm}"
        return f"built for CUDA {package.cuda.major}" if package.cuda else ""
    if verdict.cause == "compiled_at_run_time":
        return short_cause(verdict)
    if package.optional_for:
        return f"optional ({package.optional_for}): {short_cause(verdict)}"
    return f"{short_cause(verdict)}; {_short_remedy(verdict)}"


def short_cause(verdict: CompatVerdict) -> str:
    target = verdict.compute_capability.sm
    if verdict.cause == "old_driver":
        if verdict.flag:
            return f"its PTX needs CUDA {verdict.cuda_needed}"
        if _driver_predates_gpu(verdict):
            return "the driver is older than the GPU"
        return f"needs CUDA {verdict.cuda_needed}"
    if verdict.cause == "no_code":
        if verdict.outcome == "partial":
            files = some_of(map(basename, map(described, verdict.files_not_covered)), most=1)
            return f"no {target} code in {files}"
        return f"no code for {target}"
    if verdict.cause == "no_sass":
        return f"only PTX for {target}"
    if verdict.cause == "old_nvrtc":
        return f"its NVRTC lacks {target}"
    if verdict.cause == "missing_library":
        return f"lacks {some_of(verdict.missing_libraries)}"
    return _CAUSES[verdict.cause or "unknown_code"]


def _short_remedy(verdict: CompatVerdict) -> str:
    has_other_torch = verdict.torch_build or verdict.library_cudas_that_run
    if has_other_torch and verdict.cause != "missing_library":
        other = verdict.torch_build or f"a PyTorch for CUDA {verdict.library_cudas_that_run[-1]}"
        if verdict.cause == "old_driver":
            return f"{_update(verdict)} or {other}"
        return f"install {other}"
    if verdict.cause == "old_driver" and verdict.cuda_needed and verdict.driver_cuda:
        if verdict.flag:
            return f"{_update(verdict)}, or build for {verdict.compute_capability.sm}"
        if _driver_predates_gpu(verdict):
            return _update(verdict)
        older = older_builds(verdict.driver_cuda, verdict.cuda_needed)
        return f"{_update(verdict)} or a {older} build"
    if verdict.cause in ("no_code", "no_sass", "old_nvrtc"):
        is_needed = any(map(is_cuda_library, verdict.files_not_covered))
        may_ignore = verdict.outcome == "partial" and verdict.flag and not is_needed
        return "get a build for this GPU" + (", or --ignore that" if may_ignore else "")
    if verdict.cause == "without_cuda":
        return "build it from source"
    if verdict.cause == "unread":
        return "install it again"
    if verdict.cause == "unknown_code":
        return "--json has the reason"
    remedy = verdict.remedy or ""
    return remedy[:1].lower() + remedy[1:].removesuffix(".")


def _driver_predates_gpu(verdict: CompatVerdict) -> bool:
    first = first_cuda(verdict.compute_capability)
    return bool(first and verdict.driver_cuda and verdict.driver_cuda < first)


def _update(verdict: CompatVerdict) -> str:
    number = verdict.cuda_needed and driver_number(verdict.cuda_needed)
    return f"install driver {number}" if number else "install a newer driver"
