"""What a snapshot may hold. msgspec checks a file against this, and ignores any other key."""

from typing import Annotated, Any, TypedDict

from msgspec import Meta, Struct, defstruct

from gpufacts._core import attributes
from gpufacts._core.attributes import Attribute, Query
from gpufacts._core.measurement import Measurement
from gpufacts._machine.kernel_log import NO_KERNEL_LOG, KernelLog
from gpufacts._machine.queries import LINK_COUNTERS, STATE_QUERIES
from gpufacts._machine.result import Link
from gpufacts._machine.state import GpuState

_Whole = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Figure = Annotated[float, Meta(ge=0, le=1e18)]
_Errors = dict[str, _Whole | str]
_Row = list[_Whole | None]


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


# The fields of Gpu that a file can state. The others follow from these, or from the catalogue.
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
