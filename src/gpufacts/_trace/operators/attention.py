"""Fused attention. Only the pairs of a query and a key that the mask leaves visible are counted."""

from math import prod
from typing import Literal

from gpufacts._trace.operators.arguments import (
    MOSTLY_READ,
    Arguments,
    NotCountedError,
    TensorShape,
    Work,
)
from gpufacts._trace.reading.serving import BatchLengths, Requests

# The back ends' names for the same argument.
_QUERY, _KEY, _VALUE = ("query", "q"), ("key", "k"), ("value", "v")
_CAUSAL = ("is_causal", "causal")
_LONGEST_QUERY, _LONGEST_KEY = ("max_q", "max_seqlen_q"), ("max_k", "max_seqlen_k")
_MASKS = ("bias", "attn_bias", "attn_mask")
_PACKED = ("cum_seq_q", "cu_seqlens_q")
_CACHED = ("block_table", "page_table", "seqused_k", "seqlen_k", "k_new", "kv_batch_idx")
# The memory-efficient back end's custom_mask_type.
_NO_MASK, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = 0, 1, 2
_BF16_BYTES = 2
_OTHER_REQUESTS = "its requests are not those whose lengths the step's range gives"


def attention(
    call: Arguments,
    *,
    layout: Literal["BHSD", "BSHD"] = "BSHD",
    diagonal: Literal["top left", "bottom right"] = "bottom right",
    backward: bool = False,
) -> Work:
    """`diagonal` is the corner that a causal mask starts from when the lengths differ."""
    q, k, v = (call[_name(call, names)] for names in (_QUERY, _KEY, _VALUE))
    if call.tensors(*_CACHED):
        return _paged_attention(call, q, k, v)
    if call.get("window_size_left"):
        raise NotCountedError("its quantised form has other arguments")
    causal, mask = call.flag(_name(call, _CAUSAL)), call.integer("custom_mask_type")
    if mask in (_NO_MASK, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT):
        causal = mask != _NO_MASK
    if mask == _FROM_TOP_LEFT:
        diagonal = "top left"
    limit = "this version of PyTorch does not say whether it is causal" if causal is None else None
    before, after = _window(call)
    after = 0 if causal else after

    is_packed = bool(call.tensors(*_PACKED))
    along, heads = (-2, -3) if layout == "BHSD" and not is_packed else (-3, -2)
    queries, keys = q.shape[along], k.shape[along]
    if is_packed:
        limit = "the lengths of its packed sequences are not recorded"
        keys_seen = _most_keys_seen(call, queries, keys, before, after)
    else:
        shift = keys - queries if diagonal == "bottom right" else 0
        keys_seen = visible_pairs(queries, keys, before, after, shift) / queries

    # Each head of the query counts, however few heads the keys have.
    depth, value_depth = q.shape[-1], v.shape[-1]
    rows = q.elements // depth
    output_bytes = rows * value_depth * q.type.bytes
    moved = q.bytes + k.bytes + v.bytes + call.read_bytes(*_MASKS) + output_bytes
    # Forward is the products QK and PV. Backward does QK again, and then dV, dP, dQ and dK.
    widths = 3 * depth + 2 * value_depth if backward else depth + value_depth
    if backward:
        moved += output_bytes + q.full_bytes + k.full_bytes + v.full_bytes
    traits = {
        f"{keys} keys": keys != queries,
        f"{k.shape[heads]} kv heads": k.shape[heads] != q.shape[heads],
        "causal": causal,
        f"window {before}": before is not None,
        "packed": is_packed,
    }
    return Work(
        shape=", ".join([str(q), *(trait for trait, holds in traits.items() if holds)]),
        precision=q.type.name,
        flops=round(2 * rows * keys_seen * widths),
        bytes=moved,
        upper_limit=limit,
        mostly_reads=k.bytes + v.bytes >= MOSTLY_READ * moved,
        depends_on_data=is_packed,
    )


def engine_attention(call: Arguments) -> Work:
    """vLLM's own operator, where its back end has none. The KV cache is not an argument."""
    batch, total = _lengths(call)
    # Under CUDA graphs the tokens are padded.
    q, k, v = call["query"], call["key"], call["value"]
    if prod(q.shape[:-2]) < total.new_tokens:
        raise NotCountedError(_OTHER_REQUESTS)
    work = _cached_work(q, k, v, total.new_tokens, total.causal_pairs, total.kv_tokens)
    return work._replace(
        batch=batch, upper_limit="its sliding window and its KV cache's type are not recorded"
    )


