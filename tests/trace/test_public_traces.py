"""Other projects' traces, from 2021 to 2026."""

import pytest
from support.facts import facts

import gpufacts

PRODUCTS = {f"aten::{name}" for name in ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "_int_mm")}


@pytest.fixture
def public(third_party):
    return lambda name, **options: gpufacts.trace(third_party(f"traces/public/{name}"), **options)


@pytest.mark.parametrize("row", facts("trace_totals"), ids=lambda row: row["name"])
def test_totals_and_no_row_above_its_roof(public, row):
    result = public(row["name"])
    for key in row.keys() & {"kernel_count", "kernel_s", "busy_s"}:
        total = sum(getattr(rank, key) for rank in result.ranks)
        assert total == pytest.approx(float(row[key]), rel=1e-5), key
    flops = sum(one.total_flops or 0 for one in result.operators if one.name in PRODUCTS)
    # The table covers the file. Where a step is left out, each did the same matmuls.
    reported = (
        result.total_steps / sum(len(rank.steps) for rank in result.ranks)
        if result.step_count
        else 1
    )
    assert flops == pytest.approx(float(row.get("matmul_flops", 0)) * reported, rel=1e-6)
    assert sum(result.breakdown.values()) == pytest.approx(result.step_s)
    for kernel in result.roofline.kernels:
        share = kernel.estimate("fraction_of_roof")
        assert share is None or share.value <= 1, kernel
        assert "formula expects" not in (kernel.not_judged or "")
        # No share is left out for being too high.
        assert "DRAM cannot" not in (kernel.not_judged or "")
    assert not any(one.beats_rated_roof for one in result.operators)


def test_the_straggler_of_eight_ranks(public):
    result = public("h100-nanogpt-8gpu")
    assert result.straggler == 1 and [rank.rank for rank in result.ranks] == list(range(8))
    assert "rank 1" in result.advice[0].finding and "for its CPU" in result.advice[0].finding
    # Each of the 56 collectives at its shortest time, from a plain reading of the files.
    assert sum(one.calls for one in result.collectives) == 56
    assert sum(one.transfer_s for one in result.collectives) == pytest.approx(12.9e-3, rel=0.01)
    # NVLink carries 450 GB/s each way.
    assert 250 < max(one.bus_bandwidth_gbs.value for one in result.collectives) < 450


def test_kernels_are_not_linked_by_external_id(public):
    """In this file that ID gives 2,547 matches, all of them wrong."""
    longest = public("rtx2080ti-resnet.json.gz").operators[0]
    assert (longest.name, longest.category) == ("aten::convolution_backward", "convolutions")


def test_float_products_on_an_a100_ran_as_tf32(public):
    products = [one for one in public("a100-8rank-shapes.json.gz").operators if one.flops_per_s]
    fastest = max(products, key=lambda one: one.flops_per_s)
    assert fastest.flops_per_s > 100e12 and fastest.bound == "tensor_tf32"


def test_communication_that_is_not_nccl(public):
    (rank,) = public("b200-vllm-eager.json.gz").ranks
    assert rank.communication_s / rank.kernel_s == pytest.approx(0.2, abs=0.01)


def test_an_amd_trace_gets_no_roofs(public, third_party):
    result = public("amd-vllm-graph.json.gz", gpu="H100 SXM")
    assert result.gpu is None and result.flops_utilisation is None and "NVIDIA" in result.notes[0]
    assert not any(one.estimate("fraction_of_roof") for one in result.operators)
    with pytest.raises(gpufacts.InputError, match="not NVIDIA's"):
        gpufacts.roofline(third_party("traces/public/amd-vllm-graph.json.gz"), gpu="H100 SXM")


def test_nsight_systems(public):
    assert "RTX 4060 Ti" in public("nsys-small.sqlite").gpu.name
    result = public("nsys-h100-2gpu.sqlite")
    assert len(result.ranks) == 2 and result.operators[0].name == "aten::mm"


@pytest.mark.parametrize(
    ("name", "reason"), [("cpu-only", "no GPU kernel"), ("a100-cupti-counters", "CUPTI's counters")]
)
def test_refusals(public, name, reason):
    with pytest.raises(gpufacts.InputError, match=reason):
        public(f"{name}.json.gz")


def said(result):
    return " ".join(str(result).split())


def remedies(result):
    return " ".join(one.remedy for one in result.advice)


