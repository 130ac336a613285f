import csv
import json
import pickle

import pytest

import gpufacts


def flat(text):
    return " ".join(text.split())


def test_one_gpu_shows_its_peaks_and_their_derivation(cli):
    output = cli("info", "NVIDIA H100 80GB HBM3").stdout
    assert "BF16 tensor 989.4 1978.9 295 132 SMs x 4096 ops/clock x 1830 MHz" in flat(output)
    assert len(output.splitlines()) <= 24


def test_a_family_is_shown_side_by_side(cli):
    line = next(line for line in cli("info", "H100").stdout.splitlines() if "BF16" in line)
    assert {"989.4", "756.4", "835.3"} <= set(line.split())


def test_a_comparison_has_ratios(cli):
    assert "BF16 tensor 311.9 989.4 3.17x" in flat(cli("info", "A100", "H100 SXM").stdout)


def test_a_name_needs_no_quotes(cli):
    assert cli("info", "rtx", "4090").stdout == cli("info", "rtx 4090").stdout


def test_explain_gives_sources_and_formulas(cli):
    output = flat(cli("info", "A30", "--explain").stdout)
    assert "derived: 2 x 1215 MHz x 3072 bits / 8" in output and "published [1]" in output


@pytest.mark.parametrize(
    "args",
    [
        *(["info", name] for name in ("H100", "Orin", "GB10", "sm_86", "GA102", "GRID T4-4Q")),
        ["info", "H200", "--all"],
        ["info", "H100", "--explain", "--all"],
        ["info", "A100", "H100", "B200", "4090", "T4"],
        ["search"],
    ],
)
def test_output_fits_80_columns(cli, args):
    result = cli(*args)
    assert result.exit_code == 0
    assert 0 < max(map(len, result.stdout.splitlines())) <= 80


def test_json_has_null_for_the_unknown(cli):
    document = json.loads(cli("info", "H100", "H100 SXM", "--json").stdout)
    family, sxm = document["gpus"]
    assert (document["format"], document["problems"]) == (1, [])
    assert (family["compute_capability"], family["peak_tflops"]["bf16"]) == ("9.0", None)
    assert sxm["name"] in [candidate["name"] for candidate in family["candidates"]]
    assert sxm["memory_bandwidth_gbs"] == pytest.approx(3352.3, abs=0.05)


