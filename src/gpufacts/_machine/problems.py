"""What keeps a machine's GPUs from being used, and the way out of each kind of problem."""

from dataclasses import dataclass
from typing import Literal

from gpufacts._core.findings import Finding, HealthAction, Severity

# The causes, which docs/machines.md lists. "stated" is one that a file gives in its own words.
ProblemKind = Literal[
    "no_gpu", "no_driver", "nouveau", "vfio", "version_mismatch", "stub_library",
    "container_without_gpu", "no_permission", "all_hidden", "lost_gpu", "mig_without_slices",
    "fabric_not_ready", "system_not_ready", "corrupt_inforom", "driver_hang", "driver_crash",
    "probe_failed", "no_cuda", "no_nvml", "cuda_error", "nvml_error", "inconsistent_file",
    "partial_output", "stated",
]  # fmt: skip

# These are about this process's environment or about a file, or leave the GPU able to work.
_WARNINGS = ("all_hidden", "no_cuda", "inconsistent_file", "partial_output", "corrupt_inforom")
_ACTIONS: dict[str, HealthAction] = dict.fromkeys(
    ("version_mismatch", "lost_gpu", "driver_hang"), "reboot"
)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Something that keeps a machine's GPUs from being used, or from being described in full."""

    # The cause, as a name that programs can rely on.
    kind: ProblemKind
    # What is wrong, as a sentence.
    message: str
    # What to do about it, on the machine's own operating system.
    remedy: str

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".rstrip()

    @property
    def severity(self) -> Severity:
        """Whether `check` counts it as a fault or as a warning."""
        return "warning" if self.kind in _WARNINGS else "fault"

    def as_finding(self) -> Finding:
        """Return the problem as `check` reports it."""
        return Finding(
            rule=self.kind,
            severity=self.severity,
            cause=self.message.removesuffix("."),
            action=_ACTIONS.get(self.kind, "inspect"),
            # `list` points a user with no GPU to other commands, which is no help to an admin.
            remedy=_FIND_THE_GPUS if self.kind == "no_gpu" else self.remedy,
        )


def problem(kind: ProblemKind, message: str, system: str = "") -> Problem:
    """Make a problem with its remedy. `system` is "wsl", or the machine's sys.platform."""
    remedy = _BY_SYSTEM.get(system, {}).get(kind) or REMEDIES.get(kind, "")
    return Problem(kind=kind, message=message, remedy=remedy)


_WITHOUT_GPU = (
    'These commands need no GPU: `gpufacts info "H100 SXM"`, `gpufacts search`, '
    "`gpufacts roofline FILE`."
)
_FIND_THE_GPUS = "Check that `lspci -d 10de:` shows GPUs, and that this job was given any."
_SET_READY = (
    "With confidential computing on, attest the GPU and run `sudo nvidia-smi conf-compute -srs 1`."
)
_CHECK_LOG = "Look for NVRM and Xid lines in `dmesg`"

REMEDIES = {
    "no_gpu": _WITHOUT_GPU,
    "no_driver": (
        "Install NVIDIA's driver and reboot. If it is installed, run `sudo modprobe nvidia`; a "
        "kernel update or Secure Boot can keep the module from loading."
    ),
    "nouveau": "Install NVIDIA's driver, blacklist the other module, and reboot.",
    "vfio": (
        "Run gpufacts in the virtual machine that has the GPU, or unbind the GPU and give it to "
        "the nvidia driver."
    ),
    "version_mismatch": (
        "Reboot to finish the driver's update, or reload the nvidia kernel modules. In a "
        "container, take the image's own driver and cuda-compat libraries off the library path."
    ),
    "stub_library": (
        "Take the toolkit's stubs folder, and any link into it, out of LD_LIBRARY_PATH and "
        "ld.so.conf: it is for linking only."
    ),
    "container_without_gpu": (
        "Start it with the NVIDIA Container Toolkit and `docker run --gpus all`, with `apptainer "
        "run --nv`, or with an nvidia.com/gpu limit in Kubernetes. If it had access before, "
        "restart it."
    ),
    "no_permission": (
        "Check the owner and mode of /dev/nvidia*, and join their group (often video). Under a "
        "scheduler, ask for a GPU, as with `srun --gpus 1`."
    ),
    "all_hidden": "Unset CUDA_VISIBLE_DEVICES, or set it to an index or UUID from `nvidia-smi -L`.",
    "lost_gpu": f"{_CHECK_LOG}, then reboot. If it recurs, check the GPU's power and cooling.",
    "mig_without_slices": (
        "Create one with `sudo nvidia-smi mig -cgi PROFILE -C`, or turn MIG off with "
        "`sudo nvidia-smi -mig 0`."
    ),
    "fabric_not_ready": (
        "On a board with NVSwitches, start nvidia-fabricmanager. Its version must match the "
        f"driver's. {_SET_READY}"
    ),
    "system_not_ready": (
        f"{_SET_READY} Otherwise check that the driver's services have started, or reboot."
    ),
    "corrupt_inforom": "Ask the vendor to flash the InfoROM.",
    "driver_hang": (
        f"{_CHECK_LOG}; the machine may need a reboot. If the driver is only slow to start, turn "
        "on nvidia-persistenced."
    ),
    "driver_crash": f"{_CHECK_LOG}, and reinstall the driver if its files are damaged.",
    "probe_failed": (
        "Check the limits on processes and memory (`ulimit -a`). If this is a frozen program, run "
        "the `gpufacts` command instead."
    ),
    "no_cuda": (
        "Install the driver's compute libraries, or put their folder on the library path. In a "
        "container, add compute to NVIDIA_DRIVER_CAPABILITIES."
    ),
    "no_nvml": (
        "Install the driver's utilities and `pip install nvidia-ml-py`. In a container, add "
        "utility to NVIDIA_DRIVER_CAPABILITIES."
    ),
    "cuda_error": f"{_CHECK_LOG}, and run `sudo modprobe nvidia_uvm`. If that fails, reboot.",
    "nvml_error": f"{_CHECK_LOG}, and see what `nvidia-smi` says.",
    "inconsistent_file": "Save the machine again, or edit the figures so that they agree.",
    "partial_output": "For a full report, save `nvidia-smi -q -x` or use `gpufacts snapshot`.",
}

_ON_WINDOWS = "Install or repair NVIDIA's driver for Windows, then restart."
_SEE_EVENTS = "Check the GPU in Device Manager and nvlddmkm in Event Viewer, then restart."
_ON_WSL = (
    "Install NVIDIA's driver in Windows, not in Linux, remove any Linux driver packages, and run "
    "`wsl --shutdown`. The libraries must come from /usr/lib/wsl/lib."
)
_DRIVER_KINDS = ("no_driver", "version_mismatch", "no_cuda", "no_nvml", "stub_library")
_FAULT_KINDS = ("lost_gpu", "driver_hang", "driver_crash", "cuda_error", "nvml_error")
_BY_SYSTEM = {
    "win32": {
        **dict.fromkeys(_DRIVER_KINDS, _ON_WINDOWS),
        **dict.fromkeys(_FAULT_KINDS, _SEE_EVENTS),
        "no_permission": "Run it as an administrator.",
        "no_gpu": f"If there is one, install NVIDIA's driver. {_WITHOUT_GPU}",
    },
    "wsl": {
        **dict.fromkeys(_DRIVER_KINDS, _ON_WSL),
        **dict.fromkeys(_FAULT_KINDS, _SEE_EVENTS),
        "no_gpu": f"If Windows has one, install NVIDIA's driver there. {_WITHOUT_GPU}",
    },
}
