"""Build logs. The two .txt files are what nvcc 13.0 printed for kernels.cu."""

import json
import shutil
import subprocess
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import toolchain

from gpufacts import InputError
from gpufacts._occupancy.api import launch_advice, occupancy
from gpufacts._occupancy.build_log import log_occupancy
from gpufacts._occupancy.ptxas import parse_build_log

HERE = Path(__file__).parent
TWO_TARGETS, LINKED = HERE / "two_targets.txt", HERE / "linked.txt"
TEXT = TWO_TARGETS.read_text()
TILE = "_Z4tileILi4096EEvPf"


def test_every_kernel_of_every_target():
    kernels = {(k.name, k.target): k for k in parse_build_log(TEXT, "log").kernels}
    names = ("hungry", "exchange", "fill", TILE)
    assert set(kernels) == {(name, target) for name in names for target in ("sm_80", "sm_90a")}
    assert kernels[TILE, "sm_90a"].static_shared_bytes == 4096 * 4
    assert kernels["exchange", "sm_80"].barriers == 6
    assert kernels["hungry", "sm_80"].registers == 80
    assert kernels["hungry", "sm_80"].spill_store_bytes > 0
    assert kernels["fill", "sm_80"].spill_store_bytes == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("prefix", ["", "1>  ", "2026-01-05T10:00:00.1Z \x1b[1m"])
def test_logs_as_build_tools_save_them(tmp_path, encoding, prefix):
    lines = ["[ 50%] Building CUDA object", *TEXT.splitlines() * 2]
    path = tmp_path / "build.log"
    path.write_bytes("".join(f"{prefix}{line}\r\n" for line in lines).encode(encoding))
    assert log_occupancy(path) == log_occupancy(TWO_TARGETS)


def test_an_older_ptxas_names_no_barriers():
    line = "ptxas info    : Used 40 registers, 8192 bytes smem, 380 bytes cmem[0]"
    (kernel,) = parse_build_log(line, "log").kernels
    assert (kernel.registers, kernel.static_shared_bytes, kernel.barriers) == (40, 8192, None)


def test_shared_memory_given_as_a_sum():
    (kernel,) = parse_build_log("Used 17 registers, 1024+0 bytes smem", "log").kernels
    assert kernel.static_shared_bytes == 1024


def test_a_target_that_is_not_modelled_spares_the_others(tmp_path):
    path = tmp_path / "build.log"
    path.write_text(TEXT.replace("sm_80", "sm_20"))
    found = log_occupancy(path)
    assert {entry.compiled.target for entry in found.kernels} == {"sm_90a"}
    assert [note.partition(".")[0] for note in found.notes] == ["Left out sm_20"]
    with pytest.raises(InputError, match=r"compute capability 3\.0 and later"):
        log_occupancy(path, "sm_20")


def test_the_linkers_figures_replace_the_compilers():
    (entry,) = log_occupancy(LINKED, kernel="tile").kernels
    # nvlink prints 54 registers where ptxas printed 24, and counts the reserve for sm_90.
    assert (entry.compiled.target, entry.compiled.registers) == ("sm_90", 54)
    assert entry.occupancy.kernel.shared_bytes == 4096 * 4


def test_lines_mixed_by_a_parallel_build_are_not_paired():
    mixed = (
        "Compiling entry function 'a' for 'sm_80'\nCompiling entry function 'b' for 'sm_80'\n"
        "Used 10 registers\nUsed 200 registers\n"
    )
    log = parse_build_log(mixed + TEXT, "log")
    assert log.kernels == parse_build_log(TEXT, "log").kernels
    assert "Left out 2" in log.notes[0]


@given(st.lists(st.sampled_from((TEXT + LINKED.read_text()).splitlines()) | st.text(), max_size=30))
def test_any_jumble_is_read_or_refused(lines):
    text = "\n".join(lines)
    with suppress(InputError):
        for kernel in parse_build_log(text, "log").kernels:
            assert f"sed {kernel.registers} registers" in text


@pytest.mark.parametrize(("gpu", "target"), [("RTX 4090", "sm_80"), ("H100", "sm_90a")])
def test_a_gpu_chooses_the_build_that_it_would_load(gpu, target):
    assert [e.compiled.target for e in log_occupancy(TWO_TARGETS, gpu).kernels] == [target] * 4


def test_figures_for_another_architecture_are_not_borrowed():
    with pytest.raises(InputError, match="-arch=sm_120"):
        log_occupancy(TWO_TARGETS, "RTX 5090")


def test_the_command_reads_a_pipe_and_adds_dynamic_memory(cli):
    result = cli("occupancy", "H100", "--ptxas", "-", "-t", 64, "-s", "1K", "--json", stdin=TEXT)
    kernels = {kernel["symbol"]: kernel for kernel in json.loads(result.stdout)["kernels"]}
    assert kernels[TILE]["blocks_per_sm"] == 228 // (16 + 1 + 1)
    assert kernels["exchange"]["blocks_per_sm"] == 64 // 6


