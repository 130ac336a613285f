"""Made-up exports, as people save, split, mix and damage them."""

import csv
import gzip
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from gpufacts import InputError
from gpufacts._profiles.collection.metrics import ncu_metrics, with_precisions
from gpufacts._profiles.read import read_profile
from gpufacts._profiles.text import source
from gpufacts._profiles.text.numbers import NumberReader, unit_scale
from gpufacts._roofline.totals import sum_by_kernel

HEADER = (
    '"ID","Process ID","Kernel Name","Block Size","Grid Size","Device","CC","Section Name",'
    '"Metric Name","Metric Unit","Metric Value"\n'
)
TIME = ("gpu__time_duration.sum", "us", "12.50")
DRAM = ("dram__bytes.sum", "byte", "1,234,567")
L2 = ("lts__t_bytes.sum", "Kbyte", "2.25")


def rows(*metrics, number=0, name="k(int, int)", cc="8.6", device=0, process=7, grid=4):
    start = f'"{number}","{process}","{name}","(32, 1, 1)","({grid}, 1, 1)","{device}","{cc}","S"'
    return "".join(f'{start},"{metric}","{unit}","{value}"\n' for metric, unit, value in metrics)


def counts(**values):
    return [(f"{name}.sum", "", value) for name, value in values.items()]


CLEAN = HEADER + "".join(rows(TIME, L2, DRAM, number=number) for number in range(3))


@pytest.fixture
def read(tmp_path):
    def run(*contents, **options):
        paths = [tmp_path / f"{index}.csv" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_profile(paths, **options)

    return run


def resaved(text, arrange=list, **dialect):
    header, *body = csv.reader(io.StringIO(text))
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *arrange(body)])
    return out.getvalue()


def test_the_clean_file(read):
    launches = read(CLEAN).launches
    assert [launch.duration_s for launch in launches] == approx([12.5e-6] * 3)
    assert launches[2].bytes == {"l2": 2250, "dram": 1234567}
    assert (launches[2].flops, launches[2].warp_instructions) == ({}, None)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n"),
        "==PROF== Connected\nname,flops,bytes,seconds\nits own,1,2,3\n50%..." + CLEAN + "Done",
        CLEAN.replace('"1","7"', '==WARNING== x\n"1","7"', 2),
        CLEAN.replace(HEADER, HEADER.upper()),
        CLEAN + '"GPU ID","GPU Name","NUMA ID","CPU Affinity"\n"0","NVIDIA H100","0","0-15"\n',
        CLEAN.replace("12.50", "12,50").replace("2.25", "2,25").replace("1,234,567", "1.234.567"),
        CLEAN.replace("1,234,567", "1\u202f234\u202f567"),
        CLEAN.replace("1,234,567", "12,34,567"),
        CLEAN.replace("dram__bytes.sum", "Bytes (dram__bytes.sum)"),
        resaved(CLEAN, delimiter=";"),
        resaved(CLEAN, delimiter="\t"),
        resaved(CLEAN, lambda body: sorted(body, key=lambda row: row[8]), quoting=csv.QUOTE_ALL),
    ],
    ids=range(17),
)
def test_other_ways_to_save_it(read, content):
    assert read(content).launches == read(CLEAN).launches


def test_standard_input(cli):
    result = cli("roofline", "-", "--json", "--per-launch", stdin=CLEAN.encode("utf-16"))
    assert result.stdout.count("1234567") == 3


def test_quotes_in_a_name(read):
    assert read(HEADER + rows(TIME, name='k<""a"",""b"">')).launches[0].name == 'k<"a","b">'


def test_units_differ_from_launch_to_launch(read):
    slow = rows(("gpu__time_duration.sum", "msecond", "3"), number=1)
    times = [launch.duration_s for launch in read(HEADER + rows(TIME) + slow).launches]
    assert times == approx([12.5e-6, 3e-3])


