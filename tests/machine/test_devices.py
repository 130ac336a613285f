"""Finding GPUs through the stand-in driver, and joining what its libraries say."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support import cuda_oracle
from support.standin import (
    A100_PCIE,
    H100,
    RTX_2060,
    StandinGpu,
    built_library,
    use_standin,
    uuid_of,
)
from support.standin_machines import describe

import gpufacts
from gpufacts._core.attributes import ATTRIBUTES

A100_40GB = StandinGpu("NVIDIA A100-SXM4-40GB", (8, 0), 108, 1410, 1215, 5120, 40960, 0x20B0)
THREE_G = StandinGpu("NVIDIA A100-SXM4-40GB MIG 3g.20gb", (8, 0), 42, 1410, 1215, 2560, 19968)
ONE_G = StandinGpu("NVIDIA A100-SXM4-40GB MIG 1g.5gb", (8, 0), 14, 1410, 1215, 640, 4864)
SPLIT_A100 = replace(A100_40GB, slices=(ONE_G, THREE_G))
XAVIER = StandinGpu("Xavier", (7, 2), 8, 1377, 1377, 256, 31927, bus=0, cuda={18: 1})
MEMINFO = "MemTotal:       {} kB\nMemFree:  1 kB\nMemAvailable:   {} kB"


@pytest.mark.parametrize(
    ("gpu", "gbs", "fp64", "fp32"),
    [(RTX_2060, 264.0, 187.2, 5990.4), (A100_PCIE, 1935.4, 9745.9, 19491.8)],
)
def test_two_real_devices(probe, gpu, gbs, fp64, fp32):
    assert probe([gpu]).problems == ()
    (found,) = gpufacts.devices()
    assert (found.name, found.index, found.uuid) == (gpu.name, 0, uuid_of(0))
    assert round(found.memory_bandwidth_gbs, 1) == gbs
    assert [round(found.peak_tflops(p) * 1000, 1) for p in ("fp64", "fp32")] == [fp64, fp32]


def test_attribute_numbers_are_those_of_nvidias_bindings(probe, need):
    need(pytest.importorskip("cuda.bindings"), "cuda-bindings")
    assert {a.key for a in ATTRIBUTES if a.cuda} == set(cuda_oracle.ATTRIBUTES)
    for attribute in ATTRIBUTES:
        if attribute.cuda:
            names = cuda_oracle.ATTRIBUTES[attribute.key]
            assert attribute.cuda == tuple(map(int, cuda_oracle.numbers_of(names)))
    probe([replace(H100, cuda={38: 2**20, 20: 3, 108: 5, 115: 1, 116: 0, 120: 1, 82: 32768})])
    assert [cuda_oracle.we_say(gpu) for gpu in gpufacts.devices()] == cuda_oracle.bindings_say()


def test_a_rejected_attribute_is_absent_with_its_error(probe):
    faults = {"cuda.devices.0.96": 1, "cuda.devices.0.23": 801, "nvml.devices.0.MigMode.0": 3}
    (gpu,) = probe([H100], faults=faults).gpus
    assert str(gpu.explain("cooperative_multi_device_launch")) == (
        "absent: CUDA error 1 (invalid value)"
    )
    assert "801" in gpu.explain("max_texture_2d").detail
    assert "not supported" in gpu.explain("mig_enabled").detail
    assert not gpu.attributes.keys() & {"max_texture_2d", "mig_enabled"}
    assert gpu.attributes["kernel_time_limit"] is False
    assert all(a.key in gpu.attributes or gpu.explain(a.key).kind == "absent" for a in ATTRIBUTES)


def test_an_unlisted_future_gpu_keeps_what_the_driver_gives_and_no_more(probe):
    future = StandinGpu("NVIDIA Z900", (19, 0), 300, 2000, 5000, 8192, 300_000, 0x7FF0)
    (gpu,) = probe([future], faults={"cuda.devices.0.37": 1}).gpus
    assert (gpu.name, gpu.compute_capability, gpu.sm_count) == ("NVIDIA Z900", (19, 0), 300)
    assert gpu.memory_bus_bits == 8192  # From NVML.
    assert (gpu.l2_bytes, gpu.explain("l2_bytes").detail) == (None, "CUDA error 1 (invalid value)")
    with pytest.raises(gpufacts.UnknownFigureError):
        gpu.peak_tflops("fp32")


@pytest.mark.parametrize("rejected", [(), ("uuid",), ("uuid", "pci_address")])
def test_cuda_and_nvml_are_joined_by_identity_not_by_index(probe, rejected):
    """pytorch/pytorch#86539: the GTX 745 is first on the bus, and CUDA's 0 is the 1080 Ti."""
    fast = StandinGpu("GeForce GTX 1080 Ti", (6, 1), 28, 1582, 5505, 352, 11264, 0x1B06, bus=2)
    slow = StandinGpu("GeForce GTX 745", (5, 0), 3, 1033, 900, 128, 4096, 0x1382, bus=1)
    faults = {f"cuda.devices.{n}.{key}": 801 for n in (0, 1) for key in rejected}
    gpus = probe([fast, slow], faults=faults).gpus
    assert [(g.name, g.attributes["nvml_index"], g.memory_free_bytes >> 20) for g in gpus] == [
        (fast.name, 1, 11264 - 512),
        (slow.name, 0, 4096 - 512),
    ]


