"""What ncu and nvprof print without --csv. The samples are made up, in real layouts."""

import json
import re
from pathlib import Path

import pytest
from pytest import approx

from gpufacts import InputError
from gpufacts._profiles.read import read_profile

SAMPLES = Path(__file__).with_name("samples")
NCU = (SAMPLES / "ncu-text.txt").read_text()


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "log.txt").write_text(text)
        return read_profile([tmp_path / "log.txt"])

    return run


@pytest.fixture
def kernel(cli):
    def run(sample, *options):
        (only,) = json.loads(cli("roofline", SAMPLES / sample, "--json", *options).stdout)[
            "kernels"
        ]
        return only

    return run


def test_ncus_details(kernel):
    found = kernel("ncu-text.txt", "--gpu", "H100-SXM")
    assert (found["duration_s"], found["bandwidth_gbs"]["dram"]) == approx((2e-3, 900))


def test_ncus_summary(kernel):
    found = kernel("ncu-text-summary.txt")
    assert (found["launches"], found["duration_s"]) == (10, approx(300e-6))


def test_ncus_old_details(kernel):
    found = kernel("ncu-text-old.txt", "--mode", "instruction")
    assert found["transactions_per_global_access"] == 20


def test_ncus_old_summary_and_labels():
    (launch,) = read_profile([SAMPLES / "ncu-text-old-summary.txt"]).launches
    assert (launch.count, launch.blocks, launch.threads_per_block) == (3, 32, 256)
    assert (launch.duration_s, launch.throughput) == (approx(9.5e-3), approx({"dram": 0.1925}))


def test_ncus_raw_page_with_ranges():
    profile = read_profile([SAMPLES / "ncu-text-raw.txt"])
    assert profile.device["name"] == "NVIDIA GeForce RTX 3070"
    assert [(one.nvtx_ranges, one.bytes["l1"]) for one in profile.launches] == [
        (("step", "forward"), 32 * 1_234_000),
        (("step",), 32 * 2_468_000),
    ]


def test_percentages_and_occupancy_from_metric_names():
    (launch,) = read_profile([SAMPLES / "lsu-bound.csv"]).launches
    assert (launch.throughput, launch.theoretical_occupancy) == (
        approx({"sm": 0.84, "l1": 0.85}),
        1,
    )


@pytest.mark.parametrize(
    "text",
    [
        f"$ ncu ./demo\nSection: results\n--- --- ---\nbytes,flops\n```\n{NCU}```\nDone.\n",
        NCU.replace("\n", "\n\n"),
        NCU.replace(" ", "\N{NO-BREAK SPACE}"),
        NCU.replace("\n    ", "\n").replace("\n  ", "\n"),
        NCU.replace("1.50", "1,50").replace("2.00", "2,00").replace("900.00", "900,00"),
        NCU.replace("    Duration", "    ...\n    Duration"),
        NCU.replace(") (", ") \\\n  (", 1),
    ],
    ids=range(7),
)
def test_ways_to_paste_ncus_text(read, text):
    assert read(text).launches == read(NCU).launches


def test_a_kernels_line_without_its_date(read):
    old = (SAMPLES / "ncu-text-old.txt").read_text()
    bare, count = re.subn(r", \d{4}-\w+-\d\d [\d:]+", "", old)
    assert count and read(bare).launches == read(old).launches


def test_nvprofs_summary_without_its_header(read):
    whole = (SAMPLES / "nvprof-summary.txt").read_text()
    assert read(whole[whole.index(" GPU activities") :]).launches == read(whole).launches


def test_two_processes_with_the_same_average_both_count(read):
    one = (SAMPLES / "nvprof-two-runs.txt").read_text()
    assert len(read(one + one).launches) == 1
    assert len(read(one + re.sub(r"==(\d+)==", r"==9\1==", one)).launches) == 2


def test_tables_pasted_without_their_kernel(read):
    (launch,) = read(NCU.split("\n", 2)[2]).launches
    assert launch.duration_s == approx(2e-3)


def test_two_runs_with_different_metrics_complete_one_another(read):
    more = NCU.replace("[100]", "[101]").replace("Duration  ", "Grid Size ").replace(" ms ", "    ")
    first = NCU.partition("    Section: Memory")[0]
    assert read(first + more).launches == read(NCU).launches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NCU.replace("2.00", "2.0"), "line 8.*wrapped or cut"),
        (NCU.replace("Context 1,", "").replace("x(256", "\nx(256"), "names this launch is missing"),
        (NCU + NCU.split("\n", 2)[2], "names this launch is missing"),
        ("Device Context Stream Kernel inst_executed\n", "truncates kernel names.*--csv"),
    ],
    ids=range(4),
)
def test_a_refusal_gives_the_true_reason(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_nvprofs_metrics(cli):
    result = json.loads(cli("roofline", SAMPLES / "nvprof-text.txt", "--json").stdout)
    assert "V100" in result["gpu"]["name"]
    assert result["kernels"][0]["intensity"]["dram"] == 2


def test_nvprofs_summary_after_a_run_with_no_kernels(kernel):
    found = kernel("nvprof-two-runs.txt")
    assert (found["launches"], found["duration_s"]) == (10, approx(2e-3))


def test_nvprofs_copies_calls_and_ranges_are_not_kernels():
    launches = read_profile([SAMPLES / "nvprof-summary.txt"]).launches
    assert [(one.name, one.count, one.duration_s) for one in launches] == [
        ("scale(float*, int)", 10, approx(200e-6)),
        ("void fill<int=4>(float*)", 2, approx(1.25e-3)),
    ]


def test_nvprofs_trace_never_gives_a_name_that_was_cut_short():
    profile = read_profile([SAMPLES / "nvprof-trace.txt"])
    # "GeForce GTX 108" is a GTX 1080 or a GTX 1080 Ti.
    assert profile.device == {}
    assert [
        (one.duration_s, one.blocks, one.shared_bytes_per_block) for one in profile.launches
    ] == [
        (approx(17.5e-6), 128 * 2, 4096),
        (approx(1.25e-3), 1, 4096 + 512),
    ]


def test_an_average_stands_for_a_launch_only_where_its_extremes_agree():
    files = [SAMPLES / "nvprof-averages.csv", SAMPLES / "nvprof-launches.csv"]
    each = read_profile(files)
    assert [(one.flops, one.bytes) for one in each.launches] == [({"fp64": 0}, {})] * 2
    assert "only averages" in each.notes[0]
    assert sum(one.flops["fp32"] for one in read_profile(files, average=True).launches) == 2e9


def test_an_average_over_other_launches_gives_no_sum(tmp_path):
    averages = (SAMPLES / "nvprof-averages.csv").read_text().replace(",2,", ",3,")
    (tmp_path / "three.csv").write_text(averages)
    profile = read_profile([tmp_path / "three.csv", SAMPLES / "nvprof-launches.csv"], average=True)
    assert not any("fp32" in launch.flops for launch in profile.launches)