def test_the_table_and_its_exit_status(cli, need):
    need(shutil.which("c++filt"), "c++filt")
    result = cli("occupancy", TWO_TARGETS, "-t", 256)
    assert result.exit_code == 0
    assert "tile<4096> " in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert cli("occupancy", TWO_TARGETS, "-t", 1024).exit_code == 1


def test_a_log_with_no_figures(cli):
    result = cli("occupancy", "--ptxas", "-", stdin="make: Nothing to be done")
    assert result.exit_code == 2
    assert "--resource-usage" in result.stderr


def test_register_budgets_equal_what_ptxas_allows(need, tmp_path):
    nvcc = need(toolchain.tool("nvcc"), "nvcc")
    bounds = [(256, 3), (96, 5), (1024, 1), (160, 7), (32, 1)]
    source = (HERE / "kernels.cu").read_text().partition("#endif")[2]
    (tmp_path / "bounds.cu").write_text(
        "".join(
            source.replace("BOUNDS hungry", f"__launch_bounds__({threads}, {n}) k_{threads}_{n}")
            for threads, n in bounds
        )
    )
    command = [nvcc, "-cubin", "--resource-usage", "-arch=sm_86", "bounds.cu"]
    reply = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    used = {kernel.name: kernel.registers for kernel in parse_build_log(reply.stderr, "").kernels}
    for threads, blocks in bounds:
        result = occupancy("sm_86", threads=threads, registers=32)
        budget = launch_advice(result, target_blocks=blocks).budget
        assert budget.registers == used[f"k_{threads}_{blocks}"]


def figures(text):
    """What occupancy depends on, for each kernel; nothing where the text is refused."""
    with suppress(InputError):
        kernels = parse_build_log(text, "log").kernels
        return {(k.name, k.target, k.registers, k.static_shared_bytes, k.barriers) for k in kernels}
    return set()


@pytest.mark.parametrize("name", ["ptxas-whole.log", "ptxas-wrapped.log"])
def test_a_wrapped_line_keeps_its_shared_memory(name):
    (row,) = log_occupancy(HERE / name, "sm_80", threads=256, kernel="tile").kernels
    assert row.occupancy.occupancy == 0.375


@pytest.mark.parametrize("width", range(20, 130, 7))
@pytest.mark.parametrize("text", [TEXT, LINKED.read_text()], ids=["ptxas", "nvlink"])
def test_any_wrapping_gives_the_same_figures(text, width):
    lines = text.splitlines()
    at_words = [part for line in lines for part in textwrap.wrap(line, width)]
    anywhere = [
        line[start : start + width] for line in lines for start in range(0, len(line), width)
    ]
    assert figures("\n".join(at_words)) == figures("\n".join(anywhere)) == figures(text)
    assert figures("".join(f"12:00:01 {line}\n" for line in at_words)) <= figures(text)


def test_a_cut_lost_or_repeated_line_never_gives_another_figure():
    lines = TEXT[: TEXT.index("'sm_90a'")].splitlines()[:-1]
    whole = figures(TEXT) | {("(unnamed)", "sm_80", 80, 0, 0)}
    for at, line in enumerate(lines):
        for changed in ([line, line], *([line[:end]] for end in range(len(line)))):
            assert figures("\n".join([*lines[:at], *changed, *lines[at + 1 :]])) <= whole, changed


def test_a_log_that_stops_anywhere_gives_a_right_figure_or_a_bound():
    whole = {(k.name, k.target): k for k in parse_build_log(TEXT, "log").kernels}
    for end in range(len(TEXT)):
        with suppress(InputError):
            for kernel in parse_build_log(TEXT[:end], "log").kernels:
                true = whole[kernel.name, kernel.target]
                assert kernel == true or (kernel.may_be_cut and kernel.registers == true.registers)


def only_kernel(cli, *args, stdin=None):
    (kernel,) = json.loads(cli("occupancy", *args, "--json", stdin=stdin).stdout)["kernels"]
    return kernel


def test_a_line_cut_after_its_barrier_count_gives_an_upper_bound(cli):
    line = "ptxas info    : Used 30 registers, used 1 barriers"
    cut, whole = (
        only_kernel(cli, "H100", "--ptxas", "-", "-t", 256, stdin=line + end) for end in ("", "\n")
    )
    assert (cut["blocks_per_sm"], cut["shared_bytes"], whole["blocks_per_sm"]) == (None, None, 8)
    assert cut["at_most"]["blocks_per_sm"] == 8


def test_with_no_barrier_count_the_result_is_a_bound_where_barriers_could_limit_it(cli):
    dump = ("--ptxas", HERE / "cuobjdump-16-barriers.txt")
    bound = only_kernel(cli, *dump, "-t", 64, "--grid", 1000)
    assert (bound["occupancy"], bound["barriers"], bound["waves"]) == (None, None, None)
    assert bound["at_most"] == {"blocks_per_sm": 32, "warps_per_sm": 64, "occupancy": 1}
    assert "At most 32 blocks" in cli("occupancy", *dump, "-t", 64).stdout
    # Hopper's 64 barriers always allow 4 blocks.
    assert only_kernel(cli, *dump, "-t", 512)["occupancy"] == 1
    told = only_kernel(cli, *dump, "-t", 64, "--barriers", 16)
    logged = only_kernel(cli, "--ptxas", HERE / "ptxas-16-barriers.log", "-t", 64)
    assert told["occupancy"] == logged["occupancy"] == 0.125


