"""Files that release 0.1.0 wrote open whole. released/ is its output on made-up machines."""

import json
from pathlib import Path

import pytest
from support.standin import H100

import gpufacts

TESTS = Path(__file__).parents[1]
FILES = [
    *sorted((TESTS / "machine" / "released").glob("*.json")),
    *(TESTS / "recordings" / "h100" / f"{name}.json" for name in ("snapshot", "measure")),
]
# What the driver said. The catalog's share of a GPU may improve.
FIELDS = (
    "name", "index", "uuid", "pci_address", "compute_capability", "sm_count", "memory_bytes",
    "memory_free_bytes", "mig_profile", "parent", "measurements",
)  # fmt: skip


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_everything_that_it_states_is_read_back_and_saved_again(file, tmp_path):
    written = json.loads(file.read_text())
    resorted = tmp_path / "sorted.json"
    resorted.write_text(json.dumps(written, sort_keys=True, indent=1).replace(".0,\n", ",\n"))
    again = gpufacts.save_snapshot(gpufacts.load_machine(file), tmp_path / "again.json")
    assert json.loads(again.read_text()).get("raw") == written.get("raw")
    for path in (file, resorted, again):
        read = gpufacts.load_machine(path).to_dict()
        for key in ("hostname", "observed_at", "driver_version", "cuda_driver_version", "links"):
            assert read[key] == written[key]
        assert [one["kind"] for one in read["problems"]] == [
            one["kind"] for one in written["problems"]
        ]
        for ours, theirs in zip(read["gpus"], written["gpus"], strict=True):
            assert {key: ours[key] for key in FIELDS} == {key: theirs[key] for key in FIELDS}
            assert theirs["attributes"].items() <= ours["attributes"].items()


def test_sorted_keys_do_not_put_gpu_10_before_gpu_2(probe, tmp_path):
    machine = probe([H100] * 12)
    path = gpufacts.save_snapshot(machine, tmp_path / "node.json")
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert gpufacts.load_machine(path).to_dict() == machine.to_dict()
