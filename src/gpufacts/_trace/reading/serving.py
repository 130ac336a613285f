"""The ranges with which vLLM and SGLang mark a step, and what they say of its batch."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

# Whether a serving step reads prompts, generates tokens, or does both.
StepKind = Literal["prefill", "decode", "mixed"]

_SUMS = r"(\d{1,9})\(sq(\d{1,12})sk(\d{1,15})sqsq(\d{1,18})sqsk(\d{1,18})\)"
_DETAILED = re.compile(rf"execute_\d+_context_{_SUMS}_generation_{_SUMS}")


class Requests(NamedTuple):
    """Sums over some of a step's requests. A request's KV length includes its new tokens."""

    number: int
    new_tokens: int
    kv_tokens: int
    new_squared: int
    new_times_kv: int

    @property
    def causal_pairs(self) -> float:
        """The pairs of a query and a key that a causal mask leaves."""
        return self.new_times_kv - (self.new_squared - self.new_tokens) / 2


class BatchLengths(NamedTuple):
    prefill: Requests
    decode: Requests


@lru_cache(maxsize=1 << 12)
def batch_lengths(name: str) -> BatchLengths | None:
    """Read the detailed form of a step's range. Any other name gives None."""
    if not (match := _DETAILED.fullmatch(name)):
        return None
    sums = list(map(int, match.groups()))
    return BatchLengths(Requests(*sums[:5]), Requests(*sums[5:]))
