"""The choice of targets, and the command."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.standin import A100_PCIE, H100, standin_env

from gpufacts import InputError, compat, lookup, targets
from gpufacts._targets.toolkits import driver_named, toolkits, toolkits_named


@pytest.mark.parametrize(
    ("gpus", "options", "cmake"),
    [
        (["A100", "A30", "H100"], {}, "80-real;90"),
        (["RTX 4090", "A100", "RTX 3090"], {}, "80"),
        (["RTX 4090", "A100", "RTX 3090"], {"each": True}, "80-real;86-real;89"),
        (["RTX 4090", "RTX 3090"], {"ptx": False}, "86-real"),
        (["A100", "Jetson AGX Orin"], {}, "80-real;87"),
        (["sm_87", "L4"], {}, "87-real;89"),
        (["B200", "B300", "RTX 5090"], {}, "100-real;120"),
        (["A100", "B200", "B300"], {"suffix": "a", "ptx": False}, "80-real;100a-real;103a-real"),
        (["H100", "B200", "B300"], {"suffix": "f", "ptx": False}, "90-real;100f-real"),
        (["H100", "sm_90a"], {}, "90-virtual;90a-real"),
        (["sm_100a", "B300"], {"ptx": False}, "100a-real;103-real"),
        (["B300"], {"cuda": "12.8"}, "100"),
        (["RTX 4090"], {"cuda": "11.7"}, "86"),
        (["A100", "RTX 5090"], {"cuda": 12.4, "allow_jit": True}, "80-real;90-virtual"),
        (["10de:2330"], {}, "90"),
        (["75", "90", "120"], {}, "75-real;90-real;120"),
    ],
)  # fmt: skip
def test_the_fewest_targets(gpus, options, cmake):
    assert targets(gpus, **{"cuda": "12.9"} | options).cmake == cmake


def test_the_three_forms(cli):
    def printed(form):
        return cli("targets", "T4", "H100", "--cuda", "12.8", "--format", form).stdout

    assert printed("nvcc") == (
        "-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_90,code=sm_90 "
        "-gencode=arch=compute_90,code=compute_90\n"
    )
    assert printed("cmake") == "75-real;90\n"
    assert printed("torch") == "7.5;9.0+PTX\n"


def test_gpus_come_as_arguments_or_options(cli):
    assert cli("targets", "T4", "--gpu", "H100", "--format", "cmake").stdout == "75-real;90\n"


@pytest.mark.parametrize(
    ("gpus", "options", "note"),
    [
        (
            ["A100", "L4"],
            {},
            "cannot use the doubled FP32 rate or FP8; --each adds sm_89.",
        ),
        (["A10", "L4"], {}, "cannot use FP8; --each adds sm_89."),
        (["L4"], {"cuda": "11.7"}, "cannot use FP8; SASS for sm_89 needs CUDA 11.8 or later."),
        (["B200", "B300"], {"suffix": "f"}, "--each adds sm_103f."),
        (
            ["RTX 5090", "GB10"],
            {},
            "features of its own architecture; --each adds sm_121.",
        ),
    ],
)
def test_a_shared_target_says_what_is_lost(gpus, options, note):
    assert targets(gpus, **options).notes[-1].endswith(note)


def test_a_family_name_is_covered_whole():
    family = lookup("Titan")
    assert family.compute_capability is None
    found = targets(family, cuda="11.8")
    assert {gpu.compute_capability for gpu in found.gpus} == {
        gpu.compute_capability for gpu in family.candidates
    }


def test_the_default_toolkit_is_the_newest_that_can_and_is_named(cli):
    assert targets(["V100", "H100"]).cuda == (12, 9)
    assert targets("Tesla K80").cuda == (11, 8)
    assert "Assuming CUDA 12.9" in cli("targets", "V100").stderr


def test_the_command_prefers_the_nvcc_on_path(cli, tmp_path, monkeypatch):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.8, V12.8.93'\n")
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = cli("targets", "sm_110", "--format", "cmake")
    assert (result.stdout, "CUDA 12.8" in result.stderr) == ("101\n", True)
    assert "will refuse" in " ".join(cli("targets", "sm_103a").stderr.split())
    nvcc.unlink()
    assert cli("targets", "sm_110", "--format", "cmake").stdout == "110\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["V100", "--cuda", "13.0"], "needs CUDA 12.9 or earlier"),
        (["RTX 5090", "--cuda", "12.4"], "needs CUDA 12.8 or later"),
        (["B200", "--suffix", "f", "--cuda", "12.8"], "needs CUDA 12.9 or later"),
        (["Tesla K80", "RTX 5090"], "No single CUDA toolkit"),
        (["sm_80a"], "not supported by any toolkit"),
        (["sm_85"], "8.5"),
        (["H100", "--cuda", "12.7"], "not a known CUDA toolkit"),
        (["H100", "--cuda", "latest"], "not a known CUDA toolkit"),
        (["sm_100f", "--format", "torch"], "does not accept family-specific"),
        (["H100", "RTX 9999"], "RTX 9999"),
    ],
)
def test_an_error_leaves_standard_output_empty(cli, args, message):
    result = cli("targets", *args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in " ".join(result.stderr.split())


def test_json_names_the_drivers(cli):
    result = cli("targets", "H100", "--cuda", "12.4", "--json")
    document = json.loads(result.stdout)
    assert document["least_driver"] == "525.60.13"
    assert document["toolkit_driver"] == {"linux": "550.54.14", "windows": "551.61"}
    assert (document["format"], document["ptx_isa"], document["torch"]) == (1, "8.4", "9.0+PTX")


def test_this_machine_and_its_snapshot(cli_process, cli, tmp_path):
    env = standin_env(tmp_path, [A100_PCIE, H100])
    options = ["--cuda", "13.0", "--format", "cmake"]
    assert cli_process("targets", *options, env=env).stdout == "80-real;90\n"
    saved = tmp_path / "machine.json"
    saved.write_text(cli_process("snapshot", "--json", env=env, cwd=tmp_path).stdout)
    assert cli("targets", saved, *options).stdout == "80-real;90\n"


@pytest.mark.parametrize(
    "spelling", ["12.8", 12.8, (12, 8), "12.8.1", "cu128", "CUDA 12.8", "12,8"]
)
def test_spellings_of_a_toolkit(spelling):
    assert [toolkit.version for toolkit in toolkits_named(spelling)] == [(12, 8)]


def test_a_bare_major_and_a_later_minor():
    assert targets("B200", cuda="12").cuda == (12, 9)
    assert targets("B200", cuda="13.40").notes[0].startswith("Treating CUDA 13.40 as CUDA 13.")


@pytest.mark.parametrize(
    ("driver", "cuda"),
    [("550.54.14", (12, 4)), ("551.61", (12, 4)), ("r535", (12, 2)), ("565.57.01", (12, 7)),
     (580, (13, 0)), ("12.6", (12, 6))],
)  # fmt: skip
def test_a_drivers_cuda(driver, cuda):
    assert driver_named(driver) == (cuda, False)


@pytest.mark.parametrize("driver", ["", "new", "340.108", "5.5"])
def test_a_driver_that_cannot_be_placed(driver):
    with pytest.raises(InputError, match="nvidia-smi"):
        driver_named(driver)


@given(st.data())
def test_the_set_covers_every_gpu_and_has_no_spare_target(data):
    toolkit = data.draw(st.sampled_from([t for t in toolkits() if t.released]))
    plain = sorted(str(target) for target in toolkit.targets if not target.suffix)
    gpus = data.draw(st.lists(st.sampled_from(plain), min_size=1, max_size=6))
    found = targets(gpus, cuda=toolkit.version, ptx=False)
    assert set(found.machine_code) <= toolkit.targets
    for form in filter(None, (found.nvcc, found.cmake, found.torch)):
        assert {verdict.outcome for verdict in compat(form, gpus).verdicts} == {"native"}
    for spare in found.machine_code:
        rest = [str(target) for target in found.machine_code if target != spare]
        assert not (rest and compat(rest, gpus).runs)


@pytest.mark.parametrize(
    ("gpu", "cuda", "driver"),
    [("RTX 5090", "12.8", "570.26"), ("B200", "12.9", "570.26"), ("A100", "12.8", "525.60.13"),
     ("H100", "11.8", "520.61.05"), ("T4", "11.8", "450.80.02")],
)  # fmt: skip
def test_targets_and_compat_name_the_same_driver(cli, gpu, cuda, driver):
    result = targets(gpu, cuda=cuda)
    assert result.least_driver == driver
    assert f"needs driver {driver}" in cli("targets", gpu, "--cuda", cuda).stderr
    assert f"needs driver {driver}" in compat(result.cmake, gpu, cuda=cuda).verdicts[0].reason


def test_the_result_prints_and_serialises_as_the_command_does(cli):
    result = targets(["T4", "H100"], cuda="12.8")
    assert cli("targets", "T4", "H100", "--cuda", "12.8").stdout == f"{result}\n"
    assert (
        json.loads(cli("targets", "T4,H100", "--cuda", "12.8", "--json").stdout) == result.to_dict()
    )


def test_the_targets_are_saved_as_they_are_printed(cli, tmp_path):
    text, data = tmp_path / "arch.txt", tmp_path / "arch.json"
    result = cli("targets", "A100", "H100", "--cuda=12.8", "--format=torch", "-o", text, "-o", data)
    assert result.stdout == text.read_text() == "8.0;9.0+PTX\n"
    assert json.loads(data.read_text())["cmake"] == "80-real;90"


def test_saved_targets_spare_the_snapshots_and_can_lie_beside_them(cli, tmp_path):
    snapshot = tmp_path / "node.json"
    content = (Path(__file__).parents[2] / "examples/fleet/example1.json").read_bytes()
    snapshot.write_bytes(content)
    assert cli("targets", tmp_path, "-o", snapshot).exit_code == 2
    assert snapshot.read_bytes() == content
    for _ in range(2):
        result = cli("targets", tmp_path, "--format=torch", "-o", tmp_path / "targets.json")
        assert result.stdout == "9.0+PTX\n"
