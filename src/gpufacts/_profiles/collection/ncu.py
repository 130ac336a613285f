"""Finds and runs Nsight Compute, and stops it with the program under it."""

import glob
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

from gpufacts._core.errors import GpuFactsError, InputError, NoGpuError
from gpufacts._core.files import StrPath, write_atomically
from gpufacts._profiles.collection.metrics import CSV_OPTIONS

# ncu logs this as it starts on each launch.
LAUNCH_MESSAGE = b"==PROF== Profiling"
_COLLECTIVE = re.compile(rb' "(?:nccl|nvshmem)')
_POLL_SECONDS = 0.25
# How long ncu may take to write what it has, once it is asked to stop.
_GRACE_SECONDS = 20

# Where installers leave ncu without putting it on PATH.
_PLACES = (
    "$CUDA_HOME/bin/ncu",
    "$CUDA_PATH/bin/ncu",
    "/usr/local/cuda/bin/ncu",
    "/usr/local/cuda-*/bin/ncu",
    "/opt/nvidia/nsight-compute/*/ncu",
    "/usr/local/NVIDIA-Nsight-Compute*/ncu",
    "$ProgramFiles/NVIDIA Corporation/Nsight Compute*/target/windows-desktop-*x64/ncu.exe",
)
_PERMISSION = """The driver lets only administrators read the GPU's counters (ERR_NVGPUCTRPERM).
Run this as root, in a container started with --cap-add=SYS_ADMIN if you use one. Or have an \
administrator add this line to /etc/modprobe.d/nvidia-profiling.conf and reboot:
  options nvidia NVreg_RestrictProfilingToAdminUsers=0
On Windows, allow access in the NVIDIA Control Panel, under Developer, Manage GPU Performance \
Counters.
A PyTorch program needs no such access: record it with torch.profiler, and run gpufacts trace on \
the file."""
_BUSY = "Stop the tool that holds them, or pause DCGM: dcgmi profile --pause"
_USE_A_TRACE = "For a PyTorch program, gpufacts trace needs no counters."
# What ncu says when it profiled nothing: the error to raise, and the way out. The first match
# counts, so a message comes before any more general one whose words it contains.
_FAILURES: dict[str, tuple[type[GpuFactsError], str]] = {
    "unavailable or the user does not have permission": (
        NoGpuError,
        f"ncu gives two possible causes.\n1. The GPU's counters are in use. {_BUSY}\n"
        f"2. {_PERMISSION}",
    ),
    "ERR_NVGPUCTRPERM": (NoGpuError, _PERMISSION),
    "resource was unavailable": (NoGpuError, f"The GPU's counters are in use. {_BUSY}"),
    "target vGPU device": (
        NoGpuError,
        f"Ask the host's administrator to enable profiling for this vGPU. {_USE_A_TRACE}",
    ),
    "Windows Subsystem for Linux": (
        NoGpuError,
        "Nsight Compute cannot profile under this WSL. Update Windows and its NVIDIA driver, or "
        "profile outside WSL.",
    ),
    "SLI group": (NoGpuError, "Nsight Compute cannot profile a GPU in an SLI group. Turn SLI off."),
    **dict.fromkeys(
        ("specific SKU", "Crypto Mining"),
        (NoGpuError, f"NVIDIA allows no profiling on this model of GPU. {_USE_A_TRACE}"),
    ),
    "Multi-Process Server": (
        NoGpuError,
        "This run cannot be profiled under MPS. Use a GPU that MPS does not serve, or stop the MPS "
        "daemon once no job needs it.",
    ),
    "shared with other MIG instances": (
        NoGpuError,
        "This MIG compute instance shares its memory counters with others. Profile on one that "
        "fills its GPU instance, or on a whole GPU.",
    ),
    "confidential computing mode": (
        NoGpuError,
        "This Nsight Compute cannot profile a GPU in this confidential computing mode. Use a GPU "
        "that has the mode turned off.",
    ),
    "not supported on": (
        NoGpuError,
        "This Nsight Compute cannot profile this GPU: a new GPU needs a recent version, and "
        "Volta needs an older one. Choose another version with --ncu PATH.",
    ),
    "driver is not compatible": (
        NoGpuError,
        "This Nsight Compute needs another driver. Choose another version with --ncu PATH.",
    ),
    "Failed to find metric": (
        InputError,
        "This Nsight Compute lacks a metric. Check --gpu, or choose a newer one with --ncu PATH.",
    ),
    "returned an error code": (InputError, "The program failed before any kernel was profiled."),
}
_NO_KERNELS = (
    "No kernel was profiled. Check that the program launches one, and that the filters match it: "
    "--kernel-name takes a function's exact name or regex:PATTERN, and --nvtx-range takes a "
    "range's exact name."
)
_COLLECTIVE_HANG = (
    "The last launch was an NCCL or NVSHMEM kernel. These wait for other ranks, and can hang under "
    "ncu, which runs one kernel at a time. Profile a single rank, leave them out with "
    "-k 'regex:^(?!nccl|nvshmem)', or record a PyTorch trace for gpufacts trace."
)
_MESSAGES_SHOWN = 8
_VERSION_SECONDS = 20


