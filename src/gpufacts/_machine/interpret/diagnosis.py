"""What is wrong with a machine, from its raw replies."""

from collections.abc import Iterator, Sequence

from gpufacts._core import attributes
from gpufacts._core import driver_errors as codes
from gpufacts._core.driver_errors import error_text
from gpufacts._core.frozen import EMPTY
from gpufacts._core.gpu import Gpu
from gpufacts._machine.interpret.join import DeviceRecord, Replies, devices_of, pci_address
from gpufacts._machine.problems import Problem, ProblemKind, problem
from gpufacts._machine.result import may_be_module
from gpufacts._machine.state import STATE_QUERIES
from gpufacts._render.text import plural

# A kind of problem and its message.
Diagnosis = tuple[ProblemKind, str]

_LIBRARIES = {"cuda": "CUDA", "nvml": "NVML"}
_NVIDIA_DRIVERS = ("nvidia", "nvgpu", "gk20a")
# NVML's fabric state "completed", with the status "success".
_FABRIC_IS_UP = (3, 0)
_NOT_LOADABLE = ("missing", "unloadable", "no bindings", codes.NVML_LIBRARY_NOT_FOUND)


def diagnose(
    raw: Replies, records: Sequence[DeviceRecord], gpus: Sequence[Gpu]
) -> tuple[Problem, ...]:
    """Each cause once. An error that one diagnosis explains is not reported again."""
    diagnoses = [
        *_stopped_probes(raw),
        *_wrong_libraries(raw),
        *_wrong_kernel_drivers(records),
        *_lost_gpus(raw, records),
        *_empty_mig(records),
        *_corrupt_inforoms(raw),
    ]
    diagnoses += _failures_to_start(raw, records, gpus, {kind for kind, _ in diagnoses})
    diagnoses += [("partial_output", str(gap)) for gap in raw.get("gaps", ())]
    if not records and not diagnoses:
        diagnoses.append(("no_gpu", "No NVIDIA GPU was found."))
    system = raw.get("system", EMPTY)
    platform = "wsl" if system.get("wsl") else system.get("platform", "")
    return tuple(problem(kind, message, platform) for kind, message in diagnoses)


def is_lost(raw: Replies, record: DeviceRecord) -> bool:
    if record.nvml or record.cuda:
        return bool(_lost_code(record.nvml))
    return record.pci.get("driver") == "nvidia" and any(_lost_gpus(raw, [record]))


def why_unusable(raw: Replies, record: DeviceRecord) -> str | None:
    """Why CUDA has no ordinal for a GPU, in a few words."""
    if record.ordinal is not None:
        return None
    if record.is_lost:
        return "lost"
    if "cuda" not in raw:
        return "nvidia-smi does not give CUDA's order"
    if record.slices:
        return "split into MIG slices"
    if record.pci and not record.nvml and record.pci.get("driver") not in _NVIDIA_DRIVERS:
        return f"bound to {record.pci['driver']}" if record.pci.get("driver") else "no driver"
    if not record.nvml and "count" in raw.get("nvml", EMPTY):
        return "this process has no access to it"
    cuda_runs = "count" in raw["cuda"] or start_error(raw, "cuda") == codes.CUDA_NO_DEVICE
    if cuda_runs and "failure" not in raw["cuda"]:
        if _visible_devices(raw) is not None:
            return "hidden by CUDA_VISIBLE_DEVICES"
        if record.parent:
            return "put its UUID in CUDA_VISIBLE_DEVICES to use this slice"
        return "CUDA does not list it"
    return "CUDA is not working"


def start_error(raw: Replies, library: str) -> object:
    """Why a library gave no list of devices, if it said why."""
    errors = raw.get(library, EMPTY).get("errors", EMPTY)
    return errors.get("library") or errors.get("init") or errors.get("count")


def _visible_devices(raw: Replies) -> str | None:
    chosen: str | None = raw.get("environment", EMPTY).get("CUDA_VISIBLE_DEVICES")
    return chosen


def _stopped_probes(raw: Replies) -> Iterator[Diagnosis]:
    for library, label in _LIBRARIES.items():
        match raw.get(library, EMPTY).get("failure"):
            case {"kind": "hang", "seconds": seconds}:
                yield "driver_hang", f"The driver hung: {label} timed out after {seconds:g} s."
            case {"kind": "crash", "status": status}:
                how = f"signal {-status}" if status and status < 0 else f"exit status {status}"
                ending = f" ({how})." if status else "."
                yield "driver_crash", f"The driver crashed in a call to {label}{ending}"
            case {"reason": reason}:
                yield (
                    "probe_failed",
                    f"The child process that queries {label} could not run: {reason}.",
                )


