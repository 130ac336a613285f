"""Peer-to-peer matrices, links and NUMA nodes."""

from collections.abc import Sequence
from typing import Any

from gpufacts._machine.result import Link, Machine, Topology
from gpufacts._machine.views.text import problems_text
from gpufacts._render.table import Column, Table
from gpufacts._render.text import paragraph, sections

_TITLES = {
    "link_type": "Link type",
    "access_supported": "Peer access supported",
    "can_access": "Can access",
    "native_atomics": "Native atomics",
    "performance_rank": "Performance rank (lower is faster)",
}
_LINK_TYPES = {
    "NV": ("NV#", "a bonded set of # NVLinks"),
    "PIX": ("PIX", "through at most one PCIe switch"),
    "PXB": ("PXB", "through several PCIe switches"),
    "PHB": ("PHB", "through a PCIe host bridge (the CPU)"),
    "NODE": ("NODE", "through several host bridges in one NUMA node"),
    "SYS": ("SYS", "through the link between NUMA nodes"),
}

Matrix = Sequence[Sequence[Any]]


def topology_text(topology: Topology) -> str:
    machine = topology.machine
    if len(topology.gpus) == 1:
        others = [gpu for gpu in machine.gpus if not gpu.mig_profile or gpu.vgpu_profile][1:]
        which = "one usable GPU" if others else "one GPU"
        parts = [paragraph(f"There is {which}, {topology.gpus[0].name}, so it has no peers.")]
    else:
        parts = [_gpu_table(topology), *_matrices(topology)]
    return sections([*parts, problems_text(machine.problems)])


def _gpu_table(topology: Topology) -> str:
    gpus = topology.machine.gpus
    columns: list[Column[int]] = [
        Column("GPU", int, str),
        Column("Name", lambda at: gpus[at].name, wraps=True),
        Column("PCI address", lambda at: gpus[at].pci_address),
        Column("NUMA node", lambda at: gpus[at].attributes.get("numa_node"), str),
    ]
    return Table(columns, topology.positions).text()


def _matrices(topology: Topology) -> list[str]:
    parts, unknown = [], []
    for name, matrix in topology.matrices.items():
        if any(cell is not None for row in matrix for cell in row):
            legend = _legend(topology.machine.links) if name == "link_type" else ""
            parts.append(f"{_TITLES[name]}\n{_matrix_text(matrix, topology.positions)}{legend}")
        else:
            unknown.append(name.replace("_", " "))
    if parts:
        parts.insert(
            0, paragraph("Each row is the GPU that makes the access, and each column is its peer.")
        )
    if unknown:
        parts.append(paragraph(f"Unknown: {', '.join(unknown)}. {_why_unknown(topology.machine)}"))
    return parts


def _why_unknown(machine: Machine) -> str:
    if "cuda" not in machine.raw:
        return "This file has no peer links; `gpufacts snapshot` saves them."
    if len(machine.devices) < 2:
        return "CUDA reports these only for GPUs that it can use, and it can use fewer than two."
    return "The driver did not answer."


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


def _matrix_text(matrix: Matrix, positions: Sequence[int]) -> str:
    """In blocks of columns, where the terminal is too narrow for all."""

    def peer_column(peer: int) -> Column[int]:
        return Column(
            f"{positions[peer]:>3}", lambda row: "-" if row == peer else matrix[row][peer], _cell
        )

    rows = range(len(positions))
    table = Table([Column("GPU", positions.__getitem__, str), *map(peer_column, rows)], rows)
    return "\n\n".join(part.text() for part in table.split_to_fit())


def _legend(links: Sequence[Link]) -> str:
    used = {(link.kind or "").rstrip("0123456789") for link in links}
    return "".join(
        f"\n{name}: {what}" for kind, (name, what) in _LINK_TYPES.items() if kind in used
    )
