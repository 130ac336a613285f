"""Traces that are incomplete, or that have two readings."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.traces import GEMM, MadeUpTrace, recorded, tensor

import gpufacts
from gpufacts._trace.reading import files
from gpufacts._trace.reading.events import HostEvents, HostRange

DATA = Path(__file__).parent / "data"


def words(text):
    return " ".join(str(text).split())


@pytest.fixture
def ranks(tmp_path):
    """Rank 1 is the straggler. The transfer takes 1 ms a step, and the others wait 5 ms."""
    return shutil.copytree(DATA / "ranks", tmp_path / "ranks")


def test_part_of_a_group_gives_bounds_and_no_straggler(ranks, tmp_path):
    whole = gpufacts.trace(ranks)
    assert (whole.straggler, whole.collectives[0].transfer_s) == (1, pytest.approx(2e-3))
    (ranks / "rank1.json").unlink()
    result = gpufacts.trace(ranks)
    document = result.to_dict()
    (collective,) = document["collectives"]
    assert document["straggler"] is collective["transfer_s"] is collective["waiting_s"] is None
    assert collective["at_most"] == {"transfer_s": pytest.approx(12e-3)}
    assert document["skipped"]["missing_ranks"] == 1 and document["ranks"][0]["waiting_s"] is None
    assert "missing ranks" in result.advice[0].remedy
    result.save(tmp_path / "page.html")
    for text in (words(result), (tmp_path / "page.html").read_text()):
        assert "3 of 4 ranks" in text and "No rank is a straggler" not in text
    assert "no trace of 1 other rank" in words(gpufacts.roofline(ranks))


@pytest.mark.parametrize("hidden", [["world_size"], ["world_size", "Group size"]])
def test_a_group_or_a_gap_in_the_numbers_shows_a_missing_rank(ranks, hidden):
    for file in ranks.iterdir():
        for key in hidden:
            file.write_text(file.read_text().replace(key, "unknown"))
    assert gpufacts.trace(ranks).straggler == 1
    (ranks / f"rank{3 if len(hidden) == 1 else 2}.json").unlink()
    result = gpufacts.trace(ranks)
    assert result.straggler is None and "3 of 4 ranks" in words(result)


def test_a_rank_that_recorded_other_steps_is_as_good_as_missing(ranks):
    file = ranks / "rank1.json"
    file.write_text(file.read_text().replace("ProfilerStep#", "ProfilerStep#1"))
    result = gpufacts.trace(ranks)
    assert result.straggler is None and "straggler is unknown" in words(result)


def test_real_ranks_without_their_straggler(third_party):
    folder = third_party("traces/public/h100-nanogpt-8gpu")
    result = gpufacts.trace([file for at, file in enumerate(sorted(folder.iterdir())) if at != 1])
    assert [rank.rank for rank in result.ranks] == [0, 2, 3, 4, 5, 6, 7]
    assert result.straggler is None and "straggler" not in {one.topic for one in result.advice}


@pytest.mark.parametrize(
    "damaged",
    [
        lambda data: bytes(len(data)),
        lambda data: bytes(512) + data[512:],
        lambda data: data[:9],
        lambda data: data[:-9],
        lambda data: gzip.compress(data)[:12],
        lambda data: b"\n",
        None,
    ],
)
@pytest.mark.parametrize("read", [gpufacts.trace, gpufacts.roofline])
def test_a_damaged_rank_is_refused(ranks, read, damaged):
    file = ranks / "rank1.json"
    if damaged:
        file.write_bytes(damaged(file.read_bytes()))
    else:
        file.unlink()
        file.symlink_to("nowhere")
    with pytest.raises(gpufacts.InputError, match=r"rank1\.json(: No such| is truncated)"):
        read(ranks)


def test_other_files_in_a_folder_are_named(ranks):
    (ranks / "config.json").write_text('{"layers": 2}')
    result = gpufacts.trace(ranks)
    assert result.straggler == 1 and result.skipped.other_files == (str(ranks / "config.json"),)
    assert "config.json" in result.notes[0]


def test_two_runs_with_one_process_id_are_refused():
    with pytest.raises(gpufacts.InputError, match=r"2,160 hours after.*different runs"):
        gpufacts.trace(DATA / "two-runs-same-pid")


@pytest.mark.parametrize(("step", "hours", "joins"), [(100_000, 27, True), (5, -1, False)])
def test_cycles_must_be_as_far_apart_as_their_steps(tmp_path, step, hours, joins):
    for number, hour in ((1, 100), (step, 100 + hours)):
        made_up = MadeUpTrace()
        made_up.header["baseTimeNanoseconds"] = hour * 3600 * 10**9
        with made_up.step(number):
            made_up.product(64, 64, 64, us=10**6).synchronise()
        made_up.save(tmp_path / f"{number}.json")
    if joins:
        assert gpufacts.trace(tmp_path).step_count == 2
    else:
        with pytest.raises(gpufacts.InputError, match="recorded before step 1"):
            gpufacts.trace(tmp_path)


def test_a_stray_kernel_on_another_gpu_is_no_rank():
    result = gpufacts.trace(DATA / "stray-kernel.json")
    assert len(result.ranks) == result.skipped.stray_kernels == 1 and "stray" in result.notes[0]
    assert result.flops_utilisation.value == pytest.approx(0.69, abs=0.005)


@pytest.mark.parametrize("is_capture", [False, True])
def test_lost_kernels_and_damaged_events_are_answered_for(judge, is_capture):
    made_up = MadeUpTrace().product(8192, 8192, 8192, us=1600)
    made_up.call("cudaStreamBeginCapture" if is_capture else "cudaMalloc")
    made_up.call("cudaLaunchKernel")
    made_up.call("cudaStreamEndCapture" if is_capture else "cudaMalloc")
    made_up.event("gpu_memset", "Memset", 1000, -1)
    result = judge(made_up.product(8192, 8192, 8192, us=1600))
    assert (result.skipped.lost_kernels, result.skipped.damaged_events) == (not is_capture, 1)
    assert result.flops_utilisation.accuracy == ("exact" if is_capture else "lower_limit")
    assert "part of the run is missing" in words(result)


@pytest.mark.parametrize("hidden", [[], ["cusparse", "csrmm", "CsrMM"], ["Input Strides"]])
def test_a_sparse_matmul_has_no_flops(tmp_path, hidden):
    """Either the kernel's name or the missing strides show it."""
    text = (DATA / "sparse-product-bf16.json").read_text()
    for clue in hidden:
        text = text.replace(clue, "unknown")
    (tmp_path / "t.json").write_text(text)
    (operator,) = gpufacts.trace(tmp_path / "t.json").operators
    assert operator.estimate("total_flops") is None and "sparse" in operator.not_judged


