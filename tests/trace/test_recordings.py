"""Traces from a real H100, against the hardware's counts of the same kernels."""

import csv
from collections import Counter

import pytest

import gpufacts

STEPS = 2


def hardware_counts(path):
    totals = {column: Counter() for column in ("traced_us", "tensor_operations", "dram_bytes")}
    with path.open() as file:
        for row in csv.DictReader(file):
            for column, total in totals.items():
                total[row["operator"]] += float(row[column])
    return totals


def per_step(result, name, figure):
    estimates = (one.estimate(figure) for one in result.operators if one.name == name)
    return sum(estimate.value for estimate in estimates) / STEPS


@pytest.fixture(scope="module")
def operators(traces):
    return gpufacts.trace(traces / "operators.json.gz")


@pytest.fixture(scope="module")
def step(llama):
    return gpufacts.trace(llama)


def test_the_llama_step_against_the_counters(step, traces):
    counts = hardware_counts(traces / "llama_train.counted.csv")
    # The hardware also multiplies the padding of its tiles.
    assert (
        0.99
        < per_step(step, "aten::mm", "total_flops") / counts["tensor_operations"]["aten::mm"]
        <= 1
    )
    for name in ("aten::_cudnn_attention_forward", "aten::_cudnn_attention_backward"):
        # The kernels compute whole tiles along the diagonal.
        assert 0.94 < per_step(step, name, "total_flops") / counts["tensor_operations"][name] < 1
    for name in ("aten::_fused_adamw_", "aten::silu", "aten::silu_backward", "aten::fill_"):
        # The last of what they write is still in L2 when they end.
        assert 1 <= per_step(step, name, "total_bytes") / counts["dram_bytes"][name] < 1.15
    for name in counts["traced_us"].keys() - {"aten::copy_"}:
        seconds = sum(one.duration_s for one in step.operators if one.name == name) / STEPS
        assert seconds * 1e6 == pytest.approx(counts["traced_us"][name], rel=0.03, abs=1), name


@pytest.mark.parametrize(
    ("range_name", "name", "shape", "precision"),
    [
        ("mm_bf16", "mm", "4096x8192 @ 8192x2048", "bf16"),
        ("mm_tf32", "mm", "4096x4096 @ 4096x2048", "tf32"),
        ("mm_fp64", "mm", "4096x4096 @ 4096x4096", "fp64"),
        ("mm_fp8", "_scaled_mm", "4096x8192 @ 8192x2048", "fp8"),
        ("mm_int8", "_int_mm", "4096x8192 @ 8192x2048", "int8"),
        ("addmm", "addmm", "4096x8192 @ 8192x2048", "bf16"),
        ("bmm", "bmm", "32x1024x1024 @ 32x1024x1024", "bf16"),
        ("grouped_mm", "_grouped_mm", "4096x8192 @ 8x8192x2048", "bf16"),
        ("flash", "_flash_attention_forward", "4x4096x16x128", "bf16"),
        ("flash", "_flash_attention_backward", "4x4096x16x128", "bf16"),
        ("efficient", "_efficient_attention_forward", "4x4096x16x128", "bf16"),
        ("efficient", "_efficient_attention_backward", "4x4096x16x128", "bf16"),
        ("flash_causal", "_flash_attention_forward", "4x4096x16x128, causal", "bf16"),
        ("flash_causal_gqa", "_flash_attention_backward", "4x4096x16x128, 4 kv heads, causal",
         "bf16"),
        ("cudnn_causal", "_cudnn_attention_forward", "4x16x4096x128, causal", "bf16"),
        ("cudnn_causal", "_cudnn_attention_backward", "4x16x4096x128, causal", "bf16"),
        ("conv3x3", "cudnn_convolution", "64x256x56x56 * 256x256x3x3", "bf16"),
        ("conv3x3", "convolution_backward", "64x256x56x56 * 256x256x3x3 -> 56x56", "bf16"),
        ("conv_strided", "cudnn_convolution", "64x256x56x56 * 512x256x3x3, stride 2", "bf16"),
        ("conv_strided", "convolution_backward", "64x256x56x56 * 512x256x3x3 -> 28x28", "bf16"),
        ("conv_transposed", "cudnn_convolution_transpose", "64x256x28x28 * 256x128x4x4, stride 2",
         "bf16"),
        ("conv_transposed", "convolution_backward", "64x256x28x28 * 256x128x4x4 -> 56x56", "bf16"),
        ("add", "add", "32768x8192", "bf16"),
        ("add_broadcast", "add", "32768x8192, 8192", "bf16"),
        ("add_expanded", "add", "32768x8192, 1x8192", "bf16"),
        ("mul_in_place", "mul_", "32768x8192", "bf16"),
        ("square", "mul", "32768x8192, same tensor twice", "bf16"),
        ("compare", "gt", "32768x8192", "bf16"),
        ("cast", "copy_", "32768x8192", "bf16>fp32"),
        ("transpose_copy", "copy_", "8192x32768, transposed", "bf16"),
        ("fill", "fill_", "32768x8192", "bf16"),
        ("cat", "cat", "32768x8192, 16384x8192", "16-bit"),
        ("sum", "sum", "32768x8192", "bf16"),
        ("softmax", "_softmax", "32768x8192", "bf16"),
        ("gelu", "gelu", "32768x8192", "bf16"),
    ],
)  # fmt: skip
def test_each_operator_against_the_counters(operators, traces, range_name, name, shape, precision):
    name = f"aten::{name}"
    with (traces / "operators.counted.csv").open() as file:
        (row,) = (
            r for r in csv.DictReader(file) if (r["range"], r["operator"]) == (range_name, name)
        )
    (operator,) = (
        one
        for one in operators.operators
        if (one.name, one.shape, one.precision) == (name, shape, precision)
    )
    if hardware := float(row["tensor_operations"]):
        flops = operator.estimate("total_flops").value / operator.calls
        assert flops == pytest.approx(hardware, rel=0.035 if "causal" in shape else 1e-9)
    else:
        # The add was of two tensors, which its shapes do not show.
        moved = operator.estimate("total_bytes").at_most
        assert moved / operator.calls == pytest.approx(float(row["dram_bytes"]), rel=0.05)


