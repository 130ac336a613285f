"""The plain table, from a file and from Python."""

import math
from pathlib import Path

import pytest
from pytest import approx

from gpufacts import InputError
from gpufacts._profiles.read import read_profile
from gpufacts._profiles.table.rows import launches_from_rows

SAMPLES = Path(__file__).with_name("samples")
ROW = {"name": "gemm", "flops": 2e9, "bytes": 3e6, "seconds": 0.0015}


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_profile([tmp_path / "table.csv"])

    return run


@pytest.mark.parametrize(
    "text",
    [
        "name,flops,bytes,seconds\ngemm,2e9,3e6,0.0015\n",
        "My runs\n\n Name , FLOPs , Bytes , Seconds\n\n gemm , 2e9 , 3e6 , .0015\n,,,\n",
        "Kernel;FLOPs;Bytes;Seconds\ngemm;2.000.000.000;3.000.000;0,0015\n",
        'seconds,notes,bytes,flops,name\n1.5E-03,"a, b","3,000,000","2,000,000,000",gemm\n',
        'name,notes,flops,bytes,seconds\ngemm,"two\nlines",2e9,3e6,0.0015\n',
        "name\tGFLOP\tMB\tTime (ms)\ngemm\t2\t3\t1.5\n",
        "name,B,S,MB,op,flops,bytes,time_ms\ngemm,8,2048,4,mm,2e9,3e6,1.5\n",
        "name,flops,bytes,seconds\ngemm,2 GFLOP,3 (MB),1.5 (ms)\n",
        "name,flops,bytes,time\ngemm,2e9,3e6,1500us\n",
        "Runs:\n\n| name | flops | bytes | time (s) |\n|:--|--:|---|---|\n"
        "| `gemm` | 2e9 | 3e6 | **0.0015** |\n\nMeasured on Monday, twice.\n",
        "function,op,num_flops,bytes_accessed,avg_time_ms\ngemm,mm,2_000_000_000,3e6,1.5\n",
        "kernelName,flopCount,Traffic (MB),GPU time in microseconds\ngemm,2e9,3,1500\n",
        "name  flops  bytes  time/ms \ngemm    2e9    3e6      1.5\n",
        "+--+\n| name | flops | bytes | ms |\n+==+\n| gemm | 2e9 | 3e6 | 1.5 |\n+--+\n",
        "# name,bytes,flops,time_us\n\nname,flops,bytes,time_ms\ngemm,2e9,3e6,1.5\n",
        "name,flops,dram_bytes,time_us\n# warm\ngemm,2e9,3e6,1500\n",
    ],
)
def test_ways_to_type_it(read, text):
    profile = read(text)
    (launch,) = profile.launches
    assert (launch.name, launch.duration_s) == ("gemm", approx(0.0015))
    assert (launch.flops, launch.bytes) == ({"unspecified": 2e9}, {"dram": 3e6})
    assert (profile.from_counters, profile.notes) == (False, ())