def test_no_cut_gives_a_wrong_number(read):
    whole = read(CLEAN).launches
    for end in range(len(HEADER) + len(rows(TIME, L2, DRAM)), len(CLEAN)):
        try:
            launches = read(CLEAN[:end]).launches
        except InputError as error:
            assert "truncated" in str(error) and "line" in str(error)
        else:
            assert launches == whole[: len(launches)]
            assert CLEAN[:end].rstrip().endswith('567"')


def test_an_unquoted_last_number_may_be_cut(read):
    text = resaved(CLEAN.replace("1,234,567", "1234567")).rstrip()[:-2]
    assert "no line end" in read(text).notes[0]


def test_a_cut_average_from_nvprof(read):
    text = '"Device","Kernel","Invocations","Metric Name","Min","Max","Avg"\n'
    with pytest.raises(InputError, match=r"line 2.*truncated"):
        read(text + '"Tesla K80 (0)","k()",1,"flop_count_sp",5000,5000,50')


def test_a_spreadsheets_rounding_is_named(read):
    profile = read(resaved(CLEAN.replace("1,234,567", "1.64753E+11")))
    assert profile.launches[0].bytes["dram"] == 1.64753e11
    assert "spreadsheet" in profile.notes[0]


def test_three_digits_after_a_point(read):
    text = HEADER + rows(("dram__bytes.sum", "byte", "1.280"))
    assert read(text).launches[0].bytes["dram"] == 1280
    with pytest.raises(InputError, match=r"line 2.*'1\.280'.*thousands"):
        read(resaved(text, delimiter=";"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a profile"),
        ("a,b\n1,2\n", "not a profile"),
        (b"PK\3\4" + bytes(40), "binary"),
        (gzip.compress(CLEAN.encode())[:-20], "truncated"),
        (HEADER + rows(TIME, (TIME[0], "us", "99.00")), "two different times"),
        (HEADER, "no kernel follows"),
        (HEADER[:30], "truncated"),
        ("==WARNING== No kernels were profiled.\n", "no kernels were profiled"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ERR_NVGPUCTRPERM"),
        ("  k\n    Section: GPU Speed Of Light\n", "line up"),
        (CLEAN.replace("12.50", "twelve"), r"line 2.*'twelve'"),
        (CLEAN.replace("12.50", "-1"), "zero or more"),
        (CLEAN.replace("12.50", "1e999"), "out of range"),
        (CLEAN.replace("12.50", "12,50"), "disagree on the decimal mark"),
        (CLEAN.replace('"us"', '"fortnight"'), "unit 'fortnight'"),
        (HEADER + rows(TIME) + rows(TIME, number=1, cc="9.0", device=1), "--devices"),
    ],
    ids=range(16),
)
def test_errors_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_limit_on_a_line(read, monkeypatch):
    monkeypatch.setattr(source, "MAX_LINE_MB", 1)
    with pytest.raises(InputError, match=r"line 2.*limit"):
        read("a\n" + "x" * 2 * 10**6)


def test_files_with_other_metrics_complete_one_another(read):
    profile = read(HEADER + rows(TIME), HEADER + rows(DRAM, process=8))
    (launch,) = profile.launches
    assert (launch.duration_s, launch.bytes) == (approx(12.5e-6), {"dram": 1234567})


def test_launches_pair_only_where_their_number_and_work_agree(read):
    def run(metric, *instructions):
        tensor = [counts(sm__inst_executed_pipe_tensor=each) for each in instructions]
        return HEADER + "".join(rows(metric, *m, number=n) for n, m in enumerate(tensor))

    assert all(one.bytes for one in read(run(TIME, 100, 6200), run(DRAM, 100, 6200)).launches)
    for other in (run(DRAM, 6200, 100), run(DRAM, 100), run(DRAM, 100, 6200, 100)):
        profile = read(run(TIME, 100, 6200), other)
        assert [launch.bytes for launch in profile.launches] == [{}, {}]
        assert "left out" in profile.notes[0]


def test_files_with_the_same_metrics_follow_one_another(read):
    other_rank = HEADER + rows(TIME, process=8, device=1)
    for profile in (read(HEADER + rows(TIME), other_rank), read(HEADER + rows(TIME) + other_rank)):
        assert len(profile.launches) == 2
        assert "devices 0, 1" in profile.notes[0]


def test_files_of_different_runs(read):
    with pytest.raises(InputError, match="different grids"):
        read(HEADER + rows(TIME), HEADER + rows(DRAM, grid=5))
    with pytest.raises(InputError, match="different kinds"):
        read(CLEAN, "name,flops,bytes,seconds\na,1,1,1\n")


def test_a_part_of_a_sum_is_not_the_sum(read):
    only_fma = counts(smsp__sass_thread_inst_executed_op_ffma_pred_on=5, dram__bytes_read=64)
    (launch,) = read(HEADER + rows(*only_fma)).launches
    assert (launch.flops, launch.bytes) == ({}, {})


_BULK_COPIES = {
    "l1tex__m_xbar2l1tex_read_bytes_mem_global_op_tma_ld": 20000,
    "l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_st": 3000,
    "l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_red": 400,
}


def _shared(size):
    return counts(launch__shared_mem_per_block_static=0, launch__shared_mem_per_block_dynamic=size)


@pytest.mark.parametrize(
    ("cc", "more", "l1_bytes", "is_bound"),
    [
        ("9.0", counts(**_BULK_COPIES), 3200 + 23400, False),
        ("9.0", [], 3200, True),
        ("9.0", _shared(0), 3200, False),
        ("8.0", [], 3200, False),
        ("10.0", _shared(4096), 3200, True),
        ("9.0", [("TMA", "%", "2.50")], 3200, True),
        ("9.0", [("TMA", "%", "0"), *_shared(4096)], 3200, False),
    ],
)
def test_l1_bytes_hold_the_bulk_copies_or_are_a_bound(read, cc, more, l1_bytes, is_bound):
    (launch,) = read(HEADER + rows(*counts(l1tex__t_sectors=100), *more, cc=cc)).launches
    assert (launch.bytes["l1"], launch.l1_lacks_bulk_copies) == (l1_bytes, is_bound)


@pytest.mark.parametrize(
    ("cycles", "accuracy"), [(1000, "exact"), (1020, "lower_limit"), (500, "lower_limit")]
)
def test_one_precisions_count_is_exact_only_if_it_explains_the_busy_cycles(read, cycles, accuracy):
    """An H100 SM does 4096 dense BF16 operations a clock, and ncu gives the sparse peak."""
    operations, busy = (
        "sm__ops_path_tensor_src_bf16_dst_fp32.sum",
        "sm__pipe_tensor_cycles_active.sum",
    )
    metrics = {
        operations: 4096 * 1000,
        f"{operations}.peak_sustained": 132 * 8192,
        busy: 4 * cycles,
        f"{busy}.peak_sustained": 132 * 4,
    }
    assert set(metrics) <= set(with_precisions(ncu_metrics((9, 0)), ["bf16"]))
    text = HEADER + rows(*((name, "", value) for name, value in metrics.items()), cc="9.0")
    assert read(text).launches[0].flops_accuracy == accuracy


def test_shared_memory_that_ncu_rounded(read):
    def size(text):
        static = ("Static Shared Memory Per Block", "Kbyte/block", text)
        dynamic = ("Dynamic Shared Memory Per Block", "byte/block", "0")
        return read(HEADER + rows(static, dynamic)).launches[0].shared_bytes_per_block

    assert (size("32.77"), size("49.15"), size("4.00")) == (32768, 49152, 4000)


def test_nvtx_ranges_may_hold_colons(read):
    heading = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
    cell = (
        '7  ""<default domain>:step:layer:3:none:none:none:none:none:none""  '
        '""CCCL:cub::Reduce:none:none:RGB:0xff00ff00:ASCII:cub::Reduce"" '
    )
    text = CLEAN.replace('"Kernel Name"', f'"{heading}","Kernel Name"')
    launches = read(text.replace('"k(int', f'"{cell}","k(int')).launches
    assert [launch.nvtx_ranges for launch in launches] == [("step:layer:3", "cub::Reduce")] * 3


def test_every_row_of_the_raw_page_is_read_alike(read):
    header = '"ID","Kernel Name","note","dram__bytes.sum"\n"","","","Kbyte"\n'
    text = header + "".join(
        f'"{n}","k<""a"">","{note}","1.5"\n' for n, note in enumerate(["", "", '""', ""])
    )
    assert [(one.name, one.bytes) for one in read(text).launches] == [
        ('k<"a">', {"dram": 1500})
    ] * 4


def test_closed_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(InputError, match="closed"):
        read_profile(["-"])


def test_packed_fp32_on_blackwell(read):
    opcodes = {"fadd": 1, "fmul": 10, "ffma": 100, "fadd2": 1000, "ffma2": 10000}
    metrics = {f"smsp__sass_thread_inst_executed_op_{op}_pred_on": n for op, n in opcodes.items()}
    assert read(HEADER + rows(*counts(**metrics), cc="10.0")).launches[0].flops == {"fp32": 42211}


@pytest.mark.parametrize(
    ("cc", "instructions", "hfma_threads", "flops", "used"),
    [
        ("7.0", 33_554_432_000, 0, {"tensor_fp16": 2 * 20480**3}, True),
        ("8.6", 10, 320, {}, True),
        ("8.0", 10, 320, {}, None),
        ("8.0", 1000, 320, {}, True),
        ("8.0", 0, 320, {}, False),
    ],
)
def test_a_count_of_tensor_instructions(read, cc, instructions, hfma_threads, flops, used):
    metrics = counts(
        sm__inst_executed_pipe_tensor=instructions,
        sm__sass_thread_inst_executed_op_hfma_pred_on=hfma_threads,
    )
    (launch,) = read(HEADER + rows(*metrics, cc=cc)).launches
    assert (launch.flops, launch.used_tensor_cores) == (flops, used)


@pytest.mark.parametrize(("hfma", "used"), [(0, True), (5, None)])
def test_a_slightly_busy_tensor_pipe(read, hfma, used):
    metrics = counts(sm__sass_thread_inst_executed_op_hfma_pred_on=hfma)
    text = HEADER + rows(("Tensor (All)", "%", "4.65"), *metrics, cc="9.0")
    assert read(text).launches[0].used_tensor_cores is used


def test_a_long_file_averages_to_the_same_sums(read):
    noise = random.Random(0)
    text = HEADER + "".join(
        rows(
            ("gpu__time_duration.sum", "ns", noise.randint(1, 9999)),
            ("sm__cycles_elapsed.avg.per_second", "Mhz", noise.randint(900, 1900)),
            ("dram__bytes.sum", "byte", "n/a" if number == 4 else noise.randint(1, 9999)),
            number=number,
            name=f"k{number % 3}" + "x" * 3000,
            grid=1 + number % 2,
        )
        for number in range(1200)
    )
    shown = []
    each, averaged = read(text, progress=shown.append), read(text, average=True)
    assert (len(each.launches), len(averaged.launches)) == (1200, 7)
    assert shown == ["Reading 10 of 11 MB: 0.csv"]
    totals = (sum_by_kernel(profile.launches) for profile in (each, averaged))
    for one, other in zip(*totals, strict=True):
        assert one.launches == other.launches == 400
        assert one.counts.bytes == approx(other.counts.bytes)
        assert one.counts.duration_s == approx(other.counts.duration_s)
        assert one.counts.sm_clock_mhz == approx(other.counts.sm_clock_mhz)


@given(
    st.lists(st.integers(0, 10**14), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
)
def test_numbers_survive_any_locale(cents, marks):
    texts = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    assert NumberReader([texts], usual_mark=None).column(0) == [each / 100 for each in cents]


@pytest.mark.parametrize(
    ("unit", "scale"),
    [
        *[("ns", 1e-9), ("usecond", 1e-6), ("ms", 1e-3), ("second", 1), ("Mhz", 1e6), ("", 1)],
        *[("cycle/nsecond", 1e9), ("Gbyte/s", 1e9), ("Kbyte/cycle", 1e3), ("sector/ns", 1e9)],
    ],
)
def test_units(unit, scale):
    assert unit_scale(unit) == approx(scale)


_SAMPLES = [
    CLEAN,
    '"ID","Kernel Name","CC","dram__bytes.sum"\n"","","","Kbyte"\n"0","k","8.0","1.5"\n',
    'ID,0\nFunction Name,k\nGrid Size,"1, 2, 3"\ngpu__time_duration.sum [us],7.5\n',
    '"Type","Time(%)","Calls","Avg","Name"\n,%,,ms,\n"GPU activities",9.5,3,0.5,"k()"\n',
    '"Start","Duration","Grid X","Device","Name"\nms,us,,,\n1.5,2.5,4,"Tesla K80 (0)","k() [3]"\n',
    "name,flops,bytes,seconds,precision\nk,1e9,2e6,0.5,bf16\n",
]


@pytest.mark.parametrize("sample", _SAMPLES, ids=range(len(_SAMPLES)))
@settings(max_examples=150)
@given(st.data())
def test_damage_gives_launches_or_an_error(tmp_path_factory, sample, data):
    start = data.draw(st.integers(0, len(sample)))
    end = start + data.draw(st.integers(0, 6))
    damaged = sample[:start] + data.draw(st.text('",;\n .0e-a\u00b2', max_size=3)) + sample[end:]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(damaged, encoding="utf-8")
    try:
        assert read_profile([path]).launches
    except InputError as error:
        assert path.name in str(error)


def test_scaled_values_keep_their_point_in_a_comma_locale(read):
    """As ncu 2026.1 writes its raw page under pt_BR."""
    text = (
        '"ID","Kernel Name","dram__bytes.sum","gpu__time_duration.sum","lts__t_sectors.sum"\n'
        '"","","Mbyte","us","sector"\n"0","k","4.231808","628,03","305.351"\n'
    )
    (launch,) = read(text).launches
    assert launch.duration_s == approx(628.03e-6)
    assert launch.bytes == approx({"dram": 4231808, "l2": 32 * 305351})


@pytest.mark.parametrize("row", ["a;8.246e11;1;0,00125", "a;2,5;1;0.125", "a;2.5;1;0,125"])
def test_a_decimal_mark_is_never_taken_for_a_thousands_separator(read, row):
    with pytest.raises(InputError, match=r"line 2.*disagree on the decimal mark"):
        read(f"name;flops;bytes;seconds\n{row}\n")


def test_a_line_break_inside_a_number(read):
    with pytest.raises(InputError, match=r"line 2.*not a number"):
        read('name,flops,bytes,seconds\na,"1\n2",1,1\nb,3,1,1\n')


def test_more_sparse_work_than_the_total_allows_is_unknown(read):
    metrics = counts(sm__ops_path_tensor_src_int8=2, sm__ops_path_tensor_src_int8_sparsity_on=9)
    assert read(HEADER + rows(TIME, *metrics)).launches[0].flops == {}


def test_the_l2_roof_comes_from_percentages_with_enough_digits(read):
    def launch(number, kilobytes, percent):
        share = ("lts__t_sectors.avg.pct_of_peak_sustained_elapsed", "%", percent)
        return rows(TIME, ("lts__t_bytes.sum", "Kbyte", kilobytes), share, number=number)

    idle = launch(1, "3.50", "0.01")
    assert read(HEADER + idle).launches[0].roofs == {}
    launches = read(HEADER + launch(0, "12500.00", "50.00") + idle).launches
    assert [one.roofs["l2"] for one in launches] == approx([2e12, 2e12])
