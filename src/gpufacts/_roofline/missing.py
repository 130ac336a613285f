"""The metrics that a profile lacks, and the command that collects them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._profiles.collection.metrics import command_for_all, command_for_the_rest
from gpufacts._profiles.launch import LEVELS, Launch, Profile
from gpufacts._roofline.roofs import RooflineMode
from gpufacts._roofline.units import has_tensor_cores
from gpufacts._roofline.work import has_uncounted_tensor_work

_Lacks = Callable[[Launch], bool]


def _lacks(field: str, key: str) -> _Lacks:
    return lambda launch: key not in getattr(launch, field)


def _is_none(*fields: str) -> _Lacks:
    return lambda launch: None in [getattr(launch, field) for field in fields]


_TIME, _TENSOR_USE = "time", "tensor-core use"
# _profiles/collection/metrics.py has the metrics for each of these, under the same name.
_NEEDS: dict[RooflineMode, dict[str, _Lacks]] = {
    "flop": {
        _TIME: _is_none("duration_s"),
        "FP64 FLOPs": _lacks("flops", "fp64"),
        "FP32 FLOPs": _lacks("flops", "fp32"),
        "FP16 FLOPs": _lacks("flops", "ordinary_fp16"),
        _TENSOR_USE: _is_none("used_tensor_cores"),
        "tensor work": has_uncounted_tensor_work,
        **{f"{level.upper()} bytes": _lacks("bytes", level) for level in LEVELS},
        "L1 bytes": lambda launch: "l1" not in launch.bytes or launch.l1_lacks_bulk_copies,
    },
    "instruction": {
        _TIME: _is_none("duration_s"),
        "warp instructions": _is_none("warp_instructions"),
        "thread instructions": lambda launch: (
            launch.thread_instructions is None and launch.active_thread_instructions is None
        ),
        **{f"{level.upper()} transactions": _lacks("transactions", level) for level in LEVELS},
        "global accesses": _is_none("global_instructions", "global_transactions"),
        "shared accesses": _is_none("shared_instructions", "shared_wavefronts"),
    },
}
# L1's counters miss bulk copies, so a kernel can lack these however it was profiled.
_NOT_FOR_EVERY_KERNEL = ("L1 bytes", "L1 transactions")


class MissingMetrics(NamedTuple):
    names: tuple[str, ...] = ()
    command: str | None = None
    # Whether the command's file goes beside the profile, rather than in its place.
    collects_the_rest: bool = False


def missing_metrics(
    profile: Profile, launches: Sequence[Launch], gpu: Gpu | None, mode: RooflineMode
) -> MissingMetrics:
    """What the model needs and some of `launches` lack. `gpu` is the one that they ran on."""
    if not profile.from_counters:
        return MissingMetrics()
    tensor_cores = has_tensor_cores(gpu)

    def is_missing(name: str) -> bool:
        if name == _TENSOR_USE and not tensor_cores:
            return False
        lacking = map(_NEEDS[mode][name], launches)
        return all(lacking) if name in _NOT_FOR_EVERY_KERNEL else any(lacking)

    names = tuple(filter(is_missing, _NEEDS[mode]))
    if not names:
        return MissingMetrics()
    capability = gpu.compute_capability if gpu else None
    # Another run's time would not fit this one's rates, nor would ncu's launches fit nvprof's.
    if profile.takes_more_metrics and _TIME not in names:
        command = command_for_the_rest(capability, mode, names)
        return MissingMetrics(names, command, collects_the_rest=True)
    return MissingMetrics(names, command_for_all(capability, mode, tensor_cores=tensor_cores))
