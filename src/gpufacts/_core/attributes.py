"""The one table of what is asked of a device, and of how to ask CUDA, NVML and nvidia-smi."""

from typing import NamedTuple

COMPUTE_MODES = ("default", "exclusive thread", "prohibited", "exclusive process")
_VIRTUALIZATION = ("none", "pass-through", "vGPU", "host vGPU", "host vSGA")
SWITCH = (False, True)
# These are the headings under which `gpufacts info --all` lists the attributes.
_LAUNCH, _MEMORY, _TEXTURES = "Kernel launch", "Memory access", "Textures and surfaces"
_MODES, _SYSTEM, _CONNECTIONS = "Power and modes", "System", "Connections"


class Query(NamedTuple):
    """A call of nvmlDeviceGet..., and the places where nvidia-smi prints the same reply."""

    # The function, then any argument after ":", then any member of the result after ".".
    key: str
    # Its --query-gpu columns, its XML paths and its -q paths; the first one present counts.
    smi: tuple[str, ...] = ()
    # What nvidia-smi prints: number, text, hex, major, minor, MiB (of bytes), W (of milliwatts),
    # C, flag (Yes or No) or word (the name of an enum's member).
    printed_as: str = "number"


class Attribute(NamedTuple):
    """One key of `Gpu.attributes`. CUDA's reply outranks NVML's."""

    key: str
    label: str
    group: str
    unit: str = ""
    # Whether `gpufacts info` shows it without --all.
    default_view: bool = False
    # CUdevice_attribute numbers; several make a tuple of dimensions.
    cuda: tuple[int, ...] = ()
    nvml: Query | None = None
    # What the replies 0, 1, 2... stand for.
    meanings: tuple[object, ...] = ()
    is_text: bool = False


# Gpu fields, and the CUdevice_attribute of each. Clocks come in kHz.
CUDA_FIELDS = {
    "sm_count": 16,
    "sm_clock_mhz": 13,
    "memory_clock_mhz": 36,
    "memory_bus_bits": 37,
    "l2_bytes": 38,
    "max_threads_per_block": 1,
    "max_threads_per_sm": 39,
    "max_blocks_per_sm": 106,
    "registers_per_block": 12,
    "registers_per_sm": 82,
    "shared_bytes_per_block": 8,
    "shared_bytes_per_block_optin": 97,
    "shared_bytes_per_sm": 81,
    "reserved_shared_bytes_per_block": 111,
}
CUDA_CAPABILITY = (75, 76)
CUDA_PCI_DOMAIN_BUS_DEVICE = (50, 33, 34)
CUDA_PCI_ID_AND_SUBSYSTEM = (139, 140)
CUDA_INTEGRATED = 18
CUDA_HOST_NUMA_NODE = 134

NAME = Query("Name", ("name", "product_name"), "text")
UUID = Query("UUID", ("uuid", "gpu_uuid"), "text")
PCI_ADDRESS = Query("PciInfo.busId", ("pci.bus_id", "pci/pci_bus_id", "pci/bus_id", "id"), "text")
PCI_ID = Query(
    "PciInfo.pciDeviceId", ("pci.device_id", "pci/pci_device_id", "pci/device_id"), "hex"
)
PCI_SUBSYSTEM = Query(
    "PciInfo.pciSubSystemId",
    ("pci.sub_device_id", "pci/pci_sub_system_id", "pci/sub_system_id"),
    "hex",
)
MEMORY_TOTAL = Query(
    "MemoryInfo.total",
    ("memory.total", "fb_memory_usage/total", "shared_fb_memory_usage/total"),
    "MiB",
)
MEMORY_FREE = Query(
    "MemoryInfo.free",
    ("memory.free", "fb_memory_usage/free", "shared_fb_memory_usage/free"),
    "MiB",
)
NVML_CAPABILITY = (
    Query("CudaComputeCapability.0", ("compute_cap",), "major"),
    Query("CudaComputeCapability.1", ("compute_cap",), "minor"),
)
MAX_SM_CLOCK = Query("MaxClockInfo:1", ("clocks.max.sm", "max_clocks/sm_clock", "max_clocks/sm"))
MAX_MEMORY_CLOCK = Query(
    "MaxClockInfo:2", ("clocks.max.memory", "max_clocks/mem_clock", "max_clocks/memory")
)
MEMORY_BUS = Query("MemoryBusWidth")
MIG_MODE = Query("MigMode.0", ("mig.mode.current", "mig_mode/current_mig", "mig_mode/current"))
SLICE_SM_COUNT = Query(
    "Attributes.multiprocessorCount", ("device_attributes/shared/multiprocessor_count",)
)
SLICE_COPY_ENGINES = Query(
    "Attributes.sharedCopyEngineCount", ("device_attributes/shared/copy_engine_count",)
)
SLICE_GPU_SHARE = Query("Attributes.gpuInstanceSliceCount")
SLICE_COMPUTE_SHARE = Query("Attributes.computeInstanceSliceCount")
SLICE_INSTANCE = Query("GpuInstanceId", ("gpu_instance_id",))