def test_a_first_step_behind_queued_work_is_left_out(public):
    result = public("h100-nanogpt-2026-02.json.gz")
    steps = [step.duration_s * 1e3 for step in result.ranks[0].steps]
    assert steps == pytest.approx([32.0, 81.8, 76.9, 83.0], abs=0.1)
    assert (result.step_count, result.step_s) == (3, pytest.approx(80.6e-3, abs=1e-4))
    idle_s = sum(time for part, time in result.breakdown.items() if part.startswith("idle"))
    assert idle_s == pytest.approx(40e-3, abs=1e-3) and "Left out step 10" in said(result)
    assert "linear_relu_square_kernel" in result.advice[0].finding
    assert "CompiledFxGraph" not in said(result) and "annotate" not in said(result)


def test_the_steps_of_vllm(public):
    result = public("vllm-3090-a.json.gz")
    kinds = [step.kind for step in result.ranks[0].steps]
    assert kinds == ["prefill", "mixed", *["decode"] * 15, None]
    # The mixed step's last kernel ends at 58.98 ms, and the last decode step's at 243.19.
    assert result.step_s == pytest.approx((243.19 - 58.98) / 15e3, rel=1e-3)
    assert (result.engine, result.step_kind) == ("vLLM", "decode")
    assert "torch.compile" not in said(result)


def test_a_step_that_sglang_marks_twice(public):
    result = public("sglang-b300-dense-decode.json.gz")
    (step,) = result.ranks[0].steps
    assert (result.engine, step.kind, step.batch_size) == ("SGLang", "decode", 16)
    assert not result.advice and "inside cudaGraphLaunch" in said(result)


def test_an_engine_is_told_of_its_own_switches(public):
    eager, graphed = public("b200-vllm-eager.json.gz"), public("nsys-vllm-graphs.sqlite")
    assert "--enforce-eager" in remedies(eager) and "cudagraph_mode" in remedies(eager)
    assert "torch.compile" not in said(eager) + said(graphed)
    assert not graphed.advice and "--cuda-graph-trace=node" in graphed.notes[0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("h100-decode-cold", "module loading"), ("vit-a100-capture-and-replay", "graph capture")],
)
def test_a_trace_of_warm_up_gets_that_advice_alone(public, name, cause):
    (advice,) = public(f"{name}.json.gz").advice
    assert advice.topic == "warm_up" and cause in advice.finding


def test_small_messages_that_take_long_are_waiting(public):
    (advice,) = public("a100-moe-2rank").advice
    assert (advice.topic, advice.at_stake_s) == ("imbalance", pytest.approx(16.4e-3, rel=0.01))


def test_eager_operators_in_a_compiled_model_are_placed(public):
    (advice,) = (
        one for one in public("h100-nanogpt-hook.json.gz").advice if one.topic == "elementwise"
    )
    assert "Optimizer.step#NorMuon.step" in advice.remedy and "aten::addcmul_" in advice.operators


def test_synchronizations_rule_out_a_capture(public):
    advised = remedies(public("moe-ep-b200-ref.json.gz"))
    assert "20 synchronizations" in advised and "CUDA graphs" not in advised


def test_matmuls_of_16_rows_are_not_told_to_use_tf32(public):
    assert "TF32" not in said(public("block-h100-graph.json.gz"))


def test_a_graph_is_compared_with_its_eager_twin_by_kernel(public, third_party):
    eager = third_party("traces/public/mlp-5080-eager.json.gz")
    result = public("mlp-5080-graph-full.json.gz", baseline=eager)
    matmuls = [one for one in result.operators if one.category == "products"]
    assert matmuls and all(one.kernel.before for one in matmuls) and "<0 " not in said(result)


def test_the_page_of_a_server_lists_each_kind_of_step(third_party, tmp_path):
    gpufacts.trace(third_party("traces/public/vllm-3090-a.json.gz")).save(tmp_path / "page.html")
    table = (tmp_path / "page.html").read_text().partition('id="serving"')[2].partition("</table>")
    assert all(kind in table[0] for kind in ("Decode", "Prefill", "Mixed"))


def test_a_wrong_reference_is_not_asked_for_again(third_party):
    graphs, other = (
        third_party(f"traces/public/{name}.json.gz")
        for name in ("mlp-5080-graph-full", "h100-bert-small")
    )
    text = " ".join(gpufacts.trace(graphs, shapes_from=other).text().split())
    assert "the reference ran on another GPU" in text and "--shapes-from FILE" not in text
