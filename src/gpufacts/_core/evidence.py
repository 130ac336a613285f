"""Where a figure came from, or why it is absent."""

from dataclasses import dataclass
from typing import Literal

# A figure is reported by the driver, published in a source, derived by a formula, inferred from
# other people's measurements, measured on this GPU, corrected where the driver is wrong, or absent.
EvidenceKind = Literal[
    "reported", "published", "derived", "inferred", "measured", "corrected", "absent"
]


@dataclass(frozen=True)
class Evidence:
    """Where one figure came from, or why there is none."""

    kind: EvidenceKind
    # The source, the formula or the reason.
    detail: str
    # The driver's value, if gpufacts corrected it.
    reported_value: float | None = None
    # The catalog's value, if the device reported a different one and that was used.
    catalog_value: float | None = None
    # Why the real figure may be lower, if this one is only an upper bound.
    upper_limit: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"