def _paged_attention(call: Arguments, q: TensorShape, k: TensorShape, v: TensorShape) -> Work:
    """FlashAttention over a KV cache, whose lengths only the range around the step gives."""
    batch, total = _lengths(call)
    longest = call.integer(_name(call, _LONGEST_KEY))
    if pages := next(iter(call.tensors("block_table", "page_table")), None):
        room = pages.shape[-1] * k.shape[-3]
        longest = min(longest or room, room)
    # Cascade and cross attention, draft models and context parallelism have other lengths.
    is_whole_batch = (
        call.flag(_name(call, _CAUSAL))
        and not call.tensors("k_new")
        and prod(q.shape[:-2]) == total.new_tokens
        and all(lengths.elements == total.number for lengths in call.tensors("seqused_k"))
        and (longest is None or longest * total.number >= total.kv_tokens)
    )
    if not is_whole_batch:
        raise NotCountedError(_OTHER_REQUESTS)
    pairs, keys = total.causal_pairs, total.kv_tokens
    chunk = call.integer("attention_chunk")
    before = chunk - 1 if chunk else _window(call)[0]
    has_window = before is not None and (longest is None or before + 1 < longest)
    if before is not None and has_window:
        pairs = min(pairs, total.new_tokens * (before + 1))
        keys = min(keys, total.number * before + total.new_tokens)
    work = _cached_work(q, k, v, total.new_tokens, pairs, keys, is_latent=bool(call.get("q_v")))
    if has_window:
        limit = "the lengths of the requests that outgrow its window are not recorded"
        work = work._replace(shape=f"{work.shape}, window {before}", upper_limit=limit)
    return work._replace(batch=batch)


def _lengths(call: Arguments) -> tuple[BatchLengths, Requests]:
    """The step's lengths, and their sums over prefill and decode."""
    if not (batch := call.context.batch):
        raise NotCountedError("the lengths in its KV cache are not recorded")
    return batch, Requests(*map(sum, zip(*batch, strict=True)))


def _cached_work(
    q: TensorShape,
    k: TensorShape,
    v: TensorShape,
    tokens: int,
    pairs: float,
    keys: int,
    *,
    is_latent: bool = False,
) -> Work:
    """In latent attention (MLA) a second part of the query is multiplied by the values."""
    heads, value_depth = q.shape[-2], v.shape[-1]
    depth = q.shape[-1] + (value_depth if is_latent else 0)
    cached = keys * sum(prod(x.shape[-2:]) * x.type.bytes for x in (k, v))
    # The output of FP8 attention is BF16.
    token_bytes = heads * (depth * q.type.bytes + value_depth * max(q.type.bytes, _BF16_BYTES))
    moved = cached + tokens * token_bytes
    kv_heads = f", {k.shape[-2]} kv heads" if k.shape[-2] != heads else ""
    return Work(
        shape=f"{q}{kv_heads}, paged",
        precision=q.type.name,
        flops=round(2 * heads * pairs * (depth + value_depth)),
        bytes=moved,
        mostly_reads=cached >= MOSTLY_READ * moved,
        depends_on_data=True,
    )


def _most_keys_seen(
    call: Arguments, queries: int, keys: int, before: int | None, after: int | None
) -> float:
    """A packed query sees no more keys on average than if every sequence were the longest."""
    longest_query = call.integer(_name(call, _LONGEST_QUERY)) or queries
    longest_key = call.integer(_name(call, _LONGEST_KEY)) or keys
    if (queries, longest_query) != (keys, longest_key):
        return longest_key
    return visible_pairs(longest_key, longest_key, before, after, shift=0) / longest_key


def visible_pairs(
    queries: int, keys: int, before: int | None, after: int | None, shift: int
) -> int:
    """Query i sees the keys from i + shift - before to i + shift + after. None is no limit."""

    def up_to(offset: int) -> int:
        """The pairs whose key is at most the query's index plus `offset`."""
        return _clamped_sum(offset + queries, keys) - _clamped_sum(offset, keys)

    pairs = queries * keys if after is None else up_to(shift + after)
    return pairs if before is None else pairs - up_to(shift - before - 1)


def _clamped_sum(last: int, most: int) -> int:
    """The sum of min(n, most) for n from 1 to `last`."""
    rising = max(min(last, most), 0)
    return rising * (rising + 1) // 2 + max(last - most, 0) * most


def _name(call: Arguments, spellings: tuple[str, ...]) -> str:
    return next((name for name in spellings if name in call.names), spellings[0])


def _window(call: Arguments) -> tuple[int | None, int | None]:
    """How many keys before and after its own a query sees. Back ends write no limit as -1."""
    if size := call.integer("window_size"):
        return size - 1, None
    before, after = (call.integer(f"window_size_{side}") for side in ("left", "right"))
    return (
        None if before is None or before < 0 else before,
        None if after is None or after < 0 else after,
    )
