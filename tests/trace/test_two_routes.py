"""One trace gives the same figures by every route."""

import html
import re
from pathlib import Path

import pytest
from support.traces import MadeUpTrace, tensor

import gpufacts

DATA = Path(__file__).with_name("data")
TRACES = sorted((Path(__file__).parents[1] / "recordings" / "h100" / "traces").glob("*.json.gz"))


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.name)
def test_trace_and_roofline_agree_on_every_operator(path):
    def figures(kernels):
        return [
            (one.name, one.launches, one.duration_s, one.bound, one.estimate("saving_s"))
            for one in kernels
        ]

    by_trace = [operator.kernel for operator in gpufacts.trace(path).operators]
    assert by_trace and figures(by_trace) == figures(gpufacts.roofline(path).kernels)


def test_the_terminal_and_the_page_show_one_steps_saving(llama, tmp_path):
    result = gpufacts.trace(llama)
    first = result.operators[0]
    saving = f"{first.saving_s / result.total_steps * 1e6:.0f} us"
    row = next(line for line in str(result).splitlines() if re.match(r"1 +_log_softmax ", line))
    assert row.endswith(saving)
    for route in (result, gpufacts.roofline(llama)):
        assert saving in str(route)
        route.save(tmp_path / "page.html")
        page = html.unescape((tmp_path / "page.html").read_text())
        assert saving in page


def test_the_terminal_and_the_page_leave_out_the_same_negligible_change(tmp_path):
    before, after = (MadeUpTrace().product(8192, 8192, 8192, us=2000) for _ in range(2))
    before.operator("aten::gelu", tensor(2**28), us=1000).operator("aten::relu", tensor(8), us=1)
    baseline = before.save(tmp_path / "before.json")
    result = gpufacts.trace(after.save(tmp_path / "after.json"), baseline=baseline)
    result.save(tmp_path / "page.html")
    changes = (tmp_path / "page.html").read_text().partition('id="changes"')[2]
    for shown in (str(result), changes.partition("</table>")[0]):
        assert "gelu" in shown and "relu" not in shown


def test_the_same_steps_recorded_for_longer_are_no_slower():
    after, before = DATA / "plain.json", DATA / "plain-4-steps.json"
    by_trace = gpufacts.trace(after, baseline=before)
    assert by_trace.step_s == pytest.approx(by_trace.baseline.step_s)
    assert gpufacts.roofline(after, baseline=before).comparison.speedup == pytest.approx(1)


def test_a_grouped_gemm_with_many_flops_a_byte_is_bound_by_the_tensor_cores(third_party):
    path = third_party("traces/public/moe-ep-b200-ref.json.gz")
    for kernels in (gpufacts.trace(path).roofline.kernels, gpufacts.roofline(path).kernels):
        assert {one.bound for one in kernels if one.name == "aten::_grouped_mm"} == {"tensor_bf16"}
