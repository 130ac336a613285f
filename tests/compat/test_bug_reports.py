"""The output of PyTorch's collect_env. The report beside this file is made up."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufacts import GpuFactsError, InputError, compat

PATH = Path(__file__).with_name("collect-env.txt")
REPORT = PATH.read_text()
TWO_GPUS = "\nGPU 0: NVIDIA A100-SXM4-40GB\n  MIG 1g.5gb      Device  0:\nGPU 1: Tesla P4\n"
LAYOUTS = {
    "as printed": str,
    "quoted": lambda text: re.sub("(?m)^", "> ", text),
    "on one line": lambda text: " ".join(text.split()),
    "padded, as by vLLM": lambda text: re.sub("(?m)^(?!GPU \\d)([^:\n]+):", "\\1     :", text),
    "in an issue": lambda text: f"### Versions\n\n<details>\n\n```\n{text}```\n\ncc @someone\n",
    "from Windows": lambda text: text.replace("\n", "\r\n"),
    "in color": lambda text: re.sub("(?m)^(.+)$", "\x1b[1m\\1\x1b[0m", text),
    "twice": lambda text: text * 2,
}


def report(torch="2.9.0+cu128", cuda="12.8", gpu="NVIDIA GeForce GTX 1070", **changes):
    text = REPORT.replace("2.9.0+cu128", torch).replace("PyTorch: 12.8", f"PyTorch: {cuda}")
    text = text.replace("NVIDIA GeForce GTX 1070", gpu)
    text = text.replace("570.133.07", changes.get("driver", "570.133.07"))
    return text.replace("True", changes.get("available", "True"))


@pytest.fixture
def judged(tmp_path):
    def judge(text, *gpu, encoding="utf-8", **options):
        (tmp_path / "report").write_bytes(text.encode(encoding))
        return compat(tmp_path / "report", *gpu, **options)

    return judge


def test_a_report_names_the_build_the_gpu_and_the_driver(cli):
    for result in (cli("compat", PATH), cli("compat", "-", stdin=REPORT)):
        text = " ".join(result.stdout.split())
        facts = ("2.9.0+cu128", "570.133.07", "GTX 1070 (6.1): does not run", "torch==2.9.0+cu126")
        assert (result.exit_code, [fact for fact in facts if fact not in text]) == (1, [])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_however_it_was_pasted(judged, layout, encoding):
    text = REPORT.replace("GPU 0: NVIDIA GeForce GTX 1070", TWO_GPUS)
    result = judged(LAYOUTS[layout](text), encoding=encoding)
    assert [(v.compute_capability, v.runs) for v in result.verdicts] == [
        ((8, 0), True),
        ((6, 1), False),
    ]
    assert (result.drivers, result.python) == (("570.133.07",), (3, 11))


@pytest.mark.parametrize(
    ("facts", "runs", "cause"),
    [
        ({"gpu": "NVIDIA H100 80GB HBM3"}, True, None),
        ({"gpu": "NVIDIA L4", "driver": "Could not collect"}, True, None),
        ({"torch": "2.9.0+cpu", "cuda": "None", "available": "False"}, False, "without_cuda"),
        ({"torch": "2.9.0+rocm6.4", "cuda": "N/A"}, False, "without_cuda"),
        ({"driver": "470.82", "gpu": "Tesla T4", "available": "False"}, False, "old_driver"),
        # Only a data center GPU can have a forward-compatibility package.
        ({"driver": "470.82", "gpu": "Tesla T4"}, None, "contradicted"),
        ({"driver": "470.82", "gpu": "NVIDIA GeForce RTX 3090"}, False, "old_driver"),
        ({"gpu": "NVIDIA L4", "available": "False"}, None, "contradicted"),
        # Conda's builds and NVIDIA's have targets of their own.
        ({"torch": "2.9.0"}, None, "unknown_code"),
        ({"torch": "2.9.0", "gpu": "NVIDIA L4"}, True, None),
        ({"torch": "2.7.0a0+7c8ec84dab.nv25.03", "gpu": "NVIDIA L4"}, None, "unknown_code"),
        ({"torch": "2.5.1", "cuda": "12.4", "gpu": "NVIDIA GeForce RTX 5090"}, False, "old_nvrtc"),
        ({"torch": "1.12.0+cu102", "cuda": "10.2", "gpu": "NVIDIA A10"}, False, "no_code"),
    ],
)
def test_verdicts(judged, facts, runs, cause):
    result = judged(report(**facts))
    assert (result.runs, result.verdicts[0].cause) == (runs, cause)
    assert max(map(len, str(result).splitlines()[2:])) <= 80


def test_the_host_is_the_reports(judged):
    """The Windows wheel of 2.8.0+cu128 has sm_61, and the Linux one does not."""
    text = report("2.8.0+cu128")
    assert judged(text).runs is False
    assert judged(text.replace("Ubuntu 22.04.5 LTS (x86_64)", "Microsoft Windows 11 Pro")).runs


def test_options_replace_what_it_says(judged):
    assert judged(REPORT, "H100").runs
    assert judged(REPORT, "H100", driver="470").runs is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REPORT.replace("GPU 0: NVIDIA GeForce GTX 1070", "Could not collect"), "--gpu"),
        (report("N/A", "N/A"), "not installed"),
        (REPORT + report("2.8.0+cu128"), "several reports"),
        (REPORT + report(gpu="NVIDIA L4"), "several reports"),
        ("PyTorch version: 2.9.0+cu128\n", "whole output"),
    ],
)
def test_what_cannot_be_judged_is_refused(judged, text, message):
    with pytest.raises(InputError, match=message):
        judged(text)


def test_standard_input_takes_only_a_report(cli):
    result = cli("compat", "-", "--gpu", "H100", stdin="hello")
    assert (result.exit_code, "collect_env" in result.stderr) == (2, True)


@given(st.integers(0, len(REPORT)), st.integers(0, 9), st.text(max_size=4))
def test_a_changed_report_is_read_or_refused(tmp_path_factory, at, removed, added):
    path = tmp_path_factory.getbasetemp() / "changed.txt"
    path.write_text(REPORT[:at] + added + REPORT[at + removed :], encoding="utf-8")
    with suppress(GpuFactsError):
        assert "\x1b" not in str(compat(path))
