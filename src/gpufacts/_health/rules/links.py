"""Rules on PCIe, NVLink and the NVLink fabric."""

import math

from gpufacts._core.driver_errors import NVML_NOT_SUPPORTED
from gpufacts._core.pcie import GIGATRANSFERS
from gpufacts._health.rules.subject import Failed, Outcome, Subject, Unchecked
from gpufacts._machine.result import is_module, may_be_module
from gpufacts._machine.state import FABRIC_MASK_SHIFTS, GpuState
from gpufacts._render.text import in_words, plural, pluralize

_MOST_NVLINK_CRC_ERRORS_PER_S = 100
_PCIE_BIT_ERROR_RATE = 1e-12
_GPUS_ON_A_BASEBOARD = 8
# These reach their CPU over NVLink-C2C, and may have a single PCIe lane beside it.
_SUPERCHIPS = ("GH200", "GB200", "GB300", "VR NVL")
_FABRIC_NOT_STARTED, _FABRIC_IN_PROGRESS, _FABRIC_COMPLETED = 1, 2, 3
# How long a GPU may take to register with the fabric, once a check has seen it trying.
FABRIC_SETTLE_S = 30
_BLACKWELL = 10
_FABRIC_SUMMARIES = {2: "unhealthy", 3: "at limited capacity"}
# In these two-bit parts of the fabric's health mask, 1 is true and 2 is false.
_FABRIC_FLAGS = {
    FABRIC_MASK_SHIFTS["bandwidth"]: "degraded bandwidth",
    FABRIC_MASK_SHIFTS["route_recovery_in_progress"]: "a route in recovery",
    FABRIC_MASK_SHIFTS["route_unhealthy"]: "an unhealthy route",
    FABRIC_MASK_SHIFTS["access_timeout_recovery"]: "an access timeout in recovery",
}
_SEE_IF_IT_GROWS = (
    "Run `gpufacts check --interval 60` during a job, to see whether the count grows."
)


def fabric(subject: Subject) -> Outcome:
    state = subject.state
    mask = state.fabric_health_mask or 0
    if state.fabric_state == _FABRIC_IN_PROGRESS:
        cause = "the NVLink fabric has not finished coming up"
        # With persistence mode off each sample starts the GPU anew, and so causes this state. That
        # CUDA could use the GPU shows that the fabric did come up.
        if (
            subject.gpu.attributes.get("persistence_mode") is False
            and subject.gpu.index is not None
        ):
            return Failed(cause, "warning", remedy="Start nvidia-persistenced, and check again.")
        return Failed(cause, settle_s=FABRIC_SETTLE_S)
    if state.fabric_state == _FABRIC_NOT_STARTED:
        return Failed("the NVLink fabric has not started")
    if state.fabric_state and state.fabric_state != _FABRIC_COMPLETED:
        return Failed("the NVLink fabric is in an unknown state")
    # The status means something only once the registration is complete.
    if state.fabric_state and state.fabric_status not in (None, 0, NVML_NOT_SUPPORTED):
        return Failed("it failed to register with the NVLink fabric")
    troubles = [trouble for shift, trouble in _FABRIC_FLAGS.items() if mask >> shift & 3 == 1]
    if mask >> FABRIC_MASK_SHIFTS["incorrect_configuration"] & 0xF > 1:
        troubles.append("an incorrect configuration")
    if troubles:
        return Failed(f"the NVLink fabric has {' and '.join(troubles)}")
    if summary := _FABRIC_SUMMARIES.get(state.fabric_health_summary or 0):
        return Failed(f"the NVLink fabric is {summary}")
    if state.fabric_state and state.fabric_status == 0:
        return "passed"
    if state.fabric_state == 0:
        return (
            Unchecked("the GPU reports no fabric") if is_module(subject.gpu) else "not applicable"
        )
    return Unchecked() if may_be_module(subject.gpu) else "not applicable"


def pcie_width(subject: Subject) -> Outcome:
    gpu = subject.gpu
    lanes = gpu.attributes.get("pcie_lanes_current")
    is_superchip = any(chip in gpu.name for chip in _SUPERCHIPS)
    if gpu.attributes.get("integrated") or (is_superchip and lanes == 1):
        return "not applicable"
    # The driver's own maximum may already be cut down to what the slot gives.
    full = gpu.pcie_lanes or gpu.attributes.get("pcie_lanes_max")
    if not (lanes and full):
        return Unchecked("the link's full width is unknown") if lanes else Unchecked()
    cause = f"its PCIe link is x{lanes}, and should be x{full}"
    # A baseboard wires every lane of an SXM module.
    if lanes < full and is_module(gpu):
        return Failed(cause)
    # Desktops and clouds alike put x16 cards in x8 slots.
    if 2 * lanes < full and gpu.segment != "laptop":
        return Failed(cause, None if gpu.segment == "datacenter" else "warning")
    return "passed"


