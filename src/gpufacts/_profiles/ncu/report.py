"""Nsight Compute's binary reports, through NVIDIA's ncu-report."""

import io
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from gpufacts._core.errors import InputError, MissingExtraError, missing_extra
from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.columns import LaunchHeading, MetricTable
from gpufacts._profiles.counters.metric_names import column_name
from gpufacts._profiles.text.numbers import MISSING, unit_scale
from gpufacts._profiles.text.source import Progress

_MAGIC = b"NVR\0"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Of BlockHeader in ProfilerReport.proto, which ships with Nsight Compute.
_PAYLOAD_SIZE_FIELD = 5


def is_report(name: str, file: io.BufferedReader) -> bool:
    head = file.peek(4)[:4]
    return head == _MAGIC or (head == _ZSTD_MAGIC and name.endswith(".ncu-repz"))


def read_report(name: str, file: io.BufferedReader, progress: Progress | None) -> MetricTable:
    try:
        import ncu_report
    except ImportError as error:
        raise MissingExtraError(
            f"{missing_extra('profiles', 'Reading a .ncu-rep file')}\nOr export it:\n"
            "  ncu --import FILE --csv --page raw --print-units base > profile.csv"
        ) from error
    is_packed = file.peek(4)[:4] == _ZSTD_MAGIC
    with tempfile.TemporaryDirectory() as folder:
        path = name
        if not (name.endswith((".ncu-rep", ".ncu-repz")) and os.path.isfile(name)):
            # NVIDIA's reader takes only a file, and goes by its name.
            path = os.path.join(folder, "profile.ncu-rep")
            with open(path, "wb") as copy:
                shutil.copyfileobj(file, copy)
        if not (is_packed or _is_whole(path)):
            raise InputError(
                f"{name} ends in the middle of a block, so it is truncated. Copy it again."
            )
        try:
            report = ncu_report.load_report(path)
            actions = [action for launches in report for action in launches]
        except Exception as error:  # The bindings raise whatever their C++ throws.
            raise InputError(
                f"ncu-report cannot read {name}: it is damaged, or from a newer Nsight Compute "
                "(pip install --upgrade ncu-report)."
            ) from error
        if not actions:
            raise InputError(
                f"{name} has no kernel launches: none was profiled, or the file is damaged."
            )
        return _table(name, actions, progress)


def _table(name: str, actions: list[Any], progress: Progress | None) -> MetricTable:
    table = MetricTable(file=name, profiler="ncu")
    for index, action in enumerate(actions):
        if progress and index % 200 == 199:
            progress(f"Reading launch {index + 1} of {len(actions)}: {os.path.basename(name)}")
        table.ids.append(str(index))
        table.kernels.append(_kernel(action))
        for metric_name in action.metric_names():
            if column := column_name(metric_name):
                metric = action[metric_name]
                value, scale = metric.value(), unit_scale(metric.unit())
                if isinstance(value, int | float) and 0 <= value < math.inf and scale:
                    if column not in table.columns:
                        table.columns[column] = [MISSING] * len(actions)
                    table.columns[column][index] = value * scale
    return table


def _kernel(action: Any) -> LaunchHeading:
    def value(name: str) -> Any:
        metric = action.metric_by_name(name)
        return None if metric is None else metric.value()

    index = value("device__attribute_device_index")
    return LaunchHeading(
        name=sys.intern(action.name(action.NameBase_DEMANGLED)),
        device="" if index is None else str(index),
        gpu_name=value(metrics.GPU_NAME) or "",
        threads_per_block=int(value("launch__block_size") or 0) or None,
        blocks=int(value("launch__grid_size") or 0) or None,
        nvtx_ranges=_nvtx_ranges(action.nvtx_state()),
    )


def _nvtx_ranges(state: Any) -> tuple[str, ...]:
    domains = [state.domain_by_id(number) for number in state.domains()] if state else []
    return (
        *(name for domain in domains for name in domain.start_end_ranges()),
        *(name for domain in domains for name in domain.push_pop_ranges()),
    )


def _is_whole(path: str) -> bool:
    """Whether the last block ends with the file: ncu-report drops a cut one without a word."""
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        file.seek(len(_MAGIC))
        try:
            _sized_message(file, size)
            while file.tell() < size:
                fields = dict(_integer_fields(io.BytesIO(_sized_message(file, size))))
                file.seek(min(fields.get(_PAYLOAD_SIZE_FIELD, 0), size), os.SEEK_CUR)
        except EOFError:
            return False
        return file.tell() == size


def _sized_message(file: BinaryIO, file_size: int) -> bytes:
    prefix = file.read(4)
    length = int.from_bytes(prefix, "little")
    if len(prefix) < 4 or file.tell() + length > file_size:
        raise EOFError
    return file.read(length)


def _integer_fields(message: io.BytesIO) -> Iterator[tuple[int, int]]:
    """The integers of a Protocol Buffers message that holds only integers and messages."""
    size = len(message.getvalue())
    while message.tell() < size:
        field, wire_type = divmod(_varint(message), 8)
        value = _varint(message)
        if wire_type == 0:
            yield field, value
        else:
            message.seek(min(value, size), os.SEEK_CUR)


def _varint(message: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := message.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise EOFError
