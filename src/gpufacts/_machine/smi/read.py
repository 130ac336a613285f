"""Finds nvidia-smi's output in a text, and gives the raw replies of each machine in it."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from gpufacts._core import attributes, driver_errors
from gpufacts._core.errors import InputError
from gpufacts._machine.queries import STATE_QUERIES
from gpufacts._machine.resolve.join import pci_address
from gpufacts._machine.resolve.machine import refuse_too_many
from gpufacts._machine.smi import csv_form, list_form, query_form, table_form, xml_form
from gpufacts._machine.smi.printed import PCI_ADDRESS, SAVE_ADVICE, PrintedGpu, cut_short
from gpufacts._machine.smi.replies import device_replies, error_code
from gpufacts._machine.smi.samples import latest_samples, merge_forms

MOST_HOSTS = 20_000
# The fullest form comes first.
_READERS = (xml_form.read_xml, query_form.read_query, table_form.read_tables, list_form.read_list)
# nvidia-smi prints these among its other lines.
_FAILED = re.compile(r"Failed to initialize NVML.*|NVIDIA-SMI (?:has failed|couldn't).*")
_LOST = re.compile(r"Unable to determine the device handle for (.*)")
_CORRUPT_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({PCI_ADDRESS})")
_COMPLAINTS = (_FAILED, _LOST, _CORRUPT_INFOROM)
_NOT_INSTALLED = re.compile(r"nvidia-smi.{0,3} (?:(?:command )?not found|is not recognized)")
# pdsh, clush and `srun --label` put the host or the task before each line.
_HOST_LABEL = re.compile(r" *([\w.-]{1,64}):(?: |$)(.*)")
_NAMING = (
    attributes.NAME,
    attributes.PCI_ID,
    attributes.NVML_CAPABILITY[0],
    attributes.PCI_ADDRESS,
)

Raw = dict[str, Any]
# nvidia-smi's index, if it printed one, and the device's replies.
_IndexedDevice = tuple[int | None, Raw]


def has_listing(text: str) -> bool:
    """Whether the text has a form of output that can stand inside a larger log."""
    marks = (xml_form.START, query_form.BANNER, table_form.TITLE, "NVRM: ")
    lines = (query_form.GPU_HEADING, list_form.GPU_LINE)
    return any(mark in text for mark in marks) or any(line.search(f"\n{text}") for line in lines)


def smi_replies(text: str, name: str) -> list[Raw]:
    """Empty if there is no such output. `name` is the file's, for messages."""
    if not (by_host := _split_by_label(text)):
        return _machines(text, name)
    _refuse_too_many_hosts(len(by_host), name)
    machines = []
    for host, lines in by_host.items():
        host_text, label = "\n".join([*lines, ""]), f"{name} (host {host})"
        if not (replies := _machines(host_text, label)):
            raise InputError(why_not_smi(host_text, label))
        machines += [{"hostname": host} | raw for raw in replies]
    return machines


def why_not_smi(text: str, name: str) -> str:
    if not text.strip():
        return f"{name} is empty. {SAVE_ADVICE}"
    if query_form.BANNER in text or text.lstrip().startswith("<?xml"):
        return f"{name} ends before its first GPU, or is not nvidia-smi's. {SAVE_ADVICE}"
    return (
        f"{name} is neither a snapshot, nor a kernel log, nor nvidia-smi's table or its output for "
        f"-q, -L, --query-gpu or nvlink -s. {SAVE_ADVICE}"
    )


def _split_by_label(text: str) -> dict[str, list[str]]:
    """The lines of each host, if every line has a label and there are several."""
    by_host: dict[str, list[str]] = {}
    for line in re.finditer(".+", text):
        if not (match := _HOST_LABEL.match(line[0])):
            return {}
        by_host.setdefault(match[1], []).append(match[2])
    return by_host if len(by_host) > 1 and "NVRM" not in by_host else {}


def _machines(text: str, name: str) -> list[Raw]:
    marked = f"\n{text}"
    if forms := [gpus for read in _READERS if (gpus := read(marked, name))]:
        return [_machine(forms, text, name)]
    if machines := _csv_machines(text, name):
        return machines
    if any(complaint.search(text) for complaint in _COMPLAINTS):
        return [_machine([], text, name)]
    if "No devices were found" in text or re.search(r"Attached GPUs +: 0|<attached_gpus>0<", text):
        return [{"nvml": {"count": 0}}]
    if _NOT_INSTALLED.search(text):
        return [{"nvml": {"errors": {"init": driver_errors.NVML_LIBRARY_NOT_FOUND}}}]
    if query_form.BANNER in text and "NVRM: " not in text:
        raise cut_short(name, "before its first GPU")
    return []


def _csv_machines(text: str, name: str) -> list[Raw]:
    table = text
    for complaint in _COMPLAINTS:
        table = complaint.sub("", table)
    by_host: dict[str | None, list[PrintedGpu]] = {}
    for gpu in csv_form.read_csv(table, name):
        by_host.setdefault(gpu.values.get("host"), []).append(gpu)
    _refuse_too_many_hosts(len(by_host), name)
    if len(by_host) > 1 and None in by_host:
        raise InputError(f"Some rows of {name} have no host. Fill in that column.")
    if len(by_host) > 1 and table != text:
        raise InputError(
            f"{name} has an error message of nvidia-smi's, and does not say which host printed it. "
            "Save a file for each host."
        )
    # With no complaint in it, the text need not be searched again for each host.
    complaints = text if table != text else ""
    return [
        _machine([gpus], complaints, name) | ({"hostname": host} if host else {})
        for host, gpus in by_host.items()
    ]


