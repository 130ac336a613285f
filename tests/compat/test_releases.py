"""Several wheels, each judged alone."""

import zipfile

import pytest
from support.environments import HOST_ONLY, built
from support.fatbins import AARCH64

from gpufacts import compat

GOOD = "kernels-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
OTHER = "kernels-1.0+cu128torch2.9cxx11abiTRUE-cp313-cp313-manylinux_2_28_x86_64.whl"


@pytest.fixture
def add(tmp_path):
    def add(name, content):
        path = tmp_path / "dist" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("kernels/_C.so", content)
        return path

    add(GOOD, built("sm_80 sm_90", 128))
    return add


@pytest.fixture(params=["files", "folder", "zip"])
def release(request, tmp_path):
    """The arguments that name every wheel: one by one, as their folder, or as a CI artifact."""

    def release():
        wheels = sorted(tmp_path.glob("dist/**/*.whl"))
        with zipfile.ZipFile(tmp_path / "artifact.zip", "w") as archive:
            for wheel in wheels:
                archive.write(wheel, wheel.relative_to(tmp_path))
        others = {"folder": tmp_path / "dist", "zip": tmp_path / "artifact.zip"}
        return wheels if request.param == "files" else [others[request.param]]

    return release


@pytest.mark.parametrize(
    ("content", "option", "status", "marks"),
    [
        (built("sm_80 sm_90", 128), (), 0, "yes yes"),
        (HOST_ONLY, (), 2, "? ?"),
        (built("sm_80", 128), (), 1, "yes NO"),
        (built("sm_80 compute_80", 128), (), 0, "yes jit"),
        (built("sm_80 compute_80", 128), ("--require-sass",), 1, "yes PTX"),
    ],
    ids=["good", "CPU only", "stale", "JIT", "SASS required"],
)
def test_each_wheel_has_its_own_row(add, release, cli, content, option, status, marks):
    add(OTHER, content)
    result = cli("compat", *release(), "--gpu", "A100,H100", *option)
    text = " ".join(result.stdout.split())
    assert result.exit_code == status
    assert f"{OTHER} {marks}" in text and f"{GOOD} yes yes" in text
    assert (f"{OTHER} on " in text) == bool(status)


def test_a_damaged_wheel_is_named_and_the_others_are_judged(add):
    cut = add(OTHER, built("sm_90", 128))
    cut.write_bytes(cut.read_bytes()[:-30])
    (verdict,) = compat([cut.with_name(GOOD), cut], "H100").verdicts
    assert [(p.package.name, p.verdict.runs) for p in verdict.packages] == [
        (OTHER, None),
        (GOOD, True),
    ]
    assert verdict.runs is None


def test_wheels_of_one_name_stay_apart(add, release):
    add(f"cu118/{GOOD}", built("sm_80", 118))
    (verdict,) = compat(release(), "H100").verdicts
    assert [p.verdict.runs for p in verdict.packages] == [False, True]
    assert "cu118/" in verdict.packages[0].package.name


def test_a_wheel_for_another_host_needs_a_counterpart(add, release):
    add(OTHER, built("sm_90", 128))
    assert compat(release(), "GH200").runs is False
    add("kernels-1.0-cp312-cp312-linux_aarch64.whl", built("sm_90", 128, machine=AARCH64))
    assert compat(release(), "GH200").runs
    add("plugin-1.0-cp312-cp312-linux_x86_64.whl", built("sm_90", 128))
    assert compat(release(), "GH200").runs is False


def test_a_wheel_that_needs_no_cuda_can_be_left_out(add, release):
    add("docs-1.0-py3-none-any.whl", HOST_ONLY)
    assert compat(release(), "H100", ignore="docs-*").runs


def test_a_grid_of_many_gpus_fits_the_terminal(add, release):
    add(OTHER, built("sm_80", 128))
    gpus = "P100,V100,T4,A100,RTX 3090,L40S,H100,B200,B300,RTX 5090,RTX PRO 6000"
    assert max(map(len, str(compat(release(), gpus)).splitlines())) <= 80
