"""`gpufacts profile` on a real GPU, against kernels whose FLOPs and bytes are known."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import known_kernels

import gpufacts
from gpufacts._profiles.collection.metrics import ncu_metrics
from gpufacts._profiles.collection.ncu import find_ncu
from gpufacts._profiles.read import read_profile

pytestmark = pytest.mark.gpu

HERE = Path(__file__).parent
KERNELS = HERE.parent.parent / "examples" / "kernels.cu"


def without_folders(export):
    return re.sub(r"(?m)^(==PROF== .*\()/.*/", r"\1", export)


def scrubbed(ncu, report):
    """The report with its folder, host name and addresses overwritten in place."""
    session = subprocess.check_output([ncu, "--import", report, "--page", "session", "--csv"])
    listed = re.findall(rb'"(?:Host Name|Target IP Addresses)","(.*)"', session)
    content = report.read_bytes()
    for private in (os.fsencode(report.parent), *b", ".join(listed).split(b", ")):
        # A very short name might also occur in the data.
        content = content.replace(private, b"x" * len(private)) if len(private) > 5 else content
    return content


@pytest.fixture(scope="module")
def build(need, tmp_path_factory):
    nvcc, folder = need(shutil.which("nvcc"), "nvcc"), tmp_path_factory.mktemp("programs")

    def program(source):
        built = folder / source.stem
        if not built.exists():
            subprocess.run([nvcc, "-O3", "-arch=native", source, "-o", built], check=True)
        return built

    return program


@pytest.fixture
def ampere_or_later():
    if gpufacts.devices()[0].compute_capability < (8, 0):
        pytest.skip("needs compute capability 8.0")


@pytest.fixture
def record(cli_process, recordings_out):
    def run(name, *arguments):
        export = recordings_out / f"ncu-{name}.csv"
        result = cli_process("profile", "--json", "--export", export, *arguments)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["gpu"]["name"] == gpufacts.devices()[0].name
        export.write_text(without_folders(export.read_text()))
        return read_profile([export])

    return run


def test_kernels(build, record):
    program = build(KERNELS)
    known_kernels.check_kernels(record("kernels", "--mode", "both", "--", program))


def test_traps(build, record, ampere_or_later):
    known_kernels.check_traps(record("traps", "--", build(HERE / "traps.cu")))


def test_library_gemms(need, record, ampere_or_later):
    need(importlib.util.find_spec("torch"), "PyTorch")
    known_kernels.check_gemms(
        record("gemms", "--start-stop", "--", sys.executable, HERE / "gemms.py")
    )


class TestSpeed:
    """One training step, collected in each way. The times are recorded, and not judged."""

    STEP = (sys.executable, HERE / "training_step.py")
    PEER = "ncu --set roofline"

    @pytest.fixture
    def timed(self, need, recordings_out, ampere_or_later):
        """Each time is saved at once, beside those of earlier runs, with its gain over ncu's."""
        need(importlib.util.find_spec("torch"), "PyTorch")
        path = recordings_out / "profile-seconds.json"

        @contextmanager
        def clock(name):
            start = time.perf_counter()
            yield
            seconds = json.loads(path.read_text())["seconds"] if path.exists() else {}
            seconds[name] = time.perf_counter() - start
            gains = {
                way: seconds[self.PEER] / s for way, s in seconds.items() if self.PEER in seconds
            }
            path.write_text(json.dumps({"seconds": seconds, "speedup": gains}, indent=1) + "\n")

        return clock

    def test_the_program_alone(self, timed):
        """This also loads PyTorch from disk, which no later time should include."""
        with timed("no profiler"):
            assert subprocess.run(self.STEP).returncode == 0

    def test_the_roofline_set(self, timed, tmp_path, work):
        options = ["--set", "roofline", "--clock-control", "none", "--profile-from-start", "off"]
        with timed(self.PEER):
            peer = subprocess.check_output(
                [find_ncu(), *options, "--csv", "--page", "raw", *self.STEP]
            )
        (tmp_path / "peer").write_bytes(peer)
        work["launches"] = len(read_profile([tmp_path / "peer"]).launches)
        assert work["launches"]

    @pytest.mark.parametrize(
        ("name", "options"),
        [
            ("--precision bf16", {"precision": "bf16"}),
            ("--two-runs", {"two_runs": True}),
            ("default", {}),
        ],
        ids=["precision", "two_runs", "default"],
    )
    def test_every_way_gives_the_same_tensor_work(self, timed, tmp_path, work, name, options):
        shown = []
        with timed(name):
            run = gpufacts.profile(
                self.STEP,
                nvtx_range="step",
                export=tmp_path / "a.csv",
                progress=shown.append,
                **options,
            )
        launches = read_profile([run.export]).launches
        # The range must hold the backward pass too, which another thread launches.
        assert len(launches) == work.setdefault("launches", len(launches))
        flops = sum(one.flops["tensor_bf16"] for one in launches)
        assert flops == work.setdefault("flops", flops)
        # With a precision, a kernel is exact only where its work explains the tensor pipe's cycles.
        if "precision" not in options:
            assert all(one.flops_accuracy != "lower_limit" for one in launches)
        assert any("Profiling launch" in line for line in shown)


@pytest.fixture(scope="module")
def work():
    """What the first way to collect found, for the others to agree with."""
    return {}


def test_filters(build, cli_process, tmp_path, ampere_or_later):
    filters = ("--gpu", 0, "-k", "regex:fp16|mma", "-s", 1, "-c", 1)
    result = cli_process(
        "profile", "--json", "--export", tmp_path / "a.csv", *filters, build(HERE / "traps.cu")
    )
    (kernel,) = json.loads(result.stdout)["kernels"]
    assert kernel["name"].startswith("sparse_mma")


def test_report_and_its_exports(build, recordings_out, ampere_or_later):
    program, ncu = build(HERE / "traps.cu"), find_ncu()
    metrics = ",".join(ncu_metrics(gpufacts.devices()[0].compute_capability, "flop"))
    # A report holds the environment, the folder and the host's name.
    bare = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    options = ["--clock-control", "none", "--metrics", metrics, "-fo", "traps"]
    bare |= {"PATH": os.defpath, "HOME": "."}
    subprocess.run([ncu, *options, "./traps"], cwd=program.parent, env=bare, check=True)
    report = recordings_out / "ncu-traps.ncu-rep"
    report.write_bytes(scrubbed(ncu, program.with_suffix(".ncu-rep")))
    for name, page in (("details", []), ("summary", ["--print-summary", "per-kernel"])):
        export = recordings_out / f"ncu-traps-{name}.csv"
        options = ["--csv", "--print-units", "base", *page]
        export.write_bytes(subprocess.check_output([ncu, "--import", report, *options]))
        known_kernels.check_traps(read_profile([export]))


@pytest.mark.parametrize(
    ("name", "kernels"), [("full", "triad|gemm_wmma"), ("roofline", "triad|fma_fp16")]
)
def test_nvidias_own_sets(build, recordings_out, name, kernels):
    export = recordings_out / f"ncu-set-{name}.csv"
    options = ["--clock-control", "none", "--csv", "--page", "raw", "-k", f"regex:{kernels}"]
    output = subprocess.check_output(
        [find_ncu(), "--set", name, *options, build(KERNELS)], text=True
    )
    export.write_text(without_folders(output))
    triad = read_profile([export]).launches[0]
    assert triad.flops["fp32"] == pytest.approx(2 * known_kernels.ELEMENTS, rel=0.01)
