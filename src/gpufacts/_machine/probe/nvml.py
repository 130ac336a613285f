"""Asks NVML. Reads no serial number and no process list."""

import os
import threading
from typing import Any

from gpufacts._core import attributes
from gpufacts._core.attributes import Query
from gpufacts._machine.probe.nvml_library import Nvml, member_of
from gpufacts._machine.probe.replies import Recorder, ReplyPath, Report, or_none
from gpufacts._machine.queries import STATE_QUERIES

_NVLINK_TO_GPU = 0
_P2P_OVER_NVLINK = 2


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
