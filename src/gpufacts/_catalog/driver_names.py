"""The names that drivers print for a product."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from gpufacts._catalog.pci import names_by_device
from gpufacts._catalog.products import Product, products
from gpufacts._catalog.tables import listed
from gpufacts._catalog.words import words_of
from gpufacts._core.gpu import Gpu


def driver_names(gpu: Gpu) -> tuple[str, ...]:
    """The names of the product's row, and those of its PCI IDs that fit it."""
    return _table().get(gpu.product or "", ())


def shares_driver_name(gpu: Gpu) -> bool:
    """Whether another product has one of its driver names, so that the name is ambiguous."""
    return not _shared_names().isdisjoint(map(str.casefold, driver_names(gpu)))


# What a search adds to each product, for programs that key on the driver's name.
NAME_COLUMNS: dict[str, Callable[[Gpu], object]] = {
    "driver_names": driver_names,
    "shares_driver_name": shares_driver_name,
}


def printing(name: str, members: Sequence[Gpu], memory_gib: float | None) -> list[Gpu]:
    """Return the members whose driver prints exactly this name, or all of them if none does.

    Case matters: a desktop card prints "RTX 2070 SUPER", and a laptop "RTX 2070 Super".
    """
    if len(members) < 2:
        return list(members)
    rows = [(gpu, _products().get(gpu.product or "")) for gpu in members]
    found = [gpu for gpu, product in rows if product and name in _listed_names(product)]
    if not found and memory_gib:
        # Parts that have no row print such a name too, as H100s of 64 and 96 GB print
        # "NVIDIA H100". So the memory must fit, and a driver never offers more than is sold.
        found = [
            gpu
            for gpu in members
            if name in driver_names(gpu) and memory_gib <= (gpu.memory_gib or 0)
        ]
    return found or list(members)


def _listed_names(product: Product) -> list[str]:
    return listed(product.row["driver_names"])


@cache
def _products() -> dict[str, Product]:
    return {product.name: product for product in products()}


@cache
def _shared_names() -> frozenset[str]:
    """Return the driver names that do not identify one product.

    These are the names that several rows list, and those that no row lists, since parts outside the
    catalog print them too.
    """
    counts = Counter(name.casefold() for product in products() for name in _listed_names(product))
    names = {name.casefold() for names in _table().values() for name in names}
    return frozenset(name for name in names if counts[name] != 1)


@cache
def _table() -> dict[str, tuple[str, ...]]:
    of_device = names_by_device()
    claimed = {name for product in products() for name in _listed_names(product)}
    table = {}
    for product in products():
        of_ids = [name for id in listed(product.row["pci_ids"]) for name in of_device.get(id, ())]
        more = [n for n in of_ids if n not in claimed and product.is_covered_by(words_of(n))]
        table[product.name] = tuple(dict.fromkeys(_listed_names(product) + more))
    return table
