"""Stock PyTorch gets the same verdict from its installed files as from its name."""

import os
from itertools import groupby
from operator import itemgetter

import pytest
from support.environments import HOST_ONLY, Venv
from support.facts import facts
from support.fatbins import fatbin, library

from gpufacts import compat, device_code

X86 = "linux-x86_64"
GPUS = "52 61 70 75 80 86 89 90 100 103 107 120 121"
# What each build's torch.cuda.get_arch_list() claims, less the two known gaps: NVRTC 12.8 lacks
# 10.3 and 12.1, and the MAGMA for CUDA 13 lacks 7.5.
RUNS_ON = {
    "2.9.1+cu128": "7.0 7.5 8.0 8.6 8.9 9.0 10.0 12.0",
    "2.14.1+cu130": "8.0 8.6 8.9 9.0 10.0 10.3 12.0 12.1",
}
OPTIONS = [{}, {"require_sass": True}, {"driver": "535"}, {"driver": "570"}, {"driver": "595"}]
INSTALLS = list(filter(None, os.environ.get("GPUFACTS_TEST_ENVIRONMENTS", "").split(os.pathsep)))


def recorded_library(rows):
    pieces = []
    for row in rows:
        isa = tuple(map(int, row.get("ptx_isa", "0.0").split(".")))
        toolkit = min(int(row["cuda"].replace(".", "")), 129)
        module = fatbin(*row["targets"].split(), isa=isa, size=64, toolkit=toolkit)
        pieces.append(module * int(row["modules"]))
    major = row["cuda"].partition(".")[0]
    return library(*pieces, links=[f"libcudart.so.{major}"] if major == "13" else [])


@pytest.fixture(scope="module", params=RUNS_ON)
def stock(request, tmp_path_factory):
    """The build's name, and an environment whose libraries have the real ones' modules."""
    build, venv = request.param, Venv(tmp_path_factory.mktemp("stock"))
    rows = (row for row in facts("torch_libraries") if row["build"] == build)
    for package, in_package in groupby(rows, itemgetter("package")):
        name, version = package.split()
        by_file = groupby(in_package, itemgetter("file"))
        files = {f"{name}/{file}": recorded_library(modules) for file, modules in by_file}
        if name == "torch":
            about = f"__version__ = '{build}'\ncuda = '{build[-3:-1]}.{build[-1]}'\n"
            files |= {"torch/version.py": about.encode(), "torch/libcudart.so.13": HOST_ONLY}
        venv.install(name, version, files)
    return build, venv.path


def assert_same_verdicts(environment, build, options):
    by_files, by_name = (
        [(v.compute_capability, v.runs, v.runs and v.outcome, v.torch_build) for v in verdicts]
        for source in (environment, f"torch=={build}")
        for verdicts in [compat(source, GPUS, **options).verdicts]
    )
    assert by_files == by_name


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_recorded_libraries_get_the_verdict_of_the_name(stock, options):
    build, environment = stock
    assert_same_verdicts(environment, build, options | {"python": "3.12", "platform": X86})


def test_it_runs_on_every_gpu_that_it_claims(stock):
    build, environment = stock
    result = compat(environment, GPUS, platform=X86)
    assert " ".join(str(v.compute_capability) for v in result.verdicts if v.runs) == RUNS_ON[build]
    assert max(map(len, str(result).splitlines()[1:])) <= 80
    assert "rebuild" not in str(result)


def test_the_report_opens_with_the_versions_and_states_one_problem_once(stock):
    build, environment = stock
    lines = str(compat(environment, "A100", driver="470.82")).splitlines()
    opening = " ".join(lines[: lines.index("")])
    facts = ("gpufacts 0.", str(environment), build, "Python 3.12", "Linux x86-64", "470.82")
    assert [fact for fact in facts if fact not in opening] == []
    assert [line for line in lines if len(line) > 80 and str(environment) not in line] == []
    assert [line.split()[0] for line in lines if "does not run" in line] == ["torch"]


@pytest.mark.parametrize("stock", ["2.14.1+cu130"], indirect=True)
def test_the_gap_on_turing_is_named_by_what_fails(stock):
    assert "torch.linalg's MAGMA kernels" in compat(stock[1], "T4").verdicts[0].reason


if INSTALLS:

    @pytest.mark.parametrize("options", OPTIONS, ids=str)
    @pytest.mark.parametrize("environment", INSTALLS)
    def test_a_real_install_gets_the_verdict_of_the_name(environment, options):
        code = device_code(environment)
        given = {"python": str(code.python), "platform": code.files[0].platform.tag}
        assert_same_verdicts(environment, code.torch_version, options | given)
