"""Comparisons with a baseline, and --max-slowdown."""

import json

import pytest
from support.traces import H100, MadeUpTrace

import gpufacts
from gpufacts._roofline.views.changes import changes
from gpufacts._roofline.views.one_step import one_step


@pytest.fixture
def saved(tmp_path):
    def save(name, *lengths, mark="ProfilerStep#{}", cpu_us=0, calls=1, device=H100):
        made_up = MadeUpTrace(device)
        for number, length in enumerate(lengths):
            with made_up.range(mark.format(number), category="user_annotation"):
                made_up.cpu += cpu_us
                for _ in range(calls):
                    made_up.product(64, 64, 64, us=length)
                made_up.synchronise()
        return made_up.save(tmp_path / f"{name}.json")

    return save


@pytest.mark.parametrize("command", ["trace", "roofline"])
@pytest.mark.parametrize(
    ("lengths", "options", "status"),
    [
        ((10_400,) * 4, {}, 0),
        ((10_600,) * 2, {}, 1),
        ((5000,) * 2, {}, 0),
        ((90_000, 10_000, 10_000), {}, 0),
        ((10_000,) * 2, {"cpu_us": 2000}, 1),
        ((10_000,) * 2, {"mark": "iteration"}, 2),
        ((10_000,) * 2, {"mark": "step[DECODE bs=1]"}, 2),
        ((10_000,) * 2, {"device": H100 | {"name": "NVIDIA H200", "totalGlobalMem": 0}}, 2),
    ],
)
def test_the_status(cli, saved, command, lengths, options, status):
    before, after = saved("before", 10_000, 10_000), saved("after", *lengths, **options)
    result = cli(command, after, "--baseline", before, "--max-slowdown", "5", "--json")
    assert result.exit_code == status and json.loads(result.stdout)


@pytest.mark.parametrize(
    ("name", "seconds", "status"), [("k", 1.05, 0), ("k", 1.06, 1), ("j", 1, 2)]
)
def test_the_status_for_tables_of_kernels(cli, tmp_path, name, seconds, status):
    before, after = tmp_path / "before.csv", tmp_path / "after.csv"
    before.write_text("name,flops,bytes,seconds\nk,1e9,1e9,1\n")
    after.write_text(f"name,flops,bytes,seconds\n{name},1e9,1e9,{seconds}\n")
    options = ("--gpu", "H100-SXM", "--baseline", before, "--max-slowdown", "5%")
    assert cli("roofline", after, *options).exit_code == status


@pytest.mark.parametrize("limit", ["nan", "-1", "inf", "much"])
def test_a_bad_limit(cli, saved, limit):
    path = saved("run", 1000)
    assert cli("trace", path, "--baseline", path, "--max-slowdown", limit).exit_code == 2


def test_a_limit_needs_a_baseline(cli, saved):
    result = cli("trace", saved("run", 1000), "--max-slowdown", "5")
    assert result.exit_code == 2 and "--baseline" in result.stderr


def test_decode_steps_of_another_batch_do_not_compare(saved):
    before, after = (saved(f"bs{n}", 1000, mark=f"step[DECODE bs={n}]") for n in (4, 64))
    result = gpufacts.trace(after, baseline=before)
    assert result.slowdown is None and "4 tokens" in result.why_not_comparable


def described(after, before):
    return list(map(str, changes(one_step(gpufacts.trace(after, baseline=before).roofline))))


def test_a_change_within_the_spread_of_the_steps_is_hidden(saved):
    after = saved("after", 1100, 1100)
    assert described(after, saved("noisy", 900, 1100)) == ["similar"]
    assert described(after, saved("steady", 1000, 1000)) == ["1.1x slower"]


def test_fewer_calls_are_not_a_faster_operator(saved):
    assert described(saved("after", 1000, calls=2), saved("before", 1000, calls=4)) == [
        "fewer calls"
    ]


def test_a_run_with_no_shapes_pairs_by_name(traces):
    twins = traces / "llama_decode.json.gz", traces / "llama_decode.no-shapes.json.gz"
    for after, before in (twins, twins[::-1]):
        result = gpufacts.trace(after, baseline=before)
        assert all(one.kernel.before.launches == one.calls for one in result.operators)
        assert not result.roofline.only_before and "compared by name" in str(result)
