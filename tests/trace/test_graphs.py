"""Kernels with no operators of their own: replays, and those queued before the recording."""

import gzip
import json
import math
import random
from collections import Counter
from typing import NamedTuple

import pytest
from support.traces import ELEMENTWISE, GEMM, H100, MadeUpTrace, tensor

import gpufacts
from gpufacts._trace.operators import borrowing
from gpufacts._trace.operators.alignment import UNPAIRED, Aligner, Budget, Spelling
from gpufacts._trace.operators.graphs import read_reference
from gpufacts._trace.operators.linking import operator_calls
from gpufacts._trace.operators.matching import common_place
from gpufacts._trace.places.locate import Places
from gpufacts._trace.places.place import Place
from gpufacts._trace.reading.kineto import read_kineto

WIDTHS = (1024, 2048, 3072, 4096, 5120, 6144)
MATMULS = ("aten::mm", "aten::addmm", "aten::bmm")


class Call(NamedTuple):
    operator: str
    arguments: tuple
    # Each is a name, a number of blocks and microseconds.
    kernels: tuple


def model(rows=4096, widths=WIDTHS, depth=4096):
    """Matmuls whose kernel and grid are the same for any shape, each followed by a GELU."""
    calls = []
    for width in widths:
        gemm = (GEMM, 132, 2 * rows * depth * width / 5.001e8)
        gelu = (ELEMENTWISE, rows * width // 1024, rows * width / 5.001e5)
        calls.append(Call("aten::mm", (tensor(rows, depth), tensor(depth, width)), (gemm,)))
        calls.append(Call("aten::gelu", (tensor(rows, width),), (gelu,)))
    return calls


def flops_of(rows=4096, widths=WIDTHS, depth=4096):
    return 2 * rows * depth * sum(widths)


def eager(calls, trace=None, steps=1):
    trace = trace or MadeUpTrace()
    for call in calls * steps:
        with trace.range("layer", category="user_annotation"):  # noqa: SIM117
            with trace.range(call.operator, *call.arguments):
                for name, blocks, us in call.kernels:
                    trace.launch(name, us, grid=[blocks, 1, 1], block=[128, 1, 1])
    return trace


def replayed(calls, trace=None, times=1, launch="cudaGraphLaunch"):
    trace = trace or MadeUpTrace()
    for _ in range(times):
        correlation = trace.call(launch) if launch else -1
        start = max(trace.cpu, trace.stream_ends.get(7, 0))
        for name, blocks, us in (kernel for call in calls for kernel in call.kernels):
            config = {"grid": [blocks, 1, 1], "block": [128, 1, 1]}
            trace.event("kernel", name, start, us, correlation=correlation, device=0, **config)
            start = trace.stream_ends[7] = start + us
    return trace


def captured(calls, trace=None, also=None):
    trace = trace or MadeUpTrace()
    trace.call("cudaStreamBeginCapture")
    for call in calls:
        with trace.range(call.operator, *call.arguments):
            for _ in call.kernels:
                trace.call("cudaLaunchKernel")
    if also:
        trace.call(also)
    trace.call("cudaStreamEndCapture")
    return trace


def matmul_flops(result):
    return sum(row.total_flops or 0 for row in result.operators if row.name in MATMULS)


def counted(result):
    return {(row.name, row.shape) for row in result.operators if row.shape}


def notes(result):
    return " ".join(result.text().split())


@pytest.fixture
def pair(judge, tmp_path):
    return lambda graph, reference: judge(graph, shapes_from=reference.save(tmp_path / "ref.json"))


def test_replays_get_the_operators_of_the_reference_and_keep_their_times(pair):
    faster = [
        call._replace(kernels=tuple((name, blocks, us * 0.97) for name, blocks, us in call.kernels))
        for call in model()
    ]
    result = pair(replayed(faster, times=3), eager(model(), steps=2))
    assert matmul_flops(result) == 3 * flops_of()
    assert result.ranks[0].counted_fraction == pytest.approx(1)
    expected_s = 3e-6 * sum(call.kernels[0][2] for call in faster)
    assert result.ranks[0].kernel_s == pytest.approx(expected_s)
    assert "operators of ref.json" in notes(result)


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (model(rows=4100), "other grids"),
        (model(rows=8192), "other grids"),
        (model(depth=4506), "time in the reference differs"),
        (model(depth=3686), "time in the reference differs"),
        (model(depth=8192), "time in the reference differs"),
        (model()[::2], "other kernels"),
    ],
)
def test_a_wrong_reference_gives_no_count(pair, reference, reason):
    result = pair(replayed(model()), eager(reference))
    assert not counted(result) and reason in notes(result)


