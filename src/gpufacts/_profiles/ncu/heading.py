"""The cells of Nsight Compute's CSV that describe a launch."""

import math
import re
import sys
from functools import lru_cache

from gpufacts._profiles.counters import metrics
from gpufacts._profiles.counters.columns import LaunchHeading
from gpufacts._profiles.text.numbers import whole_number
from gpufacts._profiles.text.source import KERNEL_NAME

_RANGE_FIELDS = "range:pl_type:pl_value:clr_type:color:msg_type:msg"
# The titles of each column, in lower case and in the order of `launch_heading`'s arguments.
HEADING_COLUMNS = (
    KERNEL_NAME,
    ("invocations",),
    ("process id", "process"),
    ("device",),
    ("device name", metrics.GPU_NAME),
    ("cc",),
    ("block size",),
    ("grid size",),
    (f"id:domain:start/stop_{_RANGE_FIELDS}",),
    (f"thread domain:push/pop_{_RANGE_FIELDS}",),
    # A summary by range has the domain in a column of its own.
    (_RANGE_FIELDS,),
)
_DIMENSIONS = re.compile(r"\(? *(\d{1,10})[,;] *(\d{1,10})[,;] *(\d{1,10}) *\)?")
# A name may hold colons, so it is found by the payload, colour and message that follow it.
_RANGE = re.compile(
    r'"([^"]*?):(?:none:none|\w+:[-+.\de]+):(?:none:none|\w+:0x\w+):(?:none:none|[A-Z]+:[^"]*)"'
)


@lru_cache(maxsize=4096)
def launch_heading(
    name: str,
    invocations: str,
    process: str,
    device: str,
    gpu_name: str,
    capability: str,
    block: str,
    grid: str,
    started_ranges: str,
    pushed_ranges: str,
    summary_ranges: str,
) -> LaunchHeading:
    with_domain = _RANGE.findall(f"{started_ranges} {pushed_ranges}")
    ranges = [text.partition(":")[2] for text in with_domain] + _RANGE.findall(summary_ranges)
    return LaunchHeading(
        name=sys.intern(name.strip()),
        invocations=whole_number(invocations) or 1,
        process=process,
        device=device,
        gpu_name=gpu_name,
        capability=capability,
        threads_per_block=shape_size(block),
        blocks=shape_size(grid),
        nvtx_ranges=tuple(ranges),
    )


def shape_size(shape: str) -> int | None:
    """The threads of a block, or the blocks of a grid, from "(16, 16, 1)" or "256"."""
    match = _DIMENSIONS.fullmatch(shape.strip())
    return (math.prod(map(int, match.groups())) if match else whole_number(shape)) or None
