import gzip
import os
from pathlib import Path

import pytest

import gpufacts
from gpufacts import InputError
from gpufacts._core.files import check_outputs, read_text, write_atomically

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space"):
        write_atomically(tmp_path / "out", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_an_endless_file_is_refused():
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_text("/dev/zero", limit_mb=1)


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "snapshot.json"
    path.touch(mode=0o600)
    write_atomically(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_read_only_file_is_not_replaced(tmp_path):
    path = tmp_path / "kept.csv"
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_atomically(path, "new")
    assert path.read_text() == "old"


@pytest.mark.parametrize("name", ["in.json", "./in.json#1", "soft.json", "hard.json"])
def test_an_output_is_never_an_input_by_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.json").touch()
    os.symlink("in.json", "soft.json")
    os.link("in.json", "hard.json")
    check_outputs(["out.json"], [name, None, "H100"])
    with pytest.raises(InputError, match="is an input"):
        check_outputs(["in.json"], [None, "H100", name])


def test_a_missing_folder_is_refused_before_the_work(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        check_outputs([tmp_path / "missing" / "out.png"], [])


@pytest.mark.parametrize("output", ["runs/rank1.json", "runs/deep/node.csv", "elsewhere.json"])
def test_a_file_in_an_input_folder_is_an_input(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    os.makedirs("runs/deep")
    for name in ("runs/rank1.json", "runs/deep/node.csv", "elsewhere.json", "other.json"):
        (tmp_path / name).write_text("{}")
    os.symlink("../elsewhere.json", "runs/rank2.json")
    check_outputs(["runs/new.json", "other.json"], ["runs"])
    with pytest.raises(InputError, match="is an input"):
        check_outputs([output], ["runs"])


@pytest.mark.parametrize("function", [gpufacts.trace, gpufacts.roofline])
@pytest.mark.parametrize("ending", ["json", "csv", "svg"])
def test_a_report_beside_its_traces_can_be_renewed_but_no_trace_replaced(
    tmp_path, function, ending
):
    recorded = gzip.decompress((EXAMPLES / "llama-step.json.gz").read_bytes())
    (tmp_path / "rank0.json").write_bytes(recorded)
    for _ in range(2):
        result = function(tmp_path)
        result.save(tmp_path / f"report.{ending}")
    with pytest.raises(InputError, match="is an input"):
        result.save(tmp_path / "rank0.json")
    assert (tmp_path / "rank0.json").read_bytes() == recorded
