"""Made-up machines, in the form of the probes' raw replies.

Names, capabilities, SM counts, clocks and bus widths are those of the real products. UUIDs,
addresses and links are invented.
"""

import uuid
from dataclasses import dataclass, field, replace

MIB = 2**20
NVSWITCH = 2

# By CUdevice_attribute number. A GPU's own `cuda` goes on top; a missing number is rejected.
COMMON_ATTRIBUTES = {
    1: 1024,
    2: 1024,
    3: 1024,
    4: 64,
    5: 2**31 - 1,
    6: 65535,
    7: 65535,
    8: 49152,
    9: 65536,
    10: 32,
    11: 2**31 - 1,
    12: 65536,
    14: 512,
    15: 1,
    17: 0,
    18: 0,
    19: 1,
    20: 0,
    21: 131072,
    22: 131072,
    23: 65536,
    24: 16384,
    25: 16384,
    26: 16384,
    27: 32768,
    28: 32768,
    29: 2048,
    30: 512,
    31: 1,
    32: 0,
    35: 0,
    40: 3,
    41: 1,
    42: 32768,
    43: 2048,
    51: 32,
    78: 1,
    82: 65536,
    83: 1,
    84: 0,
    86: 0,
    88: 0,
    89: 1,
    90: 1,
    95: 1,
    96: 1,
    100: 0,
}
# Threads and blocks per SM; shared memory per SM, per block with opt-in, and reserved.
_LIMITS = {
    (7, 5): {39: 1024, 106: 16, 81: 65536, 97: 65536, 111: 0},
    (8, 0): {39: 2048, 106: 32, 81: 167936, 97: 166912, 111: 1024},
    (9, 0): {39: 2048, 106: 32, 81: 233472, 97: 232448, 111: 1024},
}


@dataclass(frozen=True)
class StandinGpu:
    """Vary one with dataclasses.replace."""

    name: str
    capability: tuple[int, int]
    sm_count: int
    sm_clock_mhz: int
    memory_clock_mhz: int
    memory_bus_bits: int
    memory_mib: int
    device_id: int = 0
    subsystem_id: int = 0
    # NVML and sysfs go by bus, CUDA by the order given. The default is the position plus one.
    bus: int | None = None
    # More replies, or other ones: by attribute number, and by NVML's key in the attribute table.
    cuda: dict = field(default_factory=dict)
    nvml: dict = field(default_factory=dict)
    # MIG slices, each a StandinGpu with a name such as "NVIDIA A100-SXM4-40GB MIG 3g.20gb".
    slices: tuple = ()
    numa_node: int = 0
    kernel_driver: str | None = "nvidia"


RTX_2060 = StandinGpu("NVIDIA GeForce RTX 2060", (7, 5), 30, 1560, 5501, 192, 6144, 0x1F08)
A100_PCIE = StandinGpu(
    "NVIDIA A100 80GB PCIe", (8, 0), 108, 1410, 1512, 5120, 81920, 0x20B5, 0x1533,
    cuda={32: 1, 38: 40 * MIB},
    nvml={"MigMode.0": 0, "EnforcedPowerLimit": 300_000, "PowerManagementDefaultLimit": 300_000},
)  # fmt: skip
H100 = StandinGpu(
    "NVIDIA H100 80GB HBM3", (9, 0), 132, 1980, 2619, 5120, 81559, 0x2330, 0x16C1,
    cuda={32: 1, 38: 50 * MIB},
    nvml={
        "MigMode.0": 0, "EnforcedPowerLimit": 700_000, "PowerManagementDefaultLimit": 700_000,
        "CurrPcieLinkGeneration": 5, "MaxPcieLinkGeneration": 5, "nvlinks": [NVSWITCH] * 18,
    },
)  # fmt: skip
# What a sound H100 SXM answered to the health queries. The fabric and the links are made up.
SOUND_H100 = replace(H100, nvml=H100.nvml | {
    "RemappedRows.0": 0, "TotalEccErrors:0:0": 0,
    "RemappedRows.1": 0, "RemappedRows.2": 0, "RemappedRows.3": 0, "TotalEccErrors:1:0": 0,
    "SramEccErrorStatus.bThresholdExceeded": 0, "RepairStatus.0": 0, "RepairStatus.1": 0,
    "UnrepairableMemoryFlag_v1": 0, "InforomValid": 1,
    "FieldValues:230": 0, "FieldValues:226": 0, "FieldValues:227": 0,
    "CurrentClocksEventReasons": 0, "SupportedClocksEventReasons": 511,
    "Temperature:0": 41, "TemperatureThreshold:1": 89, "TemperatureThreshold:3": 87,
    "MarginTemperature": 46, "FieldValues:194": -2, "FieldValues:82": 42, "PcieReplayCounter": 0,
    "GpuFabricInfo.state": 3, "GpuFabricInfo.status": 0, "GpuFabricInfo.healthMask": 0,
    "GpuFabricInfo.healthSummary": 1,
    "NvLinkErrors.crc": 0, "NvLinkErrors.replay": 0, "NvLinkErrors.recovery": 0,
})  # fmt: skip


