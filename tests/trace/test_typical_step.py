"""Which steps are reported, in training and in serving."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.traces import GEMM, MadeUpTrace

import gpufacts
from gpufacts._trace.reading.serving import batch_of

COMPILING = "compile_inner (dynamo_timed)"


def loop(*lengths, cpu_us=0, before=lambda made_up, number: None):
    """Each step pauses for `cpu_us`, and then waits for a matmul of one of these lengths."""
    made_up = MadeUpTrace()
    for number, length in enumerate(lengths):
        with made_up.step(number):
            before(made_up, number)
            made_up.cpu += cpu_us
            made_up.product(64, 64, 64, us=length).synchronise()
    return made_up


def pause(made_up, name, us, category="user_annotation"):
    with made_up.range(name, category=category):
        made_up.cpu += us


def server(*steps, gap_us=0):
    """Each step is a range's name and a matmul's length. Sampling follows the range."""
    made_up = MadeUpTrace()
    for name, length in steps:
        made_up.cpu += gap_us if "EXTEND" in name else 0
        with made_up.range(name, category="user_annotation"):
            made_up.product(64, 64, 64, us=length - 100)
        made_up.operator("aten::argmax", us=100).synchronise()
    return made_up


def ms(seconds):
    return round(seconds * 1e3, 1)


def test_a_step_ends_when_the_profiler_stops(judge):
    made_up = MadeUpTrace()
    with made_up.step(1):
        made_up.product(64, 64, 64, us=1000).synchronise()
        made_up.event("Trace", "PyTorch Profiler (0)", 0, made_up.cpu)
        made_up.cpu += 13_000_000
    assert ms(judge(made_up).step_s) == 1.0


WARM_UPS = {
    "compilation": lambda made_up: pause(made_up, COMPILING, 3000),
    "graph_capture": lambda made_up: made_up.call("cudaStreamBeginCapture"),
    "module_loading": lambda made_up: pause(made_up, "Lazy Function Loading", 3000, "overhead"),
}


@pytest.mark.parametrize("cause", WARM_UPS)
@pytest.mark.parametrize("cold", [0, 2, 3])
def test_a_step_with_warm_up_is_left_out_wherever_it_is(judge, cause, cold):
    result = judge(loop(*[10_000] * 4, before=lambda m, n: n == cold and WARM_UPS[cause](m)))
    (rank,), (matmul,) = result.ranks, result.operators
    assert [step.left_out for step in rank.steps] == [
        cause if n == cold else None for n in range(4)
    ]
    assert (result.step_count, ms(result.step_s)) == (3, 10.0)
    assert ms(matmul.duration_s / result.total_steps) == 10.0 and ms(rank.kernel_s) == 40.0
    assert f"Left out step {cold}" in result.notes[0]


def test_steps_that_all_compile_are_only_warm_up(judge):
    result = judge(loop(1000, 1000, before=lambda m, _: pause(m, COMPILING, 50_000)))
    assert result.is_warm_up and [one.topic for one in result.advice] == ["warm_up"]
    assert ms(result.advice[0].at_stake_s) == 50.0


@pytest.mark.parametrize(
    ("lengths", "typical"),
    [
        ((30, 10, 10, 10), 10),
        ((10, 10, 90, 10, 10), 10),
        ((90, 10), 10),
        ((11, 10, 9), 10),
        # An optimizer that runs in every other step belongs to the mean.
        ((30, 10, 30, 10, 10), 18),
    ],
)
def test_a_slow_first_step_and_a_lone_outlier_are_left_out(judge, lengths, typical):
    assert ms(judge(loop(*(length * 1000 for length in lengths))).step_s) == typical


def test_a_step_that_waits_for_data_is_no_outlier(judge):
    def load(made_up, number):
        pause(made_up, "enumerate(DataLoader)#next", 40_000 * (number == 2))

    result = judge(loop(*[10_000] * 4, before=load))
    assert ms(result.step_s) == 20.0 and result.advice[0].topic == "data_loading"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(100, 9000), min_size=1, max_size=8), st.integers(0, 7))
def test_the_operators_add_up_to_the_reported_step(tmp_path_factory, lengths, cold):
    made_up = loop(*lengths, before=lambda m, n: n == cold and pause(m, COMPILING, 2000))
    result = gpufacts.trace(made_up.save(tmp_path_factory.mktemp("any") / "trace.json"))
    in_step_s = sum(one.duration_s for one in result.operators) / result.total_steps
    assert in_step_s == pytest.approx(result.breakdown["products"])
    assert sum(result.breakdown.values()) == pytest.approx(result.step_s)


def test_the_collectives_of_a_step_leave_out_warm_up(tmp_path):
    for rank in range(2):
        made_up = MadeUpTrace(rank=rank)
        for number in range(3):
            with made_up.step(number):
                if (number, rank) == (0, 1):
                    pause(made_up, COMPILING, 50_000)
                made_up.product(64, 64, 64, us=5000)
                made_up.all_reduce(51_000 if (number, rank) == (0, 0) else 1000, ranks=2)
                made_up.synchronise()
        made_up.save(tmp_path / f"rank{rank}.json")
    result = gpufacts.trace(tmp_path)
    assert (ms(result.step_s), result.straggler) == (6.0, None) and "wait 0 in" in str(result)
    assert ms(result.ranks[0].waiting_s) == 50.0


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("execute_new_2_cached_0", ("prefill", 2, None)),
        ("execute_new_0_cached_4", ("decode", 4, 4)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_context_2(100)_generation_3(3)", ("mixed", 5, 103)),
        (
            "execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq8sk90sqsq8sqsk90)",
            ("decode", 8, 8),
        ),
        ("step[DECODE bs=16]", ("decode", 16, 16)),
        ("step[DECODE bs=2 g_sq=2 g_sk=80]", ("decode", 2, 2)),
        ("step[EXTEND bs=2 toks=4096]", ("prefill", 2, 4096)),
        ("step[TARGET_VERIFY bs=4]", ("decode", 4, None)),
        ("step[DRAFT_EXTEND bs=4]", None),
        ("execute_model", None),
    ],
)
def test_the_marks_of_the_engines(name, batch):
    assert batch_of(name) == batch


def test_prefill_and_decode_are_reported_apart(judge):
    prefill, decode = ("step[EXTEND bs=1 toks=500]", 50_000), ("step[DECODE bs=4]", 8000)
    made_up = server(prefill, decode, decode, prefill, decode, gap_us=900_000)
    result = judge(made_up)
    assert (result.step_kind, result.step_count, ms(result.step_s)) == ("decode", 3, 8.0)
    # The wait for the next prompt is no part of a step.
    kinds = [(s.kind, ms(s.step_s), s.batch_size, ms(s.time_per_token_s)) for s in result.serving]
    assert kinds == [("decode", 8.0, 4, 2.0), ("prefill", 50.0, 1, 0.1)]
    assert ms(judge(made_up, step_kind="prefill").step_s) == 50.0
    with pytest.raises(gpufacts.InputError, match="no mixed step"):
        judge(made_up, step_kind="mixed")


def test_the_bandwidth_utilization_of_a_decode_step(judge):
    def decode(has_mystery):
        made_up = MadeUpTrace()
        with made_up.range("step[DECODE bs=1]", category="user_annotation"):
            for _ in range(4):
                made_up.product(1, 8192, 8192, us=100)
            if has_mystery:
                made_up.operator("mine::moe", kernel="mystery", us=400)
        return judge(made_up).bandwidth_utilization[:2]

    share = 4 * 2 * 8192**2 / 3.352e12 / 400e-6
    assert decode(False) == (pytest.approx(share, rel=0.01), "exact")
    assert decode(True) == (pytest.approx(share / 2, rel=0.01), "lower_limit")
    assert judge(loop(1000)).bandwidth_utilization is None


def test_untraced_steps_settle_the_idle_time(judge):
    def recorded(**facts):
        made_up = MadeUpTrace()
        for number in range(2):
            with made_up.step(number):
                made_up.product(64, 64, 64, us=4000).cpu += 10_000
        made_up.header["gpufacts"] = facts
        return judge(made_up)

    result = recorded(format=1, untraced_steps_s=[0.006, 0.006, 0.5])
    assert (ms(result.step_s), ms(result.untraced_step_s)) == (10.0, 6.0)
    assert ms(result.untraced_breakdown["idle_cpu"]) == ms(result.advice[0].at_stake_s) == 2.0
    assert "<6" not in str(result) and "With the profiler off, a step takes 6 ms" in str(result)
    assert "launch_bound" not in [one.topic for one in recorded(untraced_steps_s=[0.004]).advice]
    newer = recorded(format=2, untraced_steps_s=[6])
    assert newer.untraced_step_s is None and "Upgrade" in newer.notes[0]
    assert recorded(untraced_steps_s=[-1, 0]).untraced_step_s is None


def test_judged_fraction_leaves_out_what_is_only_counted(judge):
    made_up = MadeUpTrace().product(8192, 8192, 8192, us=3000).product(1, 2048, 2048, us=1000)
    result = judge(made_up.operator("mine::moe", kernel="mystery", us=1000))
    assert (result.counted_fraction, result.judged_fraction) == pytest.approx((0.8, 0.6))


def test_annotate_is_not_advised_inside_compiled_code(judge):
    made_up = MadeUpTrace()
    with made_up.range("Torch-Compiled Region: 0/0"):
        made_up.operator("my_triton_kernel", kernel="my_triton_kernel")
    text = " ".join(str(judge(made_up)).split())
    assert "custom operator" in text and "annotate" not in text


def test_tf32_is_not_advised_for_a_matmul_that_memory_bounds(judge):
    sgemm = {"dtype": "float", "kernel": "ampere_sgemm_128x64_nn"}
    result = judge(MadeUpTrace().product(16, 8192, 8192, us=120, **sgemm))
    assert "tf32" not in [one.topic for one in result.advice]


def test_advice_names_its_place_and_its_operators(judge):
    made_up = MadeUpTrace()
    with made_up.range("loss", category="user_annotation"):
        for name, length in (("mul", 400), ("add", 600), ("relu", 300)):
            made_up.operator(f"aten::{name}", us=length)
    result = judge(made_up.operator("aten::mm", kernel=GEMM))
    (advice,) = result.advice
    assert "loss" in advice.location and advice.location in advice.finding
    assert advice.operators == ("aten::add", "aten::mul", "aten::relu")
    assert f"  in {advice.location}\n" in str(result)
