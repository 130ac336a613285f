"""The package as a whole."""

import subprocess
import sys
from pathlib import Path

import pytest

import gpufacts
from gpufacts.cli.main import COMMANDS


def test_every_export_loads():
    assert all(getattr(gpufacts, name) for name in gpufacts.__all__)


def test_a_look_up_loads_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import gpufacts; gpufacts.lookup('T4');"
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["gpufacts"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_json_and_an_example(cli, command):
    text = cli(command, "--help").stdout
    assert "--json" in text and text.count(f"gpufacts {command}") >= 1


def test_version(cli):
    assert cli("--version").stdout == cli("-V").stdout == f"gpufacts {gpufacts.__version__}\n"


def test_shell_completion():
    script = Path(sys.executable).with_name("gpufacts")
    env = {"_GPUFACTS_COMPLETE": "bash_complete", "COMP_WORDS": "gpufacts ro", "COMP_CWORD": "1"}
    assert subprocess.check_output([script], env=env, text=True) == "plain,roofline\n"
