"""Makes a Machine from raw replies. The same replies give the same machine anywhere."""

from gpufacts._core.driver_errors import error_text
from gpufacts._core.errors import InputError
from gpufacts._core.frozen import EMPTY
from gpufacts._core.gpu import Gpu
from gpufacts._core.version import Version
from gpufacts._machine.kernel_log import NO_KERNEL_LOG, KernelLog, XidEvent
from gpufacts._machine.resolve.device import MachineContext, gpu_of
from gpufacts._machine.resolve.diagnosis import diagnose, is_lost, start_error, why_unusable
from gpufacts._machine.resolve.join import DeviceRecord, Replies, join_devices
from gpufacts._machine.resolve.links import links_between
from gpufacts._machine.resolve.readings import gpu_state
from gpufacts._machine.result import Machine

# This is far above any real machine. The links grow with the square of it.
MOST_GPUS = 512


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
