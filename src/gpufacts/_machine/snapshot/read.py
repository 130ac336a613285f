"""Reads a snapshot, and checks each part of it against the format."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct, defstruct

from gpufacts._catalog.build import with_figures
from gpufacts._catalog.identify import identify
from gpufacts._core import attributes
from gpufacts._core.attributes import Attribute, Query
from gpufacts._core.errors import InputError
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import FrozenMap
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import FORMAT, to_jsonable
from gpufacts._core.measurement import Measurement
from gpufacts._core.version import Version
from gpufacts._machine.interpret.machine import interpret, refuse_too_many
from gpufacts._machine.kernel_log import NO_KERNEL_LOG, KernelLog
from gpufacts._machine.problems import Problem, problem
from gpufacts._machine.result import Link, Machine
from gpufacts._machine.state import LINK_COUNTERS, STATE_QUERIES, GpuState

_Whole = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Figure = Annotated[float, Meta(ge=0, le=1e18)]
_Errors = dict[str, _Whole | str]
_Row = list[_Whole | None]

_SOURCE = "the saved file"
_AGAIN = "Save it again with `gpufacts snapshot -o FILE`."
# People round what they type.
_ROUNDING = 0.01


def _object(name: str, /, **fields: Any) -> Any:
    """A dict whose keys are all optional. Most keys come from the tables of queries."""
    return TypedDict(name, fields, total=False)  # type: ignore[operator]


def _numbered(item: Any) -> Any:
    return dict[Annotated[str, Meta(pattern=r"^[0-9]{1,4}$")], item]


def _replies_to(*queries: Query) -> dict[str, Any]:
    return {query.key: (str if query.printed_as == "text" else _Whole) | None for query in queries}


_CudaDevice = _object(
    "CudaDevice",
    uuid=str,
    pci_address=str,
    name=str,
    memory=_Count,
    **{str(number): _Whole for number in attributes.CUDA_ASKED},
    **dict.fromkeys(("can_access", "performance_rank", "access_supported", "native_atomics"), _Row),
    errors=_Errors,
)
_NvmlDevice = _object(
    "NvmlDevice",
    **_replies_to(*attributes.NVML_IDENTITY, *attributes.NVML_DETAILS, *STATE_QUERIES.values()),
    has_index=bool,
    nvlinks_recovered=list[_Count],
    slice_places=_Count,
    slices=_numbered(_object("Slice", **_replies_to(*attributes.NVML_SLICE), errors=_Errors)),
    nvlinks=list[_Whole | str | None],
    ancestor=_Row,
    nvlink_status=_Row,
    earlier=_object(
        "Earlier", seconds=_Figure, **_replies_to(*(STATE_QUERIES[name] for name in LINK_COUNTERS))
    ),
    errors=_Errors,
)
_LIBRARY = {
    "init": bool,
    "count": _Count,
    "errors": _Errors,
    "failure": _object("Failure", kind=str, seconds=_Figure, status=_Whole | None, reason=str),
}


class _PciAddressed(TypedDict):
    address: str
    device: Annotated[int, Meta(ge=0, le=0xFFFF)]


class _PciFunction(_PciAddressed, total=False):
    subsystem: _Count | None
    subvendor: _Count | None
    class_code: _Count | None
    driver: str | None
    numa_node: Annotated[str, Meta(pattern=r"^-?[0-9]{0,9}$")] | None
    current_link_speed: str | None
    max_link_speed: str | None
    current_link_width: str | None
    max_link_width: str | None


_Raw = _object(
    "Raw",
    hostname=str | None,
    observed_at=str | None,
    system=_object(
        "System",
        platform=str,
        wsl=bool,
        container=bool,
        board=str | None,
        kernel_module=str | None,
        control_file=str,
        usable_gpu_files=_Count,
        memory=dict[str, _Count],
    ),
    environment=dict[str, str],
    pci=list[_PciFunction],
    cuda=_object("Cuda", version=_Whole, devices=_numbered(_CudaDevice), **_LIBRARY),
    nvml=_object(
        "Nvml",
        driver_version=str | None,
        cuda_version=_Whole,
        stub=bool,
        devices=_numbered(_NvmlDevice),
        corrupt_inforoms=list[str],
        **_LIBRARY,
    ),
    gaps=list[str],
    kernel_log=KernelLog,
)


class Versioned(Struct):
    format: Any = None


class MeasuredGpu(Struct):
    """Where there are raw replies, only these fields of an entry of `gpus` are read."""

    index: _Count | None = None
    uuid: str | None = None
    pci_address: str | None = None
    measurements: dict[str, Measurement] | None = None


class Snapshot(Versioned):
    hostname: str | None = None
    observed_at: str | None = None
    gpus: list[MeasuredGpu] | None = None
    raw: _Raw | None = None  # type: ignore[valid-type]


def _attribute_type(attribute: Attribute) -> Any:
    if attribute.meanings is attributes.SWITCH:
        return bool
    if attribute.meanings or attribute.is_text:
        return str
    return tuple[_Count, ...] if len(attribute.cuda) > 1 else _Count | _Figure


# The fields of Gpu that a file can state. The others follow from these, or from the catalog.
STATED_FIELDS = {
    **dict.fromkeys(("name", "product", "compute_capability", "pci_id"), str),
    **{key: _Count | _Figure if key.endswith("_mhz") else _Count for key in attributes.CUDA_FIELDS},
    "memory_bytes": _Count,
    "memory_free_bytes": _Count,
    "memory_gib": _Figure,
    "memory_bandwidth_gbs": _Figure,
    "attributes": _object(
        "Attributes",
        **{attribute.key: _attribute_type(attribute) | None for attribute in attributes.ATTRIBUTES},
        lost=bool,
    ),
}
_StatedGpu = defstruct(
    "StatedGpu",
    [(key, kind | None, None) for key, kind in STATED_FIELDS.items()],
    bases=(MeasuredGpu,),
)


class StatedProblem(Struct):
    kind: str = "stated"
    message: str = ""
    remedy: str | None = None


class StatedMachine(Struct):
    gpus: list[_StatedGpu]  # type: ignore[valid-type]
    driver_version: str | None = None
    cuda_driver_version: Annotated[str, Meta(pattern=r"^[0-9]{1,4}(\.[0-9]{1,4})+$")] | None = None
    problems: tuple[StatedProblem | str, ...] = ()
    links: tuple[Link, ...] = ()
    states: tuple[GpuState, ...] = ()
    kernel_log: KernelLog = NO_KERNEL_LOG


def read_snapshot(text: str, name: str) -> Machine:
    """`name` is the file's, for messages."""
    try:
        snapshot = _decoded(text, name)
        if snapshot.raw and "nvml" in snapshot.raw:
            return _machine_from_replies(snapshot, snapshot.raw, name)
        stated = msgspec.json.decode(text, type=StatedMachine, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is damaged: {error}. {_AGAIN}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{name} is cut short or damaged: {error}. {_AGAIN}") from error
    machine = _stated_machine(stated, name)
    return replace(machine, hostname=snapshot.hostname, observed_at=snapshot.observed_at)


def _decoded(text: str, name: str) -> Snapshot:
    """Decoding is not strict, since another program may have written 132 as 132.0."""
    try:
        snapshot = msgspec.json.decode(text, type=Snapshot, strict=False)
    except msgspec.ValidationError:
        # Another format is not damage.
        _check_format(msgspec.json.decode(text, type=Versioned).format, name)
        raise
    has_machine = snapshot.gpus is not None or "nvml" in (snapshot.raw or ())
    _check_format(snapshot.format, name, has_machine)
    return snapshot


def _check_format(version: object, name: str, has_machine: bool = True) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{name} is of format {version}, newer than the format {FORMAT} that this gpufacts "
            "reads. Upgrade gpufacts."
        )
    if version != FORMAT or not has_machine:
        raise InputError(
            f'{name} is JSON, but not a snapshot: it lacks "format": {FORMAT} or a list of "gpus". '
            "Make one with `gpufacts snapshot -o FILE`."
        )


