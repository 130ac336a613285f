"""Verdicts on lists of architectures and on made-up libraries."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fatbins import fatbin, library
from support.standin import H100, standin_env

from gpufacts import InputError, compat, device_code, lookup

WIDE = ("sm_70", "sm_80", "sm_90", "sm_100")


@pytest.fixture
def made(tmp_path):
    def make(*modules, name="made.so"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(library(*modules))
        return path

    return make


def verdict(source, gpu, **options):
    (only,) = compat(source, gpu, **options).verdicts
    return only


@pytest.mark.parametrize(
    ("code", "gpu", "outcome"),
    [
        ("sm_80", "RTX 4090", "native"),
        ("sm_86", "A100", "none"),
        ("sm_89", "H100", "none"),
        ("sm_70", "T4", "native"),
        ("sm_100", "RTX 5090", "none"),
        ("sm_120", "sm_121", "native"),
        ("sm_120a", "sm_121", "none"),
        ("sm_103f", "B200", "none"),
        ("sm_100f", "sm_107", "native"),
        ("compute_100f", "B300", "jit"),
        ("compute_100f", "RTX 5090", "none"),
        ("compute_90a", "H100", "jit"),
        ("compute_90a", "B200", "none"),
        ("compute_90", "A100", "none"),
        ("sm_70", "sm_72", "none"),
        ("sm_72", "T4", "none"),
        ("sm_80", "Jetson AGX Orin", "none"),
        ("sm_87", "RTX 4090", "none"),
        ("compute_80", "Jetson AGX Orin", "jit"),
    ],
)
def test_the_programming_guides_rules(code, gpu, outcome):
    assert verdict(code, gpu).outcome == outcome


def test_orin_takes_sm_80_from_cuda_13_2():
    assert "13.2" in verdict("sm_80", "sm_87", driver="12.6").reason
    assert verdict("sm_80", "sm_87", driver="13.2").outcome == "native"


@pytest.mark.parametrize(
    "text",
    [
        "8.0;9.0+PTX",
        "8.0 9.0+ptx",
        'TORCH_CUDA_ARCH_LIST="8.0; 9.0+PTX;"',
        "8.0;Hopper",
        "80-real;90",
        "-DCMAKE_CUDA_ARCHITECTURES=80-real;90-real;90-virtual",
        "['sm_80', 'sm_90', 'compute_90']",
        ["sm_80", "sm_90", "compute_90"],
        "-gencode arch=compute_75,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]",
        "-arch=compute_80 -code=sm_80 -arch=sm_90",
    ],
)
def test_spellings_of_a_list(text):
    (file,) = device_code(text).files
    assert (file.images("machine_code"), file.images("ptx")) == (
        ("sm_80", "sm_90"),
        ("compute_90",),
    )


def test_a_word_that_is_no_target_is_not_dropped():
    with pytest.raises(InputError, match=r"'9\.0b'"):
        device_code("8.0;9.0b")


def test_whether_the_driver_compiles_the_ptx(made):
    path = made(fatbin("sm_80", "compute_80", isa=(8, 4)))
    unknown, new, old = (verdict(path, "H100", driver=d) for d in (None, "550.54", "535.104"))
    assert (unknown.outcome, unknown.driver_sufficient) == ("jit", None)
    assert "550.54.14" in unknown.reason
    assert (new.outcome, new.driver_sufficient) == ("jit", True)
    assert (old.outcome, old.driver_sufficient) == ("none", False)
    assert "550.54.14" in old.remedy
    assert old.flag == "-gencode=arch=compute_90,code=sm_90"
    assert verdict(path, "A100", driver="535.104").outcome == "native"
    assert verdict(path, "A100", driver="470.82").outcome == "none"


def test_a_list_says_nothing_of_its_toolkit_unless_told():
    assert verdict("8.0+PTX", "H100", driver="535").driver_sufficient is None
    assert verdict("8.0+PTX", "H100", driver="535", cuda="12.4").outcome == "none"


def test_a_driver_older_than_the_gpu():
    found = verdict("9.0+PTX", "RTX 5090", driver="550")
    assert (found.outcome, found.cuda_needed) == ("none", (12, 8))


def test_a_driver_newer_than_any_on_record_is_not_refused(made):
    found = verdict(made(fatbin("compute_80", isa=(9, 9))), "H100", driver="990.1")
    assert (found.outcome, found.driver_sufficient) == ("jit", None)


def test_a_machine_brings_its_driver(made, cli, cli_process, tmp_path):
    path = made(fatbin("compute_80", isa=(8, 4)))
    env = standin_env(tmp_path, [H100] * 2, driver_version="535.104.05", cuda_version=12020)
    live = cli_process("compat", path, "--json", env=env)
    (gpu,) = json.loads(live.stdout)["gpus"]
    assert (live.returncode, gpu["driver_cuda"], gpu["cuda_needed"]) == (1, "12.2", "12.4")
    saved = tmp_path / "machine.json"
    saved.write_text(cli_process("snapshot", "--json", env=env, cwd=tmp_path).stdout)
    assert cli("compat", path, "--gpu", saved).exit_code == 1
    assert cli("compat", path, "--gpu", saved, "--driver", "550").exit_code == 0


def test_saved_nvidia_smi_output_brings_its_driver(third_party):
    assert verdict("sm_75", third_party("nvidia-smi/gtx-1660-ti.xml")).driver_cuda == (10, 1)


def test_with_no_gpu_the_code_is_still_listed(made, cli_process, tmp_path):
    result = cli_process("compat", made(fatbin("sm_80")), env=standin_env(tmp_path))
    assert (result.returncode, "sm_80" in result.stdout, "--gpu" in result.stderr) == (
        3,
        True,
        True,
    )


def test_a_family_gets_a_verdict_for_each_capability():
    found = compat("sm_70", "Titan")
    capabilities = {gpu.compute_capability for gpu in lookup("Titan").candidates}
    assert {v.compute_capability: v.runs for v in found.verdicts} == {
        capability: capability.major == 7 for capability in capabilities
    }


@pytest.mark.parametrize(
    ("modules", "outcome"),
    [
        ([WIDE, ("sm_80",)], "partial"),
        ([WIDE, WIDE, WIDE, ("sm_80",)], "partial"),
        ([("sm_90",), ("sm_80",)], "partial"),
        ([WIDE, ("sm_100a",)], "partial"),
        ([WIDE, ("compute_80",)], "jit"),
        ([WIDE, WIDE, WIDE, ("sm_100f",)], "partial"),
        ([WIDE, ("sm_70",), ("sm_80",), ("sm_100",)], "partial"),
        ([WIDE] * 99 + [("sm_80",)], "partial"),
        ([("sm_70", "sm_80"), ("sm_70",), ("sm_80",), ("sm_90",)] * 5, "partial"),
        # Shaped like NCCL and like cuBLAS, which proves nothing.
        ([WIDE, WIDE, WIDE, ("sm_100f",)] * 5, "partial"),
        ([WIDE, ("sm_70",), ("sm_80",), ("sm_100",)] * 5, "partial"),
    ],
)
def test_modules_that_differ(made, modules, outcome):
    found = verdict(made(*(fatbin(*codes) for codes in modules)), "H100")
    assert (found.outcome, found.runs, found.modules) == (outcome, outcome == "jit", len(modules))
    assert f"of {len(modules)} modules" in found.reason


@pytest.mark.parametrize(
    ("name", "other", "runs"),
    [
        ("libcublasLt.so.12", "sm_80", True),
        ("libcudnn_cnn_infer-8e20a9c9.so.8.9", "sm_80", True),
        ("cufft64_11.dll", "sm_80", True),
        ("libnccl.so.2", "sm_100f", True),
        ("libnccl.so.2", "sm_80", False),
        ("libcublas_helpers.so", "sm_80", False),
        ("libcublas-helpers.so", "sm_80", False),
        ("my_cublas.so", "sm_80", False),
    ],
)
def test_only_nvidias_libraries_may_leave_gaps(made, cli, name, other, runs):
    path = made(fatbin(*WIDE), fatbin(other), name=name)
    result = cli("compat", "--gpu", "H100", path)
    assert result.exit_code == (0 if runs else 1)
    assert ("(9.0): runs\n" if runs else "runs only in part") in result.stdout
    (gpu,) = json.loads(cli("compat", "--gpu", "H100", path, "--json").stdout)["gpus"]
    assert (gpu["outcome"], gpu["runs"]) == ("partial", runs)


def test_such_a_library_needs_its_general_kernels_and_not_its_ptx(made):
    modules = fatbin("sm_80", "sm_90", "compute_70"), fatbin("sm_80"), fatbin("compute_80")
    path = made(*modules, name="libcusparseLt.so.0")
    assert verdict(path, "H100", driver="535").runs
    assert not verdict(path, "H100", driver="470").runs
    assert not verdict(path, "T4").runs


def test_such_a_librarys_ptx_does_not_raise_the_driver_that_it_needs(made):
    modules = fatbin("sm_80", "sm_90"), fatbin("compute_80", isa=(8, 8))
    assert verdict(made(*modules, name="libcublas.so.12"), "H100").cuda_needed == (12, 0)


def test_such_a_library_on_an_old_driver_asks_for_a_driver(made):
    modules = fatbin(*WIDE), fatbin("sm_100"), fatbin("compute_80", isa=(8, 7))
    found = verdict(made(*modules, name="libcurand.so.10"), "A100", driver="470")
    assert not found.runs and "no kernel image" not in found.reason
    assert found.remedy.startswith("Install driver 525.60.13 (CUDA 12.0) or later")


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("libtorch_cuda.so", ["sm_80"] * 200),
        ("libtorch_cuda.so", ["sm_100"] * 200),
        ("libtorch_cuda.so", ["sm_80"]),
        ("vllm/_C.abi3.so", ["sm_80"] * 20),
        ("libcublas.so.12", ["sm_80"] * 200),
    ],
)
def test_one_module_does_not_vouch_for_a_stale_library(made, tmp_path, name, others):
    made(fatbin(*WIDE), *map(fatbin, others), name=name)
    assert verdict(tmp_path, "H100").runs is False


@pytest.mark.parametrize("code", ["sm_80", "compute_80"])
@pytest.mark.parametrize("options", [{}, {"driver": "530"}, {"require_sass": True}])
def test_no_one_is_told_to_rebuild_a_closed_library(made, code, options):
    found = verdict(made(fatbin(code), name="libcusparse.so.12"), "H100", **options)
    assert (found.flag, "rebuild" in found.remedy) == (None, False)
    assert "install a release" in found.remedy


def test_sass_can_be_required(made, cli):
    path = made(fatbin("sm_80", "compute_80"))
    assert cli("compat", path, "--gpu", "A100,L4", "--require-sass").exit_code == 0
    assert cli("compat", path, "--gpu", "A100,H100", "--require-sass").exit_code == 1
    found = verdict(path, "H100", require_sass=True)
    assert (found.outcome, found.runs, found.cause) == ("jit", False, "no_sass")
    assert found.flag == "-gencode=arch=compute_90,code=sm_90"


def test_a_librarys_own_gaps_neither_need_sass_nor_hide_that_other_code_does(made, tmp_path):
    made(fatbin(*WIDE), fatbin("sm_70"), fatbin("compute_80"), name="libcublas.so.12")
    assert verdict(tmp_path, "H100", require_sass=True).runs
    made(fatbin("compute_80"))
    assert verdict(tmp_path, "H100", require_sass=True).files_not_covered == ("made.so",)


def test_many_gpus_get_a_row_each_and_share_their_paragraphs():
    text = str(compat("8.0", "P100,V100,T4,A100,H100,B200"))
    assert (text.count("does not run  "), text.count("Its code needs")) == (5, 1)
    assert all(f"code=sm_{number}" in text for number in (60, 70, 75, 90, 100))


def test_the_file_with_the_gap_is_named(made, tmp_path):
    made(fatbin(*WIDE), fatbin("sm_70"), fatbin("sm_100"), name="lib/libcublas.so.12")
    assert verdict(tmp_path, "H100").runs
    made(fatbin(*WIDE), fatbin("sm_80"), name="lib/mine.so")
    found = verdict(tmp_path, "H100")
    assert (found.runs, found.files_not_covered) == (False, ("lib/mine.so",))
    assert "1 has no code" in found.reason


@pytest.mark.parametrize(
    ("gpu", "last", "later"),
    [
        ("sm_21", "390.157", "470.256"),
        ("sm_37", "470.256", "495.29"),
        ("sm_61", "580.95", "590.44"),
    ],
)
def test_a_driver_that_has_dropped_the_gpu(gpu, last, later):
    assert verdict(gpu, gpu, driver=last).outcome == "native"
    found = verdict(gpu, gpu, driver=later)
    assert (found.outcome, "no longer supports" in found.reason) == ("none", True)


def test_json_and_exit_status(made, cli):
    path = made(fatbin("sm_80", "compute_80"))
    result = cli("compat", "--json", "--gpu", "T4", "--gpu", "A100", "--gpu", "H100", path)
    document = json.loads(result.stdout)
    assert (result.exit_code, document["format"], document["runs"]) == (1, 1, False)
    assert [gpu["outcome"] for gpu in document["gpus"]] == ["none", "native", "jit"]
    (file,) = document["files"]
    assert (file["machine_code"], file["ptx"], file["ptx_isa"]) == (
        ["sm_80"],
        ["compute_80"],
        "8.4",
    )
    assert cli("compat", "--gpu", "A100", "--gpu", "H100", path).exit_code == 0
    assert json.loads(cli("compat", "--list", "--json", path).stdout)["runs"] is None


def test_a_toolkit_cannot_have_built_a_target_that_it_lacks(cli):
    result = cli("compat", "--gpu", "H100", "--cuda", "11.7", "8.0;9.0+PTX")
    assert (result.exit_code, "CUDA 11.7 cannot build 9.0" in result.stderr) == (2, True)


def test_a_cuda_12_driver_takes_thor_as_10_1():
    """ptxas 12.9 refuses sm_103 PTX for sm_101."""
    thor = "Jetson AGX Thor"
    assert verdict("10.3+PTX", thor, cuda="12.9", driver="12.9").outcome == "none"
    assert verdict("10.3+PTX", thor, cuda="12.9", driver="13.0").outcome == "jit"
    assert verdict("10.0+PTX", thor, cuda="12.9", driver="12.9").outcome == "jit"


def test_an_unknown_kind_of_image_is_never_a_no(made, cli):
    strange = bytearray(fatbin("sm_100"))
    strange[16:18] = b"\x00\x40"
    for modules in ([strange], [strange, fatbin("sm_80")], [strange, fatbin("sm_120")]):
        found = verdict(made(*modules), "A100")
        assert (found.outcome, found.runs) == ("unknown", None)
    result = cli("compat", "--gpu", "A100", made(strange))
    assert (result.exit_code, "does not run" in result.stdout) == (2, False)


def test_pytorch_picks_its_kernels_by_gpu(made):
    """From 2.15 on, libtorch_cuda.so has modules for sm_90 alone and for sm_100 alone."""
    path = made(fatbin(*WIDE), fatbin("sm_90"), fatbin("sm_100"), name="libtorch_cuda.so")
    assert verdict(path, "A100").runs


@given(st.data())
def test_a_changed_library_is_read_or_refused_and_a_cut_one_gives_no_other_verdict(
    tmp_path_factory, data
):
    whole = library(fatbin("sm_80", size=64), fatbin("sm_90", size=64), links=["libcudart.so.12"])
    path = tmp_path_factory.getbasetemp() / "changed.so"
    at = data.draw(st.integers(0, len(whole) - 1))
    path.write_bytes(whole[:at])
    with pytest.raises(InputError):
        compat(path, "H100")
    path.write_bytes(whole[:at] + data.draw(st.binary(min_size=1, max_size=4)) + whole[at + 1 :])
    with suppress(InputError):
        assert str(compat(path, "H100"))


@given(
    st.lists(st.sampled_from(["7.5", "8.0+PTX", "9.0a", "100-real", "sm_120"]), min_size=1),
    st.sampled_from([";", " ", ", ", "\n", " \\\n  ", ";;"]),
    st.sampled_from([str.upper, str.lower]),
)
def test_a_list_gives_one_verdict_however_it_is_laid_out(words, separator, case):
    def outcomes(text):
        return [each.outcome for each in compat(text, "T4,A100,H100,B300").verdicts]

    assert outcomes(case(separator.join(words * 2))) == outcomes(";".join(sorted(set(words))))


def test_an_old_cubin_does_not_hide_a_librarys_major_version(made):
    """libcufft.so.11 of CUDA 12.6 has cubins from CUDA 11.5."""
    path = made(fatbin("sm_80", toolkit=115), name="libcufft.so.11")
    assert not verdict(path, "A100", driver="470").runs