def test_a_kernel_keeps_the_names_that_all_of_its_places_share():
    first = Place(modules=("Model", "Encoder", "Linear"), phase="forward", location="a.py")
    second = Place(modules=("Model", "Decoder", "Linear"), phase="forward", location="b.py")
    assert common_place({first, second}) == Place(modules=("Model", "Linear"), phase="forward")


def test_replays_get_the_places_of_the_reference(tmp_path):
    reference = read_reference([eager(model()).save(tmp_path / "ref.json")], None)
    (timeline,) = read_kineto(str(replayed(model()).save(tmp_path / "graph.json")), None)
    calls = operator_calls(timeline, Places(timeline), reference).calls
    assert [call.place.location for call in calls] == ["layer"] * len(model())


def test_branches_may_interleave_differently_in_each_replay(pair):
    graph, calls = MadeUpTrace(), model()
    for order in (calls, [*calls[:3], calls[4], calls[3], *calls[5:]]):
        replayed(order, graph)
        for event, call in zip(graph.events[-len(order) :], order, strict=True):
            event["args"]["stream"] = 8 if call is calls[3] else 7
    assert pair(graph, eager(calls)).ranks[0].counted_fraction == pytest.approx(1)


def test_another_gpu_gives_no_count(pair):
    other = MadeUpTrace(H100 | {"name": "NVIDIA H200"})
    result = pair(replayed(model()), eager(model(), other))
    assert not counted(result) and "another GPU" in notes(result)


def test_a_reference_without_shapes_gives_only_names(pair):
    result = pair(replayed(model()), eager([call._replace(arguments=()) for call in model()]))
    assert {row.name for row in result.operators} == {"aten::mm", "aten::gelu"}
    assert {row.uncounted_cause for row in result.operators} == {"no_shapes"}


def test_a_reference_of_replays_is_refused(pair):
    with pytest.raises(gpufacts.InputError, match="no shapes to give"):
        pair(replayed(model()), replayed(model()))


def test_damaged_grids_give_no_count(pair):
    graph = replayed(model())
    graph.events[-1]["args"]["grid"] = "many"
    result = pair(graph, eager(model()))
    assert not counted(result) and "no grids" in notes(result)


def test_shapes_that_kernels_and_times_cannot_tell_apart_are_not_chosen(pair):
    result = pair(replayed(model()), eager(model() + model(depth=4128)))
    assert matmul_flops(result) == 0 and "several places" in notes(result)


def test_times_choose_between_two_places_with_the_same_kernels(pair):
    result = pair(replayed(model()), eager(model(depth=8192) + model()))
    assert matmul_flops(result) == flops_of()


def test_two_graphs_with_the_same_kernels_and_grids_are_told_apart(pair):
    graphs = replayed(model(depth=5120), replayed(model(), times=5))
    assert matmul_flops(pair(graphs, eager(model()))) == 5 * flops_of()


def test_a_stalled_kernel_does_not_make_another_graph(pair):
    stalled = model()
    stalled[4] = stalled[4]._replace(kernels=((GEMM, 132, 2000),))
    graphs = replayed(stalled, replayed(model(), times=5))
    assert matmul_flops(pair(graphs, eager(model()))) == 6 * flops_of()


