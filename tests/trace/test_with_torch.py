"""Against PyTorch itself, where it is installed. All but the last test run on the CPU."""

import json
import os
import shutil

import pytest
from support.pytorch import torch
from support.traces import GEMM, H100

import gpufacts

aten = torch.ops.aten


def with_a_kernel_in(path, name, kernel=GEMM):
    """Add to a CPU trace what a GPU would have: a launch in the first range of this name."""
    document = json.loads(path.read_text())
    ranges = [e for e in document["traceEvents"] if e["ph"] == "X" and e["name"].startswith(name)]
    outer = min(ranges, key=lambda event: event["ts"])
    link = {"args": {"correlation": 1}, "ts": outer["ts"] + outer["dur"] / 2, "dur": 0}
    launch = outer | link | {"cat": "cuda_runtime", "name": "cudaLaunchKernel"}
    views = [
        event
        for event in document["traceEvents"]
        if event["name"] in ("aten::as_strided", "aten::reshape", "aten::view", "aten::expand")
    ]
    launch["ts"] = max([launch["ts"], *(event["ts"] + event["dur"] + 0.01 for event in views)])
    outer["dur"] = max(outer["dur"], launch["ts"] - outer["ts"] + 1)
    on_gpu = outer | link | {"cat": "kernel", "name": kernel, "dur": 4000, "pid": 0}
    events = [outer, *views, launch, on_gpu]
    path.write_text(json.dumps({"deviceProperties": [H100], "traceEvents": events}))
    return gpufacts.trace(path).operators[0]


def test_a_finished_profile_with_an_annotation(tmp_path):
    with (
        torch.profiler.profile(record_shapes=True) as profile,
        gpufacts.annotate('my "kernel"', flops=2e12, bytes=1e9, precision=torch.bfloat16),
    ):
        torch.ones(8) + 1
    with pytest.raises(gpufacts.InputError, match=r"^torch.profiler.profile has no GPU kernel"):
        gpufacts.trace(profile)
    # This needs a PyTorch with the second exporter.
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    operator = with_a_kernel_in(tmp_path / "trace.json", "my ")
    assert (operator.name, operator.total_flops) == ("my 'kernel'", 2e12)
    assert operator.bound == "tensor_bf16"


def test_a_profile_that_was_already_exported(tmp_path):
    with torch.profiler.profile() as profile:
        torch.ones(8) + 1
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    # Recent versions can export it again, and older ones cannot.
    with pytest.raises(gpufacts.InputError, match=r"has no GPU kernel|already exported"):
        gpufacts.trace(profile)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


