"""PyTorch's builds by name."""

import csv
import json
from pathlib import Path

import pytest
from support.standin import H100, standin_env

from gpufacts import InputError, compat, device_code
from gpufacts._compat.torch_builds import torch_builds
from gpufacts._targets.toolkits import toolkits_named

FLEET = Path(__file__).parents[2] / "examples" / "fleet"
# These are the targets of the commonest module in two libraries of each wheel on PyPI.
WHEELS = list(csv.DictReader(Path(__file__).with_name("torch_wheels.csv").read_text().splitlines()))
GPUS = "37 52 61 70 75 80 89 90 100 103 110 120 121"


@pytest.mark.parametrize("wheel", WHEELS, ids=lambda row: f"{row['version']}-{row['platform']}")
def test_the_table_gives_the_verdicts_of_the_real_wheel(wheel):
    builds = device_code(f"torch=={wheel['version']}").builds
    (build,) = (build for build in builds if wheel["platform"] in build.pypi_platforms)
    assert str(build.cuda) == wheel["cuda"]
    libraries = filter(None, (wheel["libtorch_cuda"], wheel["libtorch_cuda_linalg"]))
    by_library = [compat(targets, GPUS, cuda=wheel["cuda"]).verdicts for targets in libraries]
    real = [all(verdict.runs for verdict in each) for each in zip(*by_library, strict=True)]
    by_name = compat(str(build), GPUS, platform=wheel["platform"]).verdicts
    # The libraries do not show the operators that NVRTC compiles.
    assert [verdict.runs or verdict.cause == "old_nvrtc" for verdict in by_name] == real


def test_each_build_has_only_targets_that_its_toolkit_has():
    for build in torch_builds():
        (toolkit,) = toolkits_named(build.cuda)
        images = {image for file in build.files for image in file.distinct_images}
        assert {image.target for image in images if image.loadable} <= toolkit.targets, build


@pytest.mark.parametrize(
    ("build", "gpu", "driver", "outcome"),
    [
        ("2.7.1+cu128", "RTX 5090", None, "native"),
        ("2.7.1+cu126", "RTX 5090", None, "none"),
        ("2.7.1+cu128", "RTX 5090", "550", "none"),
        ("2.7.1+cu128", "V100", None, "none"),
        ("2.8.0+cu128", "V100", None, "native"),
        ("2.11.0+cu128", "V100", None, "none"),
        ("2.14.1+cu130", "H100", "550.163.01", "none"),
        ("2.14.1+cu126", "H100", "535", "native"),
        ("2.14.1+cu126", "GTX 1080", "590", "none"),
        ("2.7.1+cu126", "GH200", None, "none"),
        ("2.7.1+cu128", "GH200", None, "native"),
        ("2.0.1+cu117", "H100", None, "none"),
        ("2.0.1+cu117", "RTX 4090", None, "native"),
        ("2.9.1+cu128", "B300", None, "partial"),
        ("2.9.1+cu128", "GB10", None, "partial"),
        # The table lacks these builds, so only their toolkits can settle anything.
        ("1.12.0+cu102", "RTX 3090", None, "none"),
        ("1.12.0+cu102", "V100", None, "unknown"),
        ("1.13.1+cu117", "RTX 4090", None, "unknown"),
        ("1.13.1+cu117", "V100", "440", "none"),
        ("2.17.0.dev20270101+cu132", "V100", None, "none"),
        ("2.17.0.dev20270101+cu132", "H100", None, "unknown"),
    ],
)
def test_one_build(build, gpu, driver, outcome):
    (verdict,) = compat(f"torch=={build}", gpu, driver=driver).verdicts
    assert verdict.outcome == outcome


def test_a_failing_build_names_one_that_runs(cli):
    result = cli("compat", "torch==2.7.1+cu126", "--gpu", "RTX 5090")
    assert result.exit_code == 1
    assert "pip install torch==2.7.1+cu128 --index-url" in result.stdout


def test_a_version_lists_its_variants_even_with_no_gpu(cli_process, tmp_path):
    result = cli_process("compat", "torch==2.5.1", "--json", env=standin_env(tmp_path))
    variants = [build["cuda"] for build in json.loads(result.stdout)["builds"]]
    assert (result.returncode, variants) == (0, ["11.8", "12.1", "12.4"])


