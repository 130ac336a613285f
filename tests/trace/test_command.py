"""The command, its files, and a trace through the roofline."""

import csv
import json

import pytest
from support.traces import MadeUpTrace, tensor

import gpufacts

FLOPS = 2 * 8192**3


def run_of(path, product_us, steps, *, relu=False):
    made_up = MadeUpTrace()
    for number in range(steps):
        with made_up.step(number):
            made_up.product(8192, 8192, 8192, us=product_us)
            if relu:
                made_up.operator("aten::relu", tensor(2**28), us=1000)
    return made_up.save(path)


def test_the_command_prints_the_result(cli, llama):
    result = gpufacts.trace(llama)
    assert cli("trace", llama).stdout == f"{result}\n" and len(repr(result)) < 150
    document = json.loads(cli("trace", llama, "--json").stdout)
    assert document == result.to_dict() and document["format"] == 1
    assert document["gpu"]["name"] == "NVIDIA H100 80GB HBM3" and document["straggler"] is None
    assert document["ranks"][0].keys() >= {
        *("rank", "kernel_count", "kernel_s", "busy_s", "communication_s", "counted_fraction"),
        "steps",
    }
    assert document["operators"][0].keys() >= {
        *("name", "calls", "duration_s", "total_flops", "fraction_of_roof")
    }
    assert len(cli("trace", llama, "--top", 50).stdout) > 2 * len(str(result))


def test_csv_keeps_names_as_text_and_notes_on_standard_error(cli, tmp_path):
    made_up = MadeUpTrace(device=None).operator("=cmd|\x1b[2J", kernel="mine")
    made_up.operator("triton_poi_fused_0", tensor(1000))
    path = made_up.save(tmp_path / "trace.json")
    run = cli("trace", path, "--csv", "-o", tmp_path / "operators.csv")
    assert run.stdout == (tmp_path / "operators.csv").read_text() and "--gpu" in run.stderr
    mine, fused = csv.DictReader(run.stdout.splitlines())
    assert mine["name"].startswith("'=") and "\x1b" not in run.stdout + cli("trace", path).stdout
    assert (fused["total_bytes"], float(fused["total_bytes_at_most"])) == ("", 4000)


def test_no_output_replaces_a_trace(cli, tmp_path):
    path = run_of(tmp_path / "rank0.json", 2000, 1)
    kept = path.read_bytes()
    assert cli("trace", tmp_path, "-o", path).exit_code == 2
    with pytest.raises(gpufacts.InputError, match="is an input"):
        gpufacts.trace(tmp_path).save(path)
    assert path.read_bytes() == kept


def test_a_baseline_is_compared_step_for_step(cli, tmp_path):
    before = run_of(tmp_path / "before.json", 3000, 3, relu=True)
    after = run_of(tmp_path / "after.json", 2000, 2)
    printed = " ".join(cli("trace", after, "--baseline", before).stdout.split())
    assert "took 4 ms in the baseline, and now takes 2 ms: 2x faster" in printed
    assert "3 ms 2 ms 1.5x faster" in printed and "relu 1 ms gone" in printed
    document = gpufacts.trace(after, baseline=before).to_dict()
    assert document["operators"][0]["before_duration_s"] == pytest.approx(9e-3)
    assert [old["name"] for old in document["baseline"]["only_before"]] == ["aten::relu"]


def test_an_operator_whose_precision_changed_is_still_compared(tmp_path):
    before = MadeUpTrace().product(4096, 4096, 4096, us=2600, dtype="float", kernel="sgemm")
    after = MadeUpTrace().product(4096, 4096, 4096, us=200)
    paths = after.save(tmp_path / "after.json"), before.save(tmp_path / "before.json")
    printed = " ".join(str(gpufacts.trace(paths[0], baseline=paths[1])).split())
    assert " mm (shapes differ) 2.6 ms 200 us 13x faster" in printed


def test_weights_that_l2_could_hold_are_projected_by_bandwidth(judge):
    result = judge(MadeUpTrace().product(1, 4096, 4096, us=15), gpu="A100-SXM4-80GB")
    assert result.projection.estimated_step_s == pytest.approx(15e-6 * 3352 / 2039, rel=1e-3)


def test_another_gpu_gets_least_times_and_no_share_of_a_roof(tmp_path):
    result = gpufacts.trace(run_of(tmp_path / "trace.json", 2000, 2), gpu="A100-SXM4-80GB")
    # The two BF16 peaks are 312 and 989.4 TFLOP/s.
    assert result.projection.least_step_s == pytest.approx(FLOPS / 312e12, rel=1e-3)
    assert result.projection.estimated_step_s == pytest.approx(2e-3 * 989.4 / 312, rel=2e-3)
    assert result.operators[0].fraction_of_roof is None and "H100" in result.gpu.name


@pytest.mark.parametrize("gpu", ["T4", "V100-SXM2-32GB"])
def test_no_step_is_estimated_where_its_products_have_no_roof(llama, gpu):
    result = gpufacts.trace(llama, gpu=gpu)
    assert result.projection.estimated_step_s is None and result.projection.least_step_s
    opening = " ".join(str(result).partition("\n\n")[0].split())
    assert "would take at least" in opening and "BF16" in opening


def test_measured_roofs_apply(tmp_path, recordings):
    measured = gpufacts.find_gpu(str(recordings / "h100" / "measure.json"))
    result = gpufacts.trace(run_of(tmp_path / "trace.json", 2000, 1), gpu=measured)
    roof = measured.measurements["bf16"].value * 1e12
    assert result.operators[0].fraction_of_roof == pytest.approx(FLOPS / roof / 2e-3)


def test_the_roofline_reads_a_trace_or_a_folder(cli, tmp_path):
    path = run_of(tmp_path / "trace.json", 2000, 2, relu=True)
    ours = {one.name: one.fraction_of_roof for one in gpufacts.trace(path).operators}
    for source in (path, tmp_path):
        assert {k.name: k.fraction_of_roof for k in gpufacts.roofline(source).kernels} == ours
        assert cli("roofline", source).exit_code == 0
