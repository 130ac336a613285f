"""Asks NVML about each GPU, and records the raw replies."""

import ctypes
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from gpufacts._core import attributes
from gpufacts._core.attributes import Query
from gpufacts._core.driver_errors import NVML_NOT_SUPPORTED, OLD_BINDINGS
from gpufacts._machine.probe.replies import (
    WSL_LIBRARIES,
    Recorder,
    RefusedError,
    ReplyPath,
    Report,
    load_library,
    or_none,
    system_path,
)
from gpufacts._machine.state import STATE_QUERIES

_FUNCTION_NOT_FOUND, _CORRUPTED_INFOROM = 13, 14
# These are NVML_NVLINK_STATE_ACTIVE, and _SLEEP for an idle link that saves power.
_LINK_IS_UP = (1, 2)
# The member of a field's value that holds it, by nvmlValueType_t.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
# For each kind of NVLink error, the fields that count it for one link on Hopper and on Blackwell,
# and the counters of nvmlDeviceGetNvLinkErrorCounter that do on older GPUs. Those count CRC errors
# in flow control and in data apart. Blackwell's recoveries include the ones that failed.
_NVLINK_ERRORS = {
    "crc": ((163,), (2, 3)),
    "replay": ((161,), (0,)),
    "recovery": ((162, 215), (1,)),
    "failed_recovery": ((214,), ()),
}
_UNREPAIRABLE_MEMORY_V1 = 0x1000008
# This is nvml.h's layout. That of nvidia-ml-py 12.560 is wrong, and reads a fault as no fabric.
_FABRIC_MEMBERS: list[tuple[str, Any]] = [
    ("version", ctypes.c_uint),
    ("clusterUuid", ctypes.c_ubyte * 16),
    ("status", ctypes.c_uint),
    ("cliqueId", ctypes.c_uint),
    ("state", ctypes.c_ubyte),
    ("healthMask", ctypes.c_uint),
    ("healthSummary", ctypes.c_ubyte),
]
# What to call where a library lacks the function that nvidia-ml-py wants. Arguments are the same.
_SUBSTITUTES = {
    "nvmlInitWithFlags": ("nvmlInit_v2", "nvmlInit"),
    "nvmlSystemGetCudaDriverVersion": ("nvmlSystemGetCudaDriverVersion_v2",),
    "nvmlDeviceGetCount_v2": ("nvmlDeviceGetCount",),
    "nvmlDeviceGetHandleByIndex_v2": ("nvmlDeviceGetHandleByIndex",),
    "nvmlDeviceGetPciInfo_v3": ("nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo"),
    "nvmlDeviceGetEnforcedPowerLimit": ("nvmlDeviceGetPowerManagementLimit",),
    "nvmlDeviceGetCurrentClocksEventReasons": ("nvmlDeviceGetCurrentClocksThrottleReasons",),
    "nvmlDeviceGetSupportedClocksEventReasons": ("nvmlDeviceGetSupportedClocksThrottleReasons",),
}

_NVLINK_TO_GPU = 0
_P2P_OVER_NVLINK = 2


