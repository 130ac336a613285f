"""What holds for every command at a terminal: its width, its color and its hints."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gpufacts.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
RED, YELLOW, GREEN, BOLD, RESET = "\x1b[31m", "\x1b[33m", "\x1b[32m", "\x1b[1m", "\x1b[0m"
MACHINE, FAULTY = "examples/fleet/example1.json", "examples/health/made-up-node.csv"
# A run of each command that needs no GPU. The last three end in an error.
RUNS = {
    "info": "T4",
    "search": "H200",
    "pci": "10de:2330",
    "list": MACHINE,
    "topology": MACHINE,
    "check": FAULTY,
    "fleet": "examples/fleet",
    "trace": "examples/llama-step.json.gz",
    "roofline": "examples/h100-kernels.csv",
    "occupancy": "T4 -r 32",
    "targets": "T4 --cuda 12.8",
    "compat": "8.0 --gpu T4,A100",
    "snapshot": "-o machine.csv",
    "measure": "--only nothing",
    "profile": "--no-such-option",
}


@pytest.fixture(autouse=True)
def _in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def on_a_terminal(*arguments):
    """Run a command on a pseudo-terminal, and return all that it printed."""
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "gpufacts", *map(str, arguments)]
    printed = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs):
        os.close(theirs)
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while piece := os.read(ours, 65536):
                printed += piece
    os.close(ours)
    # A line of progress is erased with carriage returns.
    return re.sub(r".*\r", "", printed.decode().replace("\r\n", "\n"))


def without_color(text):
    return re.sub(r"\x1b\[(?:0|1|3[123])m", "", text)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_80_columns(cli, command):
    lines = cli(*command.split(), "--help").stdout.splitlines()
    assert [line for line in lines if len(line) > 80] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_color_changes_no_text_and_stays_on_the_terminal(cli_process, command):
    arguments = [command, *shlex.split(RUNS[command])]
    piped = cli_process(*arguments)
    assert "\x1b" not in piped.stdout + piped.stderr
    shown = without_color(on_a_terminal(*arguments))
    assert sorted(shown.splitlines()) == sorted((piped.stdout + piped.stderr).splitlines())


@pytest.mark.parametrize(
    ("command", "styled"),
    [
        (
            f"check {FAULTY}",
            [f"{RED}{BOLD}Fault", f"{YELLOW}{BOLD}Warning", f"{GREEN}{BOLD}Passed"],
        ),
        ("fleet examples/fleet", [f"{RED}{BOLD}FAULT", f"\n{BOLD}Standing out"]),
        ("compat 8.0 --gpu T4,A100", [f"{RED}{BOLD}does not run", f"{GREEN}{BOLD}runs natively"]),
        (f"list {MACHINE}", [f"{BOLD}GPU  Name                   Target  Free / total GiB"]),
        ("occupancy T4 -t 1024 -r 255", [f"{RED}{BOLD}Cannot run"]),
        ("info no-such-gpu", [f"{RED}{BOLD}Error"]),
    ],
)
def test_verdicts_and_headings_have_color(command, styled):
    shown = on_a_terminal(*command.split())
    assert [words for words in styled if words + RESET not in shown] == []


@pytest.mark.parametrize(("name", "value"), [("NO_COLOR", "1"), ("TERM", "dumb")])
def test_color_can_be_turned_off(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    shown = on_a_terminal("check", FAULTY)
    assert "Fault:" in shown and "\x1b" not in shown


def test_json_and_saved_text_have_no_color(tmp_path):
    assert "\x1b" in on_a_terminal("check", FAULTY, "-o", tmp_path / "report.txt")
    assert "\x1b" not in (tmp_path / "report.txt").read_text()
    assert "\x1b" not in on_a_terminal("check", FAULTY, "--json")


def test_escapes_in_a_file_or_an_argument_are_shown_as_text(tmp_path):
    saved = tmp_path / "machine.json"
    saved.write_text('{"format": 1, "gpus": [{"name": "NVIDIA \\u001b[2J L4"}]}')
    for arguments in (["list", saved], ["\x1b[2J"], ["list", "a", "\x1b[2J"]):
        shown = without_color(on_a_terminal(*arguments))
        assert "\\x1b[2J" in shown and "\x1b" not in shown


def test_help_groups_every_command_by_task(cli):
    groups = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", cli("--help").stdout, re.MULTILINE))
    del groups["Options"]
    listed = {task: re.findall(r"^  (\w+)", rows, re.MULTILINE) for task, rows in groups.items()}
    assert listed["Find a bad GPU"] == ["check", "measure", "fleet"]
    assert sorted(name for names in listed.values() for name in names) == sorted(RUNS)


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("chek", " Did you mean 'check'?"),
        ("topo", " Did you mean 'topology'?"),
        ("INFO", " Did you mean 'info'?"),
        ("t", " Did you mean 'topology', 'trace' or 'targets'?"),
        ("zzz", ""),
    ],
)
def test_a_mistyped_command_gets_a_hint(cli, typed, hint):
    done = cli(typed)
    assert done.exit_code == 2
    assert done.stderr.splitlines()[0] == f"Error: No such command '{typed}'.{hint}"


def test_a_usage_error_fits_80_columns(cli):
    done = cli("trace", "step.json", "--by", "something-else")
    assert done.exit_code == 2 and "'--by'" in done.stderr
    assert max(map(len, done.stderr.splitlines())) <= 80


@pytest.mark.parametrize("command", ["list", "topology"])
def test_list_and_topology_save_what_they_print(cli, command, tmp_path):
    text, data = tmp_path / "out.txt", tmp_path / "out.json"
    printed = cli(command, MACHINE, "-o", text, "-o", data).stdout
    assert text.read_text() == printed
    if command == "list":
        assert cli("list", data).stdout == printed
        assert "would be overwritten" in " ".join(cli("list", data, "-o", data).stderr.split())
    else:
        assert data.read_text() == cli("topology", MACHINE, "--json").stdout
    assert cli(command, MACHINE, "-o", tmp_path / "out.png").exit_code == 2
