"""The files that `gpufacts search -o` writes for projects that take no dependency."""

import ast
import csv
import json
import runpy
import shlex
from types import SimpleNamespace

import pytest
from support.facts import facts

import gpufacts
from gpufacts._catalog.driver_names import driver_names
from gpufacts._core.peaks import PRECISIONS

RTX_3080 = "NVIDIA GeForce RTX 3080"


def load(path):
    return SimpleNamespace(**runpy.run_path(str(path)))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("vendored") / "gpu_peaks.py"
    gpufacts.search().save(path)
    return path


def test_it_equals_the_library_on_every_driver_name(path):
    module = load(path)
    names = {name for gpu in gpufacts.search() for name in driver_names(gpu)}
    # NVIDIA's own list. "GeForce GPU" names no product, and a vGPU's peak is only an upper bound.
    listed = {row["name"] for row in facts("driver_names")} - {"NVIDIA GeForce GPU"}
    names |= {name for name in listed if not gpufacts.lookup(name).vgpu_profile}
    assert len(names) > 400
    for name in names:
        for count in {None, *(gpu.sm_count for gpu in gpufacts.lookup(name).members)}:
            gpu = gpufacts.lookup(name, sm_count=count)
            ours = [gpufacts.peak_tflops(gpu, precision, default=None) for precision in PRECISIONS]
            theirs = [module.peak_tflops(name, precision, count) for precision in PRECISIONS]
            ours.append(gpu.memory_bandwidth_gbs)
            theirs.append(module.memory_bandwidth_gbs(name, count))
            assert theirs == [x and pytest.approx(x, rel=1e-9) for x in ours], (name, count)


def test_it_matches_exactly_or_gives_none(path):
    peak = load(path).peak_tflops
    assert peak("NVIDIA H100 80GB HBM3", "torch.bfloat16") == pytest.approx(989.4, abs=0.05)
    assert peak(RTX_3080, "bf16", 70) == pytest.approx(61.3, abs=0.05)
    assert peak("NVIDIA GeForce RTX 2080 SUPER", "fp32", 48) == pytest.approx(11.15, abs=0.005)
    for arguments in [
        (RTX_3080, "bf16"),
        (RTX_3080, "bf16", 0),
        ("NVIDIA L4 ", "bf16"),
        ("NVIDIA L4", "bf17"),
        ("Tesla T4", "bf16"),
        ("NVIDIA A100-SXM4-40GB", "bf16", 14),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bf16", 14),
    ]:
        assert peak(*arguments) is None, arguments


def test_it_is_small_and_imports_nothing(path):
    nodes = ast.walk(ast.parse(path.read_text(), feature_version=(3, 8)))
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    assert path.stat().st_size < 50_000


def test_a_condition_cannot_make_a_shared_name_mean_one_product(cli, tmp_path):
    cli("search", "3080", "memory=12", "-o", tmp_path / "gpu_peaks.py")
    peak = load(tmp_path / "gpu_peaks.py").peak_tflops
    assert peak(RTX_3080, "bf16") is peak("NVIDIA L4", "bf16") is None
    assert peak(RTX_3080, "bf16", 68) == pytest.approx(59.5, abs=0.05)


def test_the_header_renews_the_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ("--min-memory", 48, "--generation", "Ada Lovelace", "--sort", "bf16", "--limit", 2)
    assert cli("search", "cc>=8", *options, "-o", "first.py").stdout == ""
    text = (tmp_path / "first.py").read_text()
    assert gpufacts.__version__ in text.splitlines()[0]
    cli(*shlex.split(text.splitlines()[2])[2:])
    assert (tmp_path / "gpu_peaks.py").read_text() == text


def test_names_and_conditions_stay_text(cli_process, tmp_path):
    name = 'X9 "]}\nraise SystemExit #\\ {rows} \U0001f600'
    (tmp_path / "own.toml").write_text(
        f'[[gpu]]\nname = "X9"\ndriver_names = [{json.dumps(name, ensure_ascii=False)}]\n'
        'compute_capability = "8.0"\nsm_count = 10\nsm_clock_mhz = 1000\n',
        encoding="utf-8",
    )
    env = {"GPUFACTS_CATALOG": str(tmp_path / "own.toml")}
    done = cli_process("search", "sms\n=\r10", "-o", tmp_path / "gpu_peaks.py", env=env)
    assert done.returncode == 0, done.stderr
    assert load(tmp_path / "gpu_peaks.py").peak_tflops(name, "fp32") == 10 * 128 * 1000e-6


def test_json_and_csv_have_the_drivers_names(cli, tmp_path):
    cli("search", "3080", "memory=12", "-o", tmp_path / "a.json", "-o", tmp_path / "a.csv")
    entries = json.loads((tmp_path / "a.json").read_text())["gpus"]
    assert {e["driver_names"][0]: e["shares_driver_name"] for e in entries} == {
        f"{RTX_3080} Ti": False,
        RTX_3080: True,
    }
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (RTX_3080, "true") in [(row["driver_names"], row["shares_driver_name"]) for row in rows]


@pytest.mark.parametrize("arguments", [("sms>9999", "-o", "a.py"), ("-o", "a.png")])
def test_nothing_is_written_for_no_product_or_an_unknown_ending(cli, tmp_path, arguments):
    assert cli("search", *arguments[:-1], tmp_path / arguments[-1]).exit_code == 2
    assert not list(tmp_path.iterdir())
