"""The SQLite export of an Nsight Systems report. Its tables and columns vary with the version."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from gpufacts._core.errors import InputError
from gpufacts._profiles.text.source import Progress
from gpufacts._trace.reading.events import (
    WHOLE_GRAPH,
    Activity,
    CudaCall,
    HostEvents,
    HostRange,
    Timeline,
)

_NANOSECOND = 1e-9
# A global thread ID is the process's, followed by 24 bits for the thread.
_THREAD_BITS = 24
_PUSH_POP_RANGE = 59
# The values of ENUM_CUDA_MEMCPY_OPER and ENUM_CUDA_MEM_KIND.
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 10: "PtoP"}
_PAGEABLE = 0
# PyTorch's emit_nvtx adds these to an operator's name.
_CALL_NUMBERS = re.compile(r", (seq|op_id|sizes|stashed seq) = .*", re.S)
_GPU_SIZES = {"smCount": "sm_count", "totalMemory": "memory_bytes", "l2CacheSize": "l2_bytes"}


def read_nsys(path: str, progress: Progress | None) -> list[Timeline]:
    """One timeline for each process and GPU that did work."""
    try:
        with closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)) as db:
            db.text_factory = lambda text: text.decode(errors="replace")
            db.row_factory = sqlite3.Row
            return _Export(path, db, progress).timelines()
    except (sqlite3.Error, TypeError, ValueError) as error:
        # SQLite lets any column hold a value of any type.
        raise InputError(
            f"{path} is cut short, damaged or not from Nsight Systems ({error}). Export it again: "
            "nsys export --type sqlite REPORT"
        ) from error


class _Export:
    def __init__(self, path: str, db: sqlite3.Connection, progress: Progress | None) -> None:
        self._path, self._db, self._progress = path, db, progress
        self._tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        self._strings: dict[int, str] = dict(db.execute("SELECT id, value FROM StringIds"))
        self._skipped = 0

    def timelines(self) -> list[Timeline]:
        calls, ranges = self._calls(), self._ranges()
        work: dict[tuple[int, int], list[Activity]] = defaultdict(list)
        recorded: dict[int, set[int]] = defaultdict(set)
        for row, activity in self._activities():
            # Each process numbers its correlations from the start.
            process = (row["globalPid"] or 0) >> _THREAD_BITS
            activity.launch = calls[process].get(row["correlationId"])
            recorded[process].add(row["correlationId"])
            work[process, row["deviceId"]].append(activity)
        hosts = {
            process: HostEvents(ranges[process], calls[process], correlations)
            for process, correlations in recorded.items()
        }
        # Launchers give rank N the Nth GPU, and start the ranks in order.
        order = sorted(work, key=lambda key: key[::-1])
        processes = list(dict.fromkeys(process for process, _ in order))
        names = {
            row["globalPid"] >> _THREAD_BITS: str(row.get("name"))
            for row in map(dict, self._rows("PROCESSES", "*"))
            if row.get("globalPid")
        }
        return [
            Timeline(
                host=hosts[process],
                activities=work[process, device],
                device_index=device,
                device=self._gpu(process, device),
                process=processes.index(process),
                process_name=names.get(process, ""),
                may_have_shapes=False,
                skipped_events=self._skipped,
            )
            for process, device in order
        ]

    def _rows(self, table: str, columns: str, where: str = "1") -> Iterator[sqlite3.Row]:
        if table not in self._tables:
            return iter(())
        if self._progress:
            self._progress(f"Reading {self._path}: {table}")
        return self._db.execute(f"SELECT {columns} FROM {table} WHERE {where}")

    def _calls(self) -> dict[int, dict[int, CudaCall]]:
        """The CUDA calls, by process and then by correlation."""
        calls: dict[int, dict[int, CudaCall]] = defaultdict(dict)
        rows = self._rows(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            "start, end, globalTid, correlationId, nameId",
            "globalTid IS NOT NULL AND end >= start",
        )
        for start, end, thread, correlation, name in rows:
            calls[thread >> _THREAD_BITS][correlation] = CudaCall(
                self._strings.get(name, ""), start * _NANOSECOND, end * _NANOSECOND, thread
            )
        return calls

    def _ranges(self) -> dict[int, dict[Hashable, list[HostRange]]]:
        """The NVTX ranges, by process and then by thread."""
        ranges: dict[int, dict[Hashable, list[HostRange]]] = defaultdict(dict)
        rows = self._rows(
            "NVTX_EVENTS",
            "start, end, globalTid, text, textId",
            f"globalTid IS NOT NULL AND end >= start AND eventType = {_PUSH_POP_RANGE}",
        )
        for start, end, thread, text, text_id in rows:
            name = _CALL_NUMBERS.sub("", text or self._strings.get(text_id, ""))
            ranges[thread >> _THREAD_BITS].setdefault(thread, []).append(
                HostRange(name, start * _NANOSECOND, end * _NANOSECOND, is_operator=bool(name))
            )
        return ranges

    def _activities(self) -> Iterator[tuple[sqlite3.Row, Activity]]:
        def rows(kind: str, more: str = "") -> Iterator[tuple[sqlite3.Row, float, float]]:
            columns = f"start, end, globalPid, deviceId, correlationId{more}"
            for row in self._rows(f"CUPTI_ACTIVITY_KIND_{kind}", columns):
                start, end = row["start"], row["end"]
                if start is None or end is None or end < start:
                    self._skipped += 1
                else:
                    yield row, start * _NANOSECOND, (end - start) * _NANOSECOND

        for row, start, duration in rows("KERNEL", ", demangledName"):
            name = self._strings.get(row["demangledName"], "unnamed kernel")
            yield row, Activity("kernel", name, start, duration)
        # Unless asked to trace their nodes, Nsight Systems records each graph's replay as a whole.
        for row, start, duration in rows("GRAPH_TRACE"):
            yield row, Activity("kernel", WHOLE_GRAPH, start, duration)
        for row, start, duration in rows("MEMCPY", ", copyKind, srcKind, dstKind"):
            memory = " (Pageable)" if _PAGEABLE in (row["srcKind"], row["dstKind"]) else ""
            name = f"Memcpy {_DIRECTIONS.get(row['copyKind'], '')}{memory}"
            yield row, Activity("copy", name, start, duration)
        for row, start, duration in rows("MEMSET"):
            yield row, Activity("memset", "Memset", start, duration)

    def _gpu(self, process: int, ordinal: int) -> dict[str, Any]:
        gpus = {row["id"]: _facts(dict(row)) for row in self._rows("TARGET_INFO_GPU", "*")}
        # Each process has ordinals of its own, and this table gives the GPU of each.
        for row in map(dict, self._rows("TARGET_INFO_CUDA_DEVICE", "*")):
            if (row.get("pid"), row.get("cudaId")) == (process % 2**_THREAD_BITS, ordinal):
                return gpus.get(row.get("gpuId"), {})
        kinds = list(gpus.values())
        return kinds[0] if kinds and all(kind == kinds[0] for kind in kinds) else {}


def _facts(row: dict[str, Any]) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": str(row["name"])} if row.get("name") else {}
    facts |= {field: int(row[column]) for column, field in _GPU_SIZES.items() if row.get(column)}
    if row.get("computeMajor"):
        facts["compute_capability"] = f"{row['computeMajor']}.{row.get('computeMinor') or 0}"
    return facts
