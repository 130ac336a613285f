"""What each Xid means, and what to do about it.

The facts are from NVIDIA's Xid catalog and Fabric Manager guide, as gpud (4a8de33) carries them,
and from nverror.h and the PCIe events of the open driver (595.45.04 and later).
The faults are those for which NVIDIA prescribes a reset or more, or that DCGM (72fa3fe) fails.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from gpufacts._core.findings import Finding, HealthAction, Severity
from gpufacts._health.rules.driver import recovery_action, requested_recovery
from gpufacts._health.rules.subject import Subject
from gpufacts._health.rules.table import REMEDIES
from gpufacts._machine.kernel_log import DriverMessage, KernelLog, XidEvent, is_before
from gpufacts._render.text import pluralize

HARDWARE_RULE, PROGRAM_RULE = "xid", "program_xid"


class _Xid(NamedTuple):
    meaning: str
    severity: Severity = "warning"
    action: HealthAction = "none"
    by_program: bool = False
    # Given only where the usual remedy for the action does not fit.
    remedy: str | None = None


def _fault(meaning: str, action: HealthAction = "reset") -> _Xid:
    return _Xid(meaning, "fault", action)


def _inspect(meaning: str, remedy: str, severity: Severity = "warning") -> _Xid:
    return _Xid(meaning, severity, "inspect", remedy=remedy)


def _program(meaning: str) -> _Xid:
    return _Xid(meaning, by_program=True)


_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_VIDEO_ENGINES = (
    20, 21, 22, 27, 28, 29, 33, 34, 35, 36, 42, 47, 60, 65, 68, 73, 82, 83, 84, 86, 88, 89,
    *range(96, 106), 139, 142,
)  # fmt: skip
_NVLINK_5 = range(144, 151)
_RECOVERY_ACTION_CHANGED, _REMAP_FAILED = 154, 64
# These are test messages and notices, such as that power smoothing is on again.
_NOT_ERRORS = (14, 23, 87, 106, 107, 162)
_DISPLAY = "Check the monitor and its cable, and try another version of the driver."
_ASK_VENDOR = "If it keeps coming back, send the output of nvidia-bug-report.sh to the vendor."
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
    108: _program("a failed address translation in a peer's memory over NVLink"),
    141: _program("an error on CUDA's fast path"),
    174: _program("its process was killed after a channel reset"),
    **dict.fromkeys((16, 19, 56), _inspect("an error in the display engine", _DISPLAY)),
    **dict.fromkeys((37, 38), _Xid("an error in the driver's firmware")),
    44: _Xid("a fault during a context switch"),
    46: _fault("the GPU timed out and stopped"),
    48: _fault("a double-bit ECC error"),
    54: _fault("a power cable is not connected", "reseat"),
    58: _Xid("an error in the GPU's memory"),
    **dict.fromkeys((59, 61), _inspect("an error in an internal microcontroller", _ASK_VENDOR)),
    **dict.fromkeys((62, 169), _fault("an internal microcontroller halted")),
    63: _Xid("a row or page of memory was marked for replacement", action="reset"),
    64: _fault("a row or page of memory could not be replaced"),
    **dict.fromkeys((66, 67), _inspect("an illegal access by the driver", _ASK_VENDOR)),
    74: _fault("an NVLink error"),
    78: _inspect("a vGPU failed to start", "Check that the guest's driver matches the host's."),
    79: _fault("the GPU has fallen off the bus", "reboot"),
    80: _Xid("corrupt data was sent to the GPU"),
    81: _inspect("an error in the VGA subsystem", _DISPLAY),
    90: _Xid("an error in the L2 cache"),
    92: _Xid("a high rate of single-bit ECC errors"),
    93: _Xid("the InfoROM has passed its wear limit"),
    94: _Xid("a memory error that was contained to one program"),
    95: _fault("a memory error that was not contained"),
    109: _fault("a context switch timed out"),
    110: _fault("a security fault"),
    119: _fault("the GSP firmware timed out"),
    120: _fault("an error in the GSP firmware"),
    121: _Xid("a corrected error on the link to the CPU"),
    **dict.fromkeys((122, 123, 124), _inspect("an access to flash memory failed", _ASK_VENDOR)),
    125: _inspect("an error in the InfoROM's file system", _ASK_VENDOR),
    136: _fault("a link failed to train"),
    **dict.fromkeys((138, 152, 153), _Xid("an error in the deep learning accelerator")),
    140: _fault("an ECC error from which the driver could not recover"),
    143: _fault("the GPU failed to initialize"),
    **dict.fromkeys(_NVLINK_5, _inspect("an NVLink error", _ASK_VENDOR)),
    151: _fault("an encryption key could not be rotated", "reboot"),
    154: _fault("the driver asked for a recovery action"),
    155: _fault("an NVLink went down"),
    156: _fault("a part of the GPU was marked for retirement"),
    157: _Xid("a part of the GPU could not be retired"),
    158: _fault("a fatal timeout"),
    159: _inspect("an error on the coherent link to the CPU", _ASK_VENDOR),
    160: _Xid("a memory channel was marked for repair", action="reset"),
    161: _Xid("a memory channel could not be repaired"),
    163: _inspect("power smoothing was turned off", _ASK_VENDOR),
    164: _inspect("the power smoothing circuit is nearly worn out", _ASK_VENDOR),
    165: _inspect("the power smoothing circuit is worn out", _ASK_VENDOR),
    **dict.fromkeys((166, 170), _inspect("an error on an encrypted NVLink", _ASK_VENDOR)),
    167: _fault("a fatal PCIe timeout"),
    168: _Xid("less memory is usable, after errors in its protected region"),
    171: _fault("an uncorrectable error in DRAM"),
    172: _fault("an uncorrectable error in SRAM"),
    173: _fault("a fatal failure of the link to the CPU", "reboot"),
    # The driver marks the GPU for a reset when it logs this.
    175: _fault("the GSP firmware timed out after an error in the memory system"),
    176: _inspect("a high rate of corrected PCIe errors", "If it recurs, reseat the GPU."),
    182: _fault("a PCIe reset failed", "reboot"),
}
_UNLISTED = _Xid(
    "an error that gpufacts does not know", remedy="Look it up in NVIDIA's Xid catalog."
)
_MESSAGES: dict[DriverMessage, _Xid] = {
    "needs_closed_module": _inspect(
        "the open kernel module does not support this GPU",
        "Install NVIDIA's proprietary kernel module in place of the open one.",
        "fault",
    ),
    "needs_opt_in": _inspect(
        "this open kernel module starts only data center GPUs",
        "Set the nvidia module's parameter NVreg_OpenRmEnableUnsupportedGpus=1, or install a newer "
        "driver.",
        "fault",
    ),
    "unsupported_gpu": _inspect(
        "this version of the driver does not support the GPU",
        "Install a version of the driver that lists this GPU.",
        "fault",
    ),
    "no_address_space": _inspect(
        "a GPU was given no valid PCI memory region",
        "Turn on Above 4G Decoding in the BIOS, or boot with pci=realloc.",
        "fault",
    ),
    "probe_not_called": _inspect(
        "another driver held a GPU when NVIDIA's was loaded",
        "Find it with `lspci -k -d 10de:`. If it is nouveau, blacklist it and reboot.",
        "fault",
    ),
    "probe_failed": _fault("the driver failed to take over a GPU", "reboot"),
    "reset_required": _fault("the driver logged that a GPU needs a reset"),
    "gpu_lost": _fault("the driver logged that a GPU is lost", "reboot"),
    "api_mismatch": _inspect(
        "a program used driver libraries that do not match the kernel module's version",
        "Reboot after a driver update, and keep driver libraries out of container images.",
    ),
}
# The driver logs these after another error, which then says more.
_SYMPTOMS = ("probe_failed", "reset_required", "gpu_lost", "other")
# An error that this many boots have had is not one that a reboot cures.
_BOOTS_FOR_A_FAULT = 3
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
    20012: "a link's connection is broken or unstable",
    20034: "a link went down",
    22013: "an interrupt from a link's controller",
}

_WATCH = "If it keeps coming back, drain the machine and run `gpufacts measure --memtest`."
_DEBUG = "This is rarely the GPU's fault. Run the program under compute-sanitizer."
_READ_THE_LOG = "Read the lines around it in the kernel log, and look for an Xid."
_SINCE = "Afterward, use `--since` to skip the old log lines."
_RECURS = "Rebooting has not fixed it. Check the GPU's seating, power and cooling, or replace it."


class _Judged(NamedTuple):
    event: XidEvent
    xid: _Xid
    subject: Subject | None
    # Why the error is over, if it is.
    why_over: str | None


def log_findings(
    log: KernelLog,
    subjects: Sequence[Subject],
    *,
    since: datetime | None,
    sampled_at: datetime | None = None,
) -> list[Finding]:
    """Return the findings of one machine's log, without the lines known to be before `since`.

    `sampled_at` is when the GPUs were read, if the log was saved apart from them.
    """
    by_address = {one.gpu.pci_address: one for one in subjects if one.gpu.pci_address}
    by_boot: dict[object, list[_Judged]] = {}
    for event in log.xids:
        is_notice = event.kind == "Xid" and event.code in _NOT_ERRORS
        if not (is_notice or (since and is_before(event.logged_at, since))):
            subject = by_address.get(event.pci_address or "")
            candidates = [subject] if subject else [] if event.pci_address else subjects
            # A sample says nothing of an error that was logged after it.
            is_later = sampled_at and event.logged_at and not is_before(event.logged_at, sampled_at)
            why_over = _why_over(event, [] if is_later else candidates)
            judged = _Judged(event, _look_up(event, subject), subject, why_over)
            by_boot.setdefault((event.before_restart, event.restarted_at), []).append(judged)
    alike: dict[object, list[_Judged]] = {}
    for in_boot in by_boot.values():
        for one in _without_symptoms(in_boot):
            meaning = "" if one.event.message == "other" else one.xid.meaning
            key = (one.event.kind, one.event.code, one.event.pci_address, meaning)
            alike.setdefault(key, []).append(one)
    return list(map(_finding, alike.values()))


def _look_up(event: XidEvent, subject: Subject | None) -> _Xid:
    if event.kind == "RmInitAdapter":
        return _fault("the driver failed to start the GPU", "reboot")
    if event.kind == "NVRM":
        unknown = _inspect(f'the driver logged "{event.text}"', _READ_THE_LOG)
        return _MESSAGES.get(event.message or "other", unknown)
    if event.kind == "SXid":
        xid = _Xid(_SXIDS.get(event.code, "see the Fabric Manager guide"))
    elif event.recovery_action:
        asked = requested_recovery(event.recovery_action)
        severity, action = asked.severity or "fault", asked.action or "reset"
        return _Xid(asked.cause, severity, action, remedy=asked.remedy)
    else:
        xid = _XIDS.get(event.code, _UNLISTED)
        if event.code == _REMAP_FAILED and subject and subject.state.row_remap_failed:
            return xid._replace(action="return")
        if xid is not _UNLISTED and event.code not in _NVLINK_5:
            return xid
    if event.fatal is None:
        return xid
    if event.fatal:
        return _fault(f"{xid.meaning} (fatal)", "reboot" if event.kind == "SXid" else "reset")
    return _Xid(f"{xid.meaning} (not fatal)", remedy=xid.remedy)


def _why_over(event: XidEvent, candidates: Sequence[Subject]) -> str | None:
    """Say what shows that an error is over. `candidates` are the GPUs that it may be about."""
    all_respond = bool(candidates) and not any(one.gpu.attributes.get("lost") for one in candidates)
    is_placed = event.pci_address is not None
    if all_respond and event.kind == "RmInitAdapter" and is_placed:
        return "though it responds now"
    if all_respond and event.message in ("probe_not_called", "needs_opt_in"):
        return "though the listed GPUs respond now"
    is_request = event.message == "reset_required" or (
        event.kind == "Xid" and event.code == _RECOVERY_ACTION_CHANGED
    )
    if all_respond and is_request and all(recovery_action(one) == "passed" for one in candidates):
        return "though the driver no longer asks for it"
    return "before the last restart" if event.before_restart else None


def _without_symptoms(in_boot: Sequence[_Judged]) -> list[_Judged]:
    """Leave out the lines of one boot that only follow from another, or continue it."""
    # An SXid runs over several lines, and only the first says whether it is fatal.
    marked = {_identity(one.event) for one in in_boot if one.event.fatal is not None}
    events = [
        one for one in in_boot if one.event.fatal is not None or _identity(one.event) not in marked
    ]
    if any(one.event.message == "needs_opt_in" and not one.why_over for one in events):
        events = [one for one in events if one.event.kind != "RmInitAdapter"]
    faults = [one for one in events if one.xid.severity == "fault"]
    causes = [one for one in faults if one.event.message not in _SYMPTOMS]
    addresses = {
        "any fault": {one.event.pci_address for one in faults},
        "ended": {one.event.pci_address for one in causes},
        "open": {one.event.pci_address for one in causes if not one.why_over},
    }

    def is_explained(one: _Judged) -> bool:
        if one.event.message not in _SYMPTOMS:
            return False
        # A fault that is over does not explain away one that is not.
        kind = "any fault" if one.event.message == "other" else "ended" if one.why_over else "open"
        address = one.event.pci_address
        return address in addresses[kind] if address else bool(addresses[kind])

    return [one for one in events if not is_explained(one)]


def _identity(event: XidEvent) -> object:
    return event.kind, event.code, event.pci_address


def _finding(alike: Sequence[_Judged]) -> Finding:
    """Make one finding of an error in all the boots that had it."""
    event, xid, subject, why_over = min(alike, key=lambda one: one.why_over is not None)
    cause = xid.meaning
    if event.kind != "NVRM":
        name = event.kind if event.kind == "RmInitAdapter" else f"{event.kind} {event.code}"
        cause = f"{name}{' from a program' if xid.by_program else ''}, {cause}"
    if (others := len({one.event.text for one in alike}) - 1) > 0:
        cause += f" and {pluralize(others, 'other error')}"
    if event.kind == "SXid":
        cause = f"NVSwitch at {event.pci_address or '?'}: {cause}"
    # An earlier boot whose time is unknown may be one of those whose time is known.
    boots = len({one.event.restarted_at for one in alike} - {None}) or int(
        any(one.event.before_restart for one in alike)
    )
    boots += any(not one.event.before_restart for one in alike)
    if boots > 1:
        cause += f", in {boots} boots"
    is_hardware_fault = xid.severity == "fault" and xid.action != "inspect"
    if boots >= _BOOTS_FOR_A_FAULT and is_hardware_fault and xid.action != "return":
        xid = xid._replace(action="reseat", remedy=_RECURS)
    elif why_over:
        cause += f", {why_over}"
        # A reboot does all that a reset does. It does not repair a part.
        if xid.severity == "fault" and xid.action != "return":
            xid = _Xid(xid.meaning, remedy=None if is_hardware_fault else xid.remedy)
        elif xid.action == "reset":
            xid = _Xid(xid.meaning)
    remedy = xid.remedy or (_DEBUG if xid.by_program else REMEDIES.get(xid.action, _WATCH))
    # Neither a reset nor a repair takes the lines out of the log.
    stays = xid.action == "reset" or xid.remedy == _RECURS
    return Finding(
        rule=PROGRAM_RULE if xid.by_program else HARDWARE_RULE,
        severity=xid.severity,
        cause=cause,
        action=xid.action,
        remedy=f"{remedy} {_SINCE}" if stays else remedy,
        gpu_index=subject.shown_index if subject else None,
        uuid=subject.gpu.uuid if subject else None,
        pci_address=None if event.kind == "SXid" else event.pci_address,
    )
