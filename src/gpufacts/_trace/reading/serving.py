"""The ranges with which vLLM and SGLang mark a step, and what they say of its batch."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

# Whether a serving step reads prompts, generates tokens, or does both.
StepKind = Literal["prefill", "decode", "mixed"]
# Of the kinds that a trace has, the first here is the one reported.
STEP_KINDS: tuple[StepKind, ...] = ("decode", "prefill", "mixed")
Engine = Literal["vLLM", "SGLang"]

_SUMS = r"(\d{1,9})\(sq(\d{1,12})sk(\d{1,15})sqsq(\d{1,18})sqsk(\d{1,18})\)"
_DETAILED = re.compile(rf"execute_\d+_context_{_SUMS}_generation_{_SUMS}")
# Requests, and their new tokens. Some builds add more sums after an underscore.
_COUNTS = r"(\d{1,9})\((\d{1,12})(?:_[\d_]{1,80})?\)"
_BY_PHASE = re.compile(rf"execute_context_{_COUNTS}_generation_{_COUNTS}")
_NEW_AND_CACHED = re.compile(r"execute_new_(\d{1,9})_cached_(\d{1,9})")
_SGLANG = re.compile(r"step\[([A-Z_]+) bs=(\d{1,9})(?: toks=(\d{1,12}))?(?: [^\]]*)?\]")
_SGLANG_FIELD = re.compile(r"\b(\w{1,8})=(\d{1,18})\b")
# A draft model's passes are missing here, since they are part of the step that verifies them.
_SGLANG_MODES: dict[str, StepKind | None] = {
    "DECODE": "decode",
    "TARGET_VERIFY": "decode",
    "VERIFY": "decode",
    "EXTEND": "prefill",
    "PREFILL": "prefill",
    "SPLIT_PREFILL": "prefill",
    "MIXED": "mixed",
    "IDLE": None,
}
# SGLang runs some of vLLM's kernels, so it is looked for first.
_ENGINES: dict[Engine, re.Pattern[str]] = {
    "SGLang": re.compile(r"step\[[A-Z_]+ bs=|sgl_kernel::|sglang(_profiler)?::"),
    "vLLM": re.compile(r"execute_(new|context|\d+_context)_\d|(void )?(vllm|VLLM)::|_vllm_\w+::"),
}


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


_NO_REQUESTS = Requests(0, 0, 0, 0, 0)


class BatchLengths(NamedTuple):
    prefill: Requests
    decode: Requests


@lru_cache(maxsize=1 << 12)
def batch_lengths(name: str) -> BatchLengths | None:
    """Read the detailed form of a step's range. Any other name gives None."""
    if match := _DETAILED.fullmatch(name):
        sums = list(map(int, match.groups()))
        return BatchLengths(Requests(*sums[:5]), Requests(*sums[5:]))
    match = _SGLANG.fullmatch(name)
    # When SGLang verifies a draft, its KV lengths leave out the new tokens.
    if not (match and match[1] in ("EXTEND", "DECODE", "MIXED")):
        return None
    fields = {key: int(value) for key, value in _SGLANG_FIELD.findall(name)}
    sides = []
    for side in "cg":
        sums = [fields.get(f"{side}_{key}", 0) for key in ("sq", "sk", "sqsq", "sqsk")]
        sides.append(Requests(fields.get(side, fields["bs"]), *sums) if all(sums) else _NO_REQUESTS)
    is_whole = 0 < sum(side.number for side in sides) == fields["bs"]
    return BatchLengths(*sides) if is_whole else None


class Batch(NamedTuple):
    # None for a step with no requests.
    kind: StepKind | None
    requests: int
    # The tokens that the step computes, where its range tells.
    tokens: int | None


@lru_cache(maxsize=1 << 12)
def batch_of(name: str) -> Batch | None:
    """Read any form of a step's range. Any other name gives None."""
    if lengths := batch_lengths(name):
        prefill, decode = lengths
        return _batch(prefill.number, decode.number, prefill.new_tokens + decode.new_tokens)
    if match := _BY_PHASE.fullmatch(name):
        prompts, prompt_tokens, running, new_tokens = map(int, match.groups())
        return _batch(prompts, running, prompt_tokens + new_tokens)
    if match := _NEW_AND_CACHED.fullmatch(name):
        prompts, running = map(int, match.groups())
        return _batch(prompts, running, None if prompts else running)
    if (match := _SGLANG.fullmatch(name)) and match[1] in _SGLANG_MODES:
        tokens = match[2] if match[1] == "DECODE" else match[3]
        return Batch(_SGLANG_MODES[match[1]], int(match[2]), int(tokens) if tokens else None)
    return None


def _batch(prompts: int, running: int, tokens: int | None) -> Batch:
    if prompts:
        return Batch("mixed" if running else "prefill", prompts + running, tokens)
    return Batch("decode" if running else None, running, tokens)


def engine_of(names: Iterable[str]) -> Engine | None:
    """Tell the engine from the names of a trace's ranges, kernels and process."""
    names = list(names)
    if any(name.startswith("autograd::engine") for name in names):
        # A training job may borrow an engine's kernels, but does not have its switches.
        return None
    return next((engine for engine, sign in _ENGINES.items() if any(map(sign.match, names))), None)