def _machine_from_replies(snapshot: Snapshot, raw: dict[str, Any], name: str) -> Machine:
    place_and_time = {"hostname": snapshot.hostname, "observed_at": snapshot.observed_at}
    raw = raw | {key: text for key, text in place_and_time.items() if text}
    if "kernel_log" in raw:
        raw["kernel_log"] = to_jsonable(raw["kernel_log"])
    machine = interpret(raw)
    return replace(machine, gpus=_with_measurements(machine.gpus, snapshot.gpus or [], name))


def _with_measurements(
    gpus: Sequence[Gpu], entries: Sequence[MeasuredGpu], name: str
) -> tuple[Gpu, ...]:
    measured = list(gpus)
    for at, entry in enumerate(entries):
        if not entry.measurements:
            continue
        position = _position_of(entry, gpus)
        if position is None and len(entries) == len(gpus):
            position = at
        if position is None or measured[position].measurements:
            raise InputError(
                f'Entry {at} of "gpus" in {name} has measurements, but matches no GPU under "raw". '
                'To use the entries as they are written, delete "raw" from the file.'
            )
        measured[position] = replace(gpus[position], measurements=FrozenMap(entry.measurements))
    return tuple(measured)


def _position_of(entry: MeasuredGpu, gpus: Sequence[Gpu]) -> int | None:
    """People scrub UUIDs from files that they share, and MIG slices share an address."""
    for key in ("uuid", "pci_address", "index"):
        if (wanted := getattr(entry, key)) is not None:
            matches = [at for at, gpu in enumerate(gpus) if getattr(gpu, key) == wanted]
            if len(matches) == 1:
                return matches[0]
    return None