def _refuse_too_many_hosts(hosts: int, name: str) -> None:
    if hosts > MOST_HOSTS:
        raise InputError(f"{name} has over {MOST_HOSTS:,} hosts, the limit for one file.")


def _machine(forms: Sequence[list[PrintedGpu]], text: str, name: str) -> Raw:
    """`text` is searched for nvidia-smi's complaints."""
    latest = [latest_samples(gpus, name) for gpus in forms]
    refuse_too_many(max((len(gpus) for gpus in latest), default=0))
    gpus = merge_forms(latest, name)
    devices = [device_replies(gpu, name) for gpu in gpus]
    for device in devices:
        # `-q -d ECC` and the like name no product, and are still worth checking.
        if not any(query.key in device for query in (*_NAMING, *STATE_QUERIES.values())):
            raise InputError(
                f"{name} does not say which GPUs it describes: it has no name or PCI device ID. "
                f"{SAVE_ADVICE}"
            )
    nvml = _versions(gpus)
    if failure := next(_current_complaints(_FAILED, text, has_gpus=bool(gpus)), None):
        nvml["errors"] = {"init": error_code(failure[0]) or driver_errors.UNKNOWN}
    by_address = {gpu.address: device for gpu, device in zip(gpus, devices, strict=True)}
    listed = [(gpu.index, device) for gpu, device in zip(gpus, devices, strict=True)]
    if numbered := _numbered(listed + _mark_lost_gpus(text, by_address)):
        nvml |= {"count": len(numbered), "devices": numbered}
    if corrupt := list(dict.fromkeys(map(pci_address, _CORRUPT_INFOROM.findall(text)))):
        nvml["corrupt_inforoms"] = corrupt
        for device in filter(None, map(by_address.get, corrupt)):
            device[STATE_QUERIES["inforom_valid"].key] = 0
    gaps = [gpu.gap for gpu in gpus if gpu.gap]
    if any(gpu.text_of(attributes.NAME).endswith("...") for gpu in gpus):
        gaps.append("nvidia-smi's table has cut a GPU's name short.")
    time = max(filter(None, (gpu.time for gpu in gpus)), default=None)
    observed_at = time and time.isoformat(timespec="seconds")
    return {"nvml": nvml, "gaps": list(dict.fromkeys(gaps)), "observed_at": observed_at}


def _mark_lost_gpus(text: str, by_address: dict[str | None, Raw]) -> list[_IndexedDevice]:
    """Give each listed GPU that nvidia-smi calls lost its error. Return the unlisted ones."""
    matches = _current_complaints(_LOST, text, has_gpus=bool(by_address))
    complaints = dict.fromkeys(match[1] for match in matches)
    refuse_too_many(len(complaints))
    unlisted: list[_IndexedDevice] = []
    for complaint in complaints:
        address = re.search(PCI_ADDRESS, complaint)
        if address and pci_address(address[0]) in by_address:
            device = by_address[pci_address(address[0])]
        else:
            device = {"errors": {}} | ({attributes.PCI_ADDRESS.key: address[0]} if address else {})
            index = re.match(r"GPU(\d{1,3}): ", complaint)
            unlisted.append((int(index[1]) if index else None, device))
        device["errors"]["handle"] = error_code(complaint) or driver_errors.UNKNOWN
    return unlisted


def _current_complaints(
    complaint: re.Pattern[str], text: str, has_gpus: bool
) -> Iterator[re.Match[str]]:
    """Beside a listing, a complaint in the middle of a line is another program's old log entry."""
    for match in complaint.finditer(text):
        before = text[max(match.start() - 80, 0) : match.start()].rpartition("\n")[2]
        if not (has_gpus and before.strip()):
            yield match


def _numbered(devices: Sequence[_IndexedDevice]) -> dict[str, Raw]:
    """A GPU with no index of its own takes the lowest that is free."""
    by_index: dict[int, Raw] = {}
    unnumbered = []
    for index, device in devices:
        if index is None or index in by_index:
            unnumbered.append(device)
        else:
            by_index[index] = device
    free = (index for index in count() if index not in by_index)
    by_index |= dict(zip(free, unnumbered, strict=False))
    return {str(index): by_index[index] for index in sorted(by_index)}


def _versions(gpus: Sequence[PrintedGpu]) -> Raw:
    def version(*keys: str) -> str | None:
        texts = (gpu.values.get(key, "").replace(",", ".") for key in keys for gpu in gpus)
        return next((text for text in texts if re.fullmatch(r"\d{1,4}(\.\d{1,4})+", text)), None)

    versions: Raw = {"driver_version": version("driver_version", "kmd_version")}
    if cuda := version("cuda_version", "cuda_umd_version"):
        major, minor, *_ = map(int, cuda.split("."))
        versions["cuda_version"] = major * 1000 + minor * 10
    return versions
