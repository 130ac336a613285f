"""The manual's examples run, and print what the pages show."""

import base64
import doctest
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from support.standin import H100, standin_env

import gpufacts
from tools import api_reference

ROOT = Path(__file__).parent.parent.parent
CHECKER = doctest.OutputChecker()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def workplace(tmp_path, monkeypatch, recordings):
    """A folder with the examples, and a wheel around a cubin that nvcc built."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "dist").mkdir()
    images = json.loads((recordings / "h100" / "compat.json").read_text())["images"]
    cubin = zlib.decompress(base64.b64decode(images["sm_80.cubin"]["zlib_base64"]))
    with zipfile.ZipFile(tmp_path / "dist" / "kernels.whl", "w") as wheel:
        wheel.writestr("kernels/kernels.cubin", cubin)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, workplace, cli):
    """Each `$ gpufacts` command of a console block prints what follows it; `...` is any text."""
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            if re.fullmatch(r"gpufacts [^*|]*", command):
                printed = cli(*shlex.split(command)[1:]).output
                assert CHECKER.check_output(shown, printed, doctest.ELLIPSIS), printed
    assert not doctest.testfile(str(page), False, optionflags=doctest.ELLIPSIS).failed


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "docs" / "places.md"], ids=["README", "places"]
)
def test_the_examples_on_a_public_trace(page, third_party, cli):
    qwen = str(third_party("traces/public/h100-qwen05b.json.gz"))
    (block,) = (block for block in blocks(page, "text") if "qwen.json.gz" in block)
    command, _, shown = block.partition("\n")
    printed = cli(*shlex.split(command.replace("qwen.json.gz", shlex.quote(qwen)))[2:]).output
    assert CHECKER.check_output(f"{shown}...", printed, doctest.ELLIPSIS), printed


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.reference(), (
        "python -m tools.api_reference"
    )


@pytest.mark.parametrize("name", [name for name in gpufacts.__all__ if name[0].islower()])
def test_each_function_documents_its_arguments_and_has_an_example(name):
    """The examples are run as part of api.md."""
    function = getattr(gpufacts, name)
    text = inspect.getdoc(function)
    assert ">>> " in text
    for parameter in inspect.signature(function).parameters:
        assert re.search(rf"^ +[\w*, ]*\b{parameter}\b[\w*, ]*:", text, re.MULTILINE), parameter


def test_the_training_loop_prints_its_utilisation(tmp_path):
    script = blocks(ROOT / "docs" / "guides" / "utilisation.md", "python")[0]
    env = os.environ | standin_env(tmp_path, [H100])
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    # 1.72e14 FLOPs in at least 0.05 s, on eight GPUs of 989.4 TFLOP/s.
    shares = [float(share) for share in re.findall(r"MFU ([\d.]+)%", printed)]
    assert len(shares) == 2 and all(0 < share <= 43.5 for share in shares)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