@pytest.mark.parametrize("side", ["graph", "reference"])
def test_an_operator_needs_all_of_its_kernels(pair, side):
    split = model()
    split[4] = split[4]._replace(kernels=(*split[4].kernels, ("splitKreduce_kernel", 64, 30)))
    graph, reference = (split, model()) if side == "graph" else (model(), split)
    result = pair(replayed(graph), eager(reference))
    assert matmul_flops(result) == flops_of() - flops_of(widths=[3072])


def test_work_that_depends_on_data_is_not_borrowed(pair):
    qkv, ends = tensor(8192, 16, 128), tensor(9, dtype="int")
    arguments = (qkv, qkv, qkv, ends, ends, 1024, 1024, 0.0, True)
    calls = [
        *model(),
        Call("aten::_flash_attention_forward", arguments, (("flash_fwd", 132, 400),)),
    ]
    result = pair(replayed(calls), eager(calls))
    (attention,) = (row for row in result.operators if row.name == calls[-1].operator)
    assert attention.shape is None and matmul_flops(result) == flops_of()


@pytest.mark.parametrize("seed", range(20))
def test_one_changed_layer_never_gives_a_wrong_count(pair, seed):
    rng = random.Random(seed)
    widths = [rng.choice(WIDTHS) for _ in range(rng.randint(4, 30))]
    reference, layer = model(widths=widths), rng.randrange(len(widths))
    factor = rng.uniform(1.1, 2) ** rng.choice((1, -1))
    changed = model(widths=[round(widths[layer] * factor)])
    # Its GELU keeps its grid, so that only the times show the change.
    name, _, us = changed[1].kernels[0]
    changed[1] = changed[1]._replace(kernels=((name, widths[layer] * 4, us),))
    reference[2 * layer : 2 * layer + 2] = changed
    result = pair(replayed(model(widths=widths)), eager(reference))
    assert counted(result) <= {
        *(("aten::mm", f"4096x4096 @ 4096x{width}") for width in widths),
        *(("aten::gelu", f"4096x{width}") for width in widths),
    }


def test_each_rank_takes_its_own_reference(tmp_path):
    for name, record in (("graphs", replayed), ("eager", eager)):
        (tmp_path / name).mkdir()
        for rank, depth in enumerate((4096, 4128)):
            record(model(depth=depth), MadeUpTrace(rank=rank)).save(
                tmp_path / name / f"{rank}.json"
            )
    result = gpufacts.trace(tmp_path / "graphs", shapes_from=tmp_path / "eager")
    assert matmul_flops(result) == flops_of() + flops_of(depth=4128)
    assert notes(result).count("have the operators of eager") == 1


def test_a_spent_budget_gives_absence(pair, monkeypatch):
    monkeypatch.setattr(borrowing, "_STEPS", 0)
    result = pair(replayed(model()), eager(model()))
    assert not counted(result) and "too many distinct graphs" in notes(result)


def test_a_capture_in_the_file_needs_no_option(judge):
    assert matmul_flops(judge(replayed(model(), captured(model()), times=2))) == 2 * flops_of()


@pytest.mark.parametrize(
    "make",
    [
        lambda: replayed(model(), captured(model(rows=2048), captured(model()))),
        lambda: replayed(model(), captured(model(rows=2048), replayed(model()))),
        lambda: replayed(model(), replayed(model(rows=2048), captured(model()))),
        lambda: replayed(model(), captured(model()[::-1])),
        lambda: replayed(model(), captured(model()[:-1])),
        lambda: replayed(model(), captured(model(), also="cudaStreamWaitEvent")),
    ],
    ids=["two captures", "replayed earlier", "two graphs", "other order", "shorter", "branches"],
)
def test_a_doubtful_capture_gives_no_count(judge, make):
    result = judge(make())
    assert not counted(result) and "cannot be paired" in notes(result)


@pytest.mark.parametrize(("rows", "steps"), [(4096, 3), (4000, 0)])
def test_eager_steps_in_the_file_serve_if_they_are_the_same(judge, rows, steps):
    result = judge(replayed(model(), eager(model(rows=rows)), times=3))
    assert matmul_flops(result) == flops_of(rows=rows) + steps * flops_of()


