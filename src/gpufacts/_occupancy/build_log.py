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
    """Calculate the occupancy of every kernel in a compiler's log.

    Args:
        log: A file with the output of `nvcc --resource-usage`, `ptxas -v`, nvlink or `cuobjdump
            -res-usage`. "-" is standard input.
        gpu: Anything that `find_gpus` takes. With None, each kernel is calculated for the
            architecture that it was compiled for.
        threads: Threads per block. None picks each kernel's best block size.
        shared_bytes: Dynamic shared memory per block, in bytes or as text such as "48K". The log
            gives the static part.
        barriers: The named barriers that a block uses, for a log that does not say. Without it, a
            result that barriers could lower has `is_upper_bound` set.
        carveout_percent: The kernel's cudaFuncAttributePreferredSharedMemoryCarveout, if any.
        cluster_size: The blocks in each thread block cluster.
        kernel: Keep only the kernel with this name, or else those whose name contains it.

    Raises:
        InputError: The log cannot be read, or has no kernel that matches `kernel` and `gpu`.
        UnknownGpuError: The name matches no GPU.

    Example:
        >>> import pathlib, tempfile, gpufacts
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     log = pathlib.Path(folder, "build.log")
        ...     _ = log.write_text(
        ...         "ptxas info : Compiling entry function 'scale' for 'sm_80'\\n"
        ...         "ptxas info : Used 72 registers, used 1 barriers\\n"
        ...     )
        ...     table = gpufacts.log_occupancy(log, threads=256)
        >>> [(row.name, row.occupancy.blocks_per_sm) for row in table.kernels]
        [('scale', 3)]
    """
    source = "Standard input" if log == "-" else str(log)
    parsed = parse_build_log(read_text(log, limit_mb=_LIMIT_MB), source)
    names = demangled(entry.name for entry in parsed.kernels)
    entries = _matching(parsed.kernels, names, kernel)
    notes = list(parsed.notes)
    if gpu is None and any(entry.target is None for entry in entries):
        raise InputError(
            f"{source} does not say which architecture it was compiled for. Name the GPU too."
        )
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
                # A build for every architecture must not fail on the one that is not modeled.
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
        raise InputError(
            f"No kernel's name contains {wanted!r}. Leave out --kernel to list them all."
        )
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
            f"The log has figures for {targets}, whose SASS does not run on {gpu}. Compile with "
            f"-arch={capability.sm}, or leave out the GPU to use the log's own targets."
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
