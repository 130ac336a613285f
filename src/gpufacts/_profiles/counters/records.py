"""Columns of figures to Launch records."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import itemgetter, mul
from typing import Any, NamedTuple

from gpufacts._core.estimate import Accuracy
from gpufacts._core.frozen import FrozenMap
from gpufacts._profiles.counters.columns import Column, LaunchHeading, has_gaps
from gpufacts._profiles.launch import SHAPE, TIME_AVERAGED, TIME_AVERAGED_BY_KEY, Launch

_TIME_AVERAGED = (*TIME_AVERAGED, *TIME_AVERAGED_BY_KEY)
_REASONS = {"upper_limit": "its FP16 instructions may only load constants"}
_SHARED_MAPPINGS = 4096


class LaunchColumns(NamedTuple):
    kernels: list[LaunchHeading]
    used_tensor_cores: list[bool | None]
    flops_accuracy: list[Accuracy]
    # Keyed by a field of Launch and, where that is a mapping, a key of it.
    figures: dict[tuple[str, str], Column]

    def launches(self) -> tuple[Launch, ...]:
        fields: dict[str, Iterable[Any]] = {
            "name": [kernel.name for kernel in self.kernels],
            "count": [kernel.invocations for kernel in self.kernels],
            "threads_per_block": [kernel.threads_per_block for kernel in self.kernels],
            "blocks": [kernel.blocks for kernel in self.kernels],
            "nvtx_ranges": [kernel.nvtx_ranges for kernel in self.kernels],
            "used_tensor_cores": self.used_tensor_cores,
            "flops_accuracy": self.flops_accuracy,
            "uncounted_reason": [_REASONS.get(accuracy) for accuracy in self.flops_accuracy],
            "bytes_source": ["counters"] * len(self.kernels),
        }
        keyed: dict[str, dict[str, Column]] = defaultdict(dict)
        for (field, key), column in self.figures.items():
            if key:
                keyed[field][key] = column
            elif field == "l1_lacks_bulk_copies":
                fields[field] = [value == 1 for value in column]
            else:
                kind = round if field in SHAPE else float
                fields[field] = [None if math.isnan(value) else kind(value) for value in column]
        fields |= {field: _mappings(columns) for field, columns in keyed.items()}
        rows = zip(*fields.values(), strict=True)
        return tuple(Launch(**dict(zip(fields, row, strict=False))) for row in rows)

    def averaged(self) -> "LaunchColumns":
        """One row for the launches that share a kernel, a shape and the figures that they lack."""
        traits: list[Iterable[object]] = [self.kernels, self.used_tensor_cores, self.flops_accuracy]
        for (field, _), column in self.figures.items():
            if field in SHAPE:
                traits.append(map(str, column))
            elif has_gaps(column):
                traits.append(map(math.isnan, column))
        groups = defaultdict(list)
        for index, key in enumerate(zip(*traits, strict=True)):
            groups[key].append(index)
        merged = LaunchColumns([], [], [], {name: [] for name in self.figures})
        for members in groups.values():
            kernel = self.kernels[members[0]]
            merged.kernels.append(kernel._replace(invocations=kernel.invocations * len(members)))
            merged.used_tensor_cores.append(self.used_tensor_cores[members[0]])
            merged.flops_accuracy.append(self.flops_accuracy[members[0]])
            for name, mean in self._means(members):
                merged.figures[name].append(mean)
        return merged

    def _means(self, members: list[int]) -> Iterable[tuple[tuple[str, str], float]]:
        if len(members) == 1:
            return ((name, column[members[0]]) for name, column in self.figures.items())
        pick = itemgetter(*members)
        times = pick(self.figures["duration_s", ""]) if ("duration_s", "") in self.figures else ()
        whole_time = sum(times)

        def mean(field: str, column: Column) -> float:
            if field in _TIME_AVERAGED and whole_time > 0:
                return float(sum(map(mul, pick(column), times)) / whole_time)
            return float(sum(pick(column)) / len(members))

        return ((name, mean(name[0], column)) for name, column in self.figures.items())


def _mappings(columns: Mapping[str, Column]) -> Iterable[Mapping[str, float]]:
    keys = tuple(columns)

    # Launches of a kernel repeat most counts exactly, so they can share one mapping.
    @lru_cache(maxsize=_SHARED_MAPPINGS)
    def mapping(*row: float) -> Mapping[str, float]:
        pairs = zip(keys, row, strict=True)
        return FrozenMap([pair for pair in pairs if not math.isnan(pair[1])])

    return map(mapping, *columns.values())
