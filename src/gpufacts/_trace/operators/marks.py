"""How `gpufacts.annotate` carries a range's work in its name, the one thing every trace keeps."""

import re
from typing import NamedTuple

_NUMBER = r"\d{1,30}(?:\.\d+)?(?:e[+-]\d\d)?"
# No quotes: PyTorch does not escape them in a name.
_COUNTS = re.compile(
    rf" \[gpufacts(?: flops=({_NUMBER}))?(?: bytes=({_NUMBER}))?(?: precision=(\w+))?\]$"
)


class DeclaredWork(NamedTuple):
    name: str
    flops: float | None
    bytes: float | None
    precision: str | None

    def range_name(self) -> str:
        counts = {"flops": self.flops, "bytes": self.bytes, "precision": self.precision}
        stated = "".join(f" {key}={value}" for key, value in counts.items() if value is not None)
        return f"{self.name} [gpufacts{stated}]"


def declared_work(range_name: str) -> DeclaredWork | None:
    if not (match := _COUNTS.search(range_name)):
        return None
    flops, moved = (float(text) if text else None for text in match.group(1, 2))
    return DeclaredWork(range_name[: match.start()], flops, moved, match[3])
