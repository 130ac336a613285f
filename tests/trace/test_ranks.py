"""Many ranks: the straggler, collectives, and reading in parallel."""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from support.traces import H100, MadeUpTrace

import gpufacts

TRANSFER_US = 1000


def write_ranks(folder, compute_us, steps=(1, 2), shapes=1):
    """Each rank computes for its own time, and the all-reduce ends at the same moment for all."""
    folder.mkdir(exist_ok=True)
    for rank, length in enumerate(compute_us):
        made_up = MadeUpTrace(rank=rank)
        for number in steps:
            with made_up.step(number):
                for shape in range(shapes):
                    made_up.product(64 + shape, 64, 64, us=length / shapes)
                made_up.all_reduce(max(compute_us) - length + TRANSFER_US, ranks=len(compute_us))
        made_up.save(folder / f"worker{rank}.json")
    return folder


def test_the_straggler_and_what_it_does(tmp_path):
    result = gpufacts.trace(write_ranks(tmp_path, [4000, 4100, 6000, 4000]))
    assert result.straggler == result.to_dict()["straggler"] == 2
    assert [rank.waiting_s for rank in result.ranks] == pytest.approx([4e-3, 3.8e-3, 0, 4e-3])
    assert "rank 2: its matmuls take 2 ms longer" in result.advice[0].finding
    (collective,) = result.collectives
    assert (collective.transfer_s, collective.waiting_s) == pytest.approx((2e-3, 11.8e-3 / 4))
    # 200 MB in 1 ms, times nccl-tests' 2 (n - 1) / n.
    assert collective.bus_bandwidth_gbs[:2] == (pytest.approx(300), "exact")


def test_every_rank_of_a_slow_host_is_named(tmp_path):
    result = gpufacts.trace(write_ranks(tmp_path, [4000] * 4 + [6000, 6000, 6010, 6000]))
    assert result.straggler == 6 and "ranks 4, 5, 6 and 7" in result.advice[0].remedy
    assert result.advice[0].at_stake_s == pytest.approx(2.01e-3)


def test_even_ranks_have_no_straggler(tmp_path):
    result = gpufacts.trace(write_ranks(tmp_path, [4000, 4020, 4050, 4010]))
    assert result.straggler is None and "No rank is a straggler" in str(result)


def test_one_rank_cannot_tell_transfer_from_waiting(tmp_path):
    result = gpufacts.trace(write_ranks(tmp_path, [4000, 6000]) / "worker0.json")
    (entry,) = result.to_dict()["collectives"]
    assert entry["transfer_s"] is entry["bus_bandwidth_gbs"] is result.straggler is None
    assert entry["at_least"] == {"bus_bandwidth_gbs": pytest.approx(200 / 3)}


def test_a_rank_with_fewer_steps_is_not_taken_for_the_straggler(tmp_path):
    for rank in range(3):
        made_up = MadeUpTrace(rank=rank)
        # Ranks take turns to be last.
        for number in range(3 if rank == 0 else 12):
            with made_up.step(number):
                is_last = number % 3 == rank
                made_up.product(64, 64, 64, us=3000 if is_last else 1000)
                made_up.all_reduce(1000 if is_last else 3000, ranks=3)
        made_up.save(tmp_path / f"{rank}.json")
    assert gpufacts.trace(tmp_path).straggler is None


def test_one_ranks_work_outside_its_steps_is_spread_over_them(tmp_path):
    for rank in range(2):
        made_up = MadeUpTrace(rank=rank)
        for number in range(4):
            with made_up.step(number):
                made_up.product(64, 64, 64, us=1000)
        made_up.cpu += 10
        made_up.product(64, 64, 64, us=400 * rank).save(tmp_path / f"{rank}.json")
    result = gpufacts.trace(tmp_path)
    assert [one.step_s for one in result.ranks] == pytest.approx([1e-3, 1.1e-3], abs=2e-6)


def test_collectives_of_other_groups_or_sizes_are_not_matched(tmp_path):
    for rank, (group, elements) in enumerate([("0", 10), ("1", 10), ("0", 20)]):
        made_up = MadeUpTrace(rank=rank).product(64, 64, 64, us=10)
        made_up.all_reduce(1000 * (rank + 1), elements, group=group)
        made_up.all_reduce(500 * (rank + 1), name="send")
        made_up.save(tmp_path / f"{rank}.json")
    result = gpufacts.trace(tmp_path)
    assert result.straggler is None and {rank.waiting_s for rank in result.ranks} == {None}
    assert "waiting is unknown" in str(result)


def test_one_process_with_two_gpus_has_an_entry_for_each(judge):
    made_up = MadeUpTrace(rank=5)
    made_up.header["deviceProperties"] = [H100, H100 | {"id": 1}]
    for device in (0, 1, 1):
        made_up.operator("aten::relu", device=device, stream=device)
    ranks = judge(made_up).ranks
    assert [(one.rank, one.device, one.kernel_count) for one in ranks] == [(5, 0, 1), (5, 1, 2)]


def cycle(path, steps, rank=None, pid=7, us=1000, **header):
    """One file of one process. Rank 1 computes for longer, and so waits less."""
    made_up = MadeUpTrace(rank=rank, pid=pid)
    made_up.header |= header
    for number in steps:
        with made_up.step(number):
            made_up.product(64, 64, 64, us=us)
            made_up.all_reduce(4000 - us, ranks=2)
    return made_up.save(path)