@pytest.mark.parametrize(
    ("env", "positions"),
    [
        ({}, [0, 1, 2]),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [2, 1, 0]),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, [2, 0]),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,0"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": f"{uuid_of(1)},{uuid_of(0)[:12]}"}, [1, 0]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_devices_are_cudas_in_cudas_order(probe, env, positions):
    gpus = [replace(H100, bus=9), replace(A100_PCIE, bus=5), replace(RTX_2060, bus=1)]
    machine = probe(gpus, env=env)
    assert [(gpu.index, gpu.uuid, gpu.name) for gpu in gpufacts.devices()] == [
        (index, uuid_of(at), gpus[at].name) for index, at in enumerate(positions)
    ]
    assert len(machine.gpus) == 3
    assert all("hidden" in gpu.explain("index").detail for gpu in machine.gpus[len(positions) :])


def test_a_mig_uuid_gives_the_slice_and_not_its_parent(probe):
    """vllm-project/vllm#41848 and #41776."""
    machine = probe([SPLIT_A100], env={"CUDA_VISIBLE_DEVICES": uuid_of(0, 1)})
    (part,) = gpufacts.devices()
    assert (part.uuid, part.mig_profile, part.sm_count) == (uuid_of(0, 1), "3g.20gb", 42)
    assert (part.memory_gib, part.memory_free_bytes >> 20) == (19.5, 19968 - 512)
    assert part.memory_bandwidth_gbs == pytest.approx(1555.2 / 2)
    assert (part.parent.uuid, part.parent.memory_gib, part.parent.index) == (uuid_of(0), 40, None)
    assert [gpu.mig_profile for gpu in machine.gpus] == ["3g.20gb", None, "1g.5gb"]
    assert machine.gpus[2].memory_bandwidth_gbs == pytest.approx(1555.2 / 8)
    assert machine.problems == ()


def test_an_old_driver_names_no_slice_and_gives_its_parents_uuid(probe):
    raw = describe([SPLIT_A100])
    for part in raw["nvml"]["devices"]["0"]["slices"].values():
        del part["Name"]
    for device in raw["cuda"]["devices"].values():
        device["uuid"] = uuid_of(0)[4:].replace("-", "")
    assert [(gpu.index, gpu.mig_profile, gpu.uuid) for gpu in probe(raw).gpus] == [
        (0, "1g.5gb", uuid_of(0, 0)),
        (None, None, uuid_of(0)),
        (None, "3g.20gb", uuid_of(0, 1)),
    ]


def test_a_slice_through_cuda_alone_has_a_parent(probe):
    part, parent = probe([SPLIT_A100], libraries=["cuda"]).gpus
    assert (part.mig_profile, part.sm_count, part.parent) == ("1g.5gb", 14, parent)
    assert (parent.name, parent.sm_count) == (A100_40GB.name, 108)


def test_each_source_alone_gives_what_it_can(probe):
    cuda, nvml, bus = (probe([H100], libraries=one).gpus[0] for one in (["cuda"], ["nvml"], []))
    for gpu in (cuda, nvml, bus):
        assert (gpu.name, gpu.pci_address, gpu.pci_id) == (H100.name, "0000:01:00.0", "10de:2330")
        assert round(gpu.peak_tflops("bf16"), 1) == 989.4
    assert (cuda.index, cuda.memory_free_bytes, cuda.attributes["warp_size"]) == (0, None, 32)
    assert (nvml.index, nvml.attributes["power_limit_w"]) == (None, 700)
    assert nvml.attributes["nvlinks_active"] == 18
    assert "warp_size" not in nvml.attributes
    assert (bus.uuid, bus.attributes["kernel_driver"]) == (None, "nvidia")