def test_x_times_x_has_both_bounds():
    result = gpufacts.trace(DATA / "x-times-x.json")
    (row,) = result.to_dict()["operators"]
    assert row["fraction_of_roof"] is None and "50-75%" in str(result)
    shares = [row[side]["fraction_of_roof"] for side in ("at_least", "at_most")]
    assert shares == pytest.approx([0.5, 0.75], abs=0.005)


def test_inputs_that_look_alike_still_get_advice_when_slow_either_way(judge):
    made_up = MadeUpTrace().product(8192, 8192, 8192, us=1600)
    for _ in range(2):
        made_up.operator("aten::add", tensor(2**28), tensor(2**28), us=4800)
    result = judge(made_up)
    assert result.operators[0].name == "aten::add" and "6.7% to 10%" in result.advice[0].finding


@pytest.mark.parametrize(
    ("name", "gpu", "step_s"),
    [
        # Five launches, 250 us apart, of 200 us each. The BF16 peaks are 989.4, 2250 and 312.
        ("cpu-bound", "B200", 1.25e-3),
        ("cpu-bound", "A100-SXM4-80GB", 1e-3 * 989.4 / 312),
        ("plain", "B200", 3.2e-3 * 989.4 / 2250),
    ],
)
def test_the_cpu_paces_a_projected_step(name, gpu, step_s):
    projection = gpufacts.trace(DATA / f"{name}.json", gpu=gpu).projection
    assert projection.estimated_step_s == pytest.approx(step_s, rel=0.01)
    assert projection.is_paced_by_cpu == (step_s == 1.25e-3)


def test_a_cpu_that_waits_for_room_in_the_queue_paces_nothing(judge):
    made_up = MadeUpTrace()
    with made_up.step(1):
        for index in range(50):
            with made_up.range("aten::mm", tensor(4096, 4096), tensor(4096, 4096)):
                correlation = made_up.call("cudaLaunchKernel", 200 if index > 3 else 2)
            made_up.event("kernel", GEMM, 1002 + 200 * index, 200, correlation=correlation)
    estimate_s = judge(made_up, gpu="B200").projection.estimated_step_s
    assert estimate_s == pytest.approx(10e-3 * 989.4 / 2250, rel=0.01)


