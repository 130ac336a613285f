"""The smallest set of compiler targets that covers some GPUs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpufacts._catalog.architectures import architectures, capabilities_with
from gpufacts._core.architecture import THOR, THOR_BEFORE_CUDA_13, ComputeCapability, current_number
from gpufacts._core.errors import InputError
from gpufacts._core.gpu import Gpu
from gpufacts._core.target import Target
from gpufacts._core.version import Version
from gpufacts._targets.result import TargetCoverage, Targets
from gpufacts._targets.toolkits import (
    Toolkit,
    cuda_for_machine_code,
    first_cuda,
    toolkits,
    toolkits_with,
)

# A Tegra chip runs only SASS that was built for it, and no other GPU runs that SASS.
TEGRA = capabilities_with("is_tegra")
# From this version on, NVIDIA's linker treats Orin (8.7) and 8.8 as ordinary 8.x GPUs.
ORIN_JOINS_AMPERE = Version(13, 2)


class WantedGpu(NamedTuple):
    """A GPU to build for, and the suffix that its code needs."""

    capability: ComputeCapability
    suffix: str
    name: str
    # Whether it was named with +PTX.
    ptx: bool = False

    def __str__(self) -> str:
        target = Target(self.capability, self.suffix)
        return str(target) if Target.parse(self.name) else f"{self.name} ({target})"


def machine_code_runs_on(
    target: Target, gpu: ComputeCapability, *, orin_is_ampere: bool = False
) -> bool:
    """Whether a GPU runs cubins that were built for `target`."""
    built, gpu = current_number(target.capability), current_number(gpu)
    tegra = (built in TEGRA or gpu in TEGRA) and not (orin_is_ampere and gpu.major == 8)
    if target.suffix == "a" or tegra:
        return built == gpu
    return built.major == gpu.major and built.minor <= gpu.minor


def ptx_runs_on(target: Target, gpu: ComputeCapability) -> bool:
    """Whether a new enough driver can compile the PTX of `target` for a GPU."""
    if target.suffix:
        return machine_code_runs_on(target, gpu)
    return target.capability <= current_number(gpu)


def capabilities_of(gpu: Gpu) -> dict[ComputeCapability, str]:
    """Each capability that a GPU may have, with the names of the products that have it."""
    if gpu.compute_capability:
        return {gpu.compute_capability: gpu.name}
    names: dict[ComputeCapability, list[str]] = {}
    for member in gpu.members:
        names.setdefault(member.require("compute_capability"), []).append(member.name)
    return {capability: " or ".join(names[capability]) for capability in sorted(names)}


def best_toolkit(wanted: Sequence[WantedGpu], choices: Sequence[Toolkit]) -> Toolkit | None:
    """The newest of `choices` that can build SASS for every GPU."""
    return next(
        (t for t in reversed(choices) if all(_nearest_sass(gpu, t) for gpu in wanted)), None
    )


def plan(
    wanted: Sequence[WantedGpu], toolkit: Toolkit, *, ptx: bool, each: bool, allow_jit: bool
) -> Targets:
    """The targets for one toolkit. It raises if the toolkit cannot serve every GPU."""
    # Lower targets go first, and suffixed before plain, so that each precedes those it covers.
    wanted = sorted(wanted, key=lambda gpu: (gpu.capability, not gpu.suffix))
    coverage = _coverage(wanted, toolkit, each=each, allow_jit=allow_jit)
    built = {served.target for served in coverage if not served.jit}
    ptx_targets = {
        served.target
        for gpu, served in zip(wanted, coverage, strict=True)
        if served.jit or (ptx and gpu.ptx)
    }
    if ptx and not any(served.jit for served in coverage) and max(built) not in ptx_targets:
        # PTX with a suffix would reach no GPU that the SASS does not.
        ptx_targets.add(Target(max(built).capability))
    return Targets(
        toolkit=toolkit,
        machine_code=tuple(sorted(built)),
        ptx=tuple(sorted(ptx_targets)),
        gpus=tuple(coverage),
        notes=tuple(dict.fromkeys(_notes(coverage, toolkit))),
    )


def toolkit_needs(gpus: Iterable[WantedGpu]) -> str:
    """A sentence on the toolkits that have each GPU's own target."""
    nowhere = (
        f"is not supported by any toolkit from CUDA {toolkits()[0].version} to "
        f"{toolkits()[-1].version}"
    )
    spans = {gpu: toolkits_with(gpu.capability, gpu.suffix) for gpu in gpus}
    parts = (f"{gpu} needs {span}" if span else f"{gpu} {nowhere}" for gpu, span in spans.items())
    return "; ".join(dict.fromkeys(parts)) + "."


