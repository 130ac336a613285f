"""The occupancy of every kernel in a compiler's log."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

from gpufacts._core.architecture import WARP_SIZE
from gpufacts._core.errors import InputError, UnknownFigureError, UnknownGpuError
from gpufacts._core.files import StrPath, read_text
from gpufacts._core.gpu import Gpu
from gpufacts._core.target import Target
from gpufacts._occupancy.advice import with_best_block_size
from gpufacts._occupancy.api import kinds_of_gpu, occupancy
from gpufacts._occupancy.fit import fit
from gpufacts._occupancy.ptxas import CompiledKernel, parse_build_log
from gpufacts._occupancy.result import KernelOccupancy, Occupancy, OccupancyTable
from gpufacts._render.kernel_names import demangled
from gpufacts._resolve.find import GpuSpecs, find_gpu
from gpufacts._targets.plan import machine_code_runs_on

_LIMIT_MB = 200
_HOPPER = (9, 0)
_resources_of = attrgetter("target", "registers", "static_shared_bytes", "barriers", "may_be_cut")


def log_occupancy(
    log: StrPath,
    gpu: GpuSpecs = None,
    *,
    threads: int | None = None,
    shared_bytes: int | str = 0,
    barriers: int | None = None,
    carveout_percent: int | None = None,
    cluster_size: int = 1,
    kernel: str = "",
) -> OccupancyTable:
    """The occupancy of each kernel whose name contains `kernel`, in a build log.

    The log is the output of `ptxas -v`, nvlink or `cuobjdump -res-usage`; "-" is standard input.
    With no `gpu`, each kernel is taken on the architecture that it was compiled for. With no
    `threads`, each gets its best block size. `shared_bytes` is the dynamic shared memory, and
    `barriers` counts only where the log gives none. With neither, a result that barriers could
    lower has `is_upper_bound` set.
    """
    source = "Standard input" if log == "-" else str(log)
    parsed = parse_build_log(read_text(log, limit_mb=_LIMIT_MB), source)
    names = demangled(entry.name for entry in parsed.kernels)
    entries = _matching(parsed.kernels, names, kernel)
    notes = list(parsed.notes)
    if gpu is None and any(entry.target is None for entry in entries):
        raise InputError(f"{source} does not say what it was compiled for. Name the GPU too.")
    gpu_for_target = cache(find_gpu)

    def occupancy_of(entry: CompiledKernel, device: Gpu) -> Occupancy:
        count = barriers if entry.barriers is None else entry.barriers
        result = occupancy(
            device,
            threads=WARP_SIZE if threads is None else threads,
            registers=entry.registers,
            shared_bytes=shared_bytes,
            static_shared_bytes=entry.static_shared_bytes,
            barriers=1 if count is None else count,
            carveout_percent=carveout_percent,
            cluster_size=cluster_size,
        )
        is_unknown = {"barriers": count is None, "shared_bytes": entry.may_be_cut}
        if unknown := tuple(field for field in is_unknown if is_unknown[field]):
            result = fit(result.gpu, result.kernel._replace(unknown=unknown))
        return with_best_block_size(result) if threads is None else result

    rows = []
    for chosen in [None] if gpu is None else kinds_of_gpu(gpu):
        # Most kernels of a large log use the same resources as another.
        results: dict[tuple[object, ...], Occupancy] = {}
        for entry in _builds_for(chosen, entries, notes) if chosen else entries:
            try:
                device = chosen or gpu_for_target(entry.target)
                entry = _without_reserve(entry, device)
                key = _resources_of(entry)
                if key not in results:
                    results[key] = occupancy_of(entry, device)
            except (UnknownFigureError, UnknownGpuError) as error:
                # A build for every architecture must not fail on the one that is not modelled.
                notes.append(f"Left out {entry.target or chosen}. {error}")
                continue
            name = names.get(entry.name, entry.name)
            rows.append(KernelOccupancy(name=name, compiled=entry, occupancy=results[key]))
    if not rows:
        raise InputError(notes[-1])
    return OccupancyTable(
        kernels=tuple(rows),
        notes=tuple(dict.fromkeys(notes)),
        detailed=bool(kernel) or len(rows) == 1,
        source=os.fspath(log),
    )


def _matching(
    entries: Sequence[CompiledKernel], names: dict[str, str], wanted: str
) -> list[CompiledKernel]:
    """The kernels of exactly this name, or else those whose name contains it."""

    def spellings(entry: CompiledKernel) -> tuple[str, ...]:
        full = names.get(entry.name, entry.name)
        return entry.name, full, full.removeprefix("void ").partition("(")[0]

    exact = [entry for entry in entries if wanted and wanted in spellings(entry)]
    matches = exact or [
        entry for entry in entries if any(wanted.lower() in s.lower() for s in spellings(entry))
    ]
    if not matches:
        raise InputError(f"No kernel's name contains {wanted!r}. Leave it out to list them all.")
    return matches


def _builds_for(
    gpu: Gpu, entries: Sequence[CompiledKernel], notes: list[str]
) -> list[CompiledKernel]:
    """Of each kernel's builds, the one that the driver would load: the newest that fits."""
    capability = gpu.require("compute_capability")
    ranked = []
    newest: dict[str, tuple[int, bool]] = {}
    for entry in entries:
        built = Target.parse(entry.target) if entry.target else Target(capability)
        if built and machine_code_runs_on(built, capability):
            rank = (built.capability.minor, built.suffix == "a")
            ranked.append((entry, rank))
            newest[entry.name] = max(rank, newest.get(entry.name, rank))
    if not ranked:
        targets = ", ".join(dict.fromkeys(str(entry.target) for entry in entries))
        notes.append(
            f"The log has figures for {targets}, whose machine code does not run on {gpu}. "
            f"Compile with -arch={capability.sm}, or name no GPU."
        )
    elif missing := {entry.name for entry in entries} - newest.keys():
        notes.append(f"Left out {len(missing):,} of the kernels: not compiled for {gpu}.")
    return [entry for entry, rank in ranked if rank == newest[entry.name]]


def _without_reserve(entry: CompiledKernel, gpu: Gpu) -> CompiledKernel:
    """Take off the driver's reserve, which cuobjdump counts from 9.0 on, and nvlink for 9.0."""
    capability = gpu.require("compute_capability")
    is_counted = {"cuobjdump": capability >= _HOPPER, "nvlink": capability == _HOPPER}
    reserve = gpu.reserved_shared_bytes_per_block or 0
    if not is_counted.get(entry.tool) or entry.static_shared_bytes < reserve:
        return entry
    return replace(entry, static_shared_bytes=entry.static_shared_bytes - reserve)
