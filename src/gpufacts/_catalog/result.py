"""The results of `gpufacts search` and `gpufacts pci`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gpufacts._catalog.pci_device import PciEntry
from gpufacts._core.gpu import Gpu
from gpufacts._render.result import Result, content_of, views_in
from gpufacts._render.text import some_of


class SearchResult(tuple[Gpu, ...], Result):
    """The products that a search found: a tuple of `Gpu` that prints as a table.

    Saving it as .py writes a module with no imports, which looks up peaks by the GPU name that the
    driver reports.
    """

    _views = views_in(
        "gpufacts._catalog.views",
        text="search:search_table",
        data="search:search_json",
        csv="search:search_csv",
        py="python_module:python_module",
    )
    # A tuple prints its items, and comes first among the bases.
    __str__ = Result.__str__

    # The table's columns after the name: precisions, and fields of Gpu.
    columns: tuple[str, ...]
    # Whether the caller chose `columns`. If not, the CSV has every column.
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

    def __repr__(self) -> str:
        return f"SearchResult({some_of(repr(gpu.name) for gpu in self)})"

    def to_csv(self) -> str:
        """Return what the command prints with --csv."""
        return str(self._view("csv"))


@dataclass(frozen=True, kw_only=True, slots=True, repr=False)
class PciDevice(PciEntry, Result):
    """The device that a PCI ID stands for. Only a GPU has a chip and a compute capability."""

    # The catalog's name, where the ID belongs to one product.
    product: str | None = None
    # Its PCI address, if it was found on this machine's bus.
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

    _views = views_in(
        "gpufacts._catalog.views",
        text="pci:pci_table",
        data="pci:pci_json",
        csv="pci:pci_csv",
        rs="pci:pci_rust",
    )

    devices: tuple[PciDevice, ...]

    def __repr__(self) -> str:
        return f"PciListing({len(self.devices)} devices)"

    def text(self, form: str) -> str:
        """Return the text of a file in one of `formats`."""
        return str(content_of(self, form))
