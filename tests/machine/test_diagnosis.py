"""Each way in which a machine is broken is told from the others."""

import json
from dataclasses import replace

import pytest
from support.standin import A100_PCIE, H100, RTX_2060, uuid_of
from support.standin_machines import SOUND_H100, describe

from gpufacts._machine.interpret.machine import interpret
from gpufacts._machine.problems import REMEDIES

NOT_LOADED = {"cuda.init": 100, "nvml.init": 9}
IN_DOCKER = {".dockerenv": "", "dev/nvidiactl": None}


def bound_to(driver):
    return [replace(RTX_2060, kernel_driver=driver)]


CASES = {
    "nothing installed": ("no_gpu", [], {"libraries": []}),
    "a driver and no GPU": ("no_gpu", [], {}),
    "no GPU to hide": ("no_gpu", [], {"env": {"CUDA_VISIBLE_DEVICES": ""}}),
    "a container on a host with no GPU": ("no_gpu", [], {"libraries": [], "files": IN_DOCKER}),
    "no driver": ("no_driver", bound_to(None), {"libraries": []}),
    "module not loaded": ("no_driver", bound_to(None), {"faults": NOT_LOADED}),
    "module not loaded, no sysfs": ("no_driver", [], {"faults": NOT_LOADED}),
    "nouveau": ("nouveau", bound_to("nouveau"), {"faults": NOT_LOADED}),
    "vfio": ("vfio", bound_to("vfio-pci"), {"libraries": []}),
    "mismatch": ("version_mismatch", [H100], {"faults": {"cuda.init": 803, "nvml.init": 18}}),
    "NVML's mismatch": ("version_mismatch", [H100], {"faults": {"nvml.init": 18}}),
    "cuda-compat": ("version_mismatch", [RTX_2060], {"faults": {"cuda.init": 804}}),
    "CUDA's stub": ("stub_library", [H100], {"faults": {"cuda.init": 34}}),
    "both stubs": ("stub_library", [], {"faults": {"cuda.init": 34, "nvml.init": 9}}),
    "no --gpus": ("container_without_gpu", [H100], {"libraries": [], "files": IN_DOCKER}),
    "libraries in the image": (
        "container_without_gpu",
        [H100],
        {"faults": NOT_LOADED, "files": IN_DOCKER},
    ),
    "access revoked": (
        "container_without_gpu",
        [],
        {"faults": {"cuda.init": 100, "nvml.init": 999}, "files": IN_DOCKER},
    ),
    "file modes": ("no_permission", [H100], {"faults": {"cuda.init": 100, "nvml.init": 4}}),
    "empty": ("all_hidden", [H100], {"env": {"CUDA_VISIBLE_DEVICES": ""}}),
    "past the end": ("all_hidden", [H100], {"env": {"CUDA_VISIBLE_DEVICES": "4"}}),
    "no fabric manager": ("fabric_not_ready", [H100], {"faults": {"cuda.init": 802}}),
    "no nvidia_uvm": ("cuda_error", [H100], {"faults": {"cuda.init": 999}}),
    "NVML's own fault": ("nvml_error", [H100], {"faults": {"nvml.init": 20}}),
    "NVML alone": ("no_cuda", [H100], {"libraries": ["nvml"]}),
    "CUDA alone": ("no_nvml", [H100], {"libraries": ["cuda"]}),
    "empty MIG": (
        "mig_without_slices",
        [replace(H100, nvml={"MigMode.0": 1, "slice_places": 7})],
        {"faults": {"cuda.init": 100}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_one_cause_gives_one_problem(probe, cli, case):
    kind, gpus, options = CASES[case]
    machine = probe(gpus, **options)
    assert [problem.kind for problem in machine.problems] == [kind]
    assert [gpu.compute_capability for gpu in machine.gpus] == [gpu.capability for gpu in gpus]
    listing = cli("list")
    assert listing.exit_code == 0
    assert " ".join(str(machine.problems[0]).split()) in " ".join(listing.stdout.split())
    assert max(map(len, listing.stdout.splitlines())) <= 80


def test_a_mismatch_names_the_running_module(probe):
    """mozilla/translations#1167 took it for a machine with no GPU."""
    (problem,) = probe([H100], faults={"cuda.init": 803, "nvml.init": 18}).problems
    assert "580.65.06" in problem.message
    assert "Reboot" in problem.remedy


@pytest.mark.parametrize("fault", ["handle", "MemoryInfo.total"])
def test_one_lost_gpu_leaves_the_others(probe, fault):
    raw = describe([H100] * 3)
    raw["cuda"] |= {"count": 2, "devices": {"0": raw["cuda"]["devices"]["0"]}}
    raw["cuda"]["devices"]["1"] = describe([H100] * 3)["cuda"]["devices"]["2"]
    machine = probe(raw, faults={f"nvml.devices.1.{fault}": 15})
    assert [gpu.uuid for gpu in machine.devices] == [uuid_of(0), uuid_of(2)]
    assert all(gpu.memory_free_bytes for gpu in machine.devices)
    (problem,) = machine.problems
    assert problem.kind == "lost_gpu"
    assert "0000:02:00.0" in problem.message
    assert machine.gpus[2].explain("index").detail == "lost"


@pytest.mark.parametrize(("device_files", "kinds"), [(1, []), (2, ["lost_gpu"])])
def test_a_gpu_that_the_driver_omits_is_lost_unless_it_is_withheld(probe, device_files, kinds):
    raw = describe([H100]) | {"pci": describe([H100, H100])["pci"]}
    machine = probe(raw, files={f"dev/nvidia{n}": "" for n in range(device_files)})
    assert (len(machine.devices), len(machine.gpus)) == (1, 2)
    assert [problem.kind for problem in machine.problems] == kinds


def test_a_gpu_kept_for_a_virtual_machine_does_not_hide_a_good_one(probe):
    raw = describe([A100_PCIE]) | {"pci": describe([A100_PCIE, *bound_to("vfio-pci")])["pci"]}
    machine = probe(raw)
    assert [gpu.name for gpu in machine.devices] == [A100_PCIE.name]
    assert [problem.kind for problem in machine.problems] == ["vfio"]


def test_windows_gets_its_own_way_out():
    raw = {"system": {"platform": "win32"}, "cuda": {}, "nvml": {"errors": {"init": 9}}}
    (problem,) = interpret(raw).problems
    assert (problem.kind, "Windows" in problem.remedy) == ("no_driver", True)


def test_with_no_gpu_list_points_to_a_command_that_works(probe, cli):
    probe([], libraries=[])
    assert '`gpufacts info "H100 SXM"`' in cli().stdout
    assert json.loads(cli("--json").stdout)["gpus"] == []
    assert cli("topology").exit_code == 3


def test_the_manual_lists_every_kind_and_attribute(request):
    from gpufacts._core.attributes import ATTRIBUTES

    manual = (request.config.rootpath / "docs/machines.md").read_text()
    words = [*REMEDIES, *(attribute.key for attribute in ATTRIBUTES)]
    assert [word for word in words if f"`{word}`" not in manual] == []


@pytest.mark.parametrize(
    ("gpu", "kind", "blames_the_fabric"),
    [(H100, "fabric_not_ready", True), (A100_PCIE, "system_not_ready", False),
     (SOUND_H100, "system_not_ready", False)],
    ids=["module", "card", "fabric is up"],
)  # fmt: skip
def test_error_802_is_blamed_on_a_fabric_only_where_one_may_be_down(
    probe, gpu, kind, blames_the_fabric
):
    """NVIDIA/nvrc#159 met it with the confidential-computing ready state unset."""
    (problem,) = probe([gpu], faults={"cuda.init": 802}).problems
    assert (problem.kind, "fabric" in str(problem)) == (kind, blames_the_fabric)
    assert "conf-compute -srs 1" in problem.remedy
