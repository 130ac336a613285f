"""What Linux itself says of the GPUs: the PCI bus, the kernel module and the kernel log."""

import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict

from gpufacts._catalog.pci_device import NVIDIA_VENDOR, PciId
from gpufacts._machine.kernel_log import KernelLog, utc_time
from gpufacts._machine.log_lines import read_log
from gpufacts._machine.probe.replies import system_path

_DISPLAY_CLASS = 0x03
_LINK_FILES = ("current_link_speed", "max_link_speed", "current_link_width", "max_link_width")

# The kernel's buffer is far smaller. This bounds a read of something else under the same name.
_MOST_BYTES = 100 * 10**6


class PciFunction(TypedDict):
    """One folder of /sys/bus/pci/devices. A plain dict, since snapshots hold it as it is."""

    address: str
    device: int
    subsystem: int | None
    subvendor: int | None
    class_code: int | None
    driver: str | None


def nvidia_functions() -> list[PciFunction]:
    """Every NVIDIA PCI function in address order; none where there is no sysfs."""
    functions = []
    for address in _listing("sys/bus/pci/devices"):
        folder = f"sys/bus/pci/devices/{address}"
        if _hex(f"{folder}/vendor") != NVIDIA_VENDOR:
            continue
        if (device := _hex(f"{folder}/device")) is None:
            continue
        driver = system_path(f"{folder}/driver")
        functions.append(
            PciFunction(
                address=address,
                device=device,
                subsystem=_hex(f"{folder}/subsystem_device"),
                subvendor=_hex(f"{folder}/subsystem_vendor"),
                class_code=_hex(f"{folder}/class"),
                driver=os.path.basename(os.readlink(driver)) if os.path.islink(driver) else None,
            )
        )
    return functions


def pci_id_of(function: PciFunction) -> PciId:
    return PciId(
        device=function["device"], subsystem=function["subsystem"], subvendor=function["subvendor"]
    )


def gpu_functions() -> list[dict[str, Any]]:
    """The functions that are GPUs, each with its NUMA node and link state."""
    gpus = []
    for function in nvidia_functions():
        if (function["class_code"] or 0) >> 16 == _DISPLAY_CLASS:
            folder = f"sys/bus/pci/devices/{function['address']}"
            state = {name: _text(f"{folder}/{name}") for name in ("numa_node", *_LINK_FILES)}
            gpus.append({**function, **state})
    return gpus


def linux_facts() -> dict[str, Any]:
    """What a diagnosis, or an integrated GPU, needs to know of the system."""
    memory = dict(re.findall(r"(MemTotal|MemAvailable): +(\d+) kB", _text("proc/meminfo") or ""))
    module = re.search(r" (\d+\.\d+(?:\.\d+)?) ", _text("proc/driver/nvidia/version") or "")
    return {
        "wsl": is_wsl(),
        "container": _in_container(),
        "board": _text("proc/device-tree/model") or _text("sys/firmware/devicetree/base/model"),
        "kernel_module": module[1] if module else _text("sys/module/nvidia/version"),
        "control_file": _device_file("nvidiactl"),
        "usable_gpu_files": sum(
            _device_file(name) == "usable"
            for name in _listing("dev")
            if name.startswith("nvidia") and name[6:].isdigit()
        ),
        "memory": {name: int(kib) * 1024 for name, kib in memory.items()},
    }


def is_wsl() -> bool:
    return "microsoft" in (_text("proc/sys/kernel/osrelease") or "").lower()


def _in_container() -> bool:
    marks = (".dockerenv", "run/.containerenv", ".singularity.d", "run/secrets/kubernetes.io")
    groups = _text("proc/1/cgroup") or ""
    return any(os.path.exists(system_path(mark)) for mark in marks) or any(
        word in groups for word in ("docker", "kubepods", "containerd", "lxc")
    )


def _device_file(name: str) -> str:
    path = system_path(f"dev/{name}")
    if not os.path.exists(path):
        return "missing"
    # This heeds the device cgroup of a container or a Slurm job too.
    return "usable" if os.access(path, os.R_OK | os.W_OK) else "denied"


def _listing(path: str) -> list[str]:
    try:
        return sorted(os.listdir(system_path(path)))
    except OSError:
        return []


def _text(path: str) -> str | None:
    try:
        with open(system_path(path), "rb", buffering=0) as file:
            return file.read(8192).decode(errors="replace").strip("\0\n ")
    except OSError:
        return None


def _hex(path: str) -> int | None:
    try:
        return int(_text(path) or "", 16)
    except ValueError:
        return None


def read_kernel_log() -> KernelLog:
    if sys.platform != "linux":
        return KernelLog(missing_reason="only Linux has this log")
    try:
        device = os.open(system_path("dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        with open(device, "rb", buffering=0):
            # Some containers link it to their console.
            if os.isatty(device):
                raise FileNotFoundError
            text = _records(device).decode(errors="replace")
    except PermissionError:
        return KernelLog(missing_reason="reading the kernel log needs root")
    except OSError:
        return KernelLog(missing_reason="the kernel log, /dev/kmsg, is not available here")
    # A sandbox may put /dev/null there, which proves nothing.
    if not text:
        return KernelLog(missing_reason="the kernel log is empty")
    # The records' clock stops during a suspend, so one from before it seems newer than it is.
    now = time.time()
    log = read_log(text, uptime_zero_s=now - time.monotonic())
    return replace(log, boots=(utc_time(now - time.clock_gettime(time.CLOCK_BOOTTIME)),))


def _records(device: int) -> bytearray:
    # As dmesg does, start after the last `dmesg -C`.
    with suppress(OSError):
        os.lseek(device, 0, os.SEEK_DATA)
    log = bytearray()
    with suppress(BlockingIOError):
        while len(log) < _MOST_BYTES:
            # A broken pipe means that a record was overwritten before it was read.
            with suppress(BrokenPipeError):
                if not (record := os.read(device, 1 << 16)):
                    break
                log += record
    return log
