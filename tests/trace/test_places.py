"""Where in the code each kernel and each pause belongs."""

import gzip
import json
import pickle
import random
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
from support.traces import ELEMENTWISE, MadeUpTrace

import gpufacts
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.names import users_function
from gpufacts._trace.places.track import Track
from gpufacts._trace.reading.kineto import read_kineto
from gpufacts._trace.records import SecondsBy


@contextmanager
def frame(trace, name):
    with trace.range(name, category="python_function"):
        trace.cpu += 0.01
        yield


def marked(trace, name):
    return trace.range(name, category="user_annotation")


@contextmanager
def module(trace, name, function):
    """The frames that PyTorch records for a call of a module."""
    with (
        frame(trace, f"nn.Module: {name}"),
        frame(trace, "torch/nn/modules/module.py(1743): _call_impl"),
        frame(trace, function),
    ):
        yield


def forward(trace, name, number, us):
    start = trace.cpu
    trace.operator(name, us=us)
    trace.events[-1]["args"] = {"Sequence number": number, "Fwd thread id": 0}
    flow = {"ph": "s", "cat": "fwdbwd", "name": "fwdbwd", "id": number, "ts": start}
    trace.events.append(flow | {"pid": 0, "tid": 1})


@contextmanager
def backward(trace, name, number):
    """A backward function on autograd's thread."""
    first, start = len(trace.events), trace.cpu
    with trace.range(f"autograd::engine::evaluate_function: {name}"):
        trace.cpu += 1
        yield
        trace.cpu += 1
    trace.events[-1]["args"] = {"Sequence number": number, "Fwd thread id": 1}
    flow = {"ph": "f", "cat": "fwdbwd", "name": "fwdbwd", "id": number, "ts": start, "pid": 0}
    trace.events.append(flow)
    for event in trace.events[first:]:
        event["tid"] = 2


def training(*, flows=True, stacks=True):
    trace = MadeUpTrace()
    with frame(trace, "train.py(9): main"), trace.step(1):
        with marked(trace, "fwd"), module(trace, "Net_0", "net.py(30): forward"):
            for layer in range(3):
                with module(trace, f"Block_{layer}", "net.py(10): forward"):
                    forward(trace, "aten::relu", layer, us=100)
            with module(trace, "Linear_0", "torch/nn/modules/linear.py(124): forward"):
                forward(trace, "aten::linear", 3, us=40)
        with marked(trace, "bwd"), frame(trace, "torch/_tensor.py(570): backward"):
            trace.cpu += 1
            with backward(trace, "AddmmBackward0", 3):
                trace.operator("aten::mm", us=80)
            for layer in (2, 1, 0):
                with backward(trace, "ReluBackward0", layer):
                    trace.operator("aten::threshold_backward", us=200)
        with marked(trace, "Optimizer.step#SGD.step"):
            trace.operator("aten::_foreach_add_", us=7)
    dropped = {None if flows else "fwdbwd", None if stacks else "python_function"}
    trace.events = [event for event in trace.events if event["cat"] not in dropped]
    return trace


def microseconds(result, kind, figure="kernel_s"):
    scopes = (scope for scope in result.scopes if scope.kind == kind)
    return {scope.name: us for scope in scopes if (us := round(getattr(scope, figure) * 1e6))}


def locations(result):
    return {operator.name: operator.location for operator in result.operators}


def row(text, label):
    """The figures of a row of a table."""
    (line,) = (line for line in text.splitlines() if line.strip().startswith(label + "  "))
    return line.replace(label, "").split()


@pytest.mark.parametrize("flows", [True, False], ids=["flows", "sequence numbers"])
def test_backward_kernels_belong_to_their_forward_operators_place(judge, flows):
    result = judge(training(flows=flows))
    assert microseconds(result, "module") == {"Net": 1020, "Block": 900, "Linear": 120}
    assert microseconds(result, "phase") == {"forward": 340, "backward": 680, "optimizer": 7}
    assert microseconds(result, "range") == {"fwd": 340, "bwd": 680, "Optimizer.step#SGD.step": 7}
    assert locations(result) == {
        "aten::relu": "net.py(10): forward",
        "aten::threshold_backward": "net.py(10): forward",
        "aten::linear": "net.py(30): forward",
        "aten::mm": "net.py(30): forward",
        "aten::_foreach_add_": "train.py(9): main",
    }