class Nvml:
    """The library. Whatever fails raises RefusedError, with NVML's code."""

    def __init__(self) -> None:
        # On Windows nvidia-ml-py knows where the library is. On WSL the real one precedes a stub.
        names = [system_path(f"{WSL_LIBRARIES}/libnvidia-ml.so.1"), "libnvidia-ml.so.1"]
        library = None if sys.platform == "win32" else load_library(names)
        try:
            import pynvml
        except ImportError:
            raise RefusedError("no bindings") from None
        self.module = pynvml
        if library:
            pynvml.nvmlLib = library
            for wanted, others in _SUBSTITUTES.items():
                if names := [name for name in (wanted, *others) if hasattr(library, name)]:
                    setattr(library, wanted, getattr(library, names[0]))

    def call(self, function: str, *args: object) -> Any:
        """Call nvidia-ml-py's `nvml{function}`."""
        if not hasattr(self.module, f"nvml{function}"):
            raise RefusedError(OLD_BINDINGS)
        try:
            return getattr(self.module, f"nvml{function}")(*args)
        except self.module.NVMLError as error:
            raise RefusedError(error.value) from None
        except UnicodeDecodeError:
            raise RefusedError("undecodable") from None
        except (AttributeError, self.module.NVMLLibraryMismatchError):
            raise RefusedError(_FUNCTION_NOT_FOUND) from None

    def start(self) -> bool:
        self.call("Init")
        return True

    def reply(self, handle: object, key: str, results: dict[str, Any]) -> Any:
        """The reply to a `Query.key`. `results` spares a second call for a second member."""
        call, _, member = key.partition(".")
        if call not in results:
            function, *args = call.split(":")
            try:
                results[call] = self._get(handle, function, *map(int, args))
            except RefusedError as refusal:
                results[call] = refusal
        result = results[call]
        if isinstance(result, RefusedError):
            raise result
        if member:
            result = result[int(member)] if member.isdigit() else member_of(result, member)
        # All ones is NVML's "value not available".
        if result is None or result == 2**64 - 1:
            raise RefusedError(NVML_NOT_SUPPORTED)
        return result

    def active_nvlinks(self, handle: object) -> list[int]:
        states = {}
        refusal = RefusedError(NVML_NOT_SUPPORTED)
        for link in range(self.module.NVML_NVLINK_MAX_LINKS):
            try:
                states[link] = self.call("DeviceGetNvLinkState", handle, link)
            except RefusedError as error:
                # A board may leave some links out, so "not supported" does not end the list.
                if error.args[0] != NVML_NOT_SUPPORTED:
                    refusal = error if link == 0 else refusal
                    break
        if not states:
            raise refusal
        return [link for link, active in states.items() if active in _LINK_IS_UP]

    def _get(self, handle: object, function: str, *args: int) -> Any:
        """Most replies are one call of nvmlDeviceGet{function}. The rest take more."""
        match function:
            case "MemoryInfo" if not hasattr(self.module.nvmlLib, "nvmlDeviceGetMemoryInfo"):
                args = (self.module.nvmlMemory_v2,)
            case "FieldValues":
                return self._fields(handle, list(args))[0]
            case "RetiredPages":
                return len(self.call("DeviceGetRetiredPages", handle, *args))
            case "SramEccErrorStatus":
                status = self.module.c_nvmlEccSramErrorStatus_v1_t()
                self.call(f"DeviceGet{function}", handle, ctypes.byref(status))
                return status
            case "GpuFabricInfo":
                return self._fabric(handle)
            case "NvLinkErrors":
                links = self.active_nvlinks(handle)
                counts = {kind: self._nvlink_errors(handle, links, kind) for kind in _NVLINK_ERRORS}
                return SimpleNamespace(**counts)
            case "UnrepairableMemoryFlag_v1":
                return self._unrepairable_memory(handle)
            case "InforomValid":
                return self._inforom_is_valid(handle)
        return self.call(f"DeviceGet{function}", handle, *args)

    def _fabric(self, handle: object) -> ctypes.Structure:
        """The newest version of nvmlGpuFabricInfo_t that the driver fills in."""
        for version, members in ((3, _FABRIC_MEMBERS), (2, _FABRIC_MEMBERS[:-1])):
            info = _structure(members)
            info.version = ctypes.sizeof(info) | version << 24
            with suppress(RefusedError):
                self.call("DeviceGetGpuFabricInfoV", handle, ctypes.byref(info))
                return info
        info = _structure(_FABRIC_MEMBERS[1:-2])
        self.call("DeviceGetGpuFabricInfo", handle, ctypes.byref(info))
        return info

    def _fields(self, handle: object, fields: Sequence[int | tuple[int, int]]) -> list[int]:
        values = []
        for field in self.call("DeviceGetFieldValues", handle, fields):
            if field.nvmlReturn or field.valueType >= len(_VALUE_MEMBERS):
                raise RefusedError(field.nvmlReturn or NVML_NOT_SUPPORTED)
            values.append(int(getattr(field.value, _VALUE_MEMBERS[field.valueType])))
        return values

    def _nvlink_errors(self, handle: object, links: list[int], kind: str) -> int | None:
        fields, counters = _NVLINK_ERRORS[kind]
        for field in fields if links else ():
            if counts := or_none(self._fields, handle, [(field, link) for link in links]):
                return int(sum(counts))
        call = "DeviceGetNvLinkErrorCounter"
        by_counter = [
            [or_none(self.call, call, handle, link, counter) for link in links]
            for counter in counters
        ]
        totals = [sum(counts) for counts in by_counter if counts and None not in counts]
        return sum(totals) if totals else None

    def _unrepairable_memory(self, handle: object) -> int:
        """nvml.h's structure holds the flag alone, while nvidia-ml-py's has a version before it.

        Both fit in two words, and a driver that follows nvml.h overwrites the version.
        """
        function = getattr(self.module.nvmlLib, "nvmlDeviceGetUnrepairableMemoryFlag_v1", None)
        if function is None:
            raise RefusedError(_FUNCTION_NOT_FOUND)
        words = (ctypes.c_uint * 2)(_UNREPAIRABLE_MEMORY_V1, 0)
        if code := function(handle, words):
            raise RefusedError(code)
        return int(words[1] if words[0] == _UNREPAIRABLE_MEMORY_V1 else words[0])

    def _inforom_is_valid(self, handle: object) -> int:
        try:
            self.call("DeviceValidateInforom", handle)
        except RefusedError as refusal:
            if refusal.args[0] == _CORRUPTED_INFOROM:
                return 0
            raise
        return 1


