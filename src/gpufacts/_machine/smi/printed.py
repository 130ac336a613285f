"""What every form of nvidia-smi's output is first read into."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from gpufacts._core import attributes
from gpufacts._core.attributes import Query
from gpufacts._core.errors import InputError
from gpufacts._machine.interpret.join import pci_address, uuid_digits
from gpufacts._machine.kernel_log import MONTHS
from gpufacts._machine.state import STATE_QUERIES, ClockReason

SAVE_ADVICE = "Save a machine with `gpufacts snapshot -o FILE` or `nvidia-smi -q -x > FILE`."
QUERIES = (*attributes.NVML_IDENTITY, *attributes.NVML_DETAILS, *STATE_QUERIES.values())
PCI_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d"
# A column, or a line of `-q`, ends in one of these for each bit.
CLOCK_REASONS = {
    "hw_slowdown": ClockReason.HARDWARE,
    "sw_thermal_slowdown": ClockReason.SOFTWARE_THERMAL,
    "hw_thermal_slowdown": ClockReason.HARDWARE_THERMAL,
    "hw_power_brake_slowdown": ClockReason.POWER_BRAKE,
}
# `-q` and XML take hundreds of lines for each GPU in each sample.
MOST_FULL_REPORTS = 5_000
# nvidia-smi nests its sections four deep.
DEEPEST = 6

_CSV_TIME = re.compile(r"(\d{4})[/-](\d\d)[/-](\d\d)[ T](\d\d:\d\d:\d\d)(?:\.(\d{1,6}))?")
# As C's ctime writes it, in English whatever the locale. strptime would follow the locale.
_LOG_TIME = re.compile(r"\w{3} (\w{3}) +(\d\d?) (\d\d:\d\d:\d\d) (\d{4})")
# A loop prints the same UUIDs and addresses in every sample.
_uuid_digits, _pci_address = map(lru_cache(maxsize=1024), (uuid_digits, pci_address))

# The text printed for each CSV column, or each lower-case path such as fb_memory_usage/total.
PrintedValues = dict[str, str]


@dataclass
class PrintedGpu:
    """One GPU in one sample."""

    values: PrintedValues
    slices: list[PrintedValues] = field(default_factory=list)
    # Whether each NVLink is up, by its number.
    nvlinks: dict[int, bool] | None = None
    # The first sample of the same GPU, where there are several.
    first: "PrintedGpu | None" = None
    # What the output is known to leave out.
    gap: str | None = None
    # Whether a CSV row has a value that changes while a GPU runs, and so is worth sampling.
    has_changing_values: bool = False

    def text_of(self, query: Query) -> str:
        return next(filter(None, map(self.values.get, query.smi)), "")

    @property
    def index(self) -> int | None:
        text = self.values.get("index", "")
        return int(text) if text.isdecimal() and len(text) <= 3 else None

    @property
    def uuid(self) -> str | None:
        return _uuid_digits(self.text_of(attributes.UUID))

    @property
    def address(self) -> str | None:
        texts = map(self.values.get, attributes.PCI_ADDRESS.smi)
        return next(filter(None, map(_pci_address, texts)), None)

    @property
    def time(self) -> datetime | None:
        """nvidia-smi prints the machine's own time, with no zone."""
        stamp = self.values.get("timestamp", "")
        try:
            if match := _CSV_TIME.match(stamp):
                return datetime.fromisoformat("{}-{}-{}T{}.{:0<6}".format(*match.groups("")))
            if match := _LOG_TIME.search(stamp):
                month = MONTHS.index(match[1]) + 1
                return datetime.fromisoformat(f"{match[4]}-{month:02}-{match[2]:0>2}T{match[3]}")
        except ValueError:
            pass
        return None


def letters_of(words: str) -> str:
    return re.sub(r"[\W_]", "", words.lower())


def number_all(gpus: list[PrintedGpu], attached: str) -> None:
    """`-q` and XML print no index. They list GPUs in its order, which tells it if all are there."""
    if attached == str(len(gpus)):
        for index, gpu in enumerate(gpus):
            gpu.values["index"] = str(index)


def cut_short(name: str, where: str) -> InputError:
    return InputError(f"{name} is cut short or has a broken line {where}. {SAVE_ADVICE}")


def refuse_too_many_reports(count: int, name: str) -> None:
    if count > MOST_FULL_REPORTS:
        raise InputError(
            f"{name} has over {MOST_FULL_REPORTS:,} GPU sections, the limit. Keep one sample."
        )
