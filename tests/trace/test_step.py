"""Where a step goes, and the advice that follows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.traces import ALL_REDUCE, ELEMENTWISE, GEMM, MadeUpTrace, tensor

import gpufacts

N = 2**28


def microseconds(breakdown):
    return {part: round(seconds * 1e6) for part, seconds in breakdown.items() if seconds > 5e-7}


def advice(result):
    return {one.topic: one for one in result.advice}


def test_computation_hides_communication_and_both_hide_copies(judge):
    made_up = MadeUpTrace()
    made_up.event("kernel", GEMM, 0, 100)
    made_up.event("kernel", ELEMENTWISE, 80, 40)
    made_up.event("kernel", ALL_REDUCE, 50, 150)
    made_up.event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 150, 80)
    result = judge(made_up)
    assert microseconds(result.breakdown) == (
        {"products": 100, "memory_bound": 20, "communication": 80, "copies": 30}
    )
    (rank,) = result.ranks
    assert (rank.kernel_s, rank.busy_s, rank.communication_s) == pytest.approx(
        (290e-6, 230e-6, 150e-6)
    )


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 60), st.integers(0, 20)), max_size=12))
def test_each_moment_belongs_to_one_part(tmp_path_factory, activities):
    kinds = [("kernel", GEMM), ("kernel", ALL_REDUCE), ("gpu_memset", "Memset (Device)")]
    made_up, moments = MadeUpTrace(), {}
    for kind, start, length in [(0, 0, 1), *activities]:
        made_up.event(*kinds[kind], start, length)
        for moment in range(start, start + length):
            moments[moment] = min(kind, moments.get(moment, kind))
    result = gpufacts.trace(made_up.save(tmp_path_factory.mktemp("any") / "trace.json"))
    for kind, part in enumerate(("products", "communication", "copies")):
        assert result.breakdown[part] * 1e6 == pytest.approx(
            list(moments.values()).count(kind), abs=1e-6
        )
    assert sum(result.breakdown.values()) == pytest.approx(result.step_s)


def test_a_step_is_the_work_that_it_launched_however_far_ahead_the_cpu_is(judge):
    made_up = MadeUpTrace()
    made_up.event("kernel", GEMM, 900, 600)  # Launched before the recording.
    made_up.stream_ends[7] = 1500
    for number, length in ((3, 1000), (4, 3000)):
        with made_up.step(number):
            made_up.product(64, 64, 64, us=length)
    with made_up.step(5):
        made_up.launch("Memcpy DtoH (Device -> Pinned)", 2, category="gpu_memcpy")
    result = judge(made_up)
    steps = [(step.number, microseconds(step.breakdown)) for step in result.ranks[0].steps]
    assert steps == [(3, {"products": 1000}), (4, {"products": 3000})]
    # The kernel from before the recording is in no step, so it does not lower the share.
    assert result.step_s == pytest.approx(2e-3) and result.counted_fraction == 1


def test_steps_that_miss_much_of_the_work_do_not_stand_for_it(judge):
    made_up = MadeUpTrace().product(64, 64, 64, us=1000)
    with made_up.step(0):
        made_up.product(64, 64, 64, us=1000)
    result = judge(made_up)
    assert (result.step_count, result.step_s) == (0, pytest.approx(2e-3))
    assert "outside the marked steps" in result.notes[0]


@pytest.mark.parametrize(("kernel", "length"), [(ALL_REDUCE, 100), (GEMM, 0)])
def test_a_trace_with_nothing_to_judge(judge, tmp_path, kernel, length):
    made_up = MadeUpTrace()
    made_up.launch(kernel, length)
    result = judge(made_up)
    assert result.step_s == pytest.approx(length * 1e-6) and result.counted_fraction is None
    assert "H100" in str(result)
    for form in ("csv", "json", "html", "svg"):
        result.save(tmp_path / f"result.{form}")


def test_idle_time_by_cause(judge):
    made_up = MadeUpTrace()
    with made_up.step(1):
        with made_up.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            made_up.cpu += 4000
        made_up.product(64, 64, 64, us=1000)
        with made_up.range("aten::item"), made_up.range("aten::_local_scalar_dense"):
            made_up.synchronise()
        with made_up.range("tokenise", category="user_annotation"):
            made_up.cpu += 3000
        made_up.product(64, 64, 64, us=1000)
    result = judge(made_up)
    # Without the .item() the CPU would have been 1,000 us ahead, and still 2,000 short.
    expected = {"products": 2000, "idle_data": 4000, "idle_sync": 1000, "idle_cpu": 2000}
    assert microseconds(result.breakdown) == pytest.approx(expected, abs=5)
    assert [one.topic for one in result.advice] == [
        "data_loading",
        "launch_bound",
        "synchronisation",
    ]
    assert "tokenise" in result.advice[1].finding and ".item()" in result.advice[2].finding


def test_a_gap_before_a_queued_kernel_is_not_the_cpus(judge):
    made_up = MadeUpTrace().product(64, 64, 64, us=1000)
    made_up.stream_ends[7] += 500
    assert microseconds(judge(made_up.product(64, 64, 64, us=1000)).breakdown) == (
        {"products": 2000, "idle_other": 500}
    )


def test_only_long_gaps_before_queued_kernels_get_advice(judge):
    for gap_us, topics in ((2, []), (500, ["queued_idle"])):
        made_up = MadeUpTrace().operator("mine", us=50)
        for _ in range(20):
            made_up.stream_ends[7] += gap_us
            made_up.operator("mine", us=4)
        assert list(advice(judge(made_up))) == topics


def test_fp32_products_with_tf32_off(judge):
    def product(kernel):
        return judge(MadeUpTrace().product(4096, 4096, 4096, us=2600, dtype="float", kernel=kernel))

    # The tensor cores do 2,048 TF32 operations a clock where the others do 256.
    assert advice(product("ampere_sgemm_128x64_nn"))["tf32"].at_stake_s == pytest.approx(
        2600e-6 * 7 / 8, rel=0.02
    )
    assert "tf32" not in advice(product("sm90_xmma_gemm_f32f32_tf32f32_f32_nn"))


def test_a_size_that_keeps_a_product_off_the_fast_kernels(judge):
    slow = "cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1"
    by_topic = advice(judge(MadeUpTrace().product(8192, 768, 50257, us=5000, kernel=slow)))
    assert (
        by_topic["alignment"].remedy == "Pad the size 50257 to 50304."
        and "slow_operator" not in by_topic
    )
    # The number of rows of a row-major product is free.
    assert "alignment" not in advice(judge(MadeUpTrace().product(8191, 4096, 4096, us=5000)))


@pytest.mark.parametrize(
    ("size", "us", "remedy"), [(2048, 100, "Batch small"), (8192, 5000, "gpufacts profile")]
)
def test_only_a_small_product_is_told_to_be_batched(judge, size, us, remedy):
    result = judge(MadeUpTrace().product(size, size, size, us=us))
    assert remedy in advice(result)["slow_operator"].remedy


def test_unfused_attention_is_not_also_a_run_to_fuse(judge):
    made_up = MadeUpTrace().operator("aten::bmm", kernel=GEMM)
    for name in ("mul", "add", "_softmax"):
        made_up.operator(f"aten::{name}", us=300)
    by_topic = advice(judge(made_up.operator("aten::bmm", kernel=GEMM)))
    assert list(by_topic) == ["unfused_attention"]
    assert by_topic["unfused_attention"].at_stake_s == pytest.approx(900e-6)


def test_a_run_of_elementwise_operators_could_take_as_long_as_its_longest(judge):
    made_up = MadeUpTrace()
    for name, length in (("mul", 400), ("add", 600), ("relu", 400)):
        made_up.operator(f"aten::{name}", tensor(N), 2.0, us=length)
    assert advice(judge(made_up))["elementwise"].at_stake_s == pytest.approx(800e-6)


def test_pageable_copies(judge):
    made_up = MadeUpTrace()
    made_up.launch("Memcpy HtoD (Pageable -> Device)", 700, category="gpu_memcpy")
    by_topic = advice(judge(made_up.product(64, 64, 64, us=300)))
    assert list(by_topic) == ["pageable_copies"]
    assert by_topic["pageable_copies"].at_stake_s == pytest.approx(700e-6)


def test_advice_on_copies_follows_their_direction(judge):
    made_up = MadeUpTrace()
    made_up.launch("Memcpy DtoD (Device -> Device)", 700, category="gpu_memcpy")
    assert "clone()" in advice(judge(made_up.product(64, 64, 64, us=300)))["copies"].remedy


def test_utilisation_is_a_lower_limit_where_a_kernel_may_have_done_products(judge):
    made_up = MadeUpTrace().product(8192, 8192, 8192, us=2000)
    at_peak = 2 * 8192**3 / 989.4e12
    assert judge(made_up).flops_utilisation[:2] == (
        pytest.approx(at_peak / 2e-3, rel=1e-3),
        "exact",
    )
    result = judge(made_up.operator("mine::moe", kernel="mystery", us=2000))
    document = result.to_dict()
    assert document["flops_utilisation"] is None and "utilization: >28%" in str(result)
    assert document["at_least"]["flops_utilisation"] == pytest.approx(at_peak / 4e-3, rel=1e-3)
    assert "mine::moe" in str(result) and "gpufacts.annotate" in str(result)
