"""Fixtures for all tests. Helper modules import from `support`."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
from support.standin import use_standin

import gpufacts
from gpufacts.cli.exits import BUG
from gpufacts.cli.main import main

ROOT = Path(__file__).parent.parent
pytest_plugins = ["support.browser"]
# Click before 8.2 mixes the two streams unless it is told not to.
_SEPARATE_STDERR = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}
_SKIP_REASONS_SHOWN = 6
_THIRD_PARTY = "needs another project's file; `make third-party` gets the public ones"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the tests that need a real GPU")
    parser.addoption("--record", metavar="FOLDER", help="where those tests save their recordings")


def pytest_collection_modifyitems(config, items):
    on_gpu = config.getoption("--gpu")
    others = [item for item in items if bool(item.get_closest_marker("gpu")) != on_gpu]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if bool(item.get_closest_marker("gpu")) == on_gpu]


def pytest_runtest_logreport(report):
    """A crash in the driver ends the run with no summary, so show a GPU test's failure now."""
    if report.failed and "gpu" in report.keywords:
        print(f"\n{report.longreprtext}")


def pytest_terminal_summary(terminalreporter):
    """Count the skipped tests by reason, in a few lines. `pytest -rs` lists every one."""
    reasons = Counter(
        _THIRD_PARTY
        if _THIRD_PARTY in (reason := report.longrepr[2])
        else reason.removeprefix("Skipped: ")
        for report in terminalreporter.stats.get("skipped", ())
    )
    shown = reasons.most_common(_SKIP_REASONS_SHOWN)
    if others := reasons.total() - sum(count for _, count in shown):
        shown.append(("other reasons, which `pytest -rs` lists", others))
    for reason, count in shown:
        terminalreporter.write_line(f"{count:5} skipped: {reason}")


@pytest.fixture(scope="session")
def need():
    """need(thing, "what it is") gives the thing; without it a test skips, or under CI fails."""

    def check(thing, what):
        if not thing:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
        return thing

    return check


@pytest.fixture(scope="session")
def third_party():
    """third_party("profiles/x.csv") is the path of another project's file or folder."""

    def find(name):
        for folder in (ROOT / "tests" / "third_party" / "files", ROOT.parent / "shared"):
            if (folder / name).exists():
                return folder / name
        pytest.skip(f"{_THIRD_PARTY}: {name}")

    return find


@pytest.fixture(scope="session")
def recordings():
    """What real GPUs said, a folder for each."""
    return ROOT / "tests" / "recordings"


@pytest.fixture(scope="session")
def recordings_out(request, tmp_path_factory):
    """Where a GPU test saves what the hardware said."""
    folder = Path(request.config.getoption("--record") or tmp_path_factory.mktemp("recordings"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("GPUFACTS_CATALOG", raising=False)


@pytest.fixture
def cli():
    """Run a command in this process. The result has exit_code, stdout and stderr."""

    def run(*args, stdin=None):
        result = CliRunner(**_SEPARATE_STDERR).invoke(
            main, list(map(str, args)), stdin, catch_exceptions=False
        )
        assert result.exit_code != BUG, result.stderr
        return result

    return run


@pytest.fixture
def cli_process():
    """Run a command in a process of its own, with `env` added to the environment."""

    def run(*args, env=None, **options):
        command = [sys.executable, "-m", "gpufacts", *map(str, args)]
        environment = os.environ | (env or {})
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)

    return run


@pytest.fixture
def probe(monkeypatch, tmp_path):
    """probe(gpus, env={...}, **standin_options) puts this process on that machine and asks."""

    def ask(gpus=(), env=None, **options):
        use_standin(monkeypatch, tmp_path, gpus, **options)
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        return gpufacts.this_machine()

    return ask