def nvlinks(subject: Subject) -> Outcome:
    gpu = subject.gpu
    if not is_module(gpu):
        # A card's bridge is optional.
        return Unchecked("the GPU model is unknown") if may_be_module(gpu) else "not applicable"
    if gpu.vgpu_profile:
        return "not applicable"
    active = gpu.attributes.get("nvlinks_active")
    alike = (other for other in subject.neighbors if other.name == gpu.name)
    most = max(other.attributes.get("nvlinks_active", 0) for other in alike)
    # A GPU that found none of its links says "not supported", where the others on its board do not.
    if most and subject.state.errors.get("nvlinks_active") == NVML_NOT_SUPPORTED:
        active = 0
    if active is None:
        return Unchecked()
    if not active and gpu.attributes.get("mig_enabled"):
        return Unchecked("MIG turns NVLink off")
    if not active and subject.gpu_count == 1:
        return Unchecked("it is the only GPU here, and has no link up")
    full = gpu.nvlink_links or most
    if not active or active < full:
        # A virtual machine with part of a board lacks the links to the other part.
        is_guest = gpu.attributes.get("virtualization") == "pass-through"
        is_part = active and is_guest and subject.gpu_count < _GPUS_ON_A_BASEBOARD
        cause = f"{active} of its {full} NVLinks are up" if full else "none of its NVLinks is up"
        return Failed(cause, "warning" if is_part else None)
    return "passed" if gpu.nvlink_links else Unchecked("this model's NVLink count is unknown")


def _growth(state: GpuState, counter: str) -> int | Unchecked:
    now: int | None = getattr(state, counter)
    if now is None:
        return Unchecked()
    if not state.interval_s or counter not in state.earlier_counts:
        return Unchecked("a rate needs two samples (--interval)")
    growth = now - state.earlier_counts[counter]
    return growth if growth >= 0 else Unchecked("the counter was reset between the samples")


def pcie_replays(subject: Subject) -> Outcome:
    replays = _growth(subject.state, "pcie_replays")
    if isinstance(replays, Unchecked):
        return replays
    generation = subject.gpu.attributes.get("pcie_generation_max")
    lanes = subject.gpu.attributes.get("pcie_lanes_current")
    if not (lanes and generation in GIGATRANSFERS):
        return Unchecked("the link's speed is unknown")
    limit = math.ceil(GIGATRANSFERS[generation] * 1e9 * lanes * 60 * _PCIE_BIT_ERROR_RATE)
    minutes = (subject.state.interval_s or 0) / 60
    # One replay in a short interval is not yet a rate.
    if replays > limit * max(minutes, 1):
        return Failed(f"{replays / minutes:.0f} PCIe replays a minute, over the limit of {limit}")
    return "passed"


def nvlink_errors(subject: Subject) -> Outcome:
    state = subject.state
    has_links = subject.gpu.attributes.get("nvlinks_active") or state.nvlink_recoveries
    if not (has_links or may_be_module(subject.gpu)):
        return "not applicable"
    counters = ("nvlink_crc_errors", "nvlink_recoveries", "nvlink_replays")
    crc, recoveries, replays = growths = [_growth(state, name) for name in counters]
    seconds = state.interval_s or 0
    if isinstance(crc, int) and crc >= _MOST_NVLINK_CRC_ERRORS_PER_S * seconds:
        return Failed(f"{crc / seconds:.0f} NVLink CRC errors a second")
    if isinstance(replays, int) and replays:
        return Failed(f"{pluralize(replays, 'NVLink replay error')} in {seconds:g} s")
    if isinstance(recoveries, int) and recoveries:
        # From Blackwell on this counter includes the recoveries that succeeded, which DCGM allows.
        capability = subject.gpu.compute_capability
        failures = _growth(state, "nvlink_failed_recoveries")
        has_failed = isinstance(failures, int) and failures > 0
        is_fault = has_failed or (capability and capability.major < _BLACKWELL)
        cause = f"{pluralize(recoveries, 'NVLink recovery error')} in {seconds:g} s"
        return Failed(cause, None if is_fault else "warning")
    if isinstance(recoveries, Unchecked) and state.nvlink_recoveries:
        cause = (
            f"{pluralize(state.nvlink_recoveries, 'NVLink recovery error')} since the last reset"
        )
        if links := state.nvlinks_recovered:
            cause += f", on {plural(len(links), 'link')} {in_words(links)}"
        return Failed(cause, "warning", "inspect", _SEE_IF_IT_GROWS)
    return next((growth for growth in growths if isinstance(growth, Unchecked)), "passed")
