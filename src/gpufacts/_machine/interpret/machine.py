"""A Machine and the links between its GPUs, from the raw replies."""

from collections.abc import Sequence
from typing import Any

from gpufacts._core.driver_errors import error_text
from gpufacts._core.errors import InputError
from gpufacts._core.frozen import EMPTY
from gpufacts._core.gpu import Gpu
from gpufacts._core.version import Version
from gpufacts._machine.interpret.device import MachineContext, gpu_of
from gpufacts._machine.interpret.diagnosis import diagnose, is_lost, start_error, why_unusable
from gpufacts._machine.interpret.join import DeviceRecord, Replies, join_devices, pci_address
from gpufacts._machine.interpret.readings import gpu_state
from gpufacts._machine.kernel_log import NO_KERNEL_LOG, KernelLog, XidEvent
from gpufacts._machine.result import Link, Machine

# These are nvmlGpuTopologyLevel_t. Two GPUs of one board share its switch, as nvidia-smi shows.
_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
_NVSWITCH = 2
_PEER_STATUS_OK = 0
_CUDA_FLAGS = ("access_supported", "can_access", "native_atomics")

# This is far above any real machine. The links grow with the square of it.
MOST_GPUS = 512


class _NvLinks:
    """Where one GPU's active NVLinks lead."""

    def __init__(self, record: DeviceRecord, gpu_addresses: set[str | None]) -> None:
        ends = record.nvml.get("nvlinks", ())
        self.addresses = [pci_address(end) for end in ends if isinstance(end, str)]
        self.to_switches = ends.count(_NVSWITCH)
        # An older NVML gives a switch's address and not its type.
        self.to_no_gpu = len(ends) - sum(end in gpu_addresses for end in self.addresses)


def links_between(records: Sequence[DeviceRecord]) -> tuple[Link, ...]:
    """The links between whole GPUs, and any slices that CUDA offers."""
    ends = {
        at: record
        for at, record in enumerate(records)
        if record.cuda or (record.nvml and not record.parent)
    }
    addresses = {record.address for record in ends.values()}
    nvlinks = {at: _NvLinks(record, addresses) for at, record in ends.items()}
    links = []
    for source, record in ends.items():
        for target, peer in ends.items():
            if source == target:
                continue
            flags = {
                key: bool(flag)
                for key in _CUDA_FLAGS
                if (flag := _cell(record.cuda.get(key), peer.ordinal)) is not None
            }
            kind = _link_type(record, peer, nvlinks[source], nvlinks[target])
            rank = _cell(record.cuda.get("performance_rank"), peer.ordinal)
            if flags or kind or rank is not None:
                link = Link(source=source, target=target, kind=kind, performance_rank=rank, **flags)
                links.append(link)
    return tuple(links)


def _link_type(
    record: DeviceRecord, peer: DeviceRecord, near: _NvLinks, far: _NvLinks
) -> str | None:
    count = near.addresses.count(peer.address) if peer.address else 0
    status = _cell(record.nvml.get("nvlink_status"), peer.nvml_index)
    if not count and status is None:
        count = min(near.to_switches, far.to_switches)
    elif not count and status == _PEER_STATUS_OK:
        count = min(near.to_no_gpu, far.to_no_gpu)
    if count:
        return f"NV{count}"
    return _PATHS.get(_cell(record.nvml.get("ancestor"), peer.nvml_index))


def _cell(row: Sequence[int | None] | None, column: int | None) -> Any:
    return row[column] if row and column is not None and column < len(row) else None


class TooManyGpusError(InputError):
    """The reader of a file adds the file's name to the message."""


def interpret(raw: Replies) -> Machine:
    system, nvml = raw.get("system", EMPTY), raw.get("nvml", EMPTY)
    refuse_too_many(max(len(part.get("devices", ())) for part in (nvml, raw.get("cuda", EMPTY))))
    records = join_devices(raw)
    refuse_too_many(len(records))
    memory = system.get("memory", EMPTY)
    cuda_version = _cuda_version(raw)
    live = "cuda" in raw
    context = MachineContext(
        from_driver=live,
        no_cuda_reason=_why_no_reply(raw, "cuda") if live else "nvidia-smi does not print it",
        no_nvml_reason=_why_no_reply(raw, "nvml") if live else "this nvidia-smi output lacks it",
        board=system.get("board"),
        system_memory_bytes=memory.get("MemTotal"),
        driver_version=nvml.get("driver_version") or system.get("kernel_module"),
        cuda_driver_version=cuda_version and str(cuda_version),
    )
    gpus: dict[DeviceRecord | None, Gpu] = {}
    # A slice needs its parent's Gpu.
    for record in sorted(records, key=lambda record: record.parent is not None):
        record.is_lost = is_lost(raw, record)
        parent, reason = gpus.get(record.parent), why_unusable(raw, record)
        gpus[record] = gpu_of(record, context, parent, reason, memory.get("MemAvailable"))
    states = (
        gpu_state(record.nvml_index, record.nvml)
        for record in records
        if record.nvml_index is not None
    )
    return Machine(
        hostname=raw.get("hostname") or None,
        gpus=tuple(gpus[record] for record in records),
        problems=diagnose(raw, records, list(gpus.values())),
        driver_version=context.driver_version,
        cuda_driver_version=cuda_version,
        links=links_between(records),
        states=tuple(sorted(states, key=lambda state: state.gpu_index)),
        kernel_log=_kernel_log(raw.get("kernel_log")),
        observed_at=raw.get("observed_at") or None,
        raw=raw,
    )


def refuse_too_many(gpus: int) -> None:
    if gpus > MOST_GPUS:
        raise TooManyGpusError(f"it has over {MOST_GPUS} GPUs and slices, the limit for a machine.")


def _kernel_log(log: Replies | None) -> KernelLog:
    if not log:
        return NO_KERNEL_LOG
    xids = tuple(XidEvent(**event) for event in log["xids"])
    boots = tuple(log.get("boots", ()))
    return KernelLog(xids=xids, missing_reason=log["missing_reason"], boots=boots)


def _cuda_version(raw: Replies) -> Version | None:
    cuda = raw.get("cuda", EMPTY)
    # A stub, or a library that does not match the kernel's module, gives its own version.
    from_cuda = cuda.get("version") if "count" in cuda else None
    number = from_cuda or raw.get("nvml", EMPTY).get("cuda_version")
    return Version(number // 1000, number % 1000 // 10) if number else None


def _why_no_reply(raw: Replies, library: str) -> str:
    code = start_error(raw, library)
    label = library.upper()
    if isinstance(code, str):
        return f"{label} cannot be loaded"
    return error_text(label, code) if code else f"{label} does not see this GPU"