@pytest.mark.parametrize(
    ("name", "target"),
    [("operators", 0.95), ("llama_decode", 0.95), ("resnet_train", 0.9), ("llama_train", 0.9)],
)
def test_nearly_all_is_counted_and_nothing_is_above_its_roof(traces, llama, name, target):
    result = gpufacts.trace(llama if name == "llama_train" else traces / f"{name}.json.gz")
    assert result.ranks[0].counted_fraction >= target
    assert max(kernel.fraction_of_roof or 0 for kernel in result.roofline.kernels) <= 1
    assert not [one for one in result.operators if "DRAM cannot" in (one.not_judged or "")]
    assert sum(result.breakdown.values()) == pytest.approx(result.step_s)


def test_an_optimiser_over_more_tensors_than_pytorch_records(traces):
    result = gpufacts.trace(traces / "resnet_train.json.gz")
    # torchvision gives ResNet-18 11,689,512 parameters. Adam reads four lists and writes three.
    assert per_step(result, "aten::_fused_adamw_", "total_bytes") == 11_689_512 * 4 * 7


def test_fp32_and_tf32_have_their_own_roofs(operators):
    bounds = {one.precision: one.bound for one in operators.operators if one.name == "aten::mm"}
    assert (bounds["fp32"], bounds["tf32"], bounds["fp64"]) == (
        "fp32",
        "tensor_tf32",
        "tensor_fp64",
    )


def test_the_llama_step_says_what_to_fix_first(step):
    # With the profiler on, the program's own clock gave 30.4 ms.
    assert step.step_count == STEPS and step.step_s == pytest.approx(30.4e-3, rel=0.01)
    # Nsight Compute counted 9.78 TFLOP, and the BF16 peak is 989.4 TFLOP/s.
    assert step.flops_utilisation[:2] == (pytest.approx(9.78 / 989.4 / 30.4e-3, rel=0.02), "exact")
    assert step.advice[0].topic == "elementwise"
    lines = str(step).splitlines()
    assert lines[3].startswith("To save up to 28%") and lines[3].endswith("torch.compile.")
    assert len(lines) <= 45 and max(map(len, lines)) <= 80


def test_a_decode_step_has_bandwidths(traces):
    result = gpufacts.trace(traces / "llama_decode.json.gz")
    products = {one.shape: one for one in result.operators if one.name == "aten::mm"}
    # The last layer's 131 MB of weights are read in 50 us. The H100's L2 holds 52 MB.
    head, small = products["1x2048 @ 2048x32000"], products["1x2048 @ 2048x8192"]
    assert (head.bound, head.fraction_of_roof) == ("dram", pytest.approx(2620 / 3352, rel=0.01))
    # This one's 34 MB would fit, but the step reads 617 MB of weights before it returns to them.
    assert small.bandwidth_gbs == pytest.approx(2380, rel=0.01)
    assert small.fraction_of_roof == pytest.approx(2380 / 3352, rel=0.01)


def test_a_launch_bound_step_needs_no_shapes(traces):
    result = gpufacts.trace(traces / "llama_decode.no-shapes.json.gz")
    assert result.advice[0].topic == "launch_bound"
    assert result.breakdown["idle_cpu"] > 0.8 * result.step_s and result.breakdown["products"]
    assert result.counted_fraction == 0 and result.flops_utilisation is None
    assert "record_shapes=True" in str(result) and "<" in str(result)


def test_a_graph_is_broken_down_by_its_kernels_names(traces):
    result = gpufacts.trace(traces / "mlp_graph.json.gz")
    # Four linear layers of 25 us, and four GELUs of 3.5 us.
    assert result.breakdown["products"] == pytest.approx(100e-6, rel=0.05)
    assert result.breakdown["memory_bound"] == pytest.approx(14e-6, rel=0.1)
    assert [part.cause for part in result.uncounted] == ["cuda_graph"]
    assert not any(one.remedy.startswith("Use CUDA graphs") for one in result.advice)