def test_a_table_marks_its_bounds_and_ampere_has_none(cli):
    ampere, hopper = cli("occupancy", "-", "-t", 64, stdin=DUMP).stdout.split("sm_90", 1)
    assert ("<100%" in ampere, "<100%" in hopper, "--barriers" in hopper) == (False, True, True)


def test_the_target_of_ptx_does_not_hide_the_figures_before_it(cli):
    kernel = only_kernel(cli, "V100", "-t", 256, "--ptxas", HERE / "res-usage-elf-first.txt")
    assert (kernel["registers"], kernel["blocks_per_sm"]) == (72, 3)


def test_a_tail_keeps_its_first_kernel_only_if_its_target_shows():
    path = HERE / "ptxas-tail-unnamed.txt"
    first, _ = log_occupancy(path, threads=384).kernels
    assert (first.name, first.compiled.registers) == ("(unnamed)", 168)
    assert (first.compiled.target, first.occupancy.blocks_per_sm) == ("sm_90a", 1)
    log = parse_build_log(path.read_text().replace("smem", "smem\nptxas info : 0 bytes gmem"), "")
    assert [kernel.registers for kernel in log.kernels] == [10]
    assert "Left out 1" in log.notes[0]


def test_cuobjdumps_listing_gives_what_ptxas_gave(need, tmp_path):
    nvcc, cuobjdump = (need(toolchain.tool(name), name) for name in ("nvcc", "cuobjdump"))
    flags = toolchain.gencode("sm_75", "sm_90a", "sm_120")
    command = [nvcc, "-c", "--resource-usage", *flags, HERE / "kernels.cu", "-o", tmp_path / "k.o"]
    (tmp_path / "ptxas.log").write_bytes(subprocess.run(command, capture_output=True).stderr)
    (tmp_path / "dump.log").write_text(toolchain.run(cuobjdump, "-res-usage", tmp_path / "k.o"))
    compiled, dumped = (
        {(row.name, row.compiled.target, *row.occupancy.kernel[:4]) for row in table.kernels}
        for table in (log_occupancy(tmp_path / f, threads=64) for f in ("ptxas.log", "dump.log"))
    )
    assert len(compiled) == 12
    assert dumped == compiled


def test_a_plot_never_replaces_the_log(cli, tmp_path):
    log = tmp_path / "build.svg"
    log.write_text(TEXT)
    result = cli("occupancy", "H100", "--ptxas", log, "-k", "fill", "-o", log)
    assert (result.exit_code, log.read_text()) == (2, TEXT)


DUMP = """
Fatbin elf code:
================
arch = sm_80
code version = [1,7]

Resource usage:
 Function void ops::scale<MyFunction, 4>(float*, MyFunction const&):
  REG:72 STACK:0 SHARED:4096 LOCAL:0 CONSTANT[2]:8 CONSTANT[0]:364 TEXTURE:0 SURFACE:0 SAMPLER:0
 Function helper(float):
  REG:0 STACK:0 SHARED:0 LOCAL:0 TEXTURE:0 SURFACE:0 SAMPLER:0

Fatbin elf code:
================
arch = sm_90a
code version = [1,7]

Resource usage:
 Function fill:
  REG:10 STACK:0 SHARED:0 LOCAL:0 CONSTANT[0]:540 TEXTURE:0 SURFACE:0 SAMPLER:0
"""
IN_DUMP = {
    ("void ops::scale<MyFunction, 4>(float*, MyFunction const&)", "sm_80", 72, 4096, None),
    ("fill", "sm_90a", 10, 0, None),
}


@pytest.mark.parametrize("prefix", ["", "2026-01-05T10:00:00.1Z ", "#12 3.456 ", "1>", "> "])
def test_a_dump_that_is_demangled_and_prefixed(prefix):
    text = "".join(f"{prefix}{line}\r\n" for line in DUMP.splitlines())
    assert (figures(text), parse_build_log(text, "log").notes) == (IN_DUMP, ())


def test_a_dump_that_lost_or_cut_a_line_never_gives_another_figure():
    lines = DUMP.splitlines()
    for at, line in enumerate(lines):
        for end in range(len(line)) if "REG" in line else [0]:
            assert figures("\n".join([*lines[:at], line[:end], *lines[at + 1 :]])) <= IN_DUMP
    tail = parse_build_log(DUMP.partition("Resource usage:")[2], "log")
    assert [kernel.name for kernel in tail.kernels] == ["fill"]
    assert "Left out 1" in tail.notes[0]


def test_a_file_named_after_shared_memory_is_no_cut_line():
    text = TEXT.replace("ptxas info    : Compiling", "nvcc -c gemm_smem.cu\nptxas info : Compiling")
    assert figures(text) == figures(TEXT)


def test_a_snapshot_is_not_taken_for_a_log(cli):
    snapshot = HERE.parents[1] / "examples" / "fleet" / "example1.json"
    assert cli("occupancy", snapshot, "-s", "300K").exit_code == 1
