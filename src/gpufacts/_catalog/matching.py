"""The products that a name means, and those to suggest when it means none."""

from collections import defaultdict
from functools import cache

from gpufacts._catalog.products import Product, products
from gpufacts._catalog.words import identifying, search_word, without_memory, words_of

_SUGGESTIONS = 5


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


def products_with_words(words: frozenset[str]) -> list[Product]:
    """The products that have all these words, such as every model whose name has 5060."""
    return [product for product in _possible(words) if words <= product.allowed_words]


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