X, IMAGE, HALF = ones(64, 48), ones(2, 6, 17, 19), ones(64, 48, dtype=torch.bfloat16)
CONVOLUTION = ([0], [2, 2], [1, 1], [1, 1])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("mm", (X, ones(48, 8))),
        ("addmm", (ones(8), X, ones(48, 8))),
        ("baddbmm", (ones(3, 4, 6), ones(3, 4, 5), ones(3, 5, 6))),
        ("addbmm", (ones(4, 6), ones(3, 4, 5), ones(3, 5, 6))),
        ("addmv", (ones(64), X, ones(48))),
        ("dot", (ones(48), ones(48))),
        ("add", (HALF, ones(48))),
        ("add", (ones(64, 1), ones(1, 48))),
        ("mul", (HALF, ones(64, 48, dtype=torch.float16))),
        ("div", (ones(64, 48, dtype=torch.int64), ones(48, dtype=torch.int64))),
        ("gt", (HALF, 0)),
        ("where", (ones(64, 48, dtype=torch.bool), HALF, ones(1, dtype=torch.bfloat16))),
        ("addcmul", (X, ones(48), ones(64, 1))),
        ("sum", (IMAGE, [0, -1])),
        ("max", (X, 1)),
        ("argmax", (X, 0)),
        ("linalg_vector_norm", (X, 2, [1])),
        ("topk", (X, 5)),
        ("sort", (X,)),
        ("_softmax", (X, 1, False)),
        ("_log_softmax_backward_data", (X, ones(64, 48), 1, torch.float32)),
        ("native_dropout", (X, 0.5, True)),
        ("glu", (X,)),
        ("max_pool2d_with_indices", (IMAGE, [3, 3], [2, 2], [1, 1], [1, 1], True)),
        ("avg_pool2d", (IMAGE, [3], [2])),
        ("_adaptive_avg_pool2d", (IMAGE, [5, 7])),
        ("upsample_bilinear2d", (IMAGE, [40, 50], False)),
        ("upsample_nearest1d_backward", (ones(2, 3, 8), [8], [2, 3, 4])),
        ("_upsample_bilinear2d_aa", (IMAGE, [4, 5], False)),
        ("_prelu_kernel_backward", (X, X + 1, ones(1))),
        ("reflection_pad2d", (IMAGE, [1, 2, 3, 4])),
        ("convolution_backward", (ones(2, 4, 9, 10), IMAGE, ones(4, 6, 3, 3), *CONVOLUTION,
                                  False, [0, 0], 1, [True, True, False])),
        ("convolution_backward", (ones(2, 4, 33, 37), IMAGE, ones(6, 4, 3, 3), *CONVOLUTION,
                                  True, [0, 0], 1, [True, False, False])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_counts_against_real_outputs_and_pytorchs_flop_counter(tmp_path, name, arguments):
    from torch.utils.flop_counter import FlopCounterMode

    operator = getattr(aten, name)
    with torch.profiler.profile(record_shapes=True) as profile:
        results = operator(*arguments)
    with FlopCounterMode(display=False) as counter:
        operator(*arguments)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    counted = with_a_kernel_in(tmp_path / "trace.json", f"aten::{name}")

    if name == "convolution_backward" and not arguments[-1][1]:
        # Only the weight's gradient reads the input.
        arguments = arguments[:1] + arguments[2:]
    everything = (*arguments, *(results if isinstance(results, tuple) else [results]))
    assert counted.total_bytes == sum(x.nbytes for x in everything if isinstance(x, torch.Tensor))
    if flops := counter.get_total_flops():
        assert counted.total_flops == flops


@pytest.mark.parametrize(
    "indices",
    [
        [torch.arange(2)],
        [None, torch.tensor([[0, 3], [1, 2]])],
        [None, None, torch.arange(5)[:, None], torch.arange(7)],
    ],
)
def test_indexing_moves_the_elements_that_it_selects(tmp_path, indices):
    selected = aten.index(IMAGE, indices)
    expected = 2 * selected.nbytes + sum(index.nbytes for index in indices if index is not None)
    for name, more in (("index", ()), ("_index_put_impl_", (selected,))):
        with torch.profiler.profile(record_shapes=True) as profile:
            getattr(aten, name)(IMAGE, indices, *more)
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        assert with_a_kernel_in(tmp_path / "trace.json", f"aten::{name}").total_bytes == expected


@pytest.mark.gpu
def test_a_live_profile_on_a_gpu(need, recordings_out):
    need(torch.cuda.is_available(), "PyTorch with CUDA")
    a, x = (torch.randn(shape, device="cuda").half() for shape in ((4096, 4096), (2**28,)))

    def step():
        a @ a
        with gpufacts.annotate("my kernel", bytes=2 * x.nbytes):
            x.relu()
        torch.cuda.synchronize()

    step()
    with torch.profiler.profile(record_shapes=True) as profile:
        step()
    result = gpufacts.trace(profile)
    # Where PyTorch exports only once, the result names the copy that was kept.
    if os.path.isfile(result.ranks[0].file):
        shutil.copyfile(result.ranks[0].file, recordings_out / "annotated.json")
    else:
        profile.export_chrome_trace(str(recordings_out / "annotated.json"))
    assert gpufacts.trace(recordings_out / "annotated.json").step_s == pytest.approx(result.step_s)
    operators = {one.name: one for one in result.operators}
    assert operators["aten::mm"].total_flops == 2 * 4096**3 and result.counted_fraction == 1
    assert operators["my kernel"].bound == "dram"
    assert 0.5 < operators["my kernel"].fraction_of_roof <= 1
