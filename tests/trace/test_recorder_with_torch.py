"""`gpufacts.record` and `annotate` under PyTorch's own profiler and compiler, on the CPU."""

import errno
import gzip
import json
import os
import subprocess
import sys
import time
import warnings
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
from support.pytorch import torch
from support.traces import GEMM, H100

import gpufacts

X = torch.ones(64, 64)


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def events_named(document, start):
    found = (e for e in document["traceEvents"] if e["ph"] == "X" and e["name"].startswith(start))
    return sorted(found, key=lambda event: event["ts"])


def recorded_steps(path):
    return [int(e["name"].split("#")[1]) for e in events_named(read(path), "ProfilerStep#")]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@contextmanager
def warns(*messages):
    """The recorder gives exactly these warnings, and leaves the profiler off."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    given = [str(one.message) for one in caught if str(one.message).startswith("gpufacts")]
    assert len(given) == len(messages), given
    assert all(part in whole for part, whole in zip(messages, given, strict=True)), given
    assert not torch.autograd._profiler_enabled()


def train(loader, folder, step=lambda batch: X @ X, **options):
    seen = []
    for batch in gpufacts.record(loader, folder, **options):
        step(batch)
        seen.append(batch)
    return seen


def test_a_data_loader_is_timed_and_then_recorded(tmp_path):
    model, was_profiled = torch.nn.Linear(4, 2), []
    loader = torch.utils.data.DataLoader(torch.arange(160.0).view(40, 4), batch_size=2)

    def step(batch):
        was_profiled.append(torch.autograd._profiler_enabled())
        model(batch).sum().backward()
        time.sleep(0.01)

    with warns():
        seen = train(loader, tmp_path / "a" / "b", step)
    assert torch.equal(torch.cat(seen), loader.dataset)
    assert files_in(tmp_path) == ["a/b/rank0.json.gz"]
    path = tmp_path / "a/b/rank0.json.gz"
    assert recorded_steps(path) == [n for n, on in enumerate(was_profiled) if on] == [11, 12, 13]
    document = read(path)
    assert [s >= 0.01 for s in document["gpufacts"]["untraced_steps_s"]] == [True] * 5
    assert events_named(document, "aten::addmm")[0]["args"]["Input Dims"][1] == [2, 4]
    assert len(events_named(document, "nn.Module: Linear")) == 3
    assert len(events_named(document, "enumerate(DataLoader)")) == 3


def with_kernels(path):
    """Give each matmul the kernel that a GPU would have run."""
    document = read(path)
    for number, mm in enumerate(events_named(document, "aten::mm")):
        link = {"args": {"correlation": number + 1}, "ts": mm["ts"] + 0.01, "dur": 0.01}
        document["traceEvents"] += [
            mm | link | {"cat": "cuda_runtime", "name": "cudaLaunchKernel"},
            mm | link | {"cat": "kernel", "name": GEMM, "dur": 5, "pid": 0},
        ]
    path.write_bytes(gzip.compress(json.dumps(document | {"deviceProperties": [H100]}).encode()))
    return gpufacts.trace(path.parent)


@pytest.mark.parametrize(
    ("batches", "recorded", "said"), [(14, 3, ()), (13, 2, ("ended after 2 of 3 recorded steps",))]
)
def test_trace_reads_the_whole_steps(tmp_path, batches, recorded, said):
    with warns(*said):
        train(range(batches), tmp_path)
    result = with_kernels(tmp_path / "rank0.json.gz")
    # On a busy machine, one of the steps may be an outlier.
    assert len(result.ranks[0].steps) == recorded
    assert result.operators[0].total_flops == result.step_count * 2 * 64**3


@pytest.mark.parametrize("batches", [0, 3, 7, 10, 11])
def test_a_short_loop_warns_once(tmp_path, batches):
    with warns(f"ended after {batches} steps, and recording needs 14"):
        assert train(range(batches), tmp_path) == list(range(batches))
    assert files_in(tmp_path) == []


def test_many_epochs_give_one_recording(tmp_path):
    wrapper = gpufacts.record(range(15), tmp_path / "kept")
    with warns():
        for _ in range(3):
            assert train(iter(range(15)), tmp_path / "again") == list(wrapper) == list(range(15))
    assert files_in(tmp_path) == ["again/rank0.json.gz", "kept/rank0.json.gz"]


def test_warm_up_carries_over_to_the_next_epoch(tmp_path):
    with warns("tries again"):
        for _ in range(4):
            train(range(10), tmp_path, warmup=20)
    assert recorded_steps(tmp_path / "rank0.json.gz") == [27, 28, 29]


@pytest.mark.parametrize(("last", "said"), [(2, "no trace"), (10, "no trace"), (12, "1 of 3")])
def test_the_jobs_exceptions_pass_through(tmp_path, last, said):
    def loader():
        yield from range(last)
        raise KeyError("the loader's")

    with warns(said), pytest.raises(KeyError, match="the loader's"):
        train(loader(), tmp_path / "loader")
    with warns(said), pytest.raises(ZeroDivisionError):
        train(range(20), tmp_path / "step", lambda batch: 1 / (batch - last))


@pytest.mark.parametrize(("last", "said"), [(11, ["no trace"]), (12, ["1 of 3"]), (16, [])])
def test_break_leaves_a_generator_open(tmp_path, last, said):
    loader = (number for number in range(20))
    with warns(*said):
        for batch in gpufacts.record(loader, tmp_path):
            if batch == last:
                break
    assert next(loader) == last + 1


def test_no_batch_is_kept_alive(tmp_path):
    class Batch:
        pass

    alive = weakref.WeakSet()

    def load(_):
        assert not alive
        alive.add(batch := Batch())
        return batch

    for batch in gpufacts.record(map(load, range(20)), tmp_path):
        assert len(alive) == 1
        del batch


@pytest.mark.parametrize(("new_shape_at", "first"), [(2, 11), (7, 16), (12, 20)])
def test_recompilation_is_waited_out(tmp_path, new_shape_at, first):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin(), backend="eager", fullgraph=True)
    with warns():
        train(range(30), tmp_path, lambda n: compiled(torch.ones(4 if n < new_shape_at else 8)))
    assert recorded_steps(tmp_path / "rank0.json.gz") == [first, first + 1, first + 2]


def test_a_job_that_never_stops_compiling_is_still_recorded(tmp_path):
    def step(number):
        if number % 5 == 0 and number < 55:
            torch.compiler.reset()
            torch.compile(lambda x: x.sin(), backend="eager")(X)

    with warns("still compiling"):
        train(range(70), tmp_path, step)
    assert files_in(tmp_path) == ["rank0.json.gz"]


def test_earlier_recordings_stay_as_they_are(tmp_path, llama):
    (tmp_path / "mine.json.gz").write_bytes(llama.read_bytes())
    with warns(f"gpufacts trace {tmp_path / 'run2'}", f"gpufacts trace {tmp_path / 'run3'}"):
        list(gpufacts.record(range(14), tmp_path))
        second = (tmp_path / "run2/rank0.json.gz").read_bytes()
        list(gpufacts.record(range(14), tmp_path))
    assert files_in(tmp_path) == ["mine.json.gz", "run2/rank0.json.gz", "run3/rank0.json.gz"]
    assert (tmp_path / "run2/rank0.json.gz").read_bytes() == second


def test_a_name_that_another_job_takes_meanwhile_is_left_to_it(tmp_path):
    theirs = tmp_path / "rank0.json.gz"
    with warns("run2"):
        train(range(14), tmp_path, lambda number: number == 12 and theirs.write_text("theirs"))
    assert theirs.read_text() == "theirs"


def test_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "fsync", full)
    with warns("Not a directory", "No space left on device"):
        assert train(range(30), tmp_path / "file" / "traces") == list(range(30))
        assert train(range(30), tmp_path) == list(range(30))
    assert files_in(tmp_path) == ["file"]


@pytest.mark.parametrize(
    ("wait", "warmup"), [(0, 1), (0, 17), (7, 1), (10, 1), (11, 2), (12, 1)], ids=str
)
def test_another_profiler_keeps_its_trace(tmp_path, wait, warmup):
    schedule = torch.profiler.schedule(wait=wait, warmup=warmup, active=8, repeat=1)
    with warns("Another profiler"), torch.profiler.profile(schedule=schedule) as theirs:
        train(range(30), tmp_path, lambda _: (X @ X, theirs.step()))
    assert [event.name for event in theirs.events()].count("aten::mm") == 8
    assert files_in(tmp_path) == []


def test_a_profiler_inside_one_step_keeps_its_trace(tmp_path):
    def step(number):
        if number == 12:
            with torch.profiler.profile() as theirs:
                X @ X
            assert "aten::mm" in [event.name for event in theirs.events()]

    with warns("Another profiler"):
        train(range(20), tmp_path, step)


def test_a_gpu_is_timed_by_events_and_only_the_jobs_own_is_touched(tmp_path, monkeypatch):
    """With a stand-in for torch.cuda, whose current device is 0 while the job works on 2."""
    touched, times_ms = [], iter([0, 40, 90, 150, 220, 300])

    class Event:
        def __init__(self, enable_timing):
            self.ms = enable_timing and next(times_ms)
            self.record, self.synchronize = touched.append, lambda: touched.append("wait")

        def elapsed_time(self, end):
            return end.ms - self.ms

    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 4,
        memory_reserved=[0, 0, 2**30, 0].__getitem__,
        current_stream="stream of {}".format,
        synchronize=lambda gpu: touched.append(f"synchronize {gpu}"),
        device=lambda gpu: nullcontext(touched.append(f"switch to {gpu}")),
        Event=Event,
    )
    standin = SimpleNamespace(cuda=cuda, profiler=torch.profiler, autograd=torch.autograd)
    monkeypatch.setattr("gpufacts._trace.recorder.pytorch.imported", lambda: standin)
    with warns("holds no GPU kernel"):
        train(range(14), tmp_path)
    facts = read(tmp_path / "rank0.json.gz")["gpufacts"]
    assert facts["untraced_steps_s"] == [0.04, 0.05, 0.06, 0.07, 0.08]
    assert touched == ["stream of 2"] * 6 + ["wait", "synchronize 2", "switch to 2"]


def python(code, *arguments, **env):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True)


def stderr_of(process):
    try:
        said = process.communicate(timeout=300)[1]
    finally:
        process.kill()
    assert process.returncode == 0, said
    return said


def test_python_may_exit_while_the_profiler_is_on(tmp_path):
    code = """if True:
        import sys, torch, gpufacts
        batches = iter(gpufacts.record(range(99), sys.argv[1]))
        for _ in range(13):
            torch.ones(next(batches))
    """
    assert "after 1 of 3 recorded steps" in stderr_of(python(code, tmp_path, RANK="5"))
    assert files_in(tmp_path) == ["rank5.json.gz"]


def test_pytorchs_exporter_running_out_of_room(tmp_path):
    code = """if True:
        import resource, sys, torch, gpufacts
        for number in gpufacts.record(range(20), sys.argv[1]):
            [torch.ones(8) for _ in range(100)]
            if number == 12:
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    """
    assert stderr_of(python(code, tmp_path)).count("Set TMPDIR") == 1
    assert files_in(tmp_path) == []


RANKS = """if True:
    import sys, torch, torch.distributed as dist, gpufacts
    folder, rank = sys.argv[1], int(sys.argv[2])
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    compiled = torch.compile(lambda x: x.sin(), backend="eager")
    def step(size):
        dist.all_reduce(compiled(torch.ones(size)).sum())
    # Only rank 1 recompiles.
    for number in gpufacts.record(range(25), f"{folder}/both"):
        step(8 if rank and number >= 7 else 4)
    for number in gpufacts.record(range(14), f"{folder}/both"):
        step(4)
    for number in range(14) if rank else gpufacts.record(range(14), f"{folder}/one"):
        step(4)
    dist.destroy_process_group()
