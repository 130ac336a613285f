"""Whether a decode step's weights come from L2 or from DRAM, and its paged attention."""

import pickle

import pytest
from support.traces import GEMM, MadeUpTrace, tensor

from gpufacts._trace.operators.linking import operator_calls
from gpufacts._trace.operators.table import formula_of
from gpufacts._trace.places.locate import Places
from gpufacts._trace.reading.kineto import read_kineto

# The H100's DRAM, in bytes a microsecond. Its L2 holds 52 MB.
DRAM = 3.352e6
# Qwen2.5-0.5B: a layer's 30 MB would fit in L2, and so would each of its weights.
LAYER = [(896, 896), (896, 128), (896, 128), (896, 896), (896, 4864), (896, 4864), (4864, 896)]
HEAD, WEIGHT = (896, 151936), (4096, 4096)


def gemvs(made_up, weights, share=0.6):
    for k, n in weights:
        weight = tensor(k, n, strides=[1, k])
        made_up.operator("aten::mm", tensor(1, k), weight, us=2 * k * n / DRAM / share, kernel=GEMM)
    return made_up


def shares(result):
    rows = (row for row in result.operators if row.name == "aten::mm")
    return {row.shape.partition("@ ")[2]: row.fraction_of_roof for row in rows}


def test_a_step_reads_all_its_weights_before_it_returns_to_one(judge):
    result = judge(gemvs(MadeUpTrace(), (LAYER * 24 + [HEAD]) * 3))
    assert list(shares(result).values()) == pytest.approx([0.6] * 5, abs=0.01)


