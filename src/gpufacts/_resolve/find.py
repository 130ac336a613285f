"""Which GPUs a user means. Every command reads its GPU arguments here."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeGuard

from gpufacts._catalog.architectures import architecture, generation_named
from gpufacts._catalog.lookup import (
    MAX_NAME_LENGTH,
    DeviceProperties,
    is_device_properties,
    is_pair,
    lookup,
    not_nvidia_error,
)
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import AmbiguousGpuError, InputError, NoGpuError, UnknownGpuError
from gpufacts._core.gpu import Gpu
from gpufacts._core.target import Target, parse_target_list
from gpufacts._machine.folders import SAVED_ENDINGS, Unlisted, files_in
from gpufacts._machine.result import Machine


class TorchDevice(Protocol):
    """A `torch.device`."""

    @property
    def type(self) -> str: ...


# Any way of naming a GPU: a name, PCI ID, generation, compiler target or list of targets; a local
# device index or UUID; a snapshot or saved nvidia-smi output, FILE#2 for one of its GPUs, or a
# folder of such files; a Gpu or a Machine; a compute capability such as (9, 0); a torch.device or
# PyTorch's device properties. None means this machine's GPUs.
GpuSpec = (
    Gpu
    | Machine
    | str
    | int
    | os.PathLike[str]
    | tuple[int, int]
    | DeviceProperties
    | TorchDevice
    | None
)
# One GpuSpec, or several.
GpuSpecs = GpuSpec | Iterable[GpuSpec]

# No model number has fewer than three digits.
_DEVICE = re.compile(r"(?:cuda:)?(\d{1,2})|((?:GPU|MIG)-[0-9a-f-]{4,})", re.IGNORECASE)
# A smaller number with no prefix is a device's index, although Fermi was sm_20 and sm_21.
_FIRST_BARE_TARGET = 30


class NamedGpu(NamedTuple):
    """A GPU, and what the way of naming it adds."""

    gpu: Gpu
    # The live or saved machine that it is in.
    machine: Machine | None = None
    # Whether the machine is this one.
    local: bool = False
    # The compiler target that named it, with its suffix, and whether that ended in +PTX.
    target: Target | None = None
    ptx: bool = False

    @property
    def file(self) -> str | None:
        """The file that the machine was read from."""
        return self.machine.file if self.machine else None


def named_gpus(specs: GpuSpecs) -> list[NamedGpu]:
    """Every GPU that one argument, or a list of them, stands for. There is at least one."""
    if is_device_properties(specs) or is_capability(specs):
        return _read_spec(specs)
    if not isinstance(specs, Iterable) or isinstance(specs, str | bytes):
        return _read_spec(specs)
    if named := [gpu for spec in specs for gpu in _read_spec(spec)]:
        return named
    raise InputError("The list of GPUs is empty. Name one, or pass None for this machine.")


def files_read(named: Iterable[NamedGpu]) -> tuple[str, ...]:
    """The saved machines that the GPUs came from."""
    return tuple(dict.fromkeys(entry.file for entry in named if entry.file))


def local_problems(named: Iterable[NamedGpu]) -> list[str]:
    """Return this machine's problems, if it was named. Its GPUs may be known by PCI ID alone."""
    here = next((entry.machine for entry in named if entry.local), None)
    return [str(problem) for problem in here.problems] if here else []


def find_gpus(gpu: GpuSpecs = None) -> tuple[Gpu, ...]:
    """Return every GPU that an argument names, from the catalog, a saved machine or this one.

    Args:
        gpu: Anything that `find_gpu` takes, a folder of snapshots, or a list of these. None means
            all of this machine's GPUs.

    Raises:
        UnknownGpuError: A name, device index or UUID matches no GPU.
        NoGpuError: A local GPU was asked for, and this machine has no usable one.
        InputError: A file cannot be read or has no GPU in it, or the list is empty.

    Example:
        >>> import gpufacts
        >>> [gpu.sm_count for gpu in gpufacts.find_gpus(["T4", "L4"])]
        [40, 58]
    """
    return tuple(named.gpu for named in named_gpus(gpu))


