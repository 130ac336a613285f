"""Time summed by name."""

from typing import TypeVar

Key = TypeVar("Key")


class SecondsBy(dict[Key, float]):
    """Like `collections.Counter`, whose type allows only whole numbers."""

    def __missing__(self, key: Key) -> float:
        return 0.0

    def __iadd__(self, other: "SecondsBy[Key]") -> "SecondsBy[Key]":
        for key, seconds in other.items():
            self[key] += seconds
        return self

    def longest(self) -> tuple[Key, float] | None:
        return max(self.items(), key=lambda entry: entry[1], default=None)