"""


def test_ranks_record_the_same_steps_and_never_wait_for_each_other(tmp_path):
    for rank in [python(RANKS, tmp_path, rank, GLOO_SOCKET_IFNAME="lo") for rank in (0, 1)]:
        assert stderr_of(rank).count("gpufacts.record saved") == 1
    names = ["rank0.json.gz", "rank1.json.gz"]
    assert files_in(tmp_path / "both") == names + [f"run2/{name}" for name in names]
    for rank, name in enumerate(names):
        assert recorded_steps(tmp_path / "both" / name) == [16, 17, 18]
        assert read(tmp_path / "both" / name)["distributedInfo"]["rank"] == rank
    assert files_in(tmp_path / "one") == names[:1]


def annotated(x: torch.Tensor) -> torch.Tensor:
    with gpufacts.annotate("my sine", bytes=2 * x.numel() * x.element_size()):
        return x.sin()


def ranges_when_compiled(function, **options):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: function(x + 1) * 2, **options)
    compiled(X)
    with torch.profiler.profile() as profile:
        assert torch.allclose(compiled(X), (X + 1).sin() * 2)
    return [event.name for event in profile.events() if "[gpufacts" in event.name]


def test_annotate_works_in_a_custom_operator_and_in_a_disabled_function():
    operator = torch.library.custom_op("gpufacts_tests::sine", annotated, mutates_args=())
    operator.register_fake(lambda x: torch.empty_like(x))
    expected = ["my sine [gpufacts bytes=32768]"]
    with warns():
        assert ranges_when_compiled(operator, fullgraph=True, dynamic=True) == expected
        assert ranges_when_compiled(torch.compiler.disable(annotated)) == expected


@pytest.mark.parametrize(
    "function",
    [
        annotated,
        gpufacts.annotate("my sine", bytes=1)(lambda x: x.sin()),
        torch.compiler.allow_in_graph(lambda x: annotated(x)),
    ],
    ids=["with", "decorator", "traced by AOTAutograd"],
)
def test_annotate_is_never_dropped_silently(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Older releases break the graph at a context manager, and so keep the range.
        ranges = ranges_when_compiled(function, backend="aot_eager", dynamic=True)
    assert bool(ranges) != any("annotate has no effect" in str(one.message) for one in caught)
