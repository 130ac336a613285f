"""Saved machines give the same answers, and damaged ones a clear error."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.standin import A100_PCIE, H100, RTX_2060, use_standin
from support.standin_machines import SOUND_H100, StandinGpu, describe

import gpufacts
from gpufacts._core.frozen import FrozenMap
from gpufacts._core.measurement import Conditions, Measurement
from gpufacts._machine.api import local_machine
from gpufacts._machine.interpret.machine import interpret
from gpufacts._machine.snapshot.write import machine_json, snapshot_json

READ = Measurement(
    value=3000, unit="GB/s", conditions=Conditions(slowdowns=("thermal",)), curve=({"x": 1.0},)
)


def made_up(hostname="node1", gpus=(H100, H100)):
    return interpret(describe(list(gpus)) | {"hostname": hostname})


def measured(gpu):
    return replace(gpu, measurements=FrozenMap(dram_read=READ))


@pytest.mark.parametrize("faults", [{}, {"nvml.init": 18}, {"cuda.devices.1.10": "crash"}])
def test_every_command_gives_the_same_answers_elsewhere(probe, cli, tmp_path, faults):
    probe([H100, H100, RTX_2060], faults=faults)
    commands = [["list"], ["list", "--json"], ["topology"], ["topology", "--json"]]
    live = [cli(*command).stdout for command in commands]
    assert cli("snapshot", "-o", tmp_path / "saved.json").stdout == ""
    (tmp_path / "piped.json").write_text(cli("snapshot").stdout, encoding="utf-16")
    probe([], libraries=[])
    for name in ("saved.json", "piped.json"):
        assert [cli(*command, tmp_path / name).stdout for command in commands] == live


@pytest.mark.parametrize("around", ["Welcome to node1\n\n{}\n", "```json\n{}\n```\n"])
def test_a_banner_or_a_code_fence_is_passed_over(tmp_path, around):
    (tmp_path / "m.json").write_text(around.format(json.dumps(snapshot_json(made_up()))))
    assert gpufacts.load_machine(tmp_path / "m.json") == made_up()


def test_the_recorded_h100(recordings):
    machine = gpufacts.load_machine(recordings / "h100/snapshot.json")
    (gpu,) = machine.devices
    assert (machine.problems, machine.cuda_driver_version) == ((), (13, 0))
    assert (gpu.sm_count, gpu.l2_bytes, gpu.shared_bytes_per_sm) == (132, 50 * 2**20, 228 * 1024)
    assert (round(gpu.peak_tflops("bf16"), 1), round(gpu.memory_bandwidth_gbs)) == (989.4, 3352)


def test_a_recording_replays_through_the_stand_in(monkeypatch, tmp_path, recordings):
    recorded = gpufacts.load_machine(recordings / "h100/snapshot.json")
    use_standin(monkeypatch, tmp_path, recorded.raw)
    replayed = local_machine()
    assert [replayed.raw[part] for part in ("cuda", "nvml", "pci")] == [
        recorded.raw[part] for part in ("cuda", "nvml", "pci")
    ]


def test_a_snapshot_holds_no_name_of_a_user_or_path(probe, tmp_path):
    machine = probe([H100], env={"USER": "someone", "HOME": "/home/someone"})
    text = json.dumps(snapshot_json(machine)).lower()
    assert [word for word in ("someone", "serial", str(tmp_path).lower()) if word in text] == []


def test_measurements_return_to_their_gpu(tmp_path):
    machine = made_up()
    for gpus in ((machine.gpus[0], measured(machine.gpus[1])), (measured(machine.gpus[1]),)):
        path = gpufacts.save_snapshot(replace(machine, gpus=gpus), tmp_path / "m.json")
        loaded = gpufacts.load_machine(path)
        assert loaded.gpus == gpus


def test_saved_measurements_are_rounded_and_hold_no_defaults():
    found = replace(READ, value=3000.123456789, conditions=Conditions(other_processes=0), curve=())
    machine = made_up()
    gpu = replace(machine.gpus[0], measurements=FrozenMap(dram_read=found))
    (entry,) = snapshot_json(replace(machine, gpus=(gpu,)))["gpus"]
    assert entry["measurements"]["dram_read"] == {
        "value": 3000.12,
        "unit": "GB/s",
        "fraction_of_peak": None,
        "verdict": None,
        "conditions": {"other_processes": 0},
    }


def test_a_folder_gets_a_file_named_after_the_slurm_node(probe, cli, tmp_path):
    probe([H100], env={"SLURMD_NODENAME": "node07"})
    result = cli("snapshot", "--json", "-o", f"{tmp_path}/new/results/")
    assert json.loads(result.stdout)["hostname"] == "node07"
    assert gpufacts.load_machine(tmp_path / "new/results/node07.json").hostname == "node07"


def test_many_writers_and_odd_host_names_share_a_folder(tmp_path):
    hosts = ["a", "../a", "a/b", "a_b", "a%2Fb", ".a"]
    machines = [made_up(host) for host in hosts] * 4
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: gpufacts.save_snapshot(one, f"{tmp_path}/out/"), machines))
    saved = [gpufacts.load_machine(path).hostname for path in (tmp_path / "out").iterdir()]
    assert sorted(saved) == sorted(hosts)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(snapshot_json(made_up()))[:-700], "cut short"),
        (json.dumps(snapshot_json(made_up()) | {"format": 2}), "Upgrade gpufacts"),
        ('{"format": 1, "kernels": []}', "gpufacts snapshot -o"),
        ('{"format": 1, "gpus": [{"sm_count": 132}]}', "no name"),
        ('{"format": 1, "gpus": [{"name": "L4", "sm_count": "many"}]}', "gpus[0].sm_count"),
        ('{"format": 1, "raw": {"nvml": {"devices": 3}}}', "damaged"),
        ('{"a":' * 100_000, "damaged"),
        ("", "empty"),
        ("\0" * 4096, "Save a machine"),
    ],
    ids=["torn", "newer", "other", "nameless", "words", "wrong shape", "deep", "empty", "zeros"],
)
def test_an_unusable_file_gets_a_clear_error(cli, tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text)
    result = cli("list", tmp_path / "bad.json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in " ".join(result.stderr.split())


def test_too_many_gpus_are_refused(tmp_path):
    devices = {str(n): {"Name": "NVIDIA L4"} for n in range(600)}
    (tmp_path / "big.json").write_text(
        json.dumps({"format": 1, "raw": {"nvml": {"devices": devices}}})
    )
    with pytest.raises(gpufacts.InputError, match="over 512"):
        gpufacts.load_machine(tmp_path / "big.json")


def paths_in(value, path=()):
    yield path
    items = value.items() if isinstance(value, dict) else ()
    for key, item in enumerate(value) if isinstance(value, list) else items:
        yield from paths_in(item, (*path, key))


WHOLE = made_up(gpus=(SOUND_H100, A100_PCIE))
WHOLE = snapshot_json(replace(WHOLE, gpus=(measured(WHOLE.gpus[0]), WHOLE.gpus[1])))
PLACES = list(paths_in(WHOLE))[1:]


@settings(max_examples=300)
@given(
    st.sampled_from(PLACES),
    st.booleans(),
    st.sampled_from([None, True, -1, 0, 1.5, 10**400, "", "x", [], [[]], {}, {"a": []}]),
)
def test_any_damaged_value_gives_a_machine_or_an_input_error(
    tmp_path_factory, place, with_raw, value
):
    document = holder = json.loads(json.dumps(WHOLE))
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    if not with_raw:
        del document["raw"]
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(document))
    with suppress(gpufacts.InputError):
        assert str(gpufacts.fleet(path))
    try:
        machine = gpufacts.load_machine(path)
    except gpufacts.InputError as error:
        assert "damaged.json" in str(error)
    else:
        assert str(machine) and str(gpufacts.check(machine))
        assert not machine.gpus or str(gpufacts.topology(machine))
        assert json.dumps(machine_json(machine), allow_nan=False)


def loaded(tmp_path, document):
    (tmp_path / "edited.json").write_text(json.dumps(document))
    return gpufacts.load_machine(tmp_path / "edited.json")


def test_with_raw_the_replies_decide_and_without_it_what_is_stated(tmp_path):
    document = json.loads(json.dumps(WHOLE))
    document["gpus"][0]["sm_count"] = 66
    document["raw"]["cuda"]["devices"]["0"]["16"] = 99
    with_raw = loaded(tmp_path, document).gpus[0]
    del document["raw"]
    without = loaded(tmp_path, document).gpus[0]
    assert (with_raw.sm_count, without.sm_count) == (99, 66)
    assert round(without.peak_tflops("bf16"), 1) == 494.7
    assert with_raw.measurements == without.measurements == {"dram_read": READ}


def test_measurements_follow_their_gpu_and_are_never_dropped(tmp_path):
    machine = loaded(tmp_path, WHOLE | {"gpus": WHOLE["gpus"][::-1]})
    assert [bool(gpu.measurements) for gpu in machine.gpus] == [True, False]
    stray = {"uuid": "GPU-other", "measurements": WHOLE["gpus"][0]["measurements"]}
    with pytest.raises(gpufacts.InputError, match='delete "raw"'):
        loaded(tmp_path, WHOLE | {"gpus": [stray]})


SLICE = replace(H100, name=f"{H100.name} MIG 3g.40gb", sm_count=60, memory_mib=40448)
ORIN = StandinGpu("Orin", (8, 7), 4, 624, 624, 64, 7336, bus=0, cuda={18: 1})


@pytest.mark.parametrize(
    "gpus", [[SOUND_H100, RTX_2060], [replace(H100, slices=(SLICE, SLICE))], [ORIN], []]
)
def test_a_listing_gives_the_same_answers_as_its_snapshot(tmp_path, gpus):
    board = {"system": {"board": "NVIDIA Jetson Orin NX"}} if gpus == [ORIN] else {}
    listing = interpret(describe(gpus) | board).to_dict()
    assert loaded(tmp_path, listing).to_dict() == listing


def test_the_least_file_and_one_that_contradicts_itself(tmp_path):
    (gpu,) = loaded(tmp_path, {"format": 1, "gpus": [{"name": "NVIDIA L4"}]}).gpus
    assert gpu.sm_count == 58
    listing = made_up().to_dict()
    listing["gpus"][1]["memory_clock_mhz"] = 1593
    assert [problem.kind for problem in loaded(tmp_path, listing).problems] == ["inconsistent_file"]


def test_a_machine_is_a_result(probe, cli, tmp_path):
    machine = probe([H100, H100])
    for result, command in ((machine, "list"), (gpufacts.topology(), "topology")):
        assert f"{result}\n" == cli(command).stdout
        assert result.to_dict() == json.loads(cli(command, "--json").stdout)
        assert len(repr(result)) < 100
    machine.save(tmp_path / "node.json")
    saved = gpufacts.load_machine(tmp_path / "node.json")
    assert (saved, bool(saved.raw)) == (machine, True)
    with pytest.raises(gpufacts.InputError, match="is an input"):
        gpufacts.topology(saved).save(tmp_path / "node.json")
