"""The results of `gpufacts search` and `gpufacts pci`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from gpufacts._catalog.driver_names import NAME_COLUMNS
from gpufacts._catalog.pci import pci_credit
from gpufacts._catalog.pci_device import PciEntry
from gpufacts._core.gpu import Gpu
from gpufacts._core.jsonform import json_document, plain
from gpufacts._render.result import Result
from gpufacts._render.text import some_of


class SearchResult(tuple[Gpu, ...], Result):
    """The products that a search found: a tuple of Gpu that prints as a table.

    Saved as .py, it is a module with no imports that gives their peaks by the driver's name.
    """

    formats = ("csv", "json", "py")
    # The table's columns after the name: precisions, and fields of Gpu.
    columns: tuple[str, ...]
    # Whether the caller chose them. If not, the CSV has every column.
    has_chosen_columns: bool
    # The arguments with which `gpufacts search` finds the same products.
    _arguments: tuple[str, ...]

    def __new__(
        cls,
        gpus: Iterable[Gpu],
        columns: Iterable[str] = (),
        has_chosen_columns: bool = False,
        arguments: Iterable[str] = (),
    ) -> "SearchResult":
        result = super().__new__(cls, gpus)
        result.columns, result.has_chosen_columns = tuple(columns), has_chosen_columns
        result._arguments = tuple(arguments)
        return result

    def __str__(self) -> str:
        from gpufacts._catalog.views.search import search_table

        return search_table(self, self.columns)

    def __repr__(self) -> str:
        return f"SearchResult({some_of(repr(gpu.name) for gpu in self)})"

    def to_dict(self) -> dict[str, Any]:
        document = json_document({"problems": [], "gpus": self})
        for gpu, entry in zip(self, document["gpus"], strict=True):
            entry |= plain({key: column(gpu) for key, column in NAME_COLUMNS.items()})
        return document

    def to_csv(self) -> str:
        """What the command prints with --csv."""
        from gpufacts._catalog.views.search import search_csv

        return search_csv(self, self.columns if self.has_chosen_columns else None)

    def _content(self, form: str) -> str | bytes | Iterable[str]:
        if form == "py":
            from gpufacts._catalog.views.python_module import python_module

            return python_module(self, self._arguments)
        return self.to_csv() if form == "csv" else super()._content(form)


@dataclass(frozen=True, kw_only=True, slots=True, repr=False)
class PciDevice(PciEntry, Result):
    """What a PCI ID is. Only a GPU has a chip, a generation and a compute capability."""

    # The catalogue's name, where the ID belongs to one product.
    product: str | None = None
    # Where it is on this machine's bus, if it was found there.
    address: str | None = None

    def __str__(self) -> str:
        return str(PciListing((self,)))

    def __repr__(self) -> str:
        return f"PciDevice('{self.id}', function={self.function!r}, chip={self.chip!r})"

    def to_dict(self) -> dict[str, Any]:
        return PciListing((self,)).to_dict()


@dataclass(frozen=True, repr=False)
class PciListing(Result):
    """Several PCI devices. Saved as .rs, it is a Rust module that matches their IDs."""

    formats: ClassVar[tuple[str, ...]] = ("txt", "json", "csv", "rs")

    devices: tuple[PciDevice, ...]

    def __str__(self) -> str:
        from gpufacts._catalog.views.pci import pci_table

        return pci_table(self.devices)

    def __repr__(self) -> str:
        return f"PciListing({len(self.devices)} devices)"

    def to_dict(self) -> dict[str, Any]:
        from gpufacts._catalog.views.pci import pci_json

        entries = list(map(pci_json, self.devices))
        return json_document({"credit": " ".join(pci_credit()), "devices": entries})

    def text(self, form: str) -> str:
        """The text of a file in one of `formats`."""
        from gpufacts._catalog.views.pci import pci_csv, pci_rust

        if form == "csv":
            return pci_csv(self.devices)
        if form == "rs":
            return pci_rust(self.devices, pci_credit())
        return f"{self}\n" if form == "txt" else str(super()._content(form))

    def _content(self, form: str) -> str:
        return self.text(form)
