"""Reads a device's attributes, its state and the figures for `identify` from its replies."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpufacts._core import attributes
from gpufacts._core.attributes import ATTRIBUTES, Attribute, Query
from gpufacts._core.driver_errors import error_text
from gpufacts._core.evidence import Evidence
from gpufacts._core.frozen import EMPTY, FrozenMap
from gpufacts._machine.state import LINK_COUNTERS, STATE_QUERIES, GpuState

_FLAGS = {name for name, query in STATE_QUERIES.items() if query.printed_as == "flag"}
_FLAGS.add("inforom_valid")
_ATTRIBUTES_THAT_RULES_READ = {
    "nvlinks_active": "nvlinks",
    **{
        attribute.key: attribute.nvml.key
        for attribute in ATTRIBUTES
        if attribute.nvml and attribute.key in ("default_power_limit_w", "pcie_lanes_current")
    },
}


class DriverReplies(NamedTuple):
    """What one library said of one device."""

    library: str
    values: Mapping[str, Any]
    errors: Mapping[str, int | str]
    # Why a reply can be missing with no error.
    missing_reason: str

    def get(self, key: object) -> Any:
        value = self.values.get(str(key))
        return value.strip() or None if isinstance(value, str) else value

    def why_absent(self, key: object) -> str:
        code = self.errors.get(str(key))
        return self.missing_reason if code is None else error_text(self.library, code)


def attribute_values(
    cuda: DriverReplies, nvml: DriverReplies, others: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Evidence]]:
    """The attributes that have a value, and why the rest have none.

    `others` holds those that come from neither library's table of replies.
    """
    values, evidence = {}, {}
    for attribute in ATTRIBUTES:
        value = _from_cuda(attribute, cuda) if attribute.cuda else None
        if value is None and attribute.nvml:
            value = _from_nvml(attribute, attribute.nvml, nvml)
        if value is None:
            value = others.get(attribute.key)
        if value is not None:
            values[attribute.key] = value
            continue
        reasons = [cuda.why_absent(n) for n in attribute.cuda if cuda.get(n) is None][:1]
        if attribute.nvml:
            reasons.append(nvml.why_absent(attribute.nvml.key))
        elif attribute.key == "nvlinks_active":
            reasons.append(nvml.why_absent("nvlinks"))
        why = "; ".join(dict.fromkeys(reasons)) or "nothing reported it"
        evidence[attribute.key] = Evidence("absent", why)
    return values, evidence


def _from_cuda(attribute: Attribute, cuda: DriverReplies) -> Any:
    numbers = tuple(map(cuda.get, attribute.cuda))
    if None in numbers:
        return None
    return numbers if len(numbers) > 1 else _meaning(attribute, numbers[0])


def _from_nvml(attribute: Attribute, query: Query, nvml: DriverReplies) -> Any:
    reply = nvml.get(query.key)
    if attribute.meanings:
        return _meaning(attribute, reply)
    # No limit, size or width is zero, so that is NVML not knowing.
    if not reply:
        return None
    return reply / 1000 if query.printed_as == "W" else reply


def _meaning(attribute: Attribute, number: int | None) -> Any:
    if number is None or not attribute.meanings:
        return number
    if attribute.meanings is attributes.SWITCH:
        return number != 0
    known = 0 <= number < len(attribute.meanings)
    return attribute.meanings[number] if known else f"mode {number}"


def cuda_figures(cuda: DriverReplies) -> dict[str, Any]:
    """The figures that CUDA reported, as `identify` takes them."""
    figures: dict[str, Any] = {}
    for field, number in attributes.CUDA_FIELDS.items():
        if (value := cuda.get(number)) is not None and value >= 0:
            figures[field] = _megahertz(value) if field.endswith("_mhz") else value
    return figures | {
        "name": cuda.get("name"),
        "compute_capability": _capability(*map(cuda.get, attributes.CUDA_CAPABILITY)),
        "memory_bytes": cuda.get("memory"),
        "integrated": cuda.get(attributes.CUDA_INTEGRATED),
    }


def nvml_figures(nvml: DriverReplies) -> dict[str, Any]:
    """The figures that NVML reported, as `identify` takes them."""
    return {
        "name": nvml.get(attributes.NAME.key),
        "compute_capability": _capability(*(nvml.get(q.key) for q in attributes.NVML_CAPABILITY)),
        "memory_bytes": nvml.get(attributes.MEMORY_TOTAL.key),
        "max_sm_clock_mhz": nvml.get(attributes.MAX_SM_CLOCK.key),
        "memory_clock_mhz": nvml.get(attributes.MAX_MEMORY_CLOCK.key),
        "memory_bus_bits": nvml.get(attributes.MEMORY_BUS.key),
    }


def _capability(major: int | None, minor: int | None) -> tuple[int, int] | None:
    return (major, minor) if major and minor is not None else None


def _megahertz(kilohertz: int) -> float:
    return kilohertz // 1000 if kilohertz % 1000 == 0 else kilohertz / 1000


def gpu_state(index: int, replies: Mapping[str, Any]) -> GpuState:
    refused = replies.get("errors", EMPTY)
    fields: dict[str, Any] = {}
    errors = {}
    for name, query in STATE_QUERIES.items():
        if (value := replies.get(query.key)) is not None:
            fields[name] = bool(value) if name in _FLAGS else value
        elif query.key in refused:
            errors[name] = refused[query.key]
    for name, key in _ATTRIBUTES_THAT_RULES_READ.items():
        if key in refused:
            errors[name] = refused[key]
    if earlier := replies.get("earlier"):
        counts = {name: earlier.get(STATE_QUERIES[name].key) for name in LINK_COUNTERS}
        fields["earlier_counts"] = FrozenMap({k: n for k, n in counts.items() if n is not None})
        fields["interval_s"] = earlier.get("seconds")
    return GpuState(
        gpu_index=index,
        has_index=replies.get("has_index", True),
        nvlinks_recovered=tuple(replies.get("nvlinks_recovered", ())),
        errors=FrozenMap(errors),
        **fields,
    )