def test_the_order_of_the_events_does_not_matter(judge):
    trace = training()
    expected = judge(trace)
    random.Random(0).shuffle(trace.events)
    assert microseconds(judge(trace), "module") == microseconds(expected, "module")


def test_without_stacks_ranges_name_the_place_and_the_text_says_what_to_record(judge):
    result = judge(training(stacks=False))
    assert locations(result)["aten::mm"] == "fwd"
    assert locations(result)["aten::_foreach_add_"] == "Optimizer.step#SGD.step"
    text = result.text(by="module")
    assert "with_stack" in text and row(text, "bwd")[:2] == ["680", "us"]


def test_without_ranges_the_outermost_operator_names_the_place(llama):
    found = locations(gpufacts.trace(llama))
    assert found["aten::_log_softmax"] == "aten::cross_entropy_loss"
    assert found["aten::_log_softmax_backward_data"] == "aten::cross_entropy_loss"


def test_marks_and_the_compilers_ranges_are_no_locations(judge):
    trace = MadeUpTrace()
    with trace.step(1), marked(trace, "DistributedDataParallel.forward"):
        with trace.range("Torch-Compiled Region: 0/0"):
            trace.cpu += 1
            with marked(trace, "## Call CompiledFxGraph fem7v7a2b5fj ##"):
                trace.operator("triton_poi_fused_add_0")
        with marked(trace, "mine [gpufacts flops=1e+09]"):
            trace.launch(ELEMENTWISE, 50)
    result = judge(trace)
    assert locations(result) == {"triton_poi_fused_add_0": "triton_poi_fused_add_0", "mine": None}
    assert microseconds(result, "range") == {"DistributedDataParallel.forward": 150, "mine": 50}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("transformers/models/qwen2/modeling_qwen2.py(61): f", "modeling_qwen2.py(61): f"),
        ("/opt/envs/torch/lib/python3.12/site-packages/timm/vit.py(5): f", "vit.py(5): f"),
        ("C:\\code\\net\\__init__.py(5): <lambda>", "net/__init__.py(5): <lambda>"),
        ("<ipython-input-3-9f>(2): step", "<ipython-input-3-9f>(2): step"),
        ("profile.py(2): main", "profile.py(2): main"),
        ("torchvision/models/resnet.py(89): forward", "resnet.py(89): forward"),
        ("torch/nn/functional.py(2889): layer_norm", None),
        ("/usr/lib/python3/dist-packages/torch/_ops.py(1): __call__", None),
        ("/usr/lib/python3.12/contextlib.py(81): inner", None),
        ("multiprocessing/spawn.py(122): spawn_main", None),
        ("/tmp/torchinductor_root/ob/cob.py(40): call", None),
        ("<eval_with_key>.10(4): forward", None),
        ("vllm/parameter.py(122): __torch_function__", None),
    ],
)
def test_which_functions_are_the_users(name, expected):
    assert users_function(name) == expected


def test_a_pause_is_divided_among_the_functions_that_it_spans(judge, tmp_path):
    trace = MadeUpTrace()
    with trace.step(1), frame(trace, "run.py(1): main"):
        trace.operator("aten::relu", us=0)
        with frame(trace, "data.py(1): load"):
            with frame(trace, "data.py(20): decode"):
                trace.cpu += 3000
            with frame(trace, "data.py(30): resize"), frame(trace, "PIL/Image.py(9): resize"):
                trace.cpu += 7000
        trace.operator("aten::relu")
    idle = microseconds(judge(trace), "function", "idle_s")
    names = ("data.py(1): load", "data.py(20): decode", "data.py(30): resize")
    assert [idle[name] for name in names] == [10000, 3000, 7000]
    (timeline,) = read_kineto(str(trace.save(tmp_path / "pause.json")), None)
    first, second = (activity.launch for activity in timeline.activities)
    places = Places(timeline)
    assert places.at(first.thread, 0.005).location == "data.py(30): resize"
    assert places.during(first.thread, first.end, second.start).location == "data.py(1): load"


def test_a_step_that_takes_a_closure_is_the_optimizer_only_after_backward(judge):
    trace = MadeUpTrace()
    with marked(trace, "Optimizer.step#AdamW.step"):
        forward(trace, "aten::relu", 1, us=100)
        with backward(trace, "ReluBackward0", 1):
            trace.operator("aten::threshold_backward", us=200)
        trace.operator("aten::_fused_adamw_", us=30)
    assert microseconds(judge(trace), "phase") == {"forward": 100, "backward": 200, "optimizer": 30}


