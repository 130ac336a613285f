"""Which of CUDA's, NVML's and sysfs's devices are the same one. Their indices never decide it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpufacts._core import attributes
from gpufacts._core.frozen import EMPTY, empty_map

Replies = Mapping[str, Any]

_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?")
# A lost GPU has only these: its errors, and an empty row for each kind of peer reply.
_NOT_OF_THE_GPU = {"errors", "ancestor", "nvlink_status", "has_index"}
# What CUDA calls the GPU of each Jetson family, by a word of the device tree's model.
_JETSON_GPUS = {
    "Thor": "NVIDIA Thor",
    "Orin": "Orin",
    "Xavier": "Xavier",
    "TX2": "NVIDIA Tegra X2",
    "TX1": "NVIDIA Tegra X1",
    "Nano": "NVIDIA Tegra X1",
}


@dataclass(kw_only=True, eq=False)
class DeviceRecord:
    """One GPU or MIG slice, and what each source said of it."""

    cuda: Replies = field(default_factory=empty_map)
    nvml: Replies = field(default_factory=empty_map)
    pci: Replies = field(default_factory=empty_map)
    ordinal: int | None = None
    nvml_index: int | None = None
    address: str | None = None
    # 32 hexadecimal digits.
    uuid: str | None = None
    # For a GPU known from the device tree alone.
    board_gpu: str | None = None
    parent: "DeviceRecord | None" = None
    slices: tuple["DeviceRecord", ...] = ()
    is_lost: bool = False


def join_devices(raw: Replies) -> list[DeviceRecord]:
    """CUDA's devices in its order, then the rest in NVML's, then those on the bus alone."""
    physical = [_from_nvml(index, replies) for index, replies in devices_of(raw, "nvml")]
    # A GPU that would not even give its handle is a problem to report, and gets no record.
    physical = [record for record in physical if record.nvml.keys() - _NOT_OF_THE_GPU]
    usable = _add_cuda(physical, devices_of(raw, "cuda"))
    _add_bus(physical, raw.get("pci", ()))
    if not physical and (name := _jetson_gpu(raw.get("system", EMPTY).get("board"))):
        physical.append(DeviceRecord(board_gpu=name))
    return usable + [
        record for gpu in physical for record in (gpu, *gpu.slices) if record.ordinal is None
    ]


def _add_cuda(
    physical: list[DeviceRecord], devices: Iterable[tuple[int, Replies]]
) -> list[DeviceRecord]:
    """Give each CUDA device its record, and return those. A GPU that NVML lacks is appended."""
    by_uuid = _unique((record.uuid, record) for gpu in physical for record in (gpu, *gpu.slices))
    by_address = _unique((record.address, record) for record in physical)
    usable = []
    for ordinal, replies in devices:
        uuid, address = uuid_digits(replies.get("uuid")), _cuda_address(replies)
        match = (
            by_uuid.get(uuid)
            or by_address.get(address)
            or _only_without_address(physical, replies)
            or _only_with_same_name(physical, replies)
        )
        if match and match.cuda:
            # Another CUDA device has this record already. If that is a slice, so is this one.
            match = match.parent
        record = _cuda_device(match, replies)
        if match is None:
            physical.append(record.parent or record)
            if record.parent and address:
                by_address[address] = record.parent
        record.cuda, record.ordinal = replies, ordinal
        if not (record.parent and uuid == record.parent.uuid):
            record.uuid = record.uuid or uuid
        for part in (record, record.parent or record):
            part.address = part.address or address
        usable.append(record)
    return usable


def devices_of(raw: Replies, library: str) -> list[tuple[int, Replies]]:
    devices = raw.get(library, EMPTY).get("devices", EMPTY)
    # A file that was saved again with sorted keys has "10" before "2".
    return [(int(key), devices[key]) for key in sorted(devices, key=int)]


def _jetson_gpu(board: str | None) -> str | None:
    if not board or not ("NVIDIA" in board or "Jetson" in board):
        return None
    return next((name for word, name in _JETSON_GPUS.items() if word in board), None)


def uuid_digits(text: str | None) -> str | None:
    """None for the zeros of scrubbed output, and for the parent's UUID in an old MIG name."""
    digits = (text or "").lower().replace("-", "").removeprefix("gpu").removeprefix("mig")
    is_uuid = len(digits) == 32 and not digits.strip("0123456789abcdef")
    return digits if is_uuid and digits.strip("0") else None