def _stated_machine(stated: StatedMachine, name: str) -> Machine:
    refuse_too_many(len(stated.gpus))
    entries: list[Any] = stated.gpus
    gpus = [_stated_gpu(entry, name) for entry in entries]
    problems = list(map(_stated_problem, stated.problems))
    problems += (
        problem("inconsistent_file", f"The file contradicts itself: GPU {at} has {conflict}.")
        for at, (entry, gpu) in enumerate(zip(entries, gpus, strict=True))
        for conflict in _conflicts(entry, gpu)
    )
    if not (gpus or problems):
        problems = [problem("no_gpu", "The file lists no GPU.")]
    whole = {gpu.pci_address: gpu for gpu in gpus if gpu.pci_address and not gpu.mig_profile}
    ends = range(len(gpus))
    return Machine(
        gpus=tuple(
            replace(gpu, parent=whole[gpu.pci_address])
            if gpu.mig_profile and gpu.pci_address in whole
            else gpu
            for gpu in gpus
        ),
        problems=tuple(dict.fromkeys(problems)),
        driver_version=stated.driver_version,
        cuda_driver_version=Version.parse(cuda) if (cuda := stated.cuda_driver_version) else None,
        links=tuple(link for link in stated.links if link.source in ends and link.target in ends),
        states=stated.states,
        kernel_log=stated.kernel_log,
    )


def _stated_gpu(entry: Any, name: str) -> Gpu:
    if not (entry.name or entry.compute_capability or entry.pci_id):
        raise InputError(f"A GPU in {name} has no name, compute_capability or pci_id. {_AGAIN}")
    gpu = _identified(entry)
    bandwidth = entry.memory_bandwidth_gbs
    if bandwidth and not _agree(bandwidth, gpu.memory_bandwidth_gbs or 0):
        figures = {"memory_bandwidth_gbs": bandwidth}
        gpu = with_figures(gpu, figures, Evidence("reported", _SOURCE))
    attributes = {
        key: value for key, value in (entry.attributes or {}).items() if value is not None
    }
    return replace(
        gpu,
        index=entry.index,
        uuid=entry.uuid,
        pci_address=entry.pci_address,
        memory_free_bytes=entry.memory_free_bytes,
        attributes=FrozenMap(attributes),
        measurements=FrozenMap(entry.measurements or {}),
    )


def _identified(entry: Any) -> Gpu:
    not_for_identify = (
        "product",
        "attributes",
        "memory_free_bytes",
        "memory_gib",
        "memory_bandwidth_gbs",
    )
    reported = {key: getattr(entry, key) for key in STATED_FIELDS if key not in not_for_identify}
    if entry.memory_gib and not entry.memory_bytes:
        reported["memory_bytes"] = round(entry.memory_gib * 2**30)
    # As the device tree would, the product tells apart the Jetson modules that share a name.
    return identify(reported, source=_SOURCE, board=entry.product)


def _conflicts(entry: Any, gpu: Gpu) -> Iterator[str]:
    derived = {"memory_gib": gpu.memory_gib}
    if entry.memory_clock_mhz and entry.memory_bus_bits:
        derived["memory_bandwidth_gbs"] = _identified(entry).memory_bandwidth_gbs
    for key, figure in derived.items():
        if figure and (stated := getattr(entry, key)) and not _agree(stated, figure):
            yield f"{key} {stated:g}, where its other figures give {figure:g}"


def _agree(stated: float, derived: float) -> bool:
    return math.isclose(stated, derived, rel_tol=_ROUNDING, abs_tol=0.05)


def _stated_problem(stated: Any) -> Problem:
    if isinstance(stated, str):
        return problem("stated", stated)
    known = problem(stated.kind, stated.message or stated.kind)
    return known if stated.remedy is None else replace(known, remedy=stated.remedy)