def _pcie(
    key: str, label: str, call: str, column: str, xml: str, text: str, *, default_view: bool = True
) -> Attribute:
    paths = (
        f"pcie.link.{column}",
        f"pci/pci_gpu_link_info/{xml}",
        f"pci/gpu_link_info/{text}",
    )
    return Attribute(key, label, _CONNECTIONS, default_view=default_view, nvml=Query(call, paths))


def _power(key: str, label: str, call: str, *paths: str, default_view: bool = False) -> Attribute:
    return Attribute(key, label, _MODES, "W", default_view, nvml=Query(call, paths, "W"))


def _feature(key: str, label: str, group: str, number: int) -> Attribute:
    return Attribute(key, label, group, cuda=(number,), meanings=SWITCH)


# fmt: off
ATTRIBUTES: tuple[Attribute, ...] = (
    Attribute("driver_version", "Driver", _SYSTEM, default_view=True, is_text=True),
    Attribute("cuda_driver_version", "CUDA driver", _SYSTEM, default_view=True, is_text=True),
    Attribute("nvml_index", "Index in nvidia-smi", _SYSTEM),
    Attribute("kernel_driver", "Kernel driver", _SYSTEM, is_text=True),
    Attribute("vbios_version", "Video BIOS", _SYSTEM, is_text=True,
              nvml=Query("VbiosVersion", ("vbios_version",), "text")),
    Attribute("virtualization", "Virtualization", _SYSTEM, meanings=_VIRTUALIZATION,
              nvml=Query("VirtualizationMode", ("gpu_virtualization_mode/virtualization_mode",))),
    _feature("integrated", "Integrated", _SYSTEM, CUDA_INTEGRATED),
    _feature("multi_gpu_board", "On a multi-GPU board", _SYSTEM, 84),
    _feature("tcc_driver", "Windows TCC driver", _SYSTEM, 35),

    _power("power_limit_w", "Power limit", "EnforcedPowerLimit",
           "enforced.power.limit", "power.limit", "gpu_power_readings/current_power_limit",
           "gpu_power_readings/gpu_ceiling_power_limit/current_power_limit",
           "power_readings/enforced_power_limit", "power_readings/power_limit",
           default_view=True),
    _power("default_power_limit_w", "Default power limit", "PowerManagementDefaultLimit",
           "power.default_limit", "gpu_power_readings/default_power_limit",
           "gpu_power_readings/gpu_ceiling_power_limit/default_power_limit",
           "power_readings/default_power_limit"),
    Attribute("max_sm_clock_mhz", "Highest SM clock", _MODES, "MHz", nvml=MAX_SM_CLOCK),
    Attribute("compute_mode", "Compute mode", _MODES, cuda=(20,), meanings=COMPUTE_MODES,
              nvml=Query("ComputeMode", ("compute_mode",))),
    Attribute("ecc_enabled", "ECC", _MODES, default_view=True, cuda=(32,), meanings=SWITCH,
              nvml=Query("EccMode.0",
                         ("ecc.mode.current", "ecc_mode/current_ecc", "ecc_mode/current"))),
    Attribute("mig_enabled", "MIG mode", _MODES, default_view=True, nvml=MIG_MODE, meanings=SWITCH),
    Attribute("persistence_mode", "Persistence mode", _MODES, meanings=SWITCH,
              nvml=Query("PersistenceMode", ("persistence_mode",))),

    _pcie("pcie_generation_current", "PCIe generation now", "CurrPcieLinkGeneration",
          "gen.current", "pcie_gen/current_link_gen", "pcie_generation/current"),
    _pcie("pcie_generation_max", "Max PCIe generation", "MaxPcieLinkGeneration",
          "gen.max", "pcie_gen/max_link_gen", "pcie_generation/max"),
    _pcie("pcie_generation_gpu_max", "PCIe generation of the GPU", "GpuMaxPcieLinkGeneration",
          "gen.gpumax", "pcie_gen/max_device_link_gen", "pcie_generation/device_max",
          default_view=False),
    _pcie("pcie_lanes_current", "PCIe lanes now", "CurrPcieLinkWidth",
          "width.current", "link_widths/current_link_width", "link_width/current"),
    _pcie("pcie_lanes_max", "Max PCIe lanes", "MaxPcieLinkWidth",
          "width.max", "link_widths/max_link_width", "link_width/max"),
    Attribute("nvlinks_active", "Active NVLinks", _CONNECTIONS, default_view=True),
    Attribute("numa_node", "NUMA node", _CONNECTIONS),

    Attribute("warp_size", "Warp size", _LAUNCH, cuda=(10,)),
    Attribute("max_block_dimensions", "Block dimensions", _LAUNCH, cuda=(2, 3, 4)),
    Attribute("max_grid_dimensions", "Grid dimensions", _LAUNCH, cuda=(5, 6, 7)),
    Attribute("copy_engines", "Copy engines", _LAUNCH, cuda=(40,)),
    _feature("copy_overlap", "Copies overlap kernels", _LAUNCH, 15),
    _feature("concurrent_kernels", "Concurrent kernels", _LAUNCH, 31),
    _feature("kernel_time_limit", "Kernel time limit", _LAUNCH, 17),
    _feature("compute_preemption", "Compute preemption", _LAUNCH, 90),
    _feature("cooperative_launch", "Cooperative launch", _LAUNCH, 95),
    _feature("cooperative_multi_device_launch", "Multi-device cooperative launch", _LAUNCH, 96),
    _feature("cluster_launch", "Cluster launch", _LAUNCH, 120),
    _feature("stream_priorities", "Stream priorities", _LAUNCH, 78),

    Attribute("nvml_memory_bytes", "Memory in nvidia-smi", _MEMORY, "bytes", nvml=MEMORY_TOTAL),
    Attribute("constant_memory_bytes", "Constant memory", _MEMORY, "bytes", cuda=(9,)),
    Attribute("max_persisting_l2_bytes", "Persisting L2", _MEMORY, "bytes", cuda=(108,)),
    Attribute("max_pitch_bytes", "Memory pitch", _MEMORY, "bytes", cuda=(11,)),
    _feature("host_memory_mapping", "Host memory mapping", _MEMORY, 19),
    _feature("unified_addressing", "Unified addressing", _MEMORY, 41),
    _feature("managed_memory", "Managed memory", _MEMORY, 83),
    _feature("concurrent_managed_access", "Concurrent managed access", _MEMORY, 89),
    _feature("pageable_memory_access", "Pageable memory access", _MEMORY, 88),
    _feature("pageable_uses_host_page_tables", "Pageable via host page tables", _MEMORY, 100),
    _feature("host_native_atomics", "Native atomics to the host", _MEMORY, 86),
    _feature("memory_pools", "Memory pools", _MEMORY, 115),
    _feature("gpudirect_rdma", "GPUDirect RDMA", _MEMORY, 116),

    Attribute("max_texture_1d", "1D texture", _TEXTURES, cuda=(21,)),
    Attribute("max_texture_2d", "2D texture", _TEXTURES, cuda=(22, 23)),
    Attribute("max_texture_3d", "3D texture", _TEXTURES, cuda=(24, 25, 26)),
    Attribute("max_texture_1d_layered", "Layered 1D texture, layers", _TEXTURES, cuda=(42, 43)),
    Attribute("max_texture_2d_layered", "Layered 2D texture, layers", _TEXTURES,
              cuda=(27, 28, 29)),
    Attribute("texture_alignment_bytes", "Texture alignment", _TEXTURES, "bytes", cuda=(14,)),
    Attribute("texture_pitch_alignment_bytes", "Texture pitch alignment", _TEXTURES, "bytes",
              cuda=(51,)),
    Attribute("surface_alignment_bytes", "Surface alignment", _TEXTURES, "bytes", cuda=(30,)),
)
# fmt: on