def uuid_of(position, slice_number=None):
    """The UUID of the GPU at this position of the list, or of one of its slices."""
    prefix = "GPU" if slice_number is None else "MIG"
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, f'{position}/{slice_number}')}"


def describe(gpus, driver_version="580.65.06", cuda_version=13000):
    """The replies of a machine with these GPUs, given in CUDA's default order."""
    buses = [position + 1 if gpu.bus is None else gpu.bus for position, gpu in enumerate(gpus)]
    cuda = []
    for position, gpu in enumerate(gpus):
        parts = enumerate(gpu.slices) if gpu.slices else [(None, gpu)]
        cuda += [_cuda(part, uuid_of(position, n), buses[position]) for n, part in parts]
    for device in cuda:
        same = [int(other["name"] == device["name"]) for other in cuda]
        device |= {"can_access": same, "access_supported": same, "native_atomics": same}
        device["performance_rank"] = [0] * len(cuda)
    by_bus = sorted(range(len(gpus)), key=buses.__getitem__)
    nvml = [_nvml(gpus[position], position, buses[position]) for position in by_bus]
    for position, device in zip(by_bus, nvml, strict=True):
        node = gpus[position].numa_node
        device["ancestor"] = [30 if gpus[peer].numa_node == node else 50 for peer in by_bus]
        device |= gpus[position].nvml
        if gpus[position].slices:
            device["MigMode.0"] = 1
    return {
        "cuda": {"version": cuda_version, **_numbered(cuda)},
        "nvml": {"driver_version": driver_version, "cuda_version": cuda_version, **_numbered(nvml)},
        "pci": [_pci(gpus[at], buses[at]) for at in by_bus if gpus[at].device_id],
    }


def _numbered(devices):
    return {"count": len(devices), "devices": {str(n): one for n, one in enumerate(devices)}}


def _cuda(gpu, identity, bus):
    attributes = {
        **COMMON_ATTRIBUTES,
        **_LIMITS.get(gpu.capability, {}),
        75: gpu.capability[0],
        76: gpu.capability[1],
        16: gpu.sm_count,
        37: gpu.memory_bus_bits,
        13: gpu.sm_clock_mhz * 1000,
        36: gpu.memory_clock_mhz * 1000,
        50: 0,
        33: bus,
        34: 0,
        **gpu.cuda,
    }
    return {
        "name": gpu.name,
        "uuid": identity[4:].replace("-", ""),
        "pci_address": f"0000:{bus:02X}:00.0",
        "memory": gpu.memory_mib * MIB,
        **{str(number): value for number, value in attributes.items()},
    }


def _named_memory(gpu, identity):
    return {
        "Name": gpu.name,
        "UUID": identity,
        "MemoryInfo.total": gpu.memory_mib * MIB,
        "MemoryInfo.free": (gpu.memory_mib - 512) * MIB,
    }


def _nvml(gpu, position, bus):
    device = {
        **_named_memory(gpu, uuid_of(position)),
        "PciInfo.busId": f"00000000:{bus:02X}:00.0",
        "PciInfo.pciDeviceId": gpu.device_id << 16 | 0x10DE,
        "PciInfo.pciSubSystemId": gpu.subsystem_id << 16 | 0x10DE,
        "CudaComputeCapability.0": gpu.capability[0],
        "CudaComputeCapability.1": gpu.capability[1],
        "MaxClockInfo:1": gpu.sm_clock_mhz,
        "MaxClockInfo:2": gpu.memory_clock_mhz,
        "MemoryBusWidth": gpu.memory_bus_bits,
        "ComputeMode": 0,
        "CurrPcieLinkWidth": 16,
        "MaxPcieLinkWidth": 16,
    }
    if gpu.slices:
        device["slice_places"] = 7
        device["slices"] = {
            str(number): _slice(part, uuid_of(position, number), number)
            for number, part in enumerate(gpu.slices)
        }
    return device


def _slice(part, identity, number):
    share = int(part.name.split(" MIG ")[1][0])
    return {
        **_named_memory(part, identity),
        "GpuInstanceId": number + 1,
        "Attributes.multiprocessorCount": part.sm_count,
        "Attributes.sharedCopyEngineCount": share,
        "Attributes.gpuInstanceSliceCount": share,
        "Attributes.computeInstanceSliceCount": share,
        **part.nvml,
    }


def _pci(gpu, bus):
    return {
        "address": f"0000:{bus:02x}:00.0",
        "device": gpu.device_id,
        "subsystem": gpu.subsystem_id,
        "subvendor": 0x10DE,
        "class_code": 0x030200,
        "driver": gpu.kernel_driver,
        "numa_node": str(gpu.numa_node),
    }
