"""Finds nvidia-smi's output in a text, and gives the raw replies of each machine in it."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from gpufacts._core import attributes, driver_errors
from gpufacts._core.errors import InputError
from gpufacts._machine.hosts import refuse_too_many_hosts
from gpufacts._machine.interpret.join import pci_address
from gpufacts._machine.interpret.machine import refuse_too_many
from gpufacts._machine.smi import csv_form, list_form, query_form, table_form, xml_form
from gpufacts._machine.smi.printed import PCI_ADDRESS, SAVE_ADVICE, PrintedGpu, cut_short
from gpufacts._machine.smi.replies import device_replies, error_code
from gpufacts._machine.smi.samples import Sample, merge_forms, samples_of
from gpufacts._machine.state import READ_FAILURES, STATE_QUERIES

# The fullest form comes first.
_READERS = (xml_form.read_xml, query_form.read_query, table_form.read_tables, list_form.read_list)
# nvidia-smi prints these among its other lines.
_FAILED = re.compile(r"Failed to initialize NVML.*|NVIDIA-SMI (?:has failed|couldn't).*")
_LOST = re.compile(r"Unable to determine the device handle for (.*)")
_CORRUPT_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({PCI_ADDRESS})")
_COMPLAINTS = (_FAILED, _LOST, _CORRUPT_INFOROM)
_NOT_INSTALLED = re.compile(r"nvidia-smi.{0,3} (?:(?:command )?not found|is not recognized)")
_NO_DEVICES = "No devices were found"
_NONE_ATTACHED = re.compile("Attached GPUs +: 0")
_BUG_REPORT = "Start of NVIDIA bug report"
# The output of other tools that people expect to be read.
_OTHER_TOOLS = {
    "dcgm-exporter's metrics": re.compile("DCGM_FI_"),
    "dcgmi's output": re.compile(r"\| (?:Diagnostic +\| Result|Health Monitor Report)"),
    "`nvidia-smi topo -m`": re.compile(r"CPU Affinity"),
}
_WORTH_READING = (
    attributes.NAME,
    attributes.PCI_ID,
    attributes.NVML_CAPABILITY[0],
    attributes.PCI_ADDRESS,
    *STATE_QUERIES.values(),
)

Raw = dict[str, Any]
# nvidia-smi's index, if it printed one, and the device's replies.
_IndexedDevice = tuple[int | None, Raw]


def has_listing(text: str) -> bool:
    """Whether the text has a form of output that can stand inside a larger log."""
    marks = (xml_form.START, query_form.BANNER, _BUG_REPORT, "NVRM: ")
    lines = (table_form.TITLE, query_form.GPU_HEADING, list_form.GPU_LINE)
    return any(mark in text for mark in marks) or any(line.search(f"\n{text}") for line in lines)


def why_not_smi(text: str, name: str) -> str:
    if not text.strip():
        return f"{name} is empty. {SAVE_ADVICE}"
    if query_form.BANNER in text or text.lstrip().startswith("<?xml"):
        return f"{name} ends before its first GPU, or is not nvidia-smi output. {SAVE_ADVICE}"
    for tool, mark in _OTHER_TOOLS.items():
        if mark.search(text):
            return f"{name} holds {tool}, which gpufacts does not read: save `nvidia-smi -q -x`."
    return (
        f"{name} is not a snapshot, a kernel log or nvidia-smi output (the default table, "
        f"-q, -L, --query-gpu or nvlink -s). {SAVE_ADVICE}"
    )


def smi_replies(text: str, name: str) -> list[Raw]:
    """Return each host's samples, oldest first, or nothing if the text has no such output."""
    marked = f"\n{text}"
    if forms := [gpus for read in _READERS if (gpus := read(marked, name))]:
        return _samples(forms, text, name)
    if sections := query_form.read_sections(marked, name):
        refuse_too_many(len(sections))
        return [_machine(sections, text, name)]
    table = text
    for complaint in _COMPLAINTS:
        table = complaint.sub("", table)
    # With no complaint in it, the text need not be searched again.
    complaints = text if len(table) < len(text) else ""
    if machines := _csv_machines(table, complaints, name):
        return machines
    if complaints:
        return [_machine([], text, name)]
    if _NO_DEVICES in text or "<attached_gpus>0<" in text or _NONE_ATTACHED.search(text):
        return [{"nvml": {"count": 0}}]
    if _NOT_INSTALLED.search(text):
        return [{"nvml": {"errors": {"init": driver_errors.NVML_LIBRARY_NOT_FOUND}}}]
    if query_form.BANNER in text and "NVRM: " not in text:
        raise cut_short(name, "before its first GPU")
    return []


def _csv_machines(table: str, complaints: str, name: str) -> list[Raw]:
    by_host: dict[str | None, list[PrintedGpu]] = {}
    for gpu in csv_form.read_csv(table, name):
        by_host.setdefault(gpu.values.get("host"), []).append(gpu)
    refuse_too_many_hosts(len(by_host), name)
    if len(by_host) > 1 and None in by_host:
        raise InputError(f"Some rows of {name} have no host. Fill in that column.")
    if len(by_host) > 1 and complaints:
        raise InputError(
            f"{name} has an error message from nvidia-smi, but does not say which host printed it. "
            "Save a file for each host."
        )
    return [
        sample | ({"hostname": host} if host else {})
        for host, gpus in by_host.items()
        for sample in _samples([gpus], complaints, name)
    ]


def _samples(forms: Sequence[list[PrintedGpu]], text: str, name: str) -> list[Raw]:
    """The last sample of each form describes the machine, and takes the complaints in `text`."""
    sampled = [samples_of(gpus, name) for gpus in forms]
    earlier = [
        _machine(merge_forms([sample], name), "", name)
        for samples in sampled
        for sample in samples[:-1]
    ]
    earlier.sort(key=lambda raw: raw["observed_at"] or "")
    return [*earlier, _machine(merge_forms([samples[-1] for samples in sampled], name), text, name)]


def _machine(gpus: Sample, text: str, name: str) -> Raw:
    """`text` is searched for nvidia-smi's complaints."""
    devices = [device_replies(gpu, name) for gpu in gpus]
    for device in devices:
        # `-q -d ECC` and the like name no product, and are still worth checking.
        failed = [key for key, code in device["errors"].items() if code in READ_FAILURES]
        if not (failed or any(query.key in device for query in _WORTH_READING)):
            raise InputError(
                f"{name} does not say which GPUs it describes: it has no name or PCI device ID. "
                f"{SAVE_ADVICE}"
            )
    nvml = _versions(gpus)
    if failure := next(_current_complaints(_FAILED, text, has_gpus=bool(gpus)), None):
        nvml["errors"] = {"init": _stated_error(failure[0])}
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
    if gpus and f"\n{_NO_DEVICES}" in f"\n{text}":
        gaps.append(f'Another run of nvidia-smi in the output says "{_NO_DEVICES}".')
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
            if not index:
                device["has_index"] = False
            unlisted.append((int(index[1]) if index else None, device))
        device["errors"]["handle"] = _stated_error(complaint)
    return unlisted


def _stated_error(complaint: str) -> int | str:
    """Return NVML's code for a complaint's last words or, if they have none, the words."""
    words = re.sub(r"[^ -~]", "", complaint.rpartition(": ")[2])[:80].strip(" .")
    return error_code(complaint) or words or "no reason given"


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
