"""The memory-bound kernels of FSDP2, vLLM and SGLang that do more than stream their arguments."""

from math import prod

from gpufacts._trace.operators.arguments import Arguments, NotCountedError, Work, traffic

_BF16_BYTES = 2


def chunk_cat(call: Arguments) -> Work:
    """FSDP2 packs gradients for the reduce-scatter. It pads each, and may widen BF16 to FP32."""
    out, shapes = call["out"], call.tensor_list("tensors")
    widens = any("BFloat16" in kernel for kernel in call.context.kernels)
    elements = sum(map(prod, shapes)) if shapes else out.elements
    work = traffic(out, out.bytes + elements * (_BF16_BYTES if widens else out.type.bytes))
    return work._replace(
        precision=f"bf16>{out.type.name}" if widens else out.type.name,
        upper_limit=None if shapes else "PyTorch does not record a list of over 30 tensors",
    )


def all_gather_copy_in(call: Arguments) -> Work:
    """FSDP2 copies this rank's shards into its own part of the all-gather's output."""
    output, (elements,) = call["all_gather_output"], call.sizes("all_gather_input_numel", 1)
    shard = output._replace(shape=(elements,), strides=None)
    return traffic(shard, 2 * shard.bytes)


def rotary_embedding(call: Arguments) -> Work:
    """It rotates part of each head in place, and reads one row of angles for each token."""
    positions, query, angles = call["positions"], call["query"], call["cos_sin_cache"]
    (head_size,), rotated = call.sizes("head_size", 1), angles.shape[-1]
    heads = sum(tensor.elements for tensor in call.tensors("query", "key")) // head_size
    rows = min(positions.elements * rotated * angles.type.bytes, angles.bytes)
    return traffic(query, 2 * heads * rotated * query.type.bytes + rows + positions.bytes)


def cache_write(call: Arguments) -> Work:
    """It writes one row of the key cache and of the value cache for each slot."""
    key, slots = call["key"], call["slot_mapping"]
    moved = slots.bytes
    for name in ("key", "value"):
        new, cache = call[name], call[f"{name}_cache"]
        # The keys may be padded with tokens that have no slot.
        row = prod(new.shape[1:])
        if prod(cache.shape[2:]) != row:
            raise NotCountedError("its KV cache has an unknown layout")
        moved += slots.elements * row * (new.type.bytes + cache.type.bytes)
    return traffic(key, moved)