def _coverage(
    wanted: Sequence[WantedGpu], toolkit: Toolkit, *, each: bool, allow_jit: bool
) -> list[TargetCoverage]:
    """A target for each GPU in turn, which is an earlier GPU's wherever that one serves."""
    built: list[Target] = []
    coverage, unserved = [], []
    for gpu in wanted:
        if nearest := _nearest_sass(gpu, toolkit):
            usable = [t for t in built if not each or t.capability == nearest.capability]
            target = next((t for t in usable if _serves(t, gpu)), nearest)
            needed = cuda_for_machine_code(toolkit.version)
            if target not in built:
                built.append(target)
        elif allow_jit and (fallback := _newest_ptx(gpu, toolkit)):
            target, needed = fallback, toolkit.version
        else:
            unserved.append(gpu)
            continue
        coverage.append(
            TargetCoverage(
                name=gpu.name,
                compute_capability=gpu.capability,
                target=target,
                jit=not nearest,
                cuda_needed=max(needed, first_cuda(gpu.capability) or needed),
            )
        )
    if unserved:
        raise InputError(_cannot_build_message(unserved, toolkit))
    return coverage


def _serves(target: Target, gpu: WantedGpu) -> bool:
    return gpu.suffix in ("", target.suffix) and machine_code_runs_on(target, gpu.capability)


def _nearest_sass(gpu: WantedGpu, toolkit: Toolkit) -> Target | None:
    """The toolkit's newest target whose SASS runs on the GPU."""
    fitting = (t for t in toolkit.targets if t.suffix == gpu.suffix and _serves(t, gpu))
    return max(fitting, default=None)


def _newest_ptx(gpu: WantedGpu, toolkit: Toolkit) -> Target | None:
    plain = (t for t in toolkit.targets if not t.suffix and t.capability not in TEGRA)
    fitting = (t for t in plain if ptx_runs_on(t, gpu.capability))
    return None if gpu.suffix else max(fitting, default=None)


def _cannot_build_message(unserved: Sequence[WantedGpu], toolkit: Toolkit) -> str:
    message = f"CUDA {toolkit.version} cannot build for every GPU: {toolkit_needs(unserved)}"
    if all(_newest_ptx(gpu, toolkit) for gpu in unserved):
        message += " Or pass --allow-jit to build PTX, which the driver compiles at run time."
    return message


def _notes(coverage: Sequence[TargetCoverage], toolkit: Toolkit) -> Iterator[str]:
    for gpu in coverage:
        capability, built = gpu.compute_capability, gpu.target.capability
        span = toolkits_with(capability)
        needs = (
            f"SASS for {capability.sm} needs {span}"
            if span
            else f"no known toolkit can build SASS for {capability.sm}"
        )
        if gpu.jit:
            yield f"{gpu.name} gets only PTX ({gpu.target.virtual}); {needs}."
        elif built in (THOR_BEFORE_CUDA_13, THOR):
            yield "Thor is sm_101 in CUDA 12, and sm_110 from CUDA 13.0."
        elif current_number(built) != capability:
            newer = (a for a in architectures() if built < a.compute_capability <= capability)
            lost = " or ".join(a.own_target_adds for a in newer if a.own_target_adds)
            own_target = toolkit.own_target(capability, gpu.target.suffix)
            way_out = f"--each adds {own_target}" if own_target else needs
            yield (
                f"{gpu.name} runs the {gpu.target} code, which cannot use "
                f"{lost or 'the features of its own architecture'}; {way_out}."
            )