def pci_address(text: str | None) -> str | None:
    """As sysfs writes it: 0000:3b:00.0."""
    if not (match := _ADDRESS.fullmatch((text or "").lower())):
        return None
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}.{match[4] or 0}"


def _from_nvml(index: int, replies: Replies) -> DeviceRecord:
    gpu = DeviceRecord(
        nvml=replies,
        nvml_index=index,
        uuid=uuid_digits(replies.get(attributes.UUID.key)),
        address=pci_address(replies.get(attributes.PCI_ADDRESS.key)),
    )
    for slice_replies in replies.get("slices", EMPTY).values():
        part = _new_slice(gpu)
        part.nvml, part.uuid = slice_replies, uuid_digits(slice_replies.get(attributes.UUID.key))
    return gpu


def _new_slice(gpu: DeviceRecord) -> DeviceRecord:
    part = DeviceRecord(parent=gpu, address=gpu.address)
    gpu.slices += (part,)
    return part


def _unique(
    pairs: Iterable[tuple[str | None, DeviceRecord]],
) -> dict[str | None, DeviceRecord | None]:
    """A key that two devices share identifies neither."""
    by_key: dict[str | None, DeviceRecord | None] = {}
    for key, record in pairs:
        if key:
            by_key[key] = None if key in by_key else record
    return by_key


def _cuda_address(replies: Replies) -> str | None:
    address = pci_address(replies.get("pci_address"))
    if address is None:
        parts: list[Any] = [
            replies.get(str(number)) for number in attributes.CUDA_PCI_DOMAIN_BUS_DEVICE
        ]
        address = None if None in parts else pci_address("{:x}:{:02x}:{:02x}".format(*parts))
    # That address is the host bridge's. A Jetson's GPU, which is on no PCI bus, gives it.
    return None if address == "0000:00:00.0" else address


def _only_without_address(physical: list[DeviceRecord], replies: Replies) -> DeviceRecord | None:
    """A Jetson's NVML gives no address, and may give another UUID or none."""
    unplaced = [
        record
        for record in physical
        if record.address in (None, "0000:00:00.0") and not record.cuda
    ]
    integrated = replies.get(str(attributes.CUDA_INTEGRATED))
    return unplaced[0] if len(unplaced) == 1 and (integrated or len(physical) == 1) else None


def _only_with_same_name(physical: list[DeviceRecord], replies: Replies) -> DeviceRecord | None:
    """This is the last resort, where the libraries have no UUID and no address in common."""
    uuid, address = uuid_digits(replies.get("uuid")), _cuda_address(replies)
    named = [record for record in physical if _has_same_name(record, replies)]
    if len(named) != 1 or (uuid and named[0].uuid) or (address and named[0].address):
        return None
    return named[0]


def _has_same_name(record: DeviceRecord, replies: Replies) -> bool:
    return "name" in replies and record.nvml.get(attributes.NAME.key) == replies["name"]


def _cuda_device(match: DeviceRecord | None, replies: Replies) -> DeviceRecord:
    """The record for a CUDA device. `match` is NVML's record of that device, or of its parent."""
    gpu = match or DeviceRecord()
    if gpu.parent:
        return gpu
    # A virtual machine's whole GPU may be a slice of its host's.
    if not gpu.slices and (" MIG " not in replies.get("name", "") or _has_same_name(gpu, replies)):
        return gpu
    # Before CUDA 11.4 a slice answers with its parent's UUID, so it is matched by its SM count.
    sm_count = replies.get(str(attributes.CUDA_FIELDS["sm_count"]))
    alike = [
        part
        for part in gpu.slices
        if not part.cuda and part.nvml.get(attributes.SLICE_SM_COUNT.key) == sm_count
    ]
    if not alike:
        return _new_slice(gpu)
    if len(alike) > 1:
        # It could be any of these, so its UUID and its free memory are unknown.
        unknown = (attributes.UUID.key, attributes.MEMORY_FREE.key)
        alike[0].nvml = {key: value for key, value in alike[0].nvml.items() if key not in unknown}
        alike[0].uuid = None
    return alike[0]


def _add_bus(physical: list[DeviceRecord], functions: Iterable[Replies]) -> None:
    by_address = {record.address: record for record in physical}
    for function in functions:
        address = pci_address(function["address"])
        if address not in by_address:
            by_address[address] = DeviceRecord(address=address)
            physical.append(by_address[address])
        by_address[address].pci = function