class NvmlDevice:
    """One GPU, for code that takes None for whatever NVML cannot say, or where there is no NVML."""

    def __init__(self, pci_address: str | None, uuid: str | None) -> None:
        self._nvml = or_none(Nvml)
        self._handle = None
        if self._nvml and or_none(self._nvml.start) and (pci_address or uuid):
            # The address comes first: a MIG slice has its parent's clocks, power and link.
            function = "DeviceGetHandleByPciBusId" if pci_address else "DeviceGetHandleByUUID"
            self._handle = or_none(self._nvml.call, function, pci_address or uuid)

    def get(self, key: str) -> Any:
        """`key` is as in `Query.key`: "PowerUsage", "ClockInfo:2" or "UtilizationRates.gpu"."""
        return None if self._handle is None else or_none(self._nvml.reply, self._handle, key, {})


def _structure(members: Sequence[tuple[str, Any]]) -> ctypes.Structure:
    structure: ctypes.Structure = type("Members", (ctypes.Structure,), {"_fields_": members})()
    return structure


def member_of(struct: Any, name: str) -> object:
    try:
        value = getattr(struct, name)
    except UnicodeDecodeError:
        raise RefusedError("undecodable") from None
    except AttributeError:
        # An older version of the structure lacks the member.
        raise RefusedError(NVML_NOT_SUPPORTED) from None
    # The older calls fill in the numbers and not this text.
    if name == "busId" and not value:
        return f"{struct.domain:08X}:{struct.bus:02X}:{struct.device:02X}.0"
    return value


