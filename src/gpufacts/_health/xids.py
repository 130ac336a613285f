"""What each Xid means, and what to do about it.

The facts are from NVIDIA's Xid catalogue and Fabric Manager guide, as gpud (4a8de33) carries them.
The faults are those for which NVIDIA prescribes a reset or more, or that DCGM (72fa3fe) fails.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from gpufacts._core.findings import HealthAction, HealthFinding, Severity
from gpufacts._health.rules.subject import Subject
from gpufacts._health.rules.table import REMEDIES
from gpufacts._machine.kernel_log import KernelLog, XidEvent

HARDWARE_RULE, PROGRAM_RULE = "xid", "program_xid"


class _Xid(NamedTuple):
    meaning: str
    severity: Severity = "warning"
    action: HealthAction = "none"
    by_program: bool = False


def _fault(meaning: str, action: HealthAction = "reset") -> _Xid:
    return _Xid(meaning, "fault", action)


def _program(meaning: str) -> _Xid:
    return _Xid(meaning, by_program=True)


_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_VIDEO_ENGINES = (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
_XIDS = {
    8: _program("the GPU stopped processing its work"),
    **dict.fromkeys((11, 25, 32), _program("a corrupt command stream")),
    13: _program("an exception in a kernel, such as an address out of range"),
    31: _program("a memory page fault, such as an illegal address"),
    43: _program("its work was stopped after an error"),
    45: _program("its work was cleaned up after a kill or an earlier error"),
    69: _program("an invalid command to the graphics engine"),
    137: _program("an illegal access to a peer's memory over NVLink"),
    **dict.fromkeys(_COPY_ENGINES, _program("an exception in a copy engine")),
    **dict.fromkeys(_VIDEO_ENGINES, _program("an exception in a video or image engine")),
    **dict.fromkeys((37, 38), _Xid("an error in the driver's firmware")),
    44: _Xid("a fault during a context switch"),
    46: _fault("the GPU timed out and stopped"),
    48: _fault("a double-bit ECC error"),
    54: _fault("a power cable is not connected", "reseat"),
    **dict.fromkeys((62, 169), _fault("an internal microcontroller halted")),
    63: _Xid("a row or page of memory was marked for replacement", action="reset"),
    64: _fault("a row or page of memory could not be replaced", "return"),
    74: _fault("an NVLink error"),
    79: _fault("the GPU has fallen off the bus", "reboot"),
    80: _Xid("corrupt data was sent to the GPU"),
    92: _Xid("a high rate of single-bit ECC errors"),
    93: _Xid("the InfoROM has passed its wear limit"),
    94: _Xid("a memory error that was contained to one program"),
    95: _fault("a memory error that was not contained"),
    109: _fault("a context switch timed out"),
    110: _fault("a security fault"),
    119: _fault("the GSP firmware timed out"),
    120: _fault("an error in the GSP firmware"),
    121: _Xid("a corrected error on the link to the CPU"),
    136: _fault("a link failed to train"),
    140: _fault("an ECC error from which the driver could not recover"),
    143: _fault("the GPU failed to initialise"),
    **dict.fromkeys(range(144, 151), _Xid("an NVLink error")),
    154: _fault("the driver asked for a recovery action"),
    155: _fault("an NVLink went down"),
    156: _fault("a part of the GPU was marked for retirement"),
    157: _Xid("a part of the GPU could not be retired"),
    158: _fault("a fatal timeout"),
    160: _Xid("a memory channel was marked for repair", action="reset"),
    161: _Xid("a memory channel could not be repaired"),
    171: _fault("an uncorrectable error in DRAM"),
    172: _fault("an uncorrectable error in SRAM"),
}
_UNLISTED = _Xid("see NVIDIA's Xid catalogue")
_SWITCH_ECC = (
    11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062,
    19065, 19068, 19071, 24001, 24002, 24003,
)  # fmt: skip
# An SXid's own line says whether it is fatal.
_SXIDS = {
    **dict.fromkeys(_SWITCH_ECC, "a single-bit ECC error"),
    10002: "a register access timed out",
    10003: "an interrupt was not handled",
    10004: "the switch got too hot",
    10005: "the switch cooled down again",
    11001: "an invalid command came in",
    11004: "a packet was not allowed by the routing",
    12028: "a privilege error on an outgoing packet",
    19084: "a link's heartbeat timed out",
    20001: "a link had to resend data",
    20009: "a link has a high error rate",
    20012: "a link's connection is broken or unsteady",
    20034: "a link went down",
    22013: "an interrupt from a link's controller",
}

_WATCH = "If it keeps coming back, drain the machine and run `gpufacts measure --memtest`."
_DEBUG = "This is rarely the GPU's fault. Run the program under compute-sanitizer."
_CLEAR = "A reset leaves the line in the log, so clear that with `sudo dmesg -C`."


def xid_finding(event: XidEvent, *, gpu_answers: bool) -> HealthFinding:
    """`gpu_answers` says that the GPU at the event's address has answered the driver."""
    is_switch = event.kind == "SXid"
    xid = _look_up(event)
    name = event.kind if event.kind == "RmInitAdapter" else f"{event.kind} {event.code}"
    origin = " from a program" if xid.by_program else ""
    cause = f"{name}{origin}, {xid.meaning}"
    if event.before_restart:
        cause += ", before the last restart"
        # A reboot does all that a reset does. It does not repair a part.
        if xid.action != "return":
            xid = xid._replace(severity="warning", action="none")
    elif event.kind == "RmInitAdapter" and gpu_answers:
        cause += ", though it answers now"
        xid = xid._replace(severity="warning", action="none")
    remedy = _DEBUG if xid.by_program else REMEDIES.get(xid.action, _WATCH)
    if is_switch:
        cause = f"NVSwitch at {event.pci_address or '?'}: {cause}"
    return HealthFinding(
        rule=PROGRAM_RULE if xid.by_program else HARDWARE_RULE,
        severity=xid.severity,
        cause=cause,
        action=xid.action,
        remedy=f"{remedy} {_CLEAR}" if xid.action == "reset" else remedy,
        pci_address=None if is_switch else event.pci_address,
    )


def _look_up(event: XidEvent) -> _Xid:
    if event.kind == "RmInitAdapter":
        return _fault("the driver failed to start the GPU", "reboot")
    if event.kind == "SXid":
        xid = _Xid(_SXIDS.get(event.code, "see the Fabric Manager guide"))
    else:
        xid = _XIDS.get(event.code, _UNLISTED)
    if event.fatal is None:
        return xid
    if event.fatal:
        return _fault(f"{xid.meaning} (fatal)", "reboot" if event.kind == "SXid" else "reset")
    return _Xid(f"{xid.meaning} (not fatal)")


def log_findings(
    log: KernelLog, subjects: Sequence[Subject], *, since: datetime | None
) -> list[HealthFinding]:
    """Return the findings of one machine's kernel log."""
    return [_logged_finding(event, subjects) for event in log.xids]


def _logged_finding(event: XidEvent, subjects: Sequence[Subject]) -> HealthFinding:
    for gpu, state, *_ in subjects:
        if gpu.pci_address and gpu.pci_address == event.pci_address:
            finding = xid_finding(event, gpu_answers=not gpu.attributes.get("lost"))
            return replace(finding, gpu_index=state.gpu_index, uuid=gpu.uuid)
    return xid_finding(event, gpu_answers=False)