def test_sysfs_gives_the_link_and_only_gpus(probe):
    at, audio = "sys/bus/pci/devices/0000:01:00.0", "sys/bus/pci/devices/0000:01:00.1"
    files = {
        f"{at}/current_link_speed": "2.5 GT/s PCIe",
        f"{at}/max_link_speed": "8.0 GT/s PCIe",
        f"{at}/current_link_width": "8",
        f"{at}/numa_node": "-1",
        f"{audio}/vendor": "0x10de",
        f"{audio}/device": "0x10f9",
        f"{audio}/class": "0x040300",
    }
    (gpu,) = probe([RTX_2060], libraries=[], files=files).gpus
    assert {key: value for key, value in gpu.attributes.items() if key.startswith("pcie")} == {
        "pcie_generation_current": 1,
        "pcie_generation_gpu_max": 3,
        "pcie_lanes_current": 8,
    }
    assert "numa_node" not in gpu.attributes


def test_a_xavier_is_corrected_and_needs_no_nvml(probe):
    files = {"proc/device-tree/model": "NVIDIA Jetson AGX Xavier Developer Kit\0"}
    machine = probe([XAVIER], libraries=["cuda"], files=files)
    (gpu,) = machine.gpus
    assert (gpu.memory_clock_mhz, round(gpu.memory_bandwidth_gbs, 1)) == (2133, 136.5)
    assert gpu.explain("memory_clock_mhz").reported_value == 1377
    assert (gpu.pci_address, machine.problems) == (None, ())


@pytest.mark.parametrize("libraries", [("cuda", "nvml"), ("nvml",)])
def test_a_gb10_has_the_systems_memory(probe, libraries):
    """wookayin/gpustat#179: NVML does not support the memory query."""
    gb10 = StandinGpu("NVIDIA GB10", (12, 1), 48, 2418, 8533, 256, 122570, 0x2E12, cuda={18: 1})
    (gpu,) = probe(
        [gb10],
        libraries=libraries,
        faults={"nvml.devices.0.MemoryInfo.total": 3},
        files={"proc/meminfo": MEMINFO.format(122570 * 1024, 100 * 2**20)},
    ).gpus
    assert (gpu.memory_bytes, gpu.memory_free_bytes) == (122570 * 2**20, 100 * 2**30)
    assert round(gpu.memory_bandwidth_gbs) == 273


@pytest.mark.parametrize("libraries", [("cuda", "nvml"), ("nvml",), ()])
def test_the_device_tree_tells_which_orin(probe, libraries):
    """Andyyyy64/whichllm#165: NVML says "Orin (nvgpu)", and has no memory or address for it."""
    raw = describe([StandinGpu("Orin", (8, 7), 8, 918, 918, 256, 15656, bus=0, cuda={18: 1})])
    raw["nvml"]["devices"]["0"] = {"Name": "Orin (nvgpu)"}
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Orin NX Engineering Reference Developer Kit\0",
        "proc/meminfo": MEMINFO.format(15656 * 1024, 2**20),
    }
    (gpu,) = probe(raw, libraries=libraries, files=files).gpus
    assert (gpu.product, gpu.compute_capability) == ("Jetson Orin NX 16GB", (8, 7))
    assert gpu.memory_bandwidth_gbs == pytest.approx(102.4)


@pytest.mark.parametrize("libraries", [("cuda", "nvml"), ("nvml",)])
def test_an_undecodable_name_gives_way_to_another_source(probe, libraries):
    """gpuopenanalytics/pynvml#53: driver 555.85 under WSL."""
    name = "NVIDIA GeForce RTX 3090"
    gpu = StandinGpu(
        name, (8, 6), 82, 1695, 9751, 384, 24576, 0x2204, nvml={"Name": "\udcf8\udc95"}
    )
    machine = probe([gpu], libraries=libraries)
    assert machine.raw["nvml"]["devices"]["0"]["errors"]["Name"] == "undecodable"
    assert [gpu.name for gpu in machine.gpus] == [name]


def test_wsl_has_its_own_nvml_used_ahead_of_a_stub(monkeypatch, probe, tmp_path):
    """Syllo/nvtop#441."""
    stub = "int nvmlInitWithFlags(unsigned flags) { return 9; }"
    files = {"proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2"}
    (problem,) = probe([RTX_2060], extra_nvml_c=stub, files=files).problems
    assert problem.kind == "stub_library"
    assert "/usr/lib/wsl/lib" in problem.remedy
    (root,) = tmp_path.glob("*/root")
    (root / "usr/lib/wsl/lib").mkdir(parents=True)
    (root / "usr/lib/wsl/lib/libnvidia-ml.so.1").symlink_to(built_library("nvml"))
    machine = gpufacts.this_machine(refresh=True)
    assert machine.problems == ()
    assert machine.gpus[0].memory_free_bytes == (6144 - 512) * 2**20


