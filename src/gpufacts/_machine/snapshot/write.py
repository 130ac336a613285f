"""Writes a Machine as JSON, and as a snapshot file."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, write_atomically
from gpufacts._core.frozen import EMPTY
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import FORMAT, gpu_json, to_jsonable
from gpufacts._core.measurement import Measurement
from gpufacts._machine.interpret.machine import interpret
from gpufacts._machine.result import Machine

# A snapshot holds these once, at its top.
_PLACE_AND_TIME = ("hostname", "observed_at")
_ALWAYS_IN_A_MEASUREMENT = ("value", "unit", "fraction_of_peak", "verdict")
_SIGNIFICANT_DIGITS = 6


def machine_json(machine: Machine) -> dict[str, Any]:
    """What `list --json` prints: a snapshot without the raw replies."""
    cuda = machine.cuda_driver_version
    return {
        "format": FORMAT,
        "hostname": machine.hostname,
        "observed_at": machine.observed_at,
        "driver_version": machine.driver_version,
        "cuda_driver_version": cuda and f"{cuda[0]}.{cuda[1]}",
        "problems": to_jsonable(machine.problems),
        "findings": to_jsonable(machine.findings),
        "not_checked": to_jsonable(machine.health.not_checked),
        "gpus": list(map(_gpu_json, machine.gpus)),
        "links": to_jsonable(machine.links),
        "states": _compact(machine.states),
        "kernel_log": to_jsonable(machine.kernel_log),
    }


def snapshot_json(machine: Machine) -> dict[str, Any]:
    document = machine_json(machine)
    raw = {key: part for key, part in machine.raw.items() if key not in _PLACE_AND_TIME}
    # The replies would overrule whatever the caller has changed, so then they are left out.
    if raw and _decided_by_replies(interpret(raw)) == _decided_by_replies(machine):
        document["raw"] = raw
    return document


def snapshot_text(machine: Machine) -> str:
    return json.dumps(snapshot_json(machine), separators=(",", ":"), allow_nan=False) + "\n"


def is_folder(path: StrPath) -> bool:
    """Whether it is a folder, or ends in a slash to ask for one."""
    return os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)


def write_snapshot(machine: Machine, where: StrPath) -> Path:
    path = Path(where)
    if is_folder(where):
        if not machine.hostname:
            raise InputError(
                f"This machine has no host name. Give a file name, not the folder {where}."
            )
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {where}: {error.strerror}.") from error
        # Odd characters are escaped, not dropped, so that no two hosts share a file.
        name = re.sub(r"[^\w.-]|^\.", lambda char: f"%{ord(char[0]):02X}", machine.hostname)
        path /= f"{name}.json"
    write_atomically(path, snapshot_text(machine))
    return path


def _decided_by_replies(machine: Machine) -> object:
    gpus = [(dataclasses.replace(gpu, measurements=EMPTY), gpu.attributes) for gpu in machine.gpus]
    versions = machine.driver_version, machine.cuda_driver_version
    return gpus, versions, machine.problems, machine.links, machine.states, machine.kernel_log


def _gpu_json(gpu: Gpu) -> dict[str, Any]:
    unmeasured = dataclasses.replace(gpu, measurements=EMPTY)
    return gpu_json(unmeasured) | {"measurements": _compact(gpu.measurements)}


def _compact(value: Any) -> Any:
    """Round, and leave out the fields that have their defaults: a fleet has a million of them."""
    if isinstance(value, float):
        return to_jsonable(float(f"{value:.{_SIGNIFICANT_DIGITS}g}"))
    if isinstance(value, tuple | list):
        return list(map(_compact, value))
    if isinstance(value, Mapping):
        return {key: _compact(item) for key, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return value
    kept = _ALWAYS_IN_A_MEASUREMENT if isinstance(value, Measurement) else ()
    return {
        field.name: _compact(getattr(value, field.name))
        for field in dataclasses.fields(value)
        if field.name in kept or getattr(value, field.name) != field.default
    }
