"""Rules on what a GPU's driver asks for, and on what it cannot answer."""

import re

from gpufacts._core.driver_errors import error_text
from gpufacts._health.rules.subject import Failed, Outcome, Subject, Unchecked
from gpufacts._machine.state import ERR, READ_FAILURES

_RESET, _DRAIN_AND_RESET = 1, 4
# The keys are the values of nvmlDeviceGpuRecoveryAction_t.
_RECOVERIES = {
    _RESET: Failed("the driver asks for a GPU reset"),
    2: Failed("the driver asks for a reboot", action="reboot"),
    3: Failed(
        "the driver asks to drain peer-to-peer traffic",
        "warning",
        "inspect",
        "Let the jobs that use its peers end, then check again.",
    ),
    _DRAIN_AND_RESET: Failed("the driver asks to drain and reset the GPU"),
    5: Failed(
        "the driver asks to recover the IMEX domain",
        action="inspect",
        remedy="Check the nvidia-imex service, its configuration, and the network to its peers.",
    ),
    6: Failed("the driver asks for a bus reset", action="reboot"),
    7: Failed("the driver asks for a system reboot", action="reboot"),
}
# A fan or a power sensor can fail on a GPU that works. One that has hung loses these readings.
_VITAL_READINGS = ("temperature_c", "uncorrectable_ecc_errors")


def requested_recovery(action: int) -> Failed:
    """Look up what the driver asks for, whether NVML reports it or Xid 154 does."""
    return _RECOVERIES.get(action, Failed("the driver asks for a recovery action"))


def recovery_action(subject: Subject) -> Outcome:
    state = subject.state
    if action := state.recovery_action:
        return requested_recovery(action)
    if state.reset_required:
        return _RECOVERIES[_RESET]
    if state.drain_and_reset_recommended:
        return _RECOVERIES[_DRAIN_AND_RESET]
    return Unchecked() if action is None and state.reset_required is None else "passed"


def failed_queries(subject: Subject) -> Outcome:
    errors = subject.state.errors
    failed = [name for name, code in errors.items() if code in READ_FAILURES]
    if not failed:
        return "not applicable"
    vital = [name for name in _VITAL_READINGS if name in failed]
    first = (vital or failed)[0]
    reading = re.sub("_(c|w|mw|percent)$", "", first).replace("_", " ").replace("ecc", "ECC")
    others = " and other values" if failed[1:] else ""
    why = f"nvidia-smi prints {ERR}" if errors[first] == ERR else error_text("NVML", errors[first])
    cause = f"its {reading}{others} cannot be read: {why}"
    return Failed(cause, "fault" if vital else "warning")
