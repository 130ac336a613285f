"""Build flags and a check for a made-up mixed cluster, from its folder of snapshots."""

import os
import subprocess
import sys

import pytest
from support.fleets import write_snapshot
from support.standin import A100_PCIE, H100

import gpufacts

OLD_DRIVER = {"driver_version": "550.54.15", "cuda_version": 12040}


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_snapshot(tmp_path / "nodes", "amp1", [A100_PCIE], **OLD_DRIVER)
    write_snapshot(tmp_path / "nodes", "hop1", [H100])
    write_snapshot(tmp_path / "nodes", "hop2", [H100], **OLD_DRIVER)
    return tmp_path / "nodes"


def test_targets_for_a_folder_suit_its_oldest_driver(nodes):
    found = gpufacts.targets(nodes)
    assert (found.torch, str(found.toolkit.version)) == ("8.0;9.0+PTX", "12.4")


@pytest.mark.parametrize(("cuda", "too_new"), [("12.9", False), ("13.0", True)])
def test_a_toolkit_that_a_driver_cannot_run_is_named(nodes, cuda, too_new):
    notes = " ".join(gpufacts.targets("nodes", cuda=cuda).notes)
    assert ("does not run on" in notes and "amp1.json" in notes) == too_new


def test_a_folder_named_after_a_gpu_needs_a_slash(nodes):
    nodes.rename("T4")
    assert gpufacts.targets("T4").torch == "7.5+PTX"
    assert gpufacts.targets("T4/").torch == "8.0;9.0+PTX"


def test_no_file_of_a_folder_is_passed_over(nodes, cli):
    (nodes / "hop3.json").write_text('{"format": 1, "gp')
    result = cli("compat", "--gpu", "nodes", "8.0;9.0")
    assert result.exit_code == 2 and "hop3.json" in result.stderr


def test_compat_judges_each_gpu_with_each_driver(nodes, cli):
    result = cli("compat", "--gpu", "nodes", "--cuda", "13.0", "9.0")
    assert result.exit_code == 1
    assert "(9.0), driver for CUDA 13.0 runs natively" in " ".join(result.stdout.split())
    assert "(9.0), driver for CUDA 12.4: does not run" in result.stdout


def test_a_wildcard_after_the_gpu_option_is_refused(nodes, cli):
    (nodes.parent / "k.ptx").write_text(".version 8.0\n.target sm_80\n.entry k() { ret; }\n")
    result = cli("compat", "k.ptx", "--gpu", *sorted(nodes.iterdir()))
    assert result.exit_code == 2 and "their folder" in " ".join(result.stderr.split())


@pytest.mark.parametrize("choice", ["", "#0"])
def test_a_roofline_does_not_replace_its_snapshot(nodes, cli, choice):
    before = (nodes / "hop1.json").read_text()
    result = cli("roofline", "--gpu", f"nodes/hop1.json{choice}", "-o", nodes / "hop1.json")
    assert (result.exit_code, (nodes / "hop1.json").read_text()) == (2, before)


def test_a_snapshot_replaces_no_picture(nodes, cli):
    (nodes / "plot.png").write_text("kept")
    assert cli("snapshot", "-o", nodes / "plot.png").exit_code == 2
    assert (nodes / "plot.png").read_text() == "kept"


@pytest.mark.parametrize(
    "words", ["fleet nodes -o out.csv", "occupancy A100 -t 256 -r 72 -o out.svg"]
)
def test_a_closed_pipe_loses_no_file(nodes, words):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        subprocess.run([sys.executable, "-m", "gpufacts", *words.split()], stdout=closed)
    assert os.path.getsize(words.split()[-1]) > 100