@pytest.mark.parametrize(
    ("rows", "earlier_flops"), [(4096, flops_of(widths=WIDTHS[1:])), (2048, 0)]
)
def test_kernels_from_before_the_recording(judge, rows, earlier_flops):
    result = judge(eager(model(), replayed(model(rows=rows)[2:], launch=None), steps=2))
    assert matmul_flops(result) == 2 * flops_of() + earlier_flops


@pytest.mark.parametrize("seed", range(30))
def test_alignment_finds_an_edited_part(seed):
    rng = random.Random(seed)
    long = "".join(map(chr, range(100, 700)))
    expected = list(range(start := rng.randrange(300), start + 200))
    for at in sorted(rng.sample(range(5, 195, 8), 6), reverse=True):
        expected[at : at + rng.randrange(4)] = [UNPAIRED] * rng.randrange(4)
    short = "".join("?" if index == UNPAIRED else long[index] for index in expected)
    aligner = Aligner(Spelling(long, long), Budget(10**5))
    assert aligner.approximate(Spelling(short, short)) == [expected]


def events_of(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def plain_matmul_flops(path):
    """Each matmul's FLOPs, from its operator's event alone."""
    flops = []
    for event in events_of(path)["traceEvents"]:
        if event.get("cat") == "cpu_op" and event["name"] in MATMULS:
            left, right = event["args"]["Input Dims"][event["name"] == "aten::addmm" :][:2]
            flops.append(2 * math.prod(left) * right[-1])
    return flops


@pytest.fixture
def public(third_party):
    return lambda name: third_party(f"traces/public/{name}.json.gz")


@pytest.mark.parametrize(
    ("graph", "graphed_flops"),
    [
        # Seven steps. The first layer needs no gradient for its input.
        (
            "mlp-5080-graph-full",
            7 * 2 * 640 * (2 * 4096 * 2048 + 3 * (2048 * 1024 + 1024 * 512 + 512 * 256)),
        ),
        ("mlp-5080-graph-partial", 7 * 2 * 640 * 2 * 2048 * 1024),
    ],
)
def test_every_matmul_of_a_real_mlp(public, graph, graphed_flops):
    result = gpufacts.trace(public(graph), shapes_from=public("mlp-5080-eager"))
    step = Counter(plain_matmul_flops(public("mlp-5080-eager")))
    rows = [row for row in result.operators if row.name in MATMULS and row.shape]
    assert all(row.total_flops / row.calls in step for row in rows)
    assert matmul_flops(result) >= graphed_flops + sum(plain_matmul_flops(public(graph)))
    assert not any("cutlass" in row.name for row in result.operators)
    assert not any(row.beats_rated_roof for row in result.operators)


def test_a_real_graph_that_autotuning_changed(public):
    reference = public("sam-a100-compiled-nograph")
    result = gpufacts.trace(public("sam-a100-compiled-graph"), shapes_from=reference)
    assert 0.97 < matmul_flops(result) / sum(plain_matmul_flops(reference)) <= 1
    assert not any(row.beats_rated_roof for row in result.operators)


def test_a_real_capture(public):
    """Three captures of one model, and five replays."""
    path = public("vit-a100-capture-and-replay")
    assert matmul_flops(gpufacts.trace(path)) == 5 * sum(plain_matmul_flops(path)) / 3


@pytest.mark.parametrize("factor", [0.5, 0.9, 1.1, 1.25, 2])
def test_a_real_reference_with_another_batch_size_and_the_same_grids(public, tmp_path, factor):
    document = events_of(public("mlp-5080-eager"))
    for event in document["traceEvents"]:
        if event.get("cat") == "kernel" and "multi_tensor" not in event["name"]:
            event["dur"] *= factor
        for shape in event.get("args", {}).get("Input Dims", ()):
            shape[:] = [round(size * factor) if size == 640 else size for size in shape]
    (altered := tmp_path / "altered.json").write_text(json.dumps(document))
    graph = public("mlp-5080-graph-full")
    assert counted(gpufacts.trace(graph, shapes_from=altered)) <= counted(gpufacts.trace(graph))