def test_ranks_that_communicate_may_be_named_by_their_files(tmp_path):
    for name in ("job-rank12", "worker3.1623"):
        cycle(tmp_path / f"{name}.json", [1])
    assert [one.rank for one in gpufacts.trace(tmp_path).ranks] == [3, 12]


def test_a_rank_in_the_name_of_a_lone_process_means_something_else(tmp_path):
    for name in ("lora_rank8", "lora_rank16"):
        MadeUpTrace().operator("aten::relu").save(tmp_path / f"{name}.json")
    with pytest.raises(gpufacts.InputError, match="states no rank"):
        gpufacts.trace(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {}, "states no rank"),
        ({}, {"pid": 8, "steps": [5]}, "states no rank"),
        ({"rank": 1}, {}, r"b\.json states no rank"),
        ({"rank": 0}, {"rank": 0}, "both rank 0"),
        ({"rank": 0}, {"rank": 0, "pid": 8, "steps": [5]}, "both rank 0"),
        (
            {"distributedInfo": {"rank": 0, "world_size": 2}},
            {"distributedInfo": {"rank": 1, "world_size": 8}},
            "run with 2 ranks",
        ),
        ({"rank": 0}, {"rank": 1, "baseTimeNanoseconds": 86400 * 10**9}, "24 hours after"),
    ],
)
@pytest.mark.parametrize("read", [gpufacts.trace, gpufacts.roofline])
def test_files_of_different_runs_are_refused(tmp_path, read, first, second, reason):
    for name, options in (("a", first), ("b", second)):
        cycle(tmp_path / f"{name}.json", **{"steps": [1, 2]} | options)
    with pytest.raises(gpufacts.InputError, match=f"{reason}.*baseline"):
        read(tmp_path)


@pytest.mark.parametrize("ranks", [[None], [0, 1]])
def test_the_cycles_of_a_schedule_are_steps_of_one_rank(tmp_path, ranks):
    """tensorboard_trace_handler writes a file for each cycle of each process."""
    results = []
    for name, cycles in (("whole", [[2, 3, 7]]), ("cycles", [[7], [2, 3]])):
        (tmp_path / name).mkdir()
        for rank in ranks:
            for steps in cycles:
                path = tmp_path / name / f"host_{rank}.{9 - steps[0]}.pt.trace.json"
                cycle(path, steps, rank, us=3000 if rank else 1000)
        results.append(gpufacts.trace(tmp_path / name))
    whole, joined = results
    assert (joined.step_count, joined.straggler) == (3, whole.straggler)
    assert joined.breakdown == pytest.approx(whole.breakdown, abs=5e-6)
    for ours, theirs in zip(joined.ranks, whole.ranks, strict=True):
        assert [step.number for step in ours.steps] == [2, 3, 7]
        for total in ("kernel_count", "kernel_s", "busy_s", "waiting_s", "counted_fraction"):
            assert getattr(ours, total) == pytest.approx(getattr(theirs, total))


def test_different_gpus_get_times_and_no_roofs(tmp_path):
    for rank, device in enumerate([H100, H100 | {"name": "NVIDIA H200"}]):
        MadeUpTrace(device, rank).product(4096, 4096, 4096, us=200).save(tmp_path / f"{rank}.json")
    result = gpufacts.trace(tmp_path)
    assert "different GPUs" in result.notes[0] and result.operators[0].fraction_of_roof is None


def test_a_folder_may_hold_other_files_but_not_a_damaged_rank(tmp_path):
    before = gpufacts.trace(write_ranks(tmp_path, [4000, 6000]))
    before.save(tmp_path / "report.json")
    (tmp_path / "log.txt").write_text("done")
    assert gpufacts.trace(tmp_path).to_dict() == before.to_dict()
    (tmp_path / "worker2.json").touch()
    with pytest.raises(gpufacts.InputError, match=r"worker2\.json is empty"):
        gpufacts.trace(tmp_path)


def test_many_ranks_fit_one_screen_and_little_more_memory(tmp_path):
    def peak(ranks):
        folder = write_ranks(tmp_path / f"{ranks}", [4000] * (ranks - 1) + [6000], shapes=60)
        with ThreadPoolExecutor(1) as executor:
            tracemalloc.start()
            result = gpufacts.trace(folder, executor=executor)
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert result.straggler == ranks - 1 and len(str(result).splitlines()) < 45
        return most

    peak(2)
    assert peak(24) < 2 * peak(4)


def test_a_process_pool_gives_the_same_result_and_the_same_errors(tmp_path):
    folder = write_ranks(tmp_path, [4000, 6000, 4000])
    with ProcessPoolExecutor(2) as executor:
        assert (
            gpufacts.trace(folder, executor=executor).to_dict() == gpufacts.trace(folder).to_dict()
        )
        (folder / "worker1.json").write_text('{"traceEvents": [')
        with pytest.raises(gpufacts.InputError, match=r"worker1\.json is truncated"):
            gpufacts.trace(folder, executor=executor)


def test_a_dask_cluster_on_loopback(tmp_path):
    distributed = pytest.importorskip("distributed")
    folder = write_ranks(tmp_path / "ranks", [4000] * 37 + [6000] + [4000] * 26)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        local_directory=tmp_path / "dask",
    )
    with cluster, distributed.Client(cluster) as client:
        result = gpufacts.trace(folder, gpu="H100 SXM", executor=client.get_executor())
    assert result.straggler == 37
    assert result.to_dict() == gpufacts.trace(folder, gpu="H100 SXM").to_dict()