# Identical GPUs give the same replies to these, wherever they sit and however full they are.
CUDA_FACTS = (
    *CUDA_CAPABILITY,
    *CUDA_FIELDS.values(),
    *(number for attribute in ATTRIBUTES for number in attribute.cuda),
)
NVML_FACTS = (
    NAME,
    *NVML_CAPABILITY,
    MAX_MEMORY_CLOCK,
    MEMORY_BUS,
    *(attribute.nvml for attribute in ATTRIBUTES if attribute.nvml),
)

CUDA_ASKED = (
    *CUDA_FACTS,
    *CUDA_PCI_DOMAIN_BUS_DEVICE,
    *CUDA_PCI_ID_AND_SUBSYSTEM,
    CUDA_HOST_NUMA_NODE,
)
NVML_IDENTITY = (UUID, PCI_ADDRESS, PCI_ID, PCI_SUBSYSTEM, NAME)
NVML_DETAILS = (MEMORY_FREE, *(query for query in NVML_FACTS if query not in NVML_IDENTITY))
NVML_SLICE = (
    UUID,
    NAME,
    MEMORY_TOTAL,
    MEMORY_FREE,
    SLICE_SM_COUNT,
    SLICE_COPY_ENGINES,
    SLICE_GPU_SHARE,
    SLICE_COMPUTE_SHARE,
    SLICE_INSTANCE,
)