def test_precision_and_empty_cells(read):
    text = "name,flops,bytes,seconds,precision\na,1,,2.125,BFloat16\nb,,0,,\n"
    one, other = read(text).launches
    assert (one.flops, one.bytes, one.duration_s) == ({"bf16": 1}, {}, 2.125)
    assert (other.flops, other.bytes, other.duration_s) == ({}, {"dram": 0}, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,flops,bytes,time\na,1,1,1\n", "no unit.*time_ms"),
        ("name,flops,B,S\na,1,1,1\n", "no column for bytes or seconds"),
        ("name,flops,bytes,seconds,time_ms\na,1,1,1,1\n", "'seconds' and 'time_ms'"),
        ("name,flops,bytes,bytes,seconds\na,1,1,2,1\n", "'bytes' and 'bytes'"),
        ("name,flops,bytes,time_ms\na,1,1,5 us\n", "line 2.*different unit"),
        ("name,flops,bytes,seconds\na,1,2 (ms),1\n", "line 2.*known unit"),
        ("name,flops,bytes,seconds\na,1,1,1 (2)\n", "line 2.*known unit"),
        ("name,flops,bytes,seconds\na,1,1,1\nb,1,1,1\nTotal,2,2,3\n", "line 4.*total or a kernel"),
        ("name,GFLOPS,bytes,seconds\na,1,1,1\n", "'GFLOPS' may be a count or a rate"),
        ("name,total_flops,bytes,avg_ms,calls\na,1,1,1,9\n", "over all calls"),
        ("name,flops,bytes,mean_ms,median_ms\na,1,1,1,1\n", "'mean_ms' and 'median_ms'"),
        ("name flops bytes ms\n0 a 1 1 1\n", "line 2.*5 cells"),
        ("name,flops,bytes,seconds\na,1,1,1\nb,1,1,1\nTotal,,,3\n", "line 4.*total or a kernel"),
        ("name,flops,bytes,seconds\n", "no row"),
        ("name,flops,bytes,seconds\na,1,000,8,1\n", "line 2.*5 cells"),
        ("name,flops,bytes,seconds\na,1,1,1\nb,1", "line 3.*2 cells"),
        ("name,flops,bytes,seconds\na,1,1,0\n", "line 2.*above 0"),
        ("name,flops,bytes,seconds\n,1,1,1\n", "line 2.*name is empty"),
        ("name;flops;bytes;seconds\na;1.234;1;1\n", "line 2.*thousands"),
        ("name,flops,bytes,seconds,precision\na,1,1,1,fp7\n", "line 2.*Unknown precision"),
    ],
)
def test_mistakes(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("sample", "seconds", "flops", "dram"),
    [
        ("batch-and-sequence.csv", 0.95e-3, {"bf16": 2.7e11}, 2.6e8),
        ("units-in-cells.csv", 1.5e-3, {"unspecified": 1e9}, 2e9),
        ("data-type-column.csv", 2.5e-3, {"bf16": 1.374e11}, 1e8),
        ("markdown-table.md", 1e-3, {"unspecified": 1e9}, 1e9),
    ],
)
def test_tables_that_invite_a_wrong_reading(sample, seconds, flops, dram):
    (launch,) = read_profile([SAMPLES / sample]).launches
    assert (launch.duration_s, launch.flops, launch.bytes) == (
        approx(seconds),
        flops,
        {"dram": dram},
    )


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("a,1,2,3 b,4,5,6 Grand_Total,5,7,9", "a b"),
        ("Total,5,,9 a,1,2,3 b,4,5,6", "a b"),
        ("a,1,2,3 b,4,5,6 sum,5,7,9", "a b"),
        ("a,1,2,3 b,4,5,6 ab,5,7,9", "a b"),
        ("a,1,2,3 Subtotal,1,2,3 b,4,5,6 Subtotal,4,5,6 Total,5,7,9", "a b"),
        ("a,1,2,3 b,3,4,5 Total,4,6,8 Average,2,3,4", "a b"),
        ("a,1,2,3 b,3,4,5 mean,2,3,9", "a b mean"),
        ("total,1,2,3 total,1,2,3", "total total"),
        ("relu,1,8,2 sum,1,4,9", "relu sum"),
        ("relu,1,8,2 sum,1,8,2", "relu sum"),
        ("a,1,2,3 b,4,5,6 sum,5,7,1", "a b sum"),
        ("a,1,2,3 b,4,5,6 fused,5,7,9", "a b fused"),
    ],
)
def test_a_total_matches_in_every_column_from_a_file_or_a_frame(read, rows, kept):
    lines = [row.replace("_", " ") for row in rows.split()]
    mappings = [dict(zip(ROW, line.split(","), strict=True)) for line in lines]
    for profile in (read("\n".join([",".join(ROW), *lines, ""])), launches_from_rows(mappings)):
        assert [launch.name for launch in profile.launches] == kept.split()
        assert len(profile.notes) == len(lines) - len(profile.launches)


def test_rows_from_python(read):
    rows = [ROW | {"precision": "torch.float32"}, ROW | {"bytes": None, "precision": math.nan}]
    text = "name,flops,bytes,seconds,precision\ngemm,2e9,3e6,0.0015,fp32\ngemm,2e9,,0.0015,\n"
    assert launches_from_rows(iter(rows)) == read(text)


@pytest.mark.parametrize(
    "row",
    [ROW | {"flops": -1}, ROW | {"bytes": "many"}, ROW | {"seconds": math.inf}, {"name": "a"}, 3],
)
def test_bad_rows_from_python(row):
    with pytest.raises(InputError, match="Row 2"):
        launches_from_rows([ROW, row])
