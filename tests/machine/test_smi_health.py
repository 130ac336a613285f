"""No fault in saved nvidia-smi output is lost on the way in. smi/ is made up."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpufacts
from gpufacts._machine.saved import read_saved

FILES = Path(__file__).with_name("smi")
UUID = "GPU-0000000{}-0000-4000-8000-000000000000".format
ECC = "ecc.errors.uncorrected.volatile"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def lines_to_file(*lines):
        path = tmp_path_factory.getbasetemp() / "saved.txt"
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    return lines_to_file


def faults(path):
    return {(one.rule, one.uuid) for sample in read_saved(path) for one in sample.health.faults}


@pytest.mark.parametrize(
    ("file", "severity", "words"),
    [
        ("ecc-unreadable.q.txt", "fault", "uncorrectable ECC errors cannot be read"),
        ("handle-not-found.txt", "fault", "The GPU at 0000:21:00.0 is lost: NVML: Not Found"),
        ("nvlink-e.txt", "warning", "400 NVLink recovery errors since the last reset, on link 1"),
        ("power-err.txt", "warning", "power draw cannot be read: nvidia-smi prints ERR!"),
        ("q-elided.txt", "fault", "GPU at 0000:21:00.0: a row remap is pending"),
        ("q-remap-section.txt", "fault", "a row remap is pending"),
    ],
)
def test_a_finding_says_what_the_file_says(file, severity, words):
    finding = gpufacts.check(FILES / file).findings[0]
    assert (finding.severity, words in str(finding)) == (severity, True)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("hosts-tables.txt", "more than once with no UUID"),
        ("hosts-timestamp.csv", "more than once with no UUID"),
        ("dcgmi-diag.txt", "does not read: save `nvidia-smi -q -x`.$"),
    ],
)
def test_refusals(file, words):
    with pytest.raises(gpufacts.InputError, match=words):
        read_saved(FILES / file)


def test_a_gpu_that_vanishes_leaves_a_smaller_sample():
    assert [len(one.gpus) for one in read_saved(FILES / "loop-gpu-vanishes.csv")] == [2, 1, 1]
    assert len(gpufacts.load_machines(FILES / "loop-gpu-vanishes.csv")) == 1


def test_a_loop_that_may_be_cut_says_so(save):
    rows = [f"{n}, NVIDIA L4, {UUID(n + 1)}" for n in (0, 1, 0, 1, 0)]
    (problem,) = gpufacts.load_machine(save("index, name, uuid", *rows)).problems
    assert "cut short, or a GPU has vanished" in problem.message


@given(
    st.integers(0, 99),
    st.integers(0, 1),
    st.sampled_from(
        [
            ("105, 0, No", "temperature"),
            ("50, 3, No", "uncorrectable_ecc"),
            ("50, 0, Yes", "row_remap"),
        ]
    ),
    st.sampled_from([list, reversed, lambda rows: sorted(rows, key=lambda row: row[25])]),
)  # fmt: skip
def test_a_fault_in_any_sample_of_a_loop_is_kept(save, sick_sample, sick_gpu, sickness, order):
    cells, rule = sickness
    rows = [
        f"2026/01/01 10:{at // 60:02}:{at % 60:02}.00{gpu}, {gpu}, NVIDIA L4, {UUID(gpu + 1)}, "
        + (cells if (at, gpu) == (sick_sample, sick_gpu) else f"{30 + at % 40}, 0, No")
        for at in range(100)
        for gpu in (0, 1)
    ]
    header = f"timestamp, index, name, uuid, temperature.gpu, {ECC}.total, remapped_rows.pending"
    path = save(header, *order(rows))
    samples = read_saved(path)
    assert faults(path) == {(rule, UUID(sick_gpu + 1))}
    assert len(samples) < 6 and {len(sample.gpus) for sample in samples} == {2}
    assert samples[-1].observed_at == "2026-01-01T10:01:39"


@pytest.mark.parametrize(
    ("columns", "cells", "errors"),
    [
        (["l2_cache"], "2", 2),
        (["l2_cache"], "0", None),
        (["dram", "device_memory", "sram", "l1_cache"], "3, 3, 1, 1", 4),
        (["device_memory", "register_file"], "0, [N/A]", 0),
        (["dram", "sram"], "[Unknown Error], 0", None),
    ],
)
def test_the_ecc_columns_of_single_memories(save, columns, cells, errors):
    header = ", ".join(["name", *(f"{ECC}.{column}" for column in columns)])
    (state,) = gpufacts.load_machine(save(header, f"NVIDIA L4, {cells}")).states
    assert state.uncorrectable_ecc_errors == errors


def test_nvlink_error_counters():
    (state,) = gpufacts.load_machine(FILES / "nvlink-e.txt").states
    assert (state.nvlink_recoveries, state.nvlinks_recovered, state.nvlink_replays) == (
        400,
        (1,),
        0,
    )


def test_runs_that_ask_for_different_sections_are_one_sample(save):
    ecc = (
        "GPU 00000000:21:00.0\n    ECC Errors\n        Volatile\n            DRAM Uncorrectable : 1"
    )
    rows = "GPU 00000000:21:00.0\n    Remapped Rows\n        Pending : Yes"
    assert faults(save(ecc, rows)) == {("uncorrectable_ecc", None), ("row_remap", None)}
    with pytest.raises(gpufacts.InputError, match="no UUID"):
        read_saved(save(ecc, ecc.replace(": 1", ": 0")))


def test_a_fuller_form_does_not_hide_the_fault_in_a_table(save):
    query = "GPU 00000000:21:00.0\n    Temperature\n        GPU Current Temp : 35 C"
    table = (FILES / "power-err.txt").read_text().replace(" 35C", "ERR!")
    assert faults(save(query, table)) == {("failed_queries", None)}


def test_a_run_that_found_no_gpu_is_not_lost_beside_a_listing(save):
    path = save((FILES / "smi-table.txt").read_text(), "No devices were found")
    assert gpufacts.check(path).verdict == "warning"
