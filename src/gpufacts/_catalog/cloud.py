"""The instance types of AWS, Google Cloud, Azure and Oracle, and Google's accelerator labels."""

import re
from functools import cache
from typing import NamedTuple

from gpufacts._catalog.tables import data_rows, listed

# p5.48xlarge, a3-highgpu-8g, Standard_ND96isr_H100_v5 and BM.GPU.H100.8.
_INSTANCE_TYPE = (
    r"(?i)[\w.-]+\.(\d*x?large|metal)|[a-z]\d\w?-[a-z]{4,}-\d.*|standard_\w+|[bv]m\.[\w.-]+"
)


class CloudGpu(NamedTuple):
    # A name that the catalog knows.
    gpu: str
    # None for a label, which says nothing of the count.
    gpu_count: int | None
    # Keys of sources.csv.
    sources: str


def cloud_gpu(name: str) -> CloudGpu | None:
    # Only lower case is Google's label: Kubernetes' "NVIDIA-H100-80GB" may be a PCIe card.
    is_label = name.lower().startswith("nvidia")
    return _table().get(name.removesuffix("-vws") if is_label else _key(name))


def looks_like_instance_type(name: str) -> bool:
    return bool(re.fullmatch(_INSTANCE_TYPE, name))


def _key(name: str) -> str:
    # SageMaker puts "ml." before EC2's names, and Azure's price list has spaces for underscores.
    return name.lower().replace(" ", "_").removeprefix("ml.").removeprefix("standard_")


@cache
def _table() -> dict[str, CloudGpu]:
    table = {}
    for row in data_rows("cloud.csv"):
        for size, _, count in (cell.partition("=") for cell in listed(row["sizes"]) or [""]):
            instance = CloudGpu(row["gpu"], int(count) if count else None, row["sources"])
            table[_key(row["name"].format(size))] = instance
    return table
