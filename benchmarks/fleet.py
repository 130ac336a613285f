"""Fleets of made-up eight-GPU machines, from one real H100's replies."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Case, gpufacts_command
from gpufacts._health.fleet.api import fleet
from gpufacts._machine.api import load_machine, save_snapshot
from gpufacts._machine.interpret.machine import interpret
from gpufacts._machine.result import Machine

EXAMPLES = Path(__file__).parent.parent / "examples" / "fleet"
MEASURED = EXAMPLES.parents[1] / "tests" / "recordings" / "h100" / "measure.json"
GPUS = 8
# Replaced in each copy of the template.
HOST, SERIAL = "template", "feedface"
# What a sound GPU adds to the example's replies, so that the health checks have work to do.
HEALTH_REPLIES = {
    **dict.fromkeys(("RemappedRows.1", "RemappedRows.2", "RemappedRows.3"), 0),
    **dict.fromkeys(("TotalEccErrors:1:0", "CurrentClocksEventReasons", "PcieReplayCounter"), 0),
    "InforomValid": 1,
    "GpuFabricInfo.state": 3,
    "GpuFabricInfo.status": 0,
    "Temperature:0": 41,
    "TemperatureThreshold:1": 89,
    "TemperatureThreshold:3": 87,
}


def eight_gpu_machine() -> Machine:
    raw = copy.deepcopy(dict(load_machine(EXAMPLES / "example1.json").raw))
    raw["hostname"] = HOST
    nvml, cuda = (raw[library]["devices"]["0"] for library in ("nvml", "cuda"))
    for index in range(GPUS):
        uuid, address = f"{SERIAL}-0000-4000-8000-{index:012}", f"0000:{index + 1:02}:00.0"
        own = {"UUID": f"GPU-{uuid}", "PciInfo.busId": address, "ancestor": [30] * GPUS}
        raw["nvml"]["devices"][str(index)] = nvml | HEALTH_REPLIES | own
        own = {"uuid": uuid.replace("-", ""), "pci_address": address, "can_access": [1] * GPUS}
        raw["cuda"]["devices"][str(index)] = cuda | own
    raw["nvml"]["count"] = raw["cuda"]["count"] = GPUS
    return interpret(raw)


def with_every_measurement(machine: Machine) -> Machine:
    """The real H100's, and made-up copies to each peer, as eight GPUs would have."""
    found = dict(load_machine(MEASURED).gpus[0].measurements)
    one_way = replace(found["host_to_device"], family="peer", value=390.0, peak=450.0)
    ways = {"to": one_way, "both": replace(one_way, value=780.0, peak=900.0, both_ways=True)}
    gpus = []
    for gpu in machine.gpus:
        peers = (peer for peer in range(GPUS) if peer != gpu.index)
        copies = {f"peer_{way}_{n}": replace(ways[way], peer=n) for n in peers for way in ways}
        gpus.append(replace(gpu, measurements=found | copies))
    return replace(machine, gpus=tuple(gpus))


def write_fleet(folder: Path, machine: Machine, count: int) -> Path:
    folder.mkdir()
    text = save_snapshot(machine, folder.with_suffix(".json")).read_text()
    for number in range(count):
        own = text.replace(HOST, f"node{number:05}").replace(SERIAL, f"{number + 1:08x}")
        (folder / f"node{number:05}.json").write_text(own)
    return folder


def cases(scratch: Path) -> Iterator[Case]:
    machine = eight_gpu_machine()
    thousand = write_fleet(scratch / "thousand", machine, 1000)
    yield Case(name="fleet(), 4 machines", ours=lambda: fleet(EXAMPLES))
    yield Case(name="fleet(), 1,000 snapshots", ours=lambda: fleet(thousand))
    yield Case(
        name="gpufacts fleet, 4 machines", ours=gpufacts_command("fleet", EXAMPLES), exit_status=1
    )
    yield Case(name="gpufacts fleet, 1,000 snapshots", ours=gpufacts_command("fleet", thousand))
    measured = write_fleet(scratch / "measured", with_every_measurement(machine), 1000)
    yield Case(
        name="gpufacts fleet, 1,000 fully measured", ours=gpufacts_command("fleet", measured)
    )
    large = write_fleet(scratch / "large", machine, 10_000)
    yield Case(name="gpufacts fleet, 10,000 snapshots", ours=gpufacts_command("fleet", large))