def find_gpu(gpu: GpuSpec = None) -> Gpu:
    """Return the one GPU that an argument names. Of several identical GPUs, return the first.

    Unlike `lookup`, which reads only the catalog, this also takes a local device or a saved
    machine.

    Args:
        gpu: Anything that `lookup` takes; a local device index, UUID or `torch.device`; or a
            snapshot or saved nvidia-smi output, with "FILE#2" for its GPU 2. None means this
            machine's GPU.

    Raises:
        AmbiguousGpuError: The argument covers GPUs of different kinds.
        UnknownGpuError: The name, device index or UUID matches no GPU.
        NoGpuError: A local GPU was asked for, and this machine has no usable one.
        InputError: The file cannot be read or has no GPU in it.

    Example:
        >>> import gpufacts
        >>> gpufacts.find_gpu("examples/fleet/example1.json#0").sm_count
        132
        >>> gpu = gpufacts.find_gpu(0)  # doctest: +SKIP
    """
    named = named_gpus(gpu)
    gpus = [entry.gpu for entry in named]
    if len({(kind.name, kind.sm_count, kind.memory_bus_bits) for kind in gpus}) == 1:
        return gpus[0]
    names = tuple(dict.fromkeys(kind.name for kind in gpus))
    first = named[0]
    if first.local:
        message = "This machine has GPUs of several kinds. Choose one by its index"
    elif first.file and first.file == named[-1].file:
        message = f"{first.file} has GPUs of several kinds. Choose one with {first.file}#INDEX"
    else:
        raise AmbiguousGpuError(f"Several GPUs were named. Choose one: {'; '.join(names)}.", names)
    raise AmbiguousGpuError(f"{message}: {_listing(gpus)}.", names)


def is_capability(spec: object) -> TypeGuard[tuple[int, int]]:
    """Whether `spec` is a compute capability such as (9, 0). A list, or (0, 1), is indexes."""
    if not is_pair(spec):
        return False
    major, minor = spec
    return bool(architecture(ComputeCapability(major, minor))) or major > max(minor, 7)


def _read_spec(spec: GpuSpec | bytes) -> list[NamedGpu]:
    if isinstance(spec, Gpu):
        return [NamedGpu(spec)]
    if isinstance(spec, Machine):
        return _gpus_of(spec)
    if isinstance(spec, os.PathLike):
        return _read_path(os.fsdecode(spec))
    if is_device_properties(spec):
        return [NamedGpu(lookup(spec))]
    if (kind := getattr(spec, "type", "cuda")) != "cuda":
        raise not_nvidia_error(str(kind))
    # Older NVML bindings give names as bytes, and a torch.device reads "cuda" or "cuda:0".
    text = os.fsdecode(spec) if isinstance(spec, bytes) else str(spec)
    if is_pair(spec):
        text = str(ComputeCapability(*spec))
    if spec is None or text == "cuda":
        return _local_gpus(None)
    if targets := _targets(text):
        return targets
    if re.fullmatch(r"[5-9]\d", text):
        raise InputError(
            f"There is no compute capability {text[0]}.{text[1]}. If you mean the device with "
            f"that index, write cuda:{text}."
        )
    if _DEVICE.fullmatch(text.strip()):
        return _local_gpus(text.strip())
    if _is_file(text) or text.lower().endswith(SAVED_ENDINGS):
        return _read_path(text)
    path, _, device = text.rpartition("#")
    if _is_file(path) and _DEVICE.fullmatch(device):
        return _saved_gpus(path, device)
    # A folder named after a GPU is common, so only a slash makes it the folder.
    if os.path.isdir(text) and ("/" in text or os.sep in text):
        return _read_path(text)
    try:
        return _catalog_gpus(text)
    except UnknownGpuError:
        if os.path.isdir(text):
            return _read_path(text)
        if os.path.isdir(os.path.dirname(text)):
            raise InputError(f"Cannot read {text}: no such file or folder.") from None
        raise


