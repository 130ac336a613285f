"""The error codes of cuda.h and nvml.h that a query can meet."""

CUDA_STUB_LIBRARY = 34
CUDA_NO_DEVICE = 100
CUDA_OPERATING_SYSTEM = 304
CUDA_SYSTEM_NOT_READY = 802
CUDA_MISMATCHES = (803, 804)
NVML_NOT_SUPPORTED = 3
# A driver also calls a field that it does not know an invalid argument, a missing function, a
# version mismatch or deprecated.
NVML_UNSUPPORTED = (2, NVML_NOT_SUPPORTED, 13, 25, 26)
NVML_NO_PERMISSION = 4
NVML_DRIVER_NOT_LOADED = 9
NVML_LIBRARY_NOT_FOUND = 12
NVML_RESET_REQUIRED = 16
NVML_LOST = (15, NVML_RESET_REQUIRED)
NVML_OPERATING_SYSTEM = 17
NVML_MISMATCH = 18
UNKNOWN = 999
# The GPU should have answered: insufficient power, a timeout, an interrupt issue, or unknown.
NVML_FAILURES = (8, 10, 11, UNKNOWN)
# The probe's own word for a call that the installed nvidia-ml-py lacks.
OLD_BINDINGS = "old bindings"

_MEANINGS = {
    "CUDA": {
        1: "invalid value",
        2: "out of memory",
        3: "not initialized",
        34: "stub library",
        46: "device unavailable",
        100: "no device",
        101: "invalid device",
        102: "device not licensed",
        214: "uncorrectable ECC error",
        304: "operating system call failed",
        800: "not permitted",
        801: "not supported",
        802: "system not ready",
        803: "system driver mismatch",
        804: "forward compatibility not supported",
        805: "MPS connection failed",
        999: "unknown",
    },
    "NVML": {
        1: "not initialized",
        2: "invalid argument",
        3: "not supported",
        4: "no permission",
        6: "not found",
        8: "insufficient power",
        9: "driver not loaded",
        10: "timeout",
        11: "interrupt issue",
        12: "library not found",
        13: "function not found",
        14: "corrupted infoROM",
        15: "GPU is lost",
        16: "reset required",
        17: "blocked by the operating system",
        18: "driver and library mismatch",
        999: "unknown",
    },
}


def error_text(library: str, code: object) -> str:
    """Spell out a code, as in "CUDA error 1 (invalid value)". A probe may also give a word."""
    if not isinstance(code, int):
        return f"{library}: {code}"
    meaning = _MEANINGS[library].get(code)
    return f"{library} error {code}" + (f" ({meaning})" if meaning else "")