def test_the_tree_holds_a_steps_kernel_whose_launch_was_lost(judge):
    trace = MadeUpTrace()
    with trace.step(1):
        trace.operator("aten::relu", us=100)
        trace.launch("no_launch_recorded", 50)
        del trace.events[-2]
        trace.operator("aten::relu", us=100)
    result = judge(trace)
    assert sum(operator.duration_s for operator in result.operators) == pytest.approx(250e-6)
    assert row(result.text(by="phase"), "Total")[:2] == ["250", "us"]


def test_an_optimizer_that_pytorch_does_not_mark_is_not_forward(judge):
    trace = MadeUpTrace()
    with trace.step(1):
        for number in (1, 2):
            forward(trace, "aten::relu", number, us=100)
            with backward(trace, "ReluBackward0", number):
                trace.operator("aten::threshold_backward", us=200)
        trace.operator("aten::add_", us=30)
    assert microseconds(judge(trace), "phase") == {"forward": 200, "backward": 400}


def test_a_recomputed_checkpoint_counts_in_its_own_modules(judge):
    trace = MadeUpTrace()

    def block(launch):
        with module(trace, "Block_0", "net.py(10): forward"):
            with module(trace, "Attention_0", "net.py(1): forward"):
                launch("aten::bmm", 1, us=100)
            with module(trace, "Mlp_0", "net.py(5): forward"):
                launch("aten::mm", 2, us=10)

    checkpoint = "torch/utils/checkpoint.py(343): checkpoint"
    with module(trace, "Net_0", "net.py(30): forward"), frame(trace, checkpoint):
        block(lambda name, number, us: forward(trace, name, number, us))
    with backward(trace, "MmBackward0", 2):
        with frame(trace, "torch/utils/checkpoint.py(1117): unpack_hook"):
            block(lambda name, _, us: trace.operator(name, us=us))
        trace.operator("aten::mm", us=20)
    result = judge(trace)
    assert microseconds(result, "module") == {"Net": 240, "Block": 240, "Attention": 200, "Mlp": 40}
    assert row(result.text(by="module"), "Attention")[:2] == ["200", "us"]


def test_a_graph_that_may_hold_a_whole_step_has_no_phase(traces):
    result = gpufacts.trace(traces / "mlp_graph.json.gz")
    assert microseconds(result, "phase") == {}
    assert "without CUDA graphs" in " ".join(result.text(by="phase").split())


def test_scopes_sum_the_ranks_and_the_tree_shows_one(tmp_path, cli):
    for rank in range(2):
        trace = training()
        trace.header["distributedInfo"] = {"rank": rank}
        trace.save(tmp_path / f"rank{rank}.json")
    scopes = json.loads(cli("trace", tmp_path, "--json").output)["scopes"]
    assert [scope["kernel_s"] for scope in scopes if scope["name"] == "Block"] == [
        pytest.approx(1800e-6)
    ]
    assert row(cli("trace", tmp_path, "--by", "module").output, "Block x3")[:2] == ["900", "us"]


def test_numbered_ranges_fold_and_share_their_operators_saving(judge):
    trace = MadeUpTrace()
    with trace.step(1):
        for layer in range(4):
            with marked(trace, f"stage 1: layers.{layer}.fc2"):
                trace.product(8192, 8192, 8192, us=2000)
    # Each takes 1.111 ms at 989.4 TFLOP/s.
    figures = row(judge(trace).text(by="range"), "stage 1: layers.*.fc2 x4")
    assert figures[:2] + figures[-3:] == ["8", "ms", "56%", "3.55", "ms"]


def test_very_deep_stacks_with_a_launch_at_each_level(judge):
    trace, depth = MadeUpTrace(), 5000
    with ExitStack() as frames:
        for level in range(depth):
            frames.enter_context(module(trace, f"M{level}_0", f"deep.py({level}): f"))
            frames.enter_context(marked(trace, f"r{level}"))
            trace.operator("aten::relu" if level < depth - 1 else "aten::tanh", us=1)
    result = pickle.loads(pickle.dumps(judge(trace)))
    assert locations(result)["aten::tanh"] == f"deep.py({depth - 1}): f"
    assert microseconds(result, "module")["M100"] == depth - 100
    for by in ("module", "function", "range"):
        assert max(map(len, result.text(by=by, top=300).splitlines())) <= 80