def test_list_shows_index_name_target_and_memory(probe, cli):
    probe([SPLIT_A100])
    assert cli("list").stdout == cli().stdout
    assert [" ".join(line.split()) for line in cli().stdout.splitlines()[2:]] == [
        "0 NVIDIA A100-SXM4-40GB MIG 1g.5gb sm_80 4.2 / 4.8",
        "(1) NVIDIA A100-SXM4-40GB sm_80 39.5 / 40.0",
        "(2) NVIDIA A100-SXM4-40GB MIG 3g.20gb sm_80 19.0 / 19.5",
        "",
        "Driver 580.65.06, CUDA up to 13.0",
        "",
        "(1) Not a CUDA device: split into MIG slices.",
        "(2) Not a CUDA device: put its UUID in CUDA_VISIBLE_DEVICES to use this slice.",
    ]
    document = json.loads(cli("list", "--json").stdout)
    assert (document["format"], document["problems"]) == (1, [])
    assert [gpu["index"] for gpu in document["gpus"]] == [0, None, None]


def test_a_name_cannot_drive_the_terminal(probe, cli):
    probe([replace(RTX_2060, name="GPU\x1b[2J")] * 2)
    assert "\\x1b[2J" in cli("list").stdout
    assert "\\x1b[2J" in cli("topology").stdout


OTHER_NVML = """
#include <stdio.h>
#include <string.h>
int INIT(void) { return 0; }
int COUNT(unsigned *count) { *count = 2; return 0; }
int HANDLE(unsigned index, long *device) { *device = index + 1; return 0; }
/* Buses 2 and 1: the opposite of CUDA's order. It gives no UUID, and the address in numbers. */
int PCI(long device, unsigned *info) { info[5] = 3 - device; return 0; }
int nvmlDeviceGetName(long device, char *name, unsigned size) {
    strcpy(name, device == 1 ? "NVIDIA GeForce RTX 2060" : "NVIDIA H100 80GB HBM3");
    return 0;
}
int nvmlDeviceGetMemoryInfo_v2(long device, long *memory) { memory[3] = device << 30; return 0; }
"""
NEWER_NAMES = {
    "INIT": "nvmlInit_v2",
    "COUNT": "nvmlDeviceGetCount_v2",
    "HANDLE": "nvmlDeviceGetHandleByIndex_v2",
    "PCI": "nvmlDeviceGetPciInfo_v2",
}


@pytest.mark.parametrize(
    "names",
    [
        NEWER_NAMES,
        {macro: name.removesuffix("_v2") for macro, name in NEWER_NAMES.items()},
        NEWER_NAMES | {"PCI": "not_exported"},
    ],
    ids=["v2", "plain", "joined by name"],
)
def test_an_nvml_with_few_functions_of_other_versions(monkeypatch, tmp_path, names):
    env = use_standin(monkeypatch, tmp_path, [H100, RTX_2060])
    library = Path(env["GPUFACTS_STANDIN"]).with_name("lib") / "libnvidia-ml.so.1"
    library.unlink()
    macros = [f"-D{macro}={name}" for macro, name in names.items()]
    command = ["gcc", "-shared", "-fPIC", *macros, "-xc", "-", "-o", library]
    subprocess.run(command, input=OTHER_NVML, text=True, check=True)
    machine = gpufacts.this_machine()
    assert machine.problems == ()
    assert [(gpu.index, gpu.memory_free_bytes >> 30) for gpu in machine.gpus] == [(0, 2), (1, 1)]


@pytest.mark.parametrize("call", ["uuid", "pci_address", "name", "memory"])
def test_a_crash_while_a_gpu_is_named_does_not_list_it_twice(probe, call):
    machine = probe([H100, H100], faults={f"cuda.devices.0.{call}": "crash"})
    assert [gpu.name for gpu in machine.gpus] == [H100.name] * 2


def test_a_virtual_machine_whose_gpu_is_a_slice_has_one_gpu(probe):
    name = "GRID A100D-1-10C MIG 1g.10gb"
    (gpu,) = probe([replace(A100_PCIE, name=name, sm_count=14, memory_mib=10240)]).gpus
    assert (gpu.index, gpu.name, gpu.memory_free_bytes) == (0, name, 9728 * 2**20)
