"""Rules on what holds a GPU's clocks down: power and heat."""

from gpufacts._health.rules.subject import Failed, Outcome, Subject, Unchecked
from gpufacts._machine.state import ClockReason, GpuState

# This stands in for a limit that is not reported. Reported ones run from 82 to 98 C.
_TOO_HOT_C = 100
# nvml.h says that the general hardware bit also shows while the clocks change, and that the
# software thermal one holds a GPU at its maximum temperature. A moment of either is normal.
_SETTLE_S = 10


def _clock_reason_is_known(state: GpuState, reason: ClockReason) -> bool:
    known = state.known_clock_reasons
    return state.clock_reasons is not None and (known is None or bool(known & reason))


def hardware_slowdown(subject: Subject) -> Outcome:
    reasons = subject.state.clock_reasons or 0
    if reasons & ClockReason.POWER_BRAKE:
        return Failed("a power brake slowdown is throttling its clocks")
    if reasons & ClockReason.HARDWARE_THERMAL:
        # The driver sets the general bit with this one, which the thermal rule reports.
        return "not applicable"
    if reasons & ClockReason.HARDWARE:
        return Failed("a hardware slowdown is throttling its clocks", settle_s=_SETTLE_S)
    return "passed" if _clock_reason_is_known(subject.state, ClockReason.HARDWARE) else Unchecked()


def thermal_slowdown(subject: Subject) -> Outcome:
    reasons = subject.state.clock_reasons or 0
    if reasons & ClockReason.HARDWARE_THERMAL:
        return Failed("a hardware thermal slowdown is throttling its clocks")
    if reasons & ClockReason.SOFTWARE_THERMAL:
        cause = "a software thermal slowdown is throttling its clocks"
        # Desktops and laptops are built to run at their temperature target.
        by_design = subject.gpu.segment not in ("datacenter", None)
        return Failed(cause, "warning") if by_design else Failed(cause, settle_s=_SETTLE_S)
    known = _clock_reason_is_known(subject.state, ClockReason.SOFTWARE_THERMAL)
    return "passed" if known else Unchecked()


def temperature(subject: Subject) -> Outcome:
    state = subject.state
    now, margin = state.temperature_c, state.temperature_margin_c
    slowdown, highest = state.slowdown_temperature_c, state.max_temperature_c
    memory = state.memory_temperature_c
    memory_highest = state.max_memory_temperature_c or _TOO_HOT_C
    if now and now >= (slowdown or _TOO_HOT_C):
        limit = f"and it throttles at {slowdown} C" if slowdown else "which is too hot"
        return Failed(f"its temperature is {now} C, {limit}")
    if margin is not None and margin < 0:
        cause = f"its temperature is {-margin} C over its limit"
        if state.slowdown_margin_c is not None and margin <= state.slowdown_margin_c:
            return Failed(f"{cause}, hot enough to throttle")
        return Failed(cause, "warning")
    if now and highest and now > highest:
        return Failed(f"its temperature is {now} C, over its limit of {highest} C", "warning")
    if memory and memory > memory_highest:
        cause = f"its memory's temperature is {memory} C, over {memory_highest} C"
        return Failed(cause, "warning")
    if margin is not None or (now and (slowdown or highest)):
        return "passed"
    return Unchecked("the GPU's temperature limits were not reported") if now else Unchecked()


def power_limit(subject: Subject) -> Outcome:
    limit, default = map(subject.gpu.attributes.get, ("power_limit_w", "default_power_limit_w"))
    if not (limit and default):
        return Unchecked()
    if round(limit) < round(default):
        command = f"sudo nvidia-smi -i INDEX -pl {default:g}"
        return Failed(
            f"its power limit is lowered to {limit:g} W from {default:g} W",
            remedy=f"If that is not intended, restore it with `{command}`.",
        )
    return "passed"