def test_names_stay_text(judge):
    trace = MadeUpTrace()
    with marked(trace, "\x1b[2J" + "long " * 40):
        trace.operator("aten::relu")
    text = judge(trace).text(by="range")
    assert "\x1b" not in text and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("seed", range(20))
def test_a_track_agrees_with_a_search_of_all_spans(seed):
    rng = random.Random(seed)

    def nest(start, end):
        edges = sorted(rng.uniform(start, end) for _ in range(2 * rng.randrange(4)))
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            yield first, last, rng.choice("abc")
            yield from nest(first, last) if last - first > 0.02 else ()

    spans = list(nest(0, 1))
    track = Track("").follow(spans, lambda outer, name: outer + name)
    for time in (rng.random() for _ in range(50)):
        assert track.at(time) == "".join(name for first, last, name in spans if first < time < last)
    seconds = SecondsBy()
    track.split(0.3, 0.8, seconds)
    overlaps = (max(min(last, 0.8) - max(first, 0.3), 0) for first, last, _ in spans)
    assert sum(len(path) * part for path, part in seconds.items()) == pytest.approx(sum(overlaps))


def plain_reading(path):
    """Microseconds of kernels under each Python frame and range on their launch's thread."""
    events = [
        e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in e
    ]
    calls = [event for event in events if event["cat"] in ("cuda_runtime", "cuda_driver")]
    launches = {call["args"].get("correlation"): call for call in calls}
    spans = [
        (e["ts"], e["ts"] + e["dur"], e["tid"], e["name"])
        for e in events
        if e["cat"] in ("python_function", "user_annotation") and "<built-in" not in e["name"]
    ]
    totals = Counter()
    for kernel in (event for event in events if event["cat"] == "kernel"):
        if launch := launches.get(kernel["args"]["correlation"]):
            time, thread = launch["ts"] + launch["dur"] / 2, launch["tid"]
            around = {
                name[11:].rpartition("_")[0] if name.startswith("nn.Module: ") else name
                for start, end, tid, name in spans
                if start <= time <= end and tid == thread and not name.startswith("ProfilerStep")
            }
            totals.update(dict.fromkeys(around, kernel["dur"]))
    return totals


@pytest.mark.parametrize("name", ["h100-qwen05b", "h100-bert-small", "moe-ep-b200-ref"])
def test_every_scope_of_a_public_trace(third_party, name):
    path = third_party(f"traces/public/{name}.json.gz")
    scopes = [s for s in gpufacts.trace(path).scopes if s.kernel_s and s.kind != "phase"]
    assert {s.name: s.kernel_s * 1e6 for s in scopes} == pytest.approx(plain_reading(path))


def test_the_costly_cat_of_qwen(third_party):
    result = gpufacts.trace(third_party("traces/public/h100-qwen05b.json.gz"))
    cats = (operator for operator in result.operators if operator.name == "aten::cat")
    assert (
        max(cats, key=lambda cat: cat.duration_s).location == "modeling_qwen2.py(61): rotate_half"
    )
    assert "modeling_qwen2.py(61): rotate_half in Qwen2Attention" in result.advice[0].finding
    assert "Qwen2Attention x24" in result.text(by="module")
    assert "modeling_qwen2.py(61): rotate_half" in result.text(by="function")


def test_the_attention_of_timesformer(third_party):
    result = gpufacts.trace(third_party("traces/public/h100-timesformer.json.gz"))
    modules = microseconds(result, "module")
    assert modules["TimesformerSelfAttention"] == pytest.approx(138_900, abs=50)


def test_the_phases_of_nanogpt(third_party):
    result = gpufacts.trace(third_party("traces/public/h100-nanogpt-hook.json.gz"))
    phases = (scope for scope in result.scopes if scope.kind == "phase")
    a_step = {s.name: round((s.kernel_s - s.communication_s) * 1e3 / 4, 1) for s in phases}
    assert a_step == {"forward": 19.1, "backward": 35.0, "optimizer": 1.8}


def test_nvtx_ranges(third_party):
    result = gpufacts.trace(third_party("traces/public/nsys-h100-2gpu.sqlite"))
    assert "FSDP::pre_forward (encoder.block.*.layer.*) x" in result.text(by="range")
    assert locations(result)["aten::mm"] == "aten::linear"


def test_a_text_file_gets_the_table_that_is_printed(cli, llama, tmp_path):
    printed = cli("trace", llama, "--by", "phase", "-o", tmp_path / "phases.txt").stdout
    assert "By phase" in printed and printed.startswith((tmp_path / "phases.txt").read_text())