def _wrong_libraries(raw: Replies) -> Iterator[Diagnosis]:
    cuda, nvml = start_error(raw, "cuda"), start_error(raw, "nvml")
    stubs = ["libcuda"] if cuda == codes.CUDA_STUB_LIBRARY else []
    # The stub says "driver not loaded", which cannot be true while CUDA has devices.
    if raw.get("nvml", EMPTY).get("stub") or (
        nvml == codes.NVML_DRIVER_NOT_LOADED and (stubs or devices_of(raw, "cuda"))
    ):
        stubs.append("libnvidia-ml")
    if stubs:
        yield (
            "stub_library",
            f"The CUDA toolkit's stub of {' and '.join(stubs)} was loaded, not the driver's own.",
        )
    errors = [error_text("CUDA", cuda)] if cuda in codes.CUDA_MISMATCHES else []
    errors += [error_text("NVML", nvml)] if nvml == codes.NVML_MISMATCH else []
    if errors:
        module = raw.get("system", EMPTY).get("kernel_module")
        running = f"kernel module ({module})" if module else "kernel module"
        yield (
            "version_mismatch",
            f"Version mismatch between the driver's {running} and its libraries: "
            f"{', '.join(errors)}.",
        )


def _wrong_kernel_drivers(records: Sequence[DeviceRecord]) -> Iterator[Diagnosis]:
    by_driver: dict[str | None, list[DeviceRecord]] = {}
    for record in records:
        if record.pci and not (record.cuda or record.nvml or record.slices):
            by_driver.setdefault(record.pci.get("driver"), []).append(record)
    for driver, gpus in by_driver.items():
        if driver is None:
            yield "no_driver", f"No driver is bound to {_gpus_at(gpus)}."
        elif driver not in _NVIDIA_DRIVERS:
            passed_through = "vfio" in driver or driver in ("pci-stub", "pciback")
            why = "holds it for a virtual machine" if passed_through else "does not support CUDA"
            yield (
                "vfio" if passed_through else "nouveau",
                f"The {driver} driver is bound to {_gpus_at(gpus)}, and {why}.",
            )


def _gpus_at(gpus: Sequence[DeviceRecord]) -> str:
    places = ", ".join(record.address or f"index {record.nvml_index}" for record in gpus)
    return f"the {plural(len(gpus), 'GPU')} at {places}"


def _lost_code(replies: Replies) -> object:
    errors = replies.get("errors", EMPTY)
    # A GPU that a cgroup withholds refuses its handle too, with "no permission".
    if errors.get("handle", codes.NVML_NO_PERMISSION) != codes.NVML_NO_PERMISSION:
        return errors["handle"]
    if errors.get(attributes.UUID.key) == errors.get(attributes.MEMORY_TOTAL.key) == codes.UNKNOWN:
        return codes.UNKNOWN
    return next((code for code in errors.values() if code in codes.NVML_LOST), None)


def _lost_gpus(raw: Replies, records: Sequence[DeviceRecord]) -> Iterator[Diagnosis]:
    listed = devices_of(raw, "nvml")
    unlisted = [
        record for record in records if record.pci.get("driver") == "nvidia" and not record.nvml
    ]
    reported = False
    for index, replies in listed:
        if code := _lost_code(replies):
            address = pci_address(replies.get(attributes.PCI_ADDRESS.key))
            address = address or (unlisted[0].address if len(unlisted) == 1 else None)
            where = f"GPU {index} of nvidia-smi" + (f", at {address}," if address else "")
            if not replies.get("has_index", True):
                where = f"The GPU at {address}" if address else "A GPU"
            reported = True
            state = "needs a reset" if code == codes.NVML_RESET_REQUIRED else "is lost"
            yield "lost_gpu", f"{where} {state}: {error_text('NVML', code)}."
    if reported:
        return
    for ordinal, replies in devices_of(raw, "cuda"):
        errors = replies.get("errors", EMPTY)
        if code := errors.get("handle") or ("name" in errors and errors.get("memory")):
            yield "lost_gpu", f"CUDA's device {ordinal} is lost: {error_text('CUDA', code)}."
    # A container or a job is denied the device files of the GPUs that are kept from it.
    files = raw.get("system", EMPTY).get("usable_gpu_files", 0)
    if unlisted and files > raw.get("nvml", EMPTY).get("count", files):
        yield "lost_gpu", f"A GPU is lost: the driver does not list {_gpus_at(unlisted)}."


def _empty_mig(records: Sequence[DeviceRecord]) -> Iterator[Diagnosis]:
    empty = [
        record
        for record in records
        if record.nvml.get("slice_places") and not (record.slices or record.cuda)
    ]
    if empty:
        yield "mig_without_slices", f"MIG is enabled on {_gpus_at(empty)}, with no slice to use."


