"""Asks the CUDA driver, through the few calls that every version has. Creates no context."""

import os
import sys
from ctypes import byref, c_int, c_size_t, create_string_buffer

from gpufacts._core.attributes import CUDA_ASKED
from gpufacts._machine.probe.replies import (
    WSL_LIBRARIES,
    Recorder,
    RefusedError,
    Report,
    load_library,
    or_none,
    system_path,
)

MPS_PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
_PEER_ATTRIBUTES = {"performance_rank": 1, "access_supported": 2, "native_atomics": 3}


class _Driver:
    def __init__(self) -> None:
        names = ["libcuda.so.1", system_path(f"{WSL_LIBRARIES}/libcuda.so.1")]
        self._library = load_library(["nvcuda.dll"] if sys.platform == "win32" else names)

    def call(self, function: str, *args: object) -> bool:
        if not hasattr(self._library, function):
            raise RefusedError("no such function")
        if code := getattr(self._library, function)(*args):
            raise RefusedError(code)
        return True

    def number(self, function: str, *args: object) -> int:
        value = c_int()
        self.call(function, byref(value), *args)
        return value.value

    def text(self, function: str, device: int) -> str:
        buffer = create_string_buffer(256)
        self.call(function, buffer, len(buffer) - 1, device)
        try:
            return buffer.value.decode()
        except UnicodeDecodeError:
            raise RefusedError("undecodable") from None

    def memory(self, device: int) -> int:
        value = c_size_t()
        self.call("cuDeviceTotalMem_v2", byref(value), device)
        return value.value

    def uuid(self, device: int) -> str:
        # Only _v2, of CUDA 11.4, tells a MIG slice from its parent.
        suffix = "_v2" if hasattr(self._library, "cuDeviceGetUuid_v2") else ""
        buffer = create_string_buffer(16)
        self.call(f"cuDeviceGetUuid{suffix}", buffer, device)
        return buffer.raw.hex()


def ask(report: Report, joins_mps: bool) -> None:
    if not joins_mps:
        # cuInit connects to the MPS daemon, which then tells another user's server to shut down
        # and makes us wait for that user's job. CUDA runs without MPS if it finds no daemon.
        os.environ[MPS_PIPE_VARIABLE] = os.devnull
    out = Recorder(report)
    driver = out.ask(("library",), _Driver, keep=False)
    if driver is None:
        return
    out.ask(("version",), driver.number, "cuDriverGetVersion")
    if not out.ask(("init",), driver.call, "cuInit", 0):
        return
    devices = {}
    for ordinal in range(out.ask(("count",), driver.number, "cuDeviceGetCount") or 0):
        at = ("devices", str(ordinal))
        device = out.ask((*at, "handle"), driver.number, "cuDeviceGet", ordinal, keep=False)
        devices[at] = device
        if device is None:
            continue
        # What joins it to NVML's device comes first, in case a later call never returns.
        out.ask((*at, "uuid"), driver.uuid, device)
        out.ask((*at, "pci_address"), driver.text, "cuDeviceGetPCIBusId", device)
        out.ask((*at, "name"), driver.text, "cuDeviceGetName", device)
        out.ask((*at, "memory"), driver.memory, device)
        for number in CUDA_ASKED:
            out.ask((*at, str(number)), driver.number, "cuDeviceGetAttribute", number, device)
    if len(devices) > 1:
        _ask_peers(out, driver, devices)


def _ask_peers(out: Recorder, driver: _Driver, devices: dict[tuple[str, str], int | None]) -> None:
    calls: dict[str, tuple[object, ...]] = {"can_access": ("cuDeviceCanAccessPeer",)}
    calls |= {key: ("cuDeviceGetP2PAttribute", code) for key, code in _PEER_ATTRIBUTES.items()}
    for at, device in devices.items():
        for key, call in calls.items():
            row = [
                None
                if device is None or peer in (None, device)
                else or_none(driver.number, *call, device, peer)
                for peer in devices.values()
            ]
            out.record((*at, key), row)