def test_runs_that_do_not_compare_get_no_changes(tmp_path):
    result = gpufacts.trace(DATA / "plain.json", baseline=DATA / "unmarked-5-iterations.json")
    assert "do not compare" in words(result) and "Before" not in str(result)
    document = result.to_dict()
    assert not document["baseline"]["compares"] and not document["operators"][0]["before_calls"]
    result.save(tmp_path / "page.html")
    assert 'id="changes"' not in (tmp_path / "page.html").read_text()


def test_an_unfinished_last_step_is_left_out_with_its_work():
    result = gpufacts.trace(DATA / "unfinished-last-step.json")
    assert (result.step_count, result.step_s) == (2, pytest.approx(16e-3, rel=1e-3))
    assert result.operators[0].calls == 20 and "step 3" in result.notes[0]
    assert result.flops_utilisation.value == pytest.approx(0.69, abs=0.005)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        (["abc", "abc", "ab"], 2),
        (["abc", "abc", "z"], 2),
        (["zabc", "abc"], 2),
        (["ab", "a"] * 2, 4),
    ],
)
def test_a_short_last_step_is_kept_if_it_may_be_whole(judge, steps, kept):
    made_up = MadeUpTrace()
    for number, kernels in enumerate(steps):
        with made_up.step(number):
            for kernel in kernels:
                made_up.launch(kernel, 100)
    assert judge(made_up).step_count == kept


@pytest.mark.parametrize("filler", [b"{},", b"   ", b'{"ts":0},'])
def test_a_gzip_bomb_is_refused_after_its_first_megabytes(tmp_path, filler):
    path, said = tmp_path / "bomb.json.gz", []
    path.write_bytes(gzip.compress(b'{"traceEvents": [') + gzip.compress(filler * 10**6) * 300)
    with pytest.raises(gpufacts.InputError, match="holds no profiler events"):
        gpufacts.trace(path, progress=said.append)
    assert len(said) < 5


def test_a_gzip_of_far_too_many_events_is_refused_at_once(tmp_path):
    event = json.dumps({"ph": "X", "ts": 1, "args": recorded([tensor(1)])}).encode() + b","
    path, said = tmp_path / "large.json.gz", []
    path.write_bytes(gzip.compress(b'{"traceEvents": [') + gzip.compress(event * 10**5) * 200)
    with path.open("ab") as file:
        file.truncate(300 * 10**6)
    with pytest.raises(gpufacts.InputError, match="over the limit of 4 GB"):
        gpufacts.trace(path, progress=said.append)
    # The size is estimated from what gzip has read, and newer Pythons read further ahead.
    assert len(said) < 5


def test_a_trace_that_does_not_fit_in_memory(monkeypatch, tmp_path, llama):
    (tmp_path / "memory.max").write_text("100000\n")
    monkeypatch.setattr(files, "_CGROUP_LIMITS", [tmp_path / "memory.max"])
    with pytest.raises(gpufacts.InputError, match="does not fit in the memory"):
        gpufacts.trace(llama)
    monkeypatch.setattr(files, "_container_memory", lambda: bytes(2**60))
    with pytest.raises(gpufacts.InputError, match="does not fit in the memory"):
        gpufacts.trace(llama)


def test_deeply_nested_ranges(judge):
    made_up, depth = MadeUpTrace(), 5000
    for _ in range(2 * depth):
        made_up.launch("kernel", 1)
    for level in range(depth):
        made_up.event("cpu_op", f"level {level % 2}", 1000 + 2 * level, 4 * (depth - level))
    assert [operator.calls for operator in judge(made_up).operators] == [depth // 2] * 2


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.integers(0, 3), min_size=40, max_size=120), st.integers(0, 400))
def test_the_innermost_range_of_a_deep_nest(gaps, time):
    spans = [HostRange("", at, 130 + sum(gaps[at:]), True) for at in range(len(gaps))]
    around = [span for span in spans if span.start <= time <= span.end]
    found = HostEvents({0: list(spans)}, {}, ()).innermost(0, time)
    # A range is nested by its middle, which here lies inside every earlier one.
    assert found is (around[-1] if around else None)