def ask(report: Report, with_health: bool, with_inforom: bool) -> None:
    out = Recorder(report)
    nvml = out.ask(("library",), Nvml, keep=False)
    if nvml is None:
        return
    if not out.ask(("init",), nvml.start):
        out.record(("stub",), _stub_is_loaded())
        return
    out.ask(("driver_version",), nvml.call, "SystemGetDriverVersion")
    out.ask(("cuda_version",), nvml.call, "SystemGetCudaDriverVersion")
    # Every GPU is named before any is examined, in case one of them hangs.
    handles = {}
    for index in range(out.ask(("count",), nvml.call, "DeviceGetCount") or 0):
        at = ("devices", str(index))
        handle = out.ask((*at, "handle"), nvml.call, "DeviceGetHandleByIndex", index, keep=False)
        handles[at] = handle
        if handle is not None:
            _ask_each(out, nvml, at, handle, attributes.NVML_IDENTITY)
    for at, handle in handles.items():
        if handle is not None:
            if _ask_each(out, nvml, at, handle, attributes.NVML_DETAILS)[attributes.MIG_MODE.key]:
                _ask_slices(out, nvml, at, handle)
            out.ask((*at, "nvlinks"), _nvlinks, nvml, handle)
    if len(handles) > 1:
        _ask_peers(out, nvml, handles)
    if with_health:
        _ask_health(out, nvml, handles, with_inforom)


def _ask_health(
    out: Recorder, nvml: Nvml, handles: dict[tuple[str, str], Any], with_inforom: bool
) -> None:
    """Each GPU gets a thread, since these calls wait about 0.1 s on its firmware."""
    inforom = STATE_QUERIES["inforom_valid"]
    queries = tuple(query for query in STATE_QUERIES.values() if with_inforom or query != inforom)
    threads = [
        threading.Thread(target=_ask_each, args=(out, nvml, at, handle, queries))
        for at, handle in handles.items()
        if handle is not None
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _ask_each(
    out: Recorder, nvml: Nvml, at: ReplyPath, handle: Any, queries: tuple[Query, ...]
) -> dict[str, Any]:
    results: dict[str, Any] = {}
    keys = (query.key for query in queries)
    return {key: out.ask((*at, key), nvml.reply, handle, key, results) for key in keys}


def _ask_slices(out: Recorder, nvml: Nvml, at: ReplyPath, handle: Any) -> None:
    places = out.ask((*at, "slice_places"), nvml.call, "DeviceGetMaxMigDeviceCount", handle)
    for place in range(places or 0):
        instance = or_none(nvml.call, "DeviceGetMigDeviceHandleByIndex", handle, place)
        if instance is not None:
            _ask_each(out, nvml, (*at, "slices", str(place)), instance, attributes.NVML_SLICE)


def _nvlinks(nvml: Nvml, handle: Any) -> list[object]:
    """The far end of each active link: a PCI address, or else NVML's type of device."""
    return [_far_end(nvml, handle, link) for link in nvml.active_nvlinks(handle)]


def _far_end(nvml: Nvml, handle: Any, link: int) -> object:
    kind = or_none(nvml.call, "DeviceGetNvLinkRemoteDeviceType", handle, link)
    if kind not in (None, _NVLINK_TO_GPU):
        return kind
    far = or_none(nvml.call, "DeviceGetNvLinkRemotePciInfo", handle, link)
    return kind if far is None else or_none(member_of, far, "busId")


def _ask_peers(out: Recorder, nvml: Nvml, handles: dict[tuple[str, str], Any]) -> None:
    calls = {
        "ancestor": ("DeviceGetTopologyCommonAncestor",),
        "nvlink_status": ("DeviceGetP2PStatus", _P2P_OVER_NVLINK),
    }
    for at, handle in handles.items():
        for key, (function, *args) in calls.items():
            row = [
                None
                if handle is None or peer is None or peer is handle
                else or_none(nvml.call, function, handle, peer, *args)
                for peer in handles.values()
            ]
            out.record((*at, key), row)


def _stub_is_loaded() -> bool:
    """The toolkit's stub answers "driver not loaded", as a real library may."""
    if not os.path.exists("/proc/self/maps"):
        return False
    with open("/proc/self/maps", "rb") as maps:
        return b"/stubs/libnvidia-ml" in maps.read()