@pytest.mark.parametrize("name", ["Radeon RX 7900", "gone.json", "85", "\x1b[2Jx"])
def test_bad_input_exits_2_and_prints_only_the_error(cli, name):
    result = cli("info", name, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: ") and "\x1b" not in result.stderr


def test_search_filters_and_sorts(cli):
    args = ("search", "--generation", "hopper", "memory>=141", "bf16>800", "--sort", "bf16")
    gpus = json.loads(cli(*args, "--json").stdout)["gpus"]
    assert {gpu["name"] for gpu in gpus[:2]} == {"NVIDIA H200", "NVIDIA GH200 144G HBM3e"}
    assert [gpu["name"] for gpu in gpus[2:]] == ["NVIDIA H200 NVL"]
    rows = list(csv.DictReader(cli(*args, "--csv").stdout.splitlines()))
    assert [row["name"] for row in rows] == [gpu["name"] for gpu in gpus]
    assert (rows[0]["compute_capability"], rows[0]["fp4_tflops"]) == ("9.0", "")


@pytest.mark.parametrize("args", [["speed>3"], ["memory>lots"], ["cc=89"], ["--generation", "x"]])
def test_search_refuses_what_it_cannot_read(cli, args):
    assert cli("search", *args).exit_code == 2


@pytest.mark.parametrize("first", ["10de:2330", "0x2330", "GH100 [H100 SXM5 80GB]"])
def test_a_pci_id_does_not_swallow_the_next_argument(cli, first):
    result = cli("info", first, "Radeon")
    assert (result.exit_code, result.stdout) == (2, "")


def test_a_reason_shared_by_several_peaks_is_given_once(cli):
    assert "FP16 tensor 148.0 296.0 36.8 as above" in flat(cli("info", "H20").stdout)


def test_search_compares_for_equality_to_the_digits_typed(cli):
    lines = cli("search", "bandwidth=1008", "power>0", "--sort", "NAME").stdout.splitlines()
    assert "W" in lines[0].split()
    assert any(line.startswith("GeForce RTX 4090 ") for line in lines)


@pytest.mark.parametrize(
    ("result", "args"),
    [
        (lambda: gpufacts.info("H100"), ["info", "H100"]),
        (lambda: gpufacts.info(["T4", "L4"], explain=True), ["info", "T4", "L4", "--explain"]),
        (lambda: gpufacts.search("ada", sort="fp8"), ["search", "ada", "--sort", "fp8"]),
        (lambda: gpufacts.identify_pci(0x2330), ["pci", "0x2330"]),
        (lambda: gpufacts.list_pci("2330", "22a3"), ["pci", "2330", "22a3"]),
    ],
)
def test_a_result_is_what_its_command_prints(cli, result, args):
    assert f"{result()}\n" == cli(*args).stdout
    assert result().to_dict() == json.loads(cli(*args, "--json").stdout)
    assert len(repr(result())) < 160
    assert str(pickle.loads(pickle.dumps(result()))) == str(result())


def test_a_search_is_still_a_tuple_and_saves_its_csv(cli, tmp_path):
    found = gpufacts.search("l40s")
    assert found == (gpufacts.lookup("L40S"),)
    found.save(tmp_path / "gpus.csv")
    assert (tmp_path / "gpus.csv").read_text() == cli("search", "l40s", "--csv").stdout


def test_search_takes_the_columns_to_show(cli):
    args = ("search", "4090 laptop", "--columns", "chip,Bandwidth", "--columns", "fp8")
    assert "RTX 4090 Laptop GPU AD103 <576 158.8" in flat(cli(*args).stdout)
    (row,) = csv.DictReader(cli(*args, "--csv").stdout.splitlines())
    assert list(row) == ["name", "chip", "memory_bandwidth_gbs", "fp8_tflops", "upper_limits"]
    assert row["upper_limits"] == "memory_bandwidth_gbs"
    assert all(cli("search", "--columns", bad).exit_code == 2 for bad in ("speed", "peak", "rates"))


def test_an_upper_limit_is_marked_and_gets_no_ratio(cli):
    output = flat(cli("info", "4090", "4090 laptop").stdout)
    assert "1008.1 GB/s <576.06 GB/s L2" in output and "marks an upper bound" in output


def test_a_laptops_rated_peak_is_no_upper_bound(cli):
    """An RTX 5070 Ti Laptop GPU was measured at 59.2 TFLOP/s in BF16."""
    output = flat(cli("info", "RTX 5070 Ti Laptop").stdout)
    assert "BF16 tensor 52.3" in output and "can be far from the rated one" in output
    for gpu in gpufacts.search(segment="laptop"):
        assert "peak_tflops" not in gpu.upper_limits
        assert gpu.has_nominal_clock == bool(gpu.sm_clock_mhz)


def test_info_writes_files_but_never_over_its_input(cli, tmp_path):
    text, data = tmp_path / "l4.txt", tmp_path / "l4.json"
    assert cli("info", "L4", "-o", text, "-o", data).stdout == text.read_text()
    assert json.loads(data.read_text())["gpus"][0]["sm_count"] == 58
    assert "is an input" in flat(cli("info", data, "-o", data).stderr)
    assert cli("info", "L4", "-o", tmp_path / "l4.png").exit_code == 2


@pytest.mark.parametrize(
    ("name", "words"), [("L4", "A real device has confirmed"), ("Tesla K8", "Neither a real")]
)
def test_explain_says_who_confirmed_the_row(cli, name, words):
    assert words in flat(cli("info", name, "--explain").stdout)
