"""The advice, for kernels made to have one fault each."""

import pytest
from support.launches import launch, profiled

from gpufacts import Launch, roofline

H100 = "H100-SXM"
FP32, BF16, DRAM = 66.9e12, 989.4e12, 3352e9
SHAPE = {"threads_per_block": 256, "shared_bytes_per_block": 0}
# Two such blocks fill an SM, which has barriers enough for any two.
FULL = SHAPE | {"threads_per_block": 1024, "registers_per_thread": 32}


def advice(one, gpu=H100, **options):
    return roofline([one], gpu=gpu, **options).kernels[0].advice


@pytest.mark.parametrize(
    ("counters", "words"),
    [
        ({"global_instructions": 1, "global_transactions": 32}, "Coalesce"),
        ({"shared_instructions": 1, "shared_wavefronts": 32}, "bank conflicts"),
        ({"warp_instructions": 10, "active_thread_instructions": 80}, "25% of a warp"),
        ({"blocks": 8}, "8 cannot fill 132 SMs"),
        ({"seconds": 3e-6, "dram": 10, "flops": {"fp32": 10}}, "Too short"),
        ({"global_instructions": 1, "global_transactions": 16}, "latency"),
        # 65,536 registers hold two such blocks: 16 of 64 warps.
        (SHAPE | {"registers_per_thread": 128}, "at 25% occupancy (limited by registers)"),
        (FULL, "at 100% occupancy: use wider loads"),
        (FULL | {"achieved_occupancy": 0.2}, "(theoretical: 100%)"),
        (SHAPE | {"registers_per_thread": 32, "theoretical_occupancy": 0.25}, "at 25% occupancy:"),
        ({"stalls": {"barrier": 0.6, "wait": 0.2}}, "stall on barriers 60% of the time"),
        ({"throughput": {"sm": 0.84, "l1": 0.85}}, "L1 is 85% busy"),
        ({"throughput": {"sm": 0.9}, "pipes": {"alu": 0.9, "fma": 0.1}}, "the ALU pipe (90%)"),
        ({"throughput": {"sm": 0.2, "memory": 0.3}}, "Bound by latency"),
    ],
)
def test_each_fault_is_named(counters, words):
    assert words in advice(profiled(**counters))


@pytest.mark.parametrize(
    ("gpu", "stated", "expected"),
    [(H100, None, None), (H100, 1.0, 1.0), ("A100-SXM4-80GB", None, 1.0)],
)
def test_no_occupancy_is_given_where_unknown_barriers_could_lower_it(gpu, stated, expected):
    # Hopper's 64 barriers hold eight of these blocks only if each uses eight or fewer.
    one = profiled(**SHAPE, registers_per_thread=32, theoretical_occupancy=stated)
    assert roofline([one], gpu=gpu).kernels[0].occupancy == expected


def test_a_limit_that_only_the_other_model_sees_is_named():
    one = launch(flops={"fp32": FP32 * 0.9}, warp_instructions=1e11, transactions={"dram": 1})
    assert "With `--mode flop` it is at 90% of the FP32 roof" in advice(one, mode="instruction")


def test_a_roof_that_both_models_share_is_not_news():
    one = launch(dram=DRAM * 0.62, transactions={"dram": DRAM * 0.62 / 32})
    assert "mode shows" not in advice(one)


def test_an_access_fault_is_named_without_a_verdict():
    one = Launch(name="k", global_instructions=1, global_transactions=20)
    assert "each takes 20 transactions" in advice(one)


def test_a_busy_unit_is_named_without_a_verdict():
    assert advice(profiled(throughput={"l1": 0.85}), gpu=None).startswith("L1 is 85% busy")


def test_percentages_alone_give_advice():
    shares = {"sm": 0.1, "memory": 0.92, "dram": 0.92}
    text = advice(Launch(name="k", duration_s=1, throughput=shares))
    assert text.startswith("DRAM is 92% busy, so move fewer bytes")


CAUSES = ("boosted", "TF32", "FP64 tensor", "accumulated in FP16", "sparsity", "L2", "timing")


@pytest.mark.parametrize(
    ("gpu", "one", "cause"),
    [
        # 118% of the 13.45 TFLOP/s that the card has at its rated 1545 MHz.
        ("RTX 2080 Ti", launch(flops={"fp32": 15.9e12}), "boosted"),
        ("RTX 2080 Ti", launch(flops={"fp32": 15.9e12}, sm_clock_mhz=1545), "timing"),
        (H100, launch(flops={"fp32": FP32 * 5}), "TF32"),
        (H100, launch(flops={"fp32": FP32 * 50}), "timing"),
        (H100, launch(flops={"fp64": FP32 * 0.9}), "FP64 tensor"),
        (H100, launch(flops={"bf16": BF16 * 1.6}), "sparsity"),
        ("V100S", launch(flops={"fp16": 200e12}), "timing"),
        (H100, launch(seconds=2e-5, dram=1e8, flops={"fp32": 0}), "L2"),
        (H100, launch(seconds=2e-3, dram=1e10, flops={"fp32": 0}), "timing"),
    ],
)
def test_above_a_roof_only_a_cause_that_fits_is_named(gpu, one, cause):
    text = advice(one, gpu)
    assert text.startswith("Above")
    assert [words for words in CAUSES if words in text] == [cause]


def test_counted_work_above_a_roof_is_not_blamed_on_sparsity():
    one = launch(flops={"tensor_bf16": BF16 * 1.6}, bytes_source="counters", sm_clock_mhz=1830)
    assert not [words for words in CAUSES if words in advice(one)]