def _targets(text: str) -> list[NamedGpu]:
    """The GPUs of a target such as sm_90a or 90, or of a list such as 8.0;9.0+PTX."""
    if generation_named(text.strip()):
        # A list of targets would make several GPUs of what is one family.
        return []
    # A build's flags can be longer than a name, but not by much.
    entries = parse_target_list(text) if len(text) <= 10 * MAX_NAME_LENGTH else []
    ptx_wanted = {entry.target for entry in entries if entry.word.endswith("+ptx")}
    targets = [entry.target for entry in entries if entry.target]
    if not targets or len(targets) < len(entries):
        # One target may also be spelled "sm 90a" or "cc9.0".
        target = Target.parse(text)
        targets = [target] if target else []
    is_bare = targets and text.strip().isdigit()
    if is_bare and (int(text) < _FIRST_BARE_TARGET or not architecture(targets[0].capability)):
        # This is a device's index, or a model number such as 750.
        return []
    return [
        NamedGpu(lookup(target.capability.sm), target=target, ptx=target in ptx_wanted)
        for target in dict.fromkeys(targets)
    ]


def _catalog_gpus(text: str) -> list[NamedGpu]:
    """One name, or several with commas or semicolons between them."""
    parts = [part.strip() for part in re.split("[,;]", text) if part.strip()]
    if len(parts) < 2 or len(text) > MAX_NAME_LENGTH:
        return [NamedGpu(lookup(text))]
    try:
        return [named for part in parts for named in _targets(part) or [NamedGpu(lookup(part))]]
    except UnknownGpuError as unknown_part:
        # A single name can hold a comma too, as a line of lspci does.
        try:
            return [NamedGpu(lookup(text))]
        except UnknownGpuError:
            raise unknown_part from None


def _is_file(text: str) -> bool:
    # A pipe, as from <(nvidia-smi -q), counts as a file.
    return os.path.exists(text) and not os.path.isdir(text)


def _read_path(path: str) -> list[NamedGpu]:
    named = []
    for file in files_in(path) if os.path.isdir(path) else [path]:
        if isinstance(file, Unlisted):
            raise InputError(file.reason)
        named += _saved_gpus(file, None)
    return named


def _local_gpus(device: str | None) -> list[NamedGpu]:
    # A GPU that is given by name needs neither the probes nor the readers, which load slowly.
    from gpufacts._machine.api import local_machine

    machine = local_machine()
    if not machine.gpus:
        why = " ".join(problem.message for problem in machine.problems) or "No GPU was found."
        raise NoGpuError(f'{why} Name a GPU instead, such as "H100 SXM" or a saved snapshot.')
    # With CUDA_VISIBLE_DEVICES set, an index must not reach a hidden GPU.
    gpus = machine.devices or machine.gpus
    chosen = gpus if device is None else [_pick(gpus, device, "this machine")]
    return [NamedGpu(gpu, machine, local=True) for gpu in chosen]


def _saved_gpus(path: str, device: str | None) -> list[NamedGpu]:
    from gpufacts._machine.api import load_machine, load_machines

    if device is None:
        return [named for machine in load_machines(path) for named in _gpus_of(machine)]
    machine = load_machine(path)
    return [NamedGpu(_pick(machine.gpus, device, path), machine)]


def _gpus_of(machine: Machine) -> list[NamedGpu]:
    if not machine.gpus:
        why = " ".join(problem.message for problem in machine.problems)
        raise InputError(f"{machine.file or 'The machine'} holds no GPU. {why}".strip())
    return [NamedGpu(gpu, machine) for gpu in machine.devices or machine.gpus]


def _pick(gpus: Sequence[Gpu], device: str, where: str) -> Gpu:
    match = _DEVICE.fullmatch(device)
    assert match is not None
    if match[1]:
        # CUDA's devices come first and in its order, so a position is also CUDA's ordinal.
        matches = [gpu for index, gpu in enumerate(gpus) if index == int(match[1])]
    else:
        matches = [gpu for gpu in gpus if (gpu.uuid or "").lower().startswith(device.lower())]
    if len(matches) != 1:
        count = "More than one GPU" if matches else "No GPU"
        raise UnknownGpuError(f"{count} in {where} matches {device!r}. It has {_listing(gpus)}.")
    return matches[0]


def _listing(gpus: Sequence[Gpu]) -> str:
    return "; ".join(f"{index}: {gpu.name}" for index, gpu in enumerate(gpus))
