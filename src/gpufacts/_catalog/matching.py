"""Which products a name matches, by its words and by its memory size."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from gpufacts._catalog.build import with_figures
from gpufacts._catalog.products import Product, products
from gpufacts._catalog.words import identifying, search_word, without_memory, words_of
from gpufacts._core.evidence import Evidence
from gpufacts._core.gpu import Gpu

_SUGGESTIONS = 5

# A driver offers less than the size as sold: ECC takes up to 1/8 of a card's.
_LEAST_SHARE = 0.86
# A Jetson's system takes more, and so may the host of a MIG slice or a vGPU.
_LEAST_SHARE_IF_SHARED = 0.8
# Someone may divide the bytes by 10^9, or count the spare HBM as advertisements do.
_MOST_SHARE = 1.08
# Sizes this close, such as 94 and 96 GB, cannot be told apart by what a driver reports.
_ALIKE = 0.04


def exact_products(words: frozenset[str]) -> list[Product]:
    """The products that go by exactly these words."""
    return [product for product in _possible(words) if words in product.spellings]


def covered_products(words: frozenset[str]) -> list[Product]:
    """The products that the words name, and that no word contradicts."""
    return [product for product in _possible(words) if product.is_covered_by(words)]


def products_meant(words: frozenset[str]) -> list[Product]:
    """`covered_products`, and the laptop parts whose "Laptop" may go unsaid."""
    covered = covered_products(words)
    # NVIDIA's own pages write "RTX 4050", which no desktop card is called.
    if all(p.row["segment"] == "laptop" for p in covered_products(without_memory(words))):
        covered = covered_products(words | {"laptop"}) or covered
    if not covered and "maxq" in words:
        # From Ampere on, a Max-Q laptop has the same GPU as any other.
        laptops = covered_products(words - {"maxq"} | {"laptop"})
        return [product for product in laptops if "Laptop GPU" in product.name]
    return covered


def split_size(words: frozenset[str]) -> tuple[frozenset[str], int] | None:
    """The other words of a name, and the one size in GB that it states."""
    sizes = [word for word in words if re.fullmatch(r"\d+gb", word)]
    return (words - set(sizes), int(sizes[0][:-2])) if len(sizes) == 1 else None


def of_memory_size(gpus: Sequence[Gpu], memory_gib: float) -> list[Gpu]:
    """Return the GPUs sold with this much memory, allowing for a driver that reports less."""
    sizes = [
        gpu.memory_gib
        for gpu in gpus
        if gpu.memory_gib and _least_share(gpu) <= memory_gib / gpu.memory_gib <= _MOST_SHARE
    ]
    # Reported sizes fall short, so the distance to a smaller size counts for more.
    nearest = min(
        sizes, key=lambda size: max(size - memory_gib, 4 * (memory_gib - size)), default=0
    )
    return [
        gpu
        for gpu in gpus
        if gpu.memory_gib is None or abs(gpu.memory_gib - nearest) <= _ALIKE * nearest
    ]


def of_stated_size(gpus: Sequence[Gpu], size_gb: int) -> list[Gpu]:
    """Return the GPUs that a name such as "B200 192GB" may mean, where no row has that size."""
    # A data-center GPU is advertised with several sizes, as the B200 is with 180 and 192 GB.
    # Any other card with another size is another product, unless its row gives no size.
    fitting = [
        gpu
        for gpu in of_memory_size(gpus, size_gb)
        if (gpu.segment == "datacenter" if gpu.memory_gib else gpu.segment != "datacenter")
    ]
    return fitting or with_doubled_memory(gpus, size_gb)


def with_doubled_memory(gpus: Sequence[Gpu], memory_gib: float) -> list[Gpu]:
    """The GeForce cards among `gpus` that workshops refit to this size, which is twice theirs."""
    largest = max((gpu.memory_gib or 0 for gpu in gpus), default=0)
    return [
        _refitted(gpu, size)
        for gpu in gpus
        if gpu.segment == "desktop"
        and largest < (size := 2 * (gpu.memory_gib or 0))
        and 1 - _ALIKE <= memory_gib / size <= 1
        and not _is_size_of_a_sibling(gpu, size)
    ]


def suggestions(words: frozenset[str]) -> tuple[str, ...]:
    """The names that share most with the words, allowing for one typing error in each."""
    index = _products_by_word()
    scores: defaultdict[Product, float] = defaultdict(float)
    for word in sorted(identifying(words))[:12]:
        near = {word: 1.0} if word in index else _near_words(word)
        for known, weight in near.items():
            for product in index[known]:
                scores[product] += weight / len(index[known]) ** 0.5

    def rank(product: Product) -> tuple[float, int, int]:
        return -scores[product], -len(words & product.allowed_words), len(product.name)

    return tuple(product.name for product in sorted(scores, key=rank)[:_SUGGESTIONS])


def _possible(words: frozenset[str]) -> list[Product]:
    """The few rows worth comparing with the words, found by a quick search of their text."""
    # A short number may be a memory size, as in "a100-80", which the text does not hold.
    text = search_word(frozenset(w for w in words if not (w.isdigit() and len(w) < 4)) or words)
    return [product for product in products() if text in product.search_text]


def _products_with_words(words: frozenset[str]) -> list[Product]:
    """The products that have all these words, such as every model whose name has 5060."""
    return [product for product in _possible(words) if words <= product.allowed_words]


def _least_share(gpu: Gpu) -> float:
    return _LEAST_SHARE_IF_SHARED if gpu.segment == "embedded" or gpu.parent else _LEAST_SHARE


def _is_size_of_a_sibling(gpu: Gpu, size: float) -> bool:
    """Whether a related model is sold with this size: "RTX 5060 16GB" may mean the 5060 Ti."""
    model = frozenset(word for word in identifying(words_of(gpu.name)) if word.isdigit())
    siblings = (product.gpu for product in _products_with_words(model))
    return any(other.memory_gib == size and other.segment == "desktop" for other in siblings)


def _refitted(gpu: Gpu, size: float) -> Gpu:
    unknown = dict.fromkeys(("memory_clock_mhz", "memory_bandwidth_gbs", "power_w"))
    evidence = dict.fromkeys(
        unknown, Evidence("absent", "the card was refitted with different memory")
    )
    evidence["memory_gib"] = Evidence("derived", f"twice the {gpu.memory_gib:g} GiB as sold")
    name = re.sub(r" \d+GB\b", "", gpu.name) + f" {size:g}GB (modified)"
    return with_figures(gpu, {**unknown, "memory_gib": size}, evidence, name=name)


def _near_words(word: str) -> dict[str, float]:
    """Known words one typing error away: dropping a letter from either or both makes them equal.

    The later the error, the more a word weighs, since people seldom get a name's start wrong.
    """
    if not 3 <= len(word) <= 20:
        return {}
    return {
        known: 0.5 * (1 + _shared_start(word, known)) / (1 + len(word))
        for text in _with_a_letter_dropped(word)
        for known in _words_by_remainder().get(text, ())
    }


def _shared_start(word: str, other: str) -> int:
    return max(length for length in range(len(word) + 1) if other.startswith(word[:length]))


def _with_a_letter_dropped(word: str) -> set[str]:
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}


@cache
def _products_by_word() -> dict[str, list[Product]]:
    index = defaultdict(list)
    for product in products():
        for word in identifying(words_of(product.name)) - {"laptop", "ti", "super", "maxq"}:
            index[word].append(product)
    return dict(index)


@cache
def _words_by_remainder() -> dict[str, list[str]]:
    index = defaultdict(list)
    for word in _products_by_word():
        for text in _with_a_letter_dropped(word):
            index[text].append(word)
    return dict(index)
