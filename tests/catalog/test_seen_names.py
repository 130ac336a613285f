"""The catalog against names and figures from device reports, clouds and clusters."""

from contextlib import suppress

import pytest
from support.facts import facts, readings

from gpufacts import UnknownFigureError, UnknownGpuError, lookup, search

SEEN = readings("seen_names")
NO_PRODUCT = {
    *("Graphics Device", "GeForce GPU", "unknown device"),
    # One cluster's own word, and two cards that a marketplace lists but NVIDIA never sold.
    *("a100l", "RTX 4090 Ti", "RTX 5090 Ti"),
}
# Name, SMs and GiB of reports that are not true of the product as sold.
MISREPORTS = {
    # Drivers 460 to 470 round Vulkan's heap up to a power of two.
    *(("GeForce RTX 3090", 82, 32), ("GeForce RTX 3080", 68, 16)),
    ("GeForce RTX 3060 Laptop GPU", 30, 8),
    # On a GP100, Vulkan counts pairs of SMs.
    *(("Quadro GP100", 28, 16), ("Tesla P100-PCIE-12GB", 28, 16)),
    # A modified card, and smaller cards under another's name.
    *(("GeForce RTX 2080 Ti", 68, 22), ("GeForce RTX 3080", 24, 4), ("GRID P40-2B", 10, 6)),
    # Advertised sizes, and a list that gives the B300 the B200's capability.
    *(("B300", None, 288), ("b300", None, 288), ("b200", None, 193), ("B300", None, 270)),
}


def bare(record):
    return record["name"].removeprefix("NVIDIA ")


def fits(gpu, record):
    if gpu.segment == "embedded":
        # A power mode turns SMs off, and the system keeps some of the memory.
        return record.get("sm_count", 0) <= gpu.sm_count
    size = record.get("memory_gib") and gpu.memory_gib and record["memory_gib"] / gpu.memory_gib
    capability = str(gpu.compute_capability)
    return (
        gpu.sm_count in (None, record.get("sm_count", gpu.sm_count))
        and 0.85 <= (size or 1) <= 1.04
        and record.get("compute_capability", capability) == capability
    )


SOUND = [
    record
    for record in SEEN
    if bare(record) not in NO_PRODUCT
    and (bare(record), record.get("sm_count"), round(record.get("memory_gib", 0))) not in MISREPORTS
]


def test_only_names_of_no_product_are_refused():
    refused = set()
    for record in SEEN:
        try:
            lookup(record["name"])
        except UnknownGpuError:
            refused.add(bare(record))
    assert refused == NO_PRODUCT


def test_every_report_fits_a_product_of_its_name_and_of_its_pci_id():
    assert len(SOUND) > 1000
    for record in SOUND:
        by_name = lookup(record["name"])
        assert any(fits(gpu, record) for gpu in by_name.members), record
        if "pci_id" in record and not by_name.vgpu_profile:
            by_id = lookup(f"10de:{record['pci_id']}")
            assert any(fits(gpu, record) for gpu in by_id.members), record


def test_nearly_every_drivers_name_gives_an_sm_count_or_a_family():
    gpus = [lookup(name) for name in {r["name"] for r in SOUND if r["kind"] == "driver"}]
    assert sum(bool(gpu.sm_count or gpu.candidates) for gpu in gpus) / len(gpus) > 0.93


@pytest.mark.parametrize(("figure", "margin"), [("bandwidth_gbs", 1), ("fp32", 1.2), ("bf16", 1.2)])
def test_no_measured_rate_is_far_past_its_peak(figure, margin):
    compared = 0
    # mmapeak's WMMA tests count each operation twice.
    for record in (r for r in SOUND if figure in r and "mmapeak" not in r.get("source", "")):
        with suppress(UnknownFigureError):
            peaks = [
                gpu.peak_tflops(figure) if margin > 1 else gpu.require("memory_bandwidth_gbs")
                for gpu in lookup(record["name"]).members
                if gpu.supports(figure if margin > 1 else "fp32")
            ]
            assert not peaks or record[figure] <= margin * max(peaks), record
            compared += 1
    assert compared >= 10


def confirmations():
    """Who confirms the SM count of each product."""
    found = {}
    for sheet in facts("datasheets"):
        if "sm_count" in sheet and "third_party" not in sheet:
            size = float(sheet["memory_gb"])
            for gpu in lookup(sheet["name"]).members:
                if gpu.memory_gib == size and gpu.segment != "laptop":
                    found[gpu.product] = "nvidia"
    devices = [r for r in SOUND if r["kind"] == "driver"]
    devices += [
        r | ({"memory_gib": r["memory_mib"] / 1024} if "memory_mib" in r else {})
        for r in readings("device_readings") + readings("owner_readings")
        if r["tool"] != "prose" and bare(r) not in NO_PRODUCT
    ]
    for record in (r for r in devices if "sm_count" in r):
        members = [gpu for gpu in lookup(record["name"]).members if not gpu.parent]
        if "pci_id" in record:
            products = {gpu.product for gpu in lookup(f"10de:{record['pci_id']}").members}
            members = [gpu for gpu in members if gpu.product in products]
        fitting = [g for g in members if g.sm_count == record["sm_count"] and fits(g, record)]
        if "memory_gib" in record:
            fitting = [
                g
                for g in fitting
                if 0.8 <= record["memory_gib"] / (g.memory_gib or record["memory_gib"]) <= 1.04
            ]
        # A report that fits a desktop card and its laptop twin confirms neither.
        if len({gpu.segment for gpu in fitting}) == 1:
            found |= dict.fromkeys((gpu.product for gpu in fitting), "device")
    return found


def test_a_row_is_called_confirmed_exactly_where_a_report_confirms_it():
    stated = {gpu.product: gpu.confirmed_by for gpu in search() if gpu.confirmed_by}
    assert stated == confirmations()
    # docs/data-sources.md gives this share.
    assert round(100 * len(stated) / len(search())) == 73