def test_one_step_is_enough_if_it_has_attention(judge):
    made_up = MadeUpTrace()
    for _ in range(24):
        gemvs(made_up, LAYER).operator("mine::forward", kernel="flash_fwd_kernel")
    assert shares(judge(gemvs(made_up, [HEAD])))["896x4864"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(
    "weights",
    [
        [WEIGHT] * 50,
        [WEIGHT] * 3,
        LAYER * 50,
        ([WEIGHT] * 20 + [HEAD, (8192, 8192), (8192, 9000)]) * 3,
        [weight for size in (1024, 2048, 4096) for weight in [(size, 4096)] * 5],
        LAYER * 30 + [(1024, 1024), (1024, 2048), (2048, 1024)] * 30,
    ],
    ids=["one weight", "briefly", "one layer", "among others", "sweep", "sweep of layers"],
)
def test_a_benchmark_that_loops_in_l2_gets_no_share(judge, weights):
    found = shares(judge(gemvs(MadeUpTrace(), weights)))
    assert {found[f"{k}x{n}"] for k, n in weights if 2 * k * n < 50e6} == {None}


def test_a_benchmark_that_flushes_l2_gets_a_share(judge):
    made_up = MadeUpTrace()
    for _ in range(5):
        gemvs(made_up.operator("aten::zero_", tensor(2**27)), [WEIGHT])
    assert shares(judge(made_up))["4096x4096"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("producer", ["aten::copy_", "bitsandbytes::dequantize_4bit"])
def test_a_weight_that_was_just_written_is_in_l2(judge, producer):
    made_up = MadeUpTrace()
    for k, n in (LAYER * 24 + [HEAD]) * 2:
        made_up.operator(producer, tensor(n, k), tensor(n, k, dtype="float"))
        gemvs(made_up, [(k, n)])
    assert shares(judge(made_up))["896x4864"] is None


def test_a_prompt_with_the_size_of_a_weight_is_not_that_weight(judge):
    made_up = MadeUpTrace().operator("aten::relu", tensor(896, 896))
    result = judge(gemvs(made_up, (LAYER * 24 + [HEAD]) * 2))
    assert shares(result)["896x896"] == pytest.approx(0.6, abs=0.01)


def test_an_operand_that_a_matmul_just_wrote_is_in_l2(judge):
    made_up = MadeUpTrace()
    for _ in range(3):
        gemvs(made_up.product(4096, 65536, 4096, us=4000), [WEIGHT])
    assert shares(judge(made_up))["4096x4096"] is None


def test_two_weights_in_turn_push_each_other_out(judge):
    found = shares(judge(gemvs(MadeUpTrace(), [WEIGHT, HEAD] * 3)))
    assert found["4096x4096"] == pytest.approx(0.6, abs=0.01)


def test_weights_that_outrun_dram_were_in_l2_after_all(judge):
    result = judge(gemvs(MadeUpTrace(), (LAYER * 24 + [HEAD]) * 2, share=1.5))
    (row,) = (row for row in result.operators if row.shape == "1x896 @ 896x4864")
    assert row.fraction_of_roof is None and row.total_bytes and "L2" in row.not_judged


def mark(prefill, decode):
    """vLLM's detailed range, for lists of (new tokens, KV length)."""

    def sums(requests):
        sq, sk = (sum(request[side] for request in requests) for side in (0, 1))
        sqsq, sqsk = (sum(request[0] * request[side] for request in requests) for side in (0, 1))
        return f"{len(requests)}(sq{sq}sk{sk}sqsq{sqsq}sqsk{sqsk})"

    return f"execute_1_context_{sums(prefill)}_generation_{sums(decode)}"


def sglang_mark(prefill, decode):
    """As build_detailed_annotation_suffix writes it in SGLang 1.0."""
    mode = "MIXED" if prefill and decode else "EXTEND" if prefill else "DECODE"
    words = [f"step[{mode} bs={len(prefill + decode)}"]
    if mode == "MIXED":
        words.append(f"c={len(prefill)} g={len(decode)}")
    for side, requests in (("c", prefill), ("g", decode)):
        sums = {
            "sq": sum(new for new, _ in requests),
            "sqsq": sum(new * new for new, _ in requests),
            "sqsk": sum(new * length for new, length in requests),
            "sk": sum(length for _, length in requests),
        }
        words += [f"{side}_{key}={value}" for key, value in sums.items() if requests]
    return f"{' '.join(words)} forward_id=7]"


def served(prefill, decode, *, mark=mark, name="_vllm_fa3_C::fwd", layers=1, us=1000, **changes):
    requests, cache = prefill + decode, tensor(50000, 16, 8, 128)
    values = {
        "q": tensor(sum(new for new, _ in requests), 32, 128),
        "k": cache,
        "v": cache,
        "cu_seqlens_q": tensor(len(requests) + 1, dtype="int"),
        "seqused_k": tensor(len(requests), dtype="int"),
        "max_seqlen_k": max(length for _, length in requests),
        "page_table": tensor(len(requests), 512, dtype="int"),
        "block_table": tensor(len(requests), 512, dtype="int"),
        "is_causal": True,
        "window_size_left": -1,
    } | changes
    made_up = MadeUpTrace()
    with made_up.range(mark(prefill, decode), category="user_annotation"):
        for _ in range(layers):
            made_up.operator(name, *map(values.get, formula_of(name).parameters), us=us)
        made_up.cpu += 1
    return made_up


def pairs(requests, window=10**9):
    return sum(min(length - back, window) for new, length in requests for back in range(new))


PREFILL, DECODE = [(300, 300), (100, 700)], [(1, 2000), (1, 50)]


@pytest.mark.parametrize("name", ["_vllm_fa3_C::fwd", "_vllm_fa2_C::varlen_fwd", "sgl_kernel::fwd"])
def test_paged_attention_takes_its_lengths_from_the_step(judge, name):
    (row,) = judge(served(PREFILL, DECODE, name=name)).operators
    assert row.total_flops == 4 * 32 * 128 * pairs(PREFILL + DECODE)
    assert row.total_bytes == 2 * 3050 * 8 * 128 * 2 + 2 * 402 * 32 * 128 * 2


@pytest.mark.parametrize(("prefill", "decode"), [(PREFILL, DECODE), (PREFILL, []), ([], DECODE)])
def test_sglangs_own_range_gives_the_lengths_too(judge, prefill, decode):
    (row,) = judge(served(prefill, decode, mark=sglang_mark, name="sgl_kernel::fwd")).operators
    assert row.total_flops == 4 * 32 * 128 * pairs(prefill + decode)


def test_each_layer_has_its_own_kv_cache(judge):
    decode, us = [(1, 512)] * 16, 2 * 8192 * 8 * 128 * 2 / DRAM / 0.5
    assert judge(served([], decode, us=us)).operators[0].fraction_of_roof is None
    (row,) = judge(served([], decode, layers=32, us=us)).operators
    assert (row.bound, row.fraction_of_roof) == ("dram", pytest.approx(0.5, abs=0.01))


def test_a_window_is_an_upper_bound_once_a_request_outgrows_it(judge):
    (row,) = judge(served(PREFILL, DECODE, window_size_left=127)).operators
    least = 4 * 32 * 128 * pairs(PREFILL + DECODE, window=128)
    assert row.total_flops is None and least <= row.estimate("total_flops").at_most < 1.3 * least
    assert judge(served(PREFILL, DECODE, window_size_left=4095)).operators[0].total_flops


@pytest.mark.parametrize(
    "change",
    [
        {"is_causal": False},
        {"q": tensor(4, 32, 128)},
        {"seqused_k": tensor(1, dtype="int")},
        {"max_seqlen_k": 100},
    ],
)
def test_a_call_on_other_requests_does_not_take_the_steps_lengths(judge, change):
    (row,) = judge(served(PREFILL, DECODE, **change)).operators
    assert row.estimate("total_flops") is None and "its requests" in row.not_judged


def test_a_back_end_with_no_operator_gets_an_upper_bound(judge):
    new = {"query": tensor(402, 32, 128), "key": tensor(402, 8, 128), "value": tensor(402, 8, 128)}
    made_up = served(PREFILL, DECODE, name="vllm::unified_attention_with_output", **new)
    flops = judge(made_up).operators[0].estimate("total_flops")
    assert (flops.at_least, flops.at_most) == (None, 4 * 32 * 128 * pairs(PREFILL + DECODE))


def test_a_count_says_whether_it_depends_on_data_and_can_be_pickled(tmp_path):
    path = gemvs(served(PREFILL, DECODE), [WEIGHT]).save(tmp_path / "trace.json")
    (timeline,) = read_kineto(str(path), None)
    counts = [call.count for call in operator_calls(timeline, Places(timeline)).calls]
    assert [count.work.depends_on_data for count in counts] == [True, False]
    assert pickle.loads(pickle.dumps(counts)) == counts