@dataclass
class LaunchLog:
    """The launches that ncu has started on so far."""

    count: int = 0
    # Whether the latest is a kernel of NCCL or NVSHMEM.
    last_is_collective: bool = False

    def update(self, messages: bytes) -> bool:
        """Take the next part of ncu's log, and say whether it holds a launch."""
        _, *started = messages.split(LAUNCH_MESSAGE)
        if started:
            self.count += len(started)
            self.last_is_collective = bool(_COLLECTIVE.match(started[-1]))
        return bool(started)


def run_to_end(
    arguments: Sequence[str],
    stdout: int | None,
    log: Path,
    launches: LaunchLog,
    on_launches: Callable[[LaunchLog], None],
) -> tuple[int, BaseException | None]:
    """ncu's exit status, and what a Ctrl-C or a SIGTERM raised in the meantime."""
    # The ncu on PATH is a shell script that can end before the real one. Every process under it
    # inherits this pipe, so the pipe closes when the last has ended.
    ended, held = os.pipe()
    with open(ended, "rb"), open(log, "rb") as messages:
        try:
            inherited = [held] if os.name == "posix" else []
            process = subprocess.Popen(arguments, stdout=stdout, pass_fds=inherited)
        except OSError as error:
            raise InputError(f"Cannot run {arguments[0]}: {error.strerror}.") from error
        finally:
            os.close(held)
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS), None
                if launches.update(messages.read()):
                    on_launches(launches)
        except BaseException as interruption:
            # A terminal sends Ctrl-C to ncu itself, and a second one would cut its report short.
            got_ctrl_c = isinstance(interruption, KeyboardInterrupt) and _is_in_foreground()
            return _stop(process, ended, got_ctrl_c), interruption
        finally:
            launches.update(messages.read())


def _stop(process: subprocess.Popen[bytes], ended: int, got_ctrl_c: bool) -> int:
    """Ask ncu and the program to stop, as Ctrl-C does. A second interruption gives up on them."""
    pids = _with_descendants(process.pid)
    try:
        if os.name == "posix":
            # A job in a script's background ignores SIGINT, and so do its children.
            ignores_sigint = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            if not got_ctrl_c:
                _send(pids, signal.SIGTERM if ignores_sigint else signal.SIGINT)
            if select.select([ended], [], [], _GRACE_SECONDS)[0]:
                pids = []
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
    finally:
        _send(pids[1:], getattr(signal, "SIGKILL", signal.SIGTERM))
        process.kill()
    return process.wait()


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _with_descendants(pid: int) -> list[int]:
    """A process and, on Linux, all those under it."""
    children = []
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError):
            children += Path(listing).read_text().split()
    return [pid, *(under for child in children for under in _with_descendants(int(child)))]


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def find_ncu(given: StrPath | None = None) -> str:
    if given is not None:
        if program := shutil.which(given):
            return os.fspath(program)
        raise InputError(f"{given} is not a program that can be run. Give the path of ncu.")
    # On Windows, ncu.bat would hand the arguments to a shell.
    program = shutil.which("ncu.exe" if os.name == "nt" else "ncu")
    installed = (
        path
        for place in _PLACES
        for path in sorted(glob.glob(os.path.expandvars(place)), reverse=True)
        if os.access(path, os.X_OK)
    )
    if program := program or next(installed, None):
        return program
    raise InputError(
        "Nsight Compute (ncu) is neither on PATH nor in the usual folders. Give its path with "
        "--ncu, or install it, from the CUDA Toolkit or with:\n"
        "  conda install -c conda-forge nsight-compute"
    )


