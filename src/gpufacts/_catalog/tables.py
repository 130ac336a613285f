"""The catalog's CSV files, and the columns of a product's row."""

import csv
import os
from typing import get_args

from gpufacts._core.gpu import Segment

# The range of each is wide, and catches a figure in the wrong unit.
NUMBER_COLUMNS: dict[str, tuple[float, float]] = {
    "sm_count": (1, 10_000),
    "base_clock_mhz": (10.0, 10_000),
    "sm_clock_mhz": (10.0, 10_000),
    "tensor_clock_mhz": (10.0, 10_000),
    "memory_gib": (0.1, 10_000),
    "memory_clock_mhz": (100.0, 100_000),
    "memory_bus_bits": (8, 100_000),
    "memory_bandwidth_gbs": (1.0, 1_000_000),
    "l2_kib": (16, 10_000_000),
    "power_w": (1.0, 10_000),
    "pcie_generation": (1, 10),
    "pcie_lanes": (1, 64),
    "nvlink_links": (0, 1000),
    "nvlink_gbs": (0.0, 100_000),
}
LIST_COLUMNS = ("driver_names", "aliases", "pci_ids")
TEXT_COLUMNS = ("name", "segment", "chip", "compute_capability", "memory_type", "rates", "note")
SEGMENTS = get_args(Segment)


def data_text(name: str) -> str:
    # importlib.resources would add 20 ms to the first look-up.
    with open(os.path.join(os.path.dirname(__file__), "data", name), encoding="utf-8") as file:
        return file.read()


def data_rows(name: str) -> list[dict[str, str]]:
    header, *rows = csv.reader(data_text(name).splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def listed(cell: str) -> list[str]:
    """The items of a cell that holds a list."""
    return cell.split("|") if cell else []


def parse_number(cell: str) -> float:
    return int(cell) if cell.isdigit() else float(cell)
