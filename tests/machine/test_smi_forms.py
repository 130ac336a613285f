"""nvidia-smi's short forms, and files with several samples or hosts. smi/ is made up."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gpufacts

FILES = Path(__file__).with_name("smi")
RECORDED = Path(__file__).parents[1] / "recordings" / "h100"
TABLE = (FILES / "smi-table.txt").read_text()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def from_text(text):
        path = tmp_path_factory.getbasetemp() / "saved.txt"
        path.write_text(text)
        return gpufacts.load_machines(path)

    return from_text


@pytest.mark.parametrize(
    ("name", "mib", "problems"),
    [
        ("smi-loop.csv", [81559], []),
        ("smi-gib.csv", [80 * 1024], []),
        ("smi-inforom.csv", [23034], ["corrupt_inforom"]),
        ("smi-L.txt", [None, None], []),
        ("smi-table.txt", [23034], []),
        ("smi-env-log.txt", [23034, None], []),
    ],
)
def test_what_people_paste(name, mib, problems):
    machine = gpufacts.load_machine(FILES / name)
    assert [gpu.memory_bytes and gpu.memory_bytes >> 20 for gpu in machine.gpus] == mib
    assert [problem.kind for problem in machine.problems] == problems
    assert all(gpu.product for gpu in machine.gpus)


def test_a_host_column_or_a_label_gives_several_machines(load):
    machines = gpufacts.load_machines(FILES / "smi-hosts.csv")
    assert [(one.hostname, one.driver_version[:3], len(one.gpus)) for one in machines] == [
        ("n1", "535", 1), ("n2", "580", 1), ("n3", "580", 1),
    ]  # fmt: skip
    with pytest.raises(gpufacts.InputError, match="holds 3 machines"):
        gpufacts.load_machine(FILES / "smi-hosts.csv")
    pdsh = "a: index, name\nb: No devices were found\na: 0, NVIDIA L4\na: 1, NVIDIA L4\n"
    assert [(one.hostname, len(one.gpus)) for one in load(pdsh)] == [("a", 2), ("b", 0)]


def rows(header, *lines):
    return "".join(f"{line}\n" for line in (header, *lines))


def timed(*seconds):
    return rows("timestamp, name", *(f"2026/01/01 10:00:{s:06.3f}, NVIDIA L4" for s in seconds))


UUID = "GPU-0000000{}-0000-4000-8000-000000000000".format


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        (timed(1, 1.004, 1.007), 3),
        (rows("index, name, uuid", *[f"{n}, NVIDIA L4, {UUID(n + 1)}" for n in (0, 1, 0, 1)]), 2),
        (rows("name, memory.total [MiB], power.limit [W]", *["NVIDIA L4, 23034 MiB, 72 W"] * 4), 4),
        ("NVIDIA L4, 23034 MiB\n" * 4, 4),
        ("0, NVIDIA L4, 9 %\n1, NVIDIA L4, 8 %\n", 2),
        (rows("name, utilization.gpu [%]", "NVIDIA L4, 9 %", "Tesla T4, 8 %"), 2),
        (rows("name, count, temperature.gpu", "NVIDIA L4, 2, 40", "NVIDIA L4, 2, 41"), 2),
    ],
    ids=["one sample", "by UUID", "fixed columns",
         "fixed cells", "an index", "two names", "a count"],
)  # fmt: skip
def test_samples_are_not_gpus(load, text, gpus):
    assert [len(machine.gpus) for machine in load(text)] == [gpus]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (timed(1, 2, 3), "different GPUs or repeated samples"),
        (
            rows("name, utilization.gpu [%]", *["NVIDIA L4, 9 %"] * 2),
            "different GPUs or repeated samples",
        ),
        (
            rows("name, temperature.gpu.tlimit", *["NVIDIA L4, 50"] * 3),
            "different GPUs or repeated samples",
        ),
        (rows("name", "NVIDIA L4") * 2, "different GPUs or repeated samples"),
        (
            rows("index, name", "0, NVIDIA L4", "0, NVIDIA L4"),
            "samples of one machine or several",
        ),
        (
            rows("index, name, uuid", f"0, NVIDIA L4, {UUID(1)}", f"0, NVIDIA L4, {UUID(2)}"),
            "several",
        ),
        (rows("name, driver_version", "NVIDIA L4, 535.104.05", "NVIDIA L4, 580.65.06"), "several"),
        ("n1, NVIDIA L4\nn2, NVIDIA L4\n", "no header"),
        ("0, NVIDIA L4, 9 %\n0, NVIDIA L4, 8 %\n", "different GPUs or repeated samples"),
        ("NVIDIA L4, 0 %, 0 MiB\n" * 5, "different GPUs or repeated samples"),
        (timed(1, 1.05, 1.1), "different GPUs or repeated samples"),
        (rows("name, memory.total [GB]", "NVIDIA L4, 24"), "not a valid memory.total"),
        ("<nvidia_smi_log>" + "<gpu></gpu>" * 10_000 + "</nvidia_smi_log>", "the limit"),
    ],
    ids=range(13),
)
def test_two_readings_are_refused(load, text, words):
    with pytest.raises(gpufacts.InputError, match=words):
        load(text)


@pytest.mark.parametrize(
    ("memory", "power"),
    [("22.494 GiB", "72.500 W"), ("23,034 MiB", "72,5 W"), ("23.034,00", "72.50")],
)
def test_marks_in_numbers(load, memory, power):
    (machine,) = load(rows("name;memory.total;power.limit", f"NVIDIA L4;{memory};{power}"))
    (gpu,) = machine.gpus
    assert (round(gpu.memory_bytes / 2**20), gpu.attributes["power_limit_w"]) == (23034, 72.5)


def test_only_a_name_that_is_cut_short_is_partial(load):
    cut = TABLE.replace("NVIDIA L4                  ", "NVIDIA GeForce RTX 4070 ...")
    (machine,) = load(cut.replace("23034", "12282"))
    assert [problem.kind for problem in machine.problems] == ["partial_output"]
    assert (str(machine.gpus[0].compute_capability), machine.gpus[0].sm_count) == ("8.9", None)
    (machine,) = load(f"GPU 0: NVIDIA GeForce RTX 4070 Ti (UUID: {UUID(1)})\n{cut}")
    assert (machine.problems, machine.gpus[0].sm_count) == ((), 60)


@pytest.mark.parametrize("after", ["+ nvcc --version", "--- disks ---", "$ ps | grep python"])
def test_whatever_follows_a_pasted_table_is_passed_over(load, after):
    assert load(f"{TABLE}{after}\n".replace("  ", " \xa0")) == load(TABLE)


@pytest.mark.parametrize(
    ("state", "verdict"),
    [("ERR!  ERR! ERR!    ERR! / ERR!", "fault"), ("ERR!  38C P5 49W / 450W", "warning")],
)
def test_err_in_the_table_is_never_healthy(load, state, verdict):
    text = TABLE.replace(" N/A   30C    P8             12W /   72W ", state)
    assert load(text)[0].health.verdict == verdict
    assert load(text.replace("NVIDIA L4", "ERR!"))[0].health.verdict == verdict


def test_real_short_forms(third_party):
    (gpu,) = gpufacts.load_machine(third_party("health/h200.table.txt")).gpus
    assert (gpu.product, gpu.memory_bytes >> 20) == ("NVIDIA H200", 143771)
    gpus = gpufacts.load_machine(third_party("health/h200-mig.L.txt")).gpus
    assert [gpu.mig_profile for gpu in gpus] == [
        None, "1c.3g.71gb", "2c.3g.71gb", "2g.35gb", "1g.18gb", "1g.18gb",
    ]  # fmt: skip


GOOD = [
    *((FILES / name).read_text() for name in ("smi-env-log.txt", "smi-table.txt", "smi-L.txt")),
    *((FILES / name).read_text() for name in ("smi-loop.csv", "smi-hosts.csv")),
    *((RECORDED / f"nvidia-smi.{ending}").read_text() for ending in ("txt", "xml", "csv")),
]


def figures(machine, gpu):
    state = next(one for one in machine.states if one.gpu_index == gpu.attributes["nvml_index"])
    fields = {"name": gpu.name, "memory": gpu.memory_bytes, "free": gpu.memory_free_bytes}
    readings = {key: value for key, value in vars(state).items() if isinstance(value, int)}
    readings.pop("known_clock_reasons", None)
    return {key: value for key, value in (fields | gpu.attributes | readings).items() if value}


@settings(max_examples=400)
@given(st.data(), st.sampled_from(GOOD), st.sampled_from(["wrap", "end", "repeat"]))
def test_a_damaged_line_gives_the_same_figures_or_fewer_or_a_refusal(load, data, text, damage):
    good = {machine.hostname: machine for machine in load(text)}
    lines = text.splitlines(keepends=True)
    at = data.draw(st.integers(0, len(lines) - 1))
    column = data.draw(st.integers(10, max(len(lines[at]) - 2, 10)))
    # With no other row to compare, a cut in the last number looks like nounits.
    assume(damage != "end" or at > 1)
    head, tail = lines[at][:column], lines[at][column:]
    changed = {
        "wrap": [*lines[:at], f"{head}\n{tail}", *lines[at + 1 :]],
        "end": [*lines[:at], head],
        "repeat": [*lines[: at + 1], *lines[at:]],
    }[damage]
    with suppress(gpufacts.InputError):
        for machine in load("".join(changed)):
            original = good[machine.hostname]
            assert machine.findings == ()
            assert len(machine.gpus) == len(original.gpus) or damage == "end"
            for gpu, before in zip(machine.gpus, original.gpus, strict=False):
                assert figures(machine, gpu).items() <= figures(original, before).items()