def ncu_version(ncu: str) -> tuple[int, int] | None:
    """Such as (2025, 3); None if it does not say."""
    with suppress(OSError, subprocess.TimeoutExpired):
        reply = subprocess.run(
            [ncu, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_SECONDS,
        )
        if version := re.search(rb"Version (\d{4})\.(\d+)", reply.stdout):
            return int(version[1]), int(version[2])
    return None


@dataclass(frozen=True, kw_only=True)
class NcuProgram:
    """A program, and how to run it under ncu."""

    ncu: str
    command: Sequence[str]
    # The descriptor for the program's output, or None for ours.
    stdout: int | None
    # With --csv, ncu logs no progress. So it writes a report, which a second call turns into CSV.
    via_report: bool

    def run(
        self, options: Sequence[str], export: Path, on_launches: Callable[[LaunchLog], None]
    ) -> int:
        """Profile the program into `export`, and return its exit status.

        Only a profile replaces `export`. After Ctrl-C or SIGTERM, it holds the launches so far.
        """
        with tempfile.TemporaryDirectory(prefix="gpufacts-") as name:
            log, report = Path(name, "log"), Path(name, "report.ncu-rep")
            launches = LaunchLog()
            log.touch()
            output = ["--export", _literal(report)] if self.via_report else CSV_OPTIONS
            arguments = [self.ncu, *options, *output, "--log-file", _literal(log), *self.command]
            with _rescuing(report, export):
                status, interruption = run_to_end(
                    arguments, self.stdout, log, launches, on_launches
                )
                csv = self._as_csv(log, report)
                if not (failure := _failure(csv, status)):
                    with open(csv, encoding="utf-8", errors="replace") as lines:
                        write_atomically(export, lines)
        if (error := interruption or failure) and launches.last_is_collective:
            _add_note(error, _COLLECTIVE_HANG)
        if failure:
            raise interruption or failure
        if interruption:
            _add_note(interruption, f"The launches profiled so far are kept in {export}.")
            raise interruption
        return status

    def _as_csv(self, log: Path, report: Path) -> Path:
        """A new file of ncu's messages, less those on progress, and then the raw page."""
        csv = log.with_name("export.csv")
        with open(log, "rb") as lines, open(csv, "wb") as file:
            progress = (LAUNCH_MESSAGE, b"==PROF== Report:")
            file.writelines(line for line in lines if not line.startswith(progress))
            file.flush()
            if written := _as_written(report):
                convert = [self.ncu, "--import", str(written), *CSV_OPTIONS]
                if status := subprocess.call(convert, stdin=subprocess.DEVNULL, stdout=file):
                    raise _failure(csv, status) or InputError(
                        f"ncu exited with status {status} while converting its report to CSV."
                    )
        return csv


def _as_written(report: Path) -> Path | None:
    """ncu may add to the name that it was given, as in .ncu-repz for a compressed report."""
    return min(report.parent.glob(f"{report.name}*"), default=None)


@contextmanager
def _rescuing(report: Path, export: Path) -> Iterator[None]:
    """If anything keeps ncu's report from becoming `export`, move it beside that file."""
    try:
        yield
    except BaseException as error:
        if (written := _as_written(report)) and written.stat().st_size:
            kept = unused_path(export.with_suffix(written.suffix))
            with suppress(OSError):
                shutil.move(written, kept)
                _add_note(error, f"ncu's report is kept in {kept}.")
        raise


def _add_note(error: BaseException, note: str) -> None:
    """`error.add_note`, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)


def unused_path(path: Path) -> Path:
    """`path`, with a number added if a file already has that name."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(candidate for candidate in chain([path], numbered) if not candidate.exists())


def _literal(path: Path) -> str:
    """ncu expands % in the name of a file that it writes."""
    return str(path).replace("%", "%%")


def _failure(log: Path, status: int) -> GpuFactsError | None:
    """Why the log holds no profile, if it holds none."""
    messages: dict[str, None] = {}
    has_table = False
    with open(log, encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith('"ID","Process ID"') or '"Kernel Name"' in line:
                has_table = any(islice(lines, 1))
                break
            if line.strip() and not line.startswith(("==PROF==", "==WARNING== Note:")):
                messages[line.strip()] = None
    if has_table:
        return None
    quoted = "".join(f"\n{message[:500]}" for message in islice(messages, _MESSAGES_SHOWN))
    otherwise = f"ncu exited with status {status} and wrote no profile." if status else _NO_KERNELS
    kind, advice = next(
        (failure for sign, failure in _FAILURES.items() if sign in quoted), (InputError, otherwise)
    )
    return kind(f"{advice}\nncu said:{quoted}" if quoted else advice)