def _failures_to_start(
    raw: Replies, records: Sequence[DeviceRecord], gpus: Sequence[Gpu], explained: set[str]
) -> list[Diagnosis]:
    cuda, nvml = start_error(raw, "cuda"), start_error(raw, "nvml")
    if raw.get("cuda", EMPTY).get("count") == 0:
        cuda = codes.CUDA_NO_DEVICE
    if explained & {"stub_library", "version_mismatch"} or not (cuda or nvml):
        return []
    if not any(record.cuda or record.nvml for record in records):
        if explained & {"no_driver", "nouveau", "vfio"} and not _on_nvidias_driver(records):
            return []
        if cause := _why_no_gpu_answers(raw, records, cuda, nvml):
            return [cause]
    gpu_is_there = bool(records) or "cuda" not in raw
    diagnoses: list[Diagnosis] = []
    if cuda == codes.CUDA_NO_DEVICE:
        chosen = _visible_devices(raw)
        if chosen is not None and (records or "count" not in raw.get("nvml", EMPTY)):
            message = f'All GPUs are hidden from CUDA by CUDA_VISIBLE_DEVICES="{chosen}".'
            return [("all_hidden", message)]
        if records and not explained & {"mig_without_slices", "lost_gpu"}:
            diagnoses.append(("cuda_error", f"CUDA finds no device: {error_text('CUDA', cuda)}."))
    elif cuda == codes.CUDA_SYSTEM_NOT_READY:
        diagnoses.append(_not_ready(records, gpus))
    elif cuda and cuda not in _NOT_LOADABLE:
        diagnoses.append(("cuda_error", f"CUDA does not start: {error_text('CUDA', cuda)}."))
    elif cuda and (gpu_is_there or cuda != "missing"):
        state = "is missing" if cuda == "missing" else "cannot be loaded"
        diagnoses.append(("no_cuda", f"The CUDA driver library {state}, so CUDA cannot run."))
    if nvml and nvml not in _NOT_LOADABLE:
        diagnoses.append(("nvml_error", f"NVML does not start: {error_text('NVML', nvml)}."))
    elif nvml and gpu_is_there and not _has_integrated_gpu(records):
        diagnoses.append(
            ("no_nvml", "NVML cannot be loaded, so free memory, power and links are unknown.")
        )
    return diagnoses


def _not_ready(records: Sequence[DeviceRecord], gpus: Sequence[Gpu]) -> Diagnosis:
    """CUDA's error 802 is general. A fabric is the likely cause only where there can be one."""
    error = error_text("CUDA", codes.CUDA_SYSTEM_NOT_READY)
    keys = [STATE_QUERIES[name].key for name in ("fabric_state", "fabric_status")]
    fabrics = {tuple(map(record.nvml.get, keys)) for record in records}
    if fabrics != {_FABRIC_IS_UP} and (not gpus or any(map(may_be_module, gpus))):
        return (
            "fabric_not_ready",
            f"CUDA does not start, usually because Fabric Manager is not running: {error}.",
        )
    return "system_not_ready", f"CUDA does not start: {error}."


def _corrupt_inforoms(raw: Replies) -> Iterator[Diagnosis]:
    places = [
        pci_address(replies.get(attributes.PCI_ADDRESS.key)) or f"index {index}"
        for index, replies in devices_of(raw, "nvml")
        if replies.get(STATE_QUERIES["inforom_valid"].key) == 0
    ]
    # nvidia-smi warns of it in a line of its own, which may fit none of the GPUs listed.
    for place in dict.fromkeys([*places, *raw.get("nvml", EMPTY).get("corrupt_inforoms", ())]):
        yield "corrupt_inforom", f"The GPU at {place} has a corrupted InfoROM."


def _on_nvidias_driver(records: Sequence[DeviceRecord]) -> list[DeviceRecord]:
    return [
        record
        for record in records
        if record.board_gpu or record.pci.get("driver") in _NVIDIA_DRIVERS
    ]


def _has_integrated_gpu(records: Sequence[DeviceRecord]) -> bool:
    """A Jetson has no NVML before JetPack 6."""
    return any(
        record.board_gpu or record.cuda.get(str(attributes.CUDA_INTEGRATED)) for record in records
    )


def _why_no_gpu_answers(
    raw: Replies, records: Sequence[DeviceRecord], cuda: object, nvml: object
) -> Diagnosis | None:
    system = raw.get("system", EMPTY)
    handles = [device.get("errors", EMPTY).get("handle") for _, device in devices_of(raw, "nvml")]
    refused = (
        nvml in (codes.NVML_NO_PERMISSION, codes.NVML_OPERATING_SYSTEM)
        or codes.NVML_NO_PERMISSION in handles
        or cuda == codes.CUDA_OPERATING_SYSTEM
        or system.get("control_file") == "denied"
    )
    driven = _on_nvidias_driver(records)
    withheld = bool(driven) and not system.get("usable_gpu_files")
    if system.get("container") and (
        refused or withheld or nvml == codes.UNKNOWN or (driven and cuda in _NOT_LOADABLE)
    ):
        what = _gpus_at(driven) if driven and driven[0].address else "the host's GPUs"
        return "container_without_gpu", f"This container has no access to {what}."
    if refused or (withheld and raw.get("nvml", EMPTY).get("count") == 0):
        return "no_permission", "This process has no permission to access the GPUs' device files."
    if nvml == codes.NVML_DRIVER_NOT_LOADED:
        return "no_driver", "NVIDIA's libraries are installed, but its driver is not loaded."
    return None