@pytest.mark.parametrize(
    ("gpu", "options", "build"),
    [
        ("10de:1b80", {}, "2.14.1+cu126"),
        ("Tesla K80", {}, "2.7.1+cu118"),
        ("A100", {"driver": "470.82"}, "2.7.1+cu118"),
        ("RTX 5090", {"driver": "570.86"}, "2.13.0+cu129"),
        (["V100", "B200"], {}, "2.10.0+cu128"),
        (["GTX 1080", "RTX 5090"], {"platform": "windows"}, "2.8.0+cu128"),
    ],
)
def test_the_newest_build_that_runs(gpu, options, build):
    result = compat("torch==auto", gpu, **options)
    variant = build.partition("+")[2]
    assert result.runs
    assert result.install_command == (
        f"pip install torch=={build} --index-url https://download.pytorch.org/whl/{variant}"
    )


@pytest.mark.parametrize("gpu", ["B300", "GB10"])
def test_the_best_build_has_an_nvrtc_that_knows_the_gpu(gpu):
    assert str(compat("torch==2.9.1", gpu).build) == "torch==2.9.1+cu130"


def test_a_driver_as_pytorchs_error_spells_it():
    assert compat("torch==auto", "A100", driver=11060).verdicts[0].driver_cuda == (11, 6)
    assert compat("9.0", "H100", driver="12040").verdicts[0].driver_cuda == (12, 4)


def test_driver_620_is_for_cuda_13_5():
    assert compat("9.0", "H100", driver="620.70.06").verdicts[0].driver_cuda == (13, 5)


def test_the_newest_build_for_a_python(cli):
    result = cli("compat", "torch==auto", "--gpu", "H100", "--python", "3.9")
    assert "uv pip install torch==2.8.0+cu128 --index-url" in result.stdout
    for python in ("3.6", "three", 3.1):
        with pytest.raises(InputError, match="Python"):
            compat("torch==auto", "H100", python=python)


def test_the_first_arm_wheels_have_no_variant_in_their_version():
    # The index has cu124/torch-2.5.1-cp310-cp310-linux_aarch64.whl.
    assert compat("torch==2.5.1", "GH200").install_command == (
        "pip install torch==2.5.1 --index-url https://download.pytorch.org/whl/cu124"
    )


def test_a_pytorch_that_is_not_installed_does_not_pass(cli, monkeypatch):
    monkeypatch.setattr("gpufacts._compat.sources.installs_named", lambda name: [])
    result = cli("compat", "torch", "--gpu", "H100")
    assert (result.exit_code, "torch==auto" in result.stderr) == (2, True)


def test_a_fleet_that_no_one_build_serves():
    result = compat("torch==auto", ["GTX 1080", "RTX 5090"])
    assert (result.runs, result.install_command) == (False, None)
    assert result.verdicts[0].torch_build == "torch==2.14.1+cu126"


def test_where_the_driver_is_at_fault_the_verdict_is_for_a_build_that_would_run():
    result = compat("torch==auto", "GTX 1080", driver="590")
    assert (result.runs, str(result.build)) == (False, "torch==2.14.1+cu126")
    assert "branch 580" in result.verdicts[0].remedy


def test_a_folder_of_snapshots():
    assert compat("torch==auto", FLEET).runs


def test_before_there_is_a_driver_or_with_only_a_driver(cli_process, tmp_path):
    on_the_bus = standin_env(tmp_path, [H100], libraries=())
    assert "pip install torch==" in cli_process("compat", "torch==auto", env=on_the_bus).stdout
    (tmp_path / "bare").mkdir()
    bare = standin_env(tmp_path / "bare")
    assert (
        "2.14.1+cu126" in cli_process("compat", "torch==auto", "--driver", "550", env=bare).stdout
    )
    assert cli_process("compat", "torch==auto", env=bare).returncode == 3
    assert cli_process("compat", "torch==2.16.0", "--driver", "550", env=bare).returncode == 1


@pytest.mark.parametrize("name", ["2.99.0", "1.13.1", "2.7.2", "2.15.0+cu130", "2.9.0.dev20250701"])
def test_what_the_table_lacks_is_unknown(name):
    with pytest.raises(InputError, match="is unknown"):
        compat(f"torch=={name}", "H100")


def test_a_platform_whose_targets_are_not_in_the_table_is_unknown():
    assert compat("torch==2.16.0+cu132", "H100", platform="windows").runs is None


def test_a_graviton_instance_is_judged_as_an_arm_host():
    (verdict,) = compat("torch==2.7.1+cu128", "g5g.xlarge").verdicts
    assert verdict.host == ("linux", "aarch64")
