"""The metrics to collect, and the ncu options that collect them."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from gpufacts._catalog.architectures import capabilities_with
from gpufacts._profiles.counters.metrics import (
    BULK_COPIES,
    FIRST_WITH_BULK_COPIES,
    HFMA_ON_TENSOR_PIPE,
    OPCODES,
    OTHER_TENSOR_PIPES,
    PACKED_FP32_OPCODES,
    TENSOR_CYCLES,
    TENSOR_OPS,
)
from gpufacts._profiles.counters.tensor import tensor_metrics

# The roofline model that a profile is collected for.
CollectionMode = Literal["flop", "instruction", "both"]
Capability = tuple[int, int]

FIRST_FOR_NCU = (7, 0)
# Only the raw page names the GPU.
CSV_OPTIONS = ("--csv", "--page", "raw", "--print-units", "base")
# Left to itself, ncu would lock the clocks.
CLOCK_OPTIONS = ("--clock-control", "none")

# These give the clocks, and L2's roof.
_CLOCKS = """sm__cycles_elapsed.avg.per_second lts__cycles_elapsed.avg.per_second
    lts__t_sectors.sum.peak_sustained"""
_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{}.sum"
# Instructions that move data, and the first capability to have each.
_NEWER_MOVES = {"global": {"ldgsts": (8, 0)}, "shared": {"ldsm": (7, 5), "shared_stsm": (9, 0)}}
_PACKED_FP32 = capabilities_with("has_packed_fp32")
_INTEGRATED = capabilities_with("is_integrated")

# For a GPU that the table lacks, ncu itself picks the totals that exist.
_ANY_TENSOR_TOTAL = rf"regex:^{TENSOR_OPS}src_.*(fp|int)[0-9]+\.sum$"

_NVPROF_TRAFFIC = """gld_transactions gst_transactions local_load_transactions
    local_store_transactions l2_read_transactions l2_write_transactions dram_read_transactions
    dram_write_transactions"""
_NVPROF_ACCESSES = """inst_executed_global_loads inst_executed_global_stores
    inst_executed_shared_loads inst_executed_shared_stores"""
_NVPROF_INSTRUCTION = "inst_executed shared_load_transactions shared_store_transactions"

# The first version of Nsight Compute that has --nvtx-push-pop-scope.
_PROCESS_WIDE_RANGES_SINCE = (2024, 4)
_SELECTION = re.compile(r"-[kcs]|--(kernel|launch|filter|replay|metrics|set|section|kill|graph)")
_OUTPUT = re.compile(r"-o|--(export|print|rename)")


def ncu_metrics(
    capability: Capability | None, mode: CollectionMode = "both", *, tensor_cores: bool = True
) -> tuple[str, ...]:
    """What to give `ncu --metrics`. Without a capability, the names that every GPU has."""
    names = ["gpu__time_duration.sum", *_CLOCKS.split()]
    if capability not in _INTEGRATED:
        names.append("dram__cycles_elapsed.avg.per_second")
    for model, figures in _metrics_by_figure(capability, tensor_cores).items():
        if mode in (model, "both"):
            names += [name for metrics in figures.values() for name in metrics]
    return tuple(dict.fromkeys(names))


def with_precisions(names: Iterable[str], precisions: Collection[str]) -> list[str]:
    """The metrics, less the counters of tensor operations in other precisions than these."""
    kept = [
        name
        for name in names
        if not name.startswith(TENSOR_OPS)
        or any(word in precisions for word in re.split(r"[_.]", name.partition("_dst")[0]))
    ]
    totals = [name for name in kept if name.startswith(TENSOR_OPS) and "sparsity" not in name]
    if not totals:
        return kept
    # These let the reader check that the counted work explains all of the tensor cores' time.
    cycles = f"{TENSOR_CYCLES}.sum"
    return [*kept, cycles, *(f"{name}.peak_sustained" for name in (cycles, *totals))]


def split_for_two_runs(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The metrics for every kernel, and those for only the kernels that use tensor cores.

    Each precision's counter of tensor operations costs a pass, which is most of the time. Both
    lists count tensor instructions, which shows that a launch did the same work in both runs.
    """
    operations = [name for name in names if TENSOR_OPS in name]
    instructions = [name for name in names if name.startswith("sm__inst_executed_pipe_")]
    first = [name for name in names if name not in operations]
    return first, instructions + operations if operations else []


def command_for_all(
    capability: Capability | None, mode: CollectionMode, *, tensor_cores: bool = True
) -> str:
    """The command that collects a roofline of PROGRAM; nvprof's where ncu cannot."""
    if capability and capability < FIRST_FOR_NCU:
        return _nvprof_command(capability, mode)
    return _ncu_command(ncu_metrics(capability, mode, tensor_cores=tensor_cores), "all-metrics")


def command_for_the_rest(
    capability: Capability | None, mode: CollectionMode, missing: Sequence[str]
) -> str | None:
    """The command for only the missing counts. None where the GPU has no such counters."""
    figures = _metrics_by_figure(capability, tensor_cores=True)[mode]
    names = dict.fromkeys(name for figure in missing for name in figures[figure])
    # The file is named for its content, so that a later round does not overwrite it.
    return _ncu_command(names, f"more {missing[0]}".lower().replace(" ", "-")) if names else None


def _ncu_command(names: Iterable[str], stem: str) -> str:
    options = [
        *CSV_OPTIONS,
        *CLOCK_OPTIONS,
        "--log-file",
        f"{stem}.csv",
        "--metrics",
        ",".join(names),
    ]
    return shlex.join(["ncu", *options, "PROGRAM"])


def _metrics_by_figure(
    capability: Capability | None, tensor_cores: bool
) -> dict[str, dict[str, list[str]]]:
    """The metrics of each model, under the names that `Roofline.missing` uses."""

    def opcodes(letter: str) -> list[str]:
        known = OPCODES + (PACKED_FP32_OPCODES if capability in _PACKED_FP32 else ())
        return [
            f"smsp__sass_thread_inst_executed_op_{op}_pred_on.sum"
            for op in known
            if op[0] == letter
        ]

    def accesses(space: str) -> list[str]:
        newer = [move for move, since in _NEWER_MOVES[space].items() if (capability or ()) >= since]
        return _both_ways(f"smsp__sass_inst_executed_op_{space}_{{}}.sum") + [
            f"smsp__inst_executed_op_{move}.sum" for move in newer
        ]

    l1, l2 = ["l1tex__t_sectors.sum"], ["lts__t_sectors.sum"]
    has_bulk_copies = capability and capability >= FIRST_WITH_BULK_COPIES
    bulk_copies = [f"{name}.sum" for name in BULK_COPIES if has_bulk_copies]
    dram = [] if capability in _INTEGRATED else ["dram__bytes.sum"]
    tensor_use = ["sm__inst_executed_pipe_tensor.sum"]
    if capability in HFMA_ON_TENSOR_PIPE:
        tensor_use += ["sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum"]
    tensor_use += [f"{name}.sum" for name, on in OTHER_TENSOR_PIPES.items() if capability in on]
    tensor = {
        "tensor-core use": tensor_use,
        "tensor work": tensor_use + _tensor_sums(capability),
    }
    sectors = _both_ways("l1tex__t_sectors_pipe_lsu_mem_global_op_{}.sum")
    return {
        "flop": {
            "FP64 FLOPs": opcodes("d"),
            "FP32 FLOPs": opcodes("f"),
            "FP16 FLOPs": opcodes("h"),
            **(tensor if tensor_cores else {}),
            "L1 bytes": l1 + bulk_copies,
            "L2 bytes": l2,
            "DRAM bytes": dram,
        },
        "instruction": {
            "warp instructions": ["smsp__inst_executed.sum"],
            "thread instructions": [
                "smsp__thread_inst_executed.sum",
                "smsp__thread_inst_executed_pred_on.sum",
            ],
            "L1 transactions": l1 + _both_ways(_WAVEFRONTS),
            "L2 transactions": l2,
            "DRAM transactions": dram,
            "global accesses": accesses("global") + sectors,
            "shared accesses": accesses("shared") + _both_ways(_WAVEFRONTS),
        },
    }


def _both_ways(pattern: str) -> list[str]:
    return [pattern.format("ld"), pattern.format("st")]


def _tensor_sums(capability: Capability | None) -> list[str]:
    counters = tensor_metrics(capability)
    return [_ANY_TENSOR_TOTAL] if counters is None else [f"{name}.sum" for name in counters]


def _nvprof_command(capability: Capability, mode: CollectionMode) -> str:
    """This takes two runs, because nvprof gives no times beside its metrics."""
    names, events = _NVPROF_TRAFFIC.split(), ""
    if mode != "instruction":
        names += ["flop_count_dp", "flop_count_sp"]
        names += ["flop_count_hp"] if capability >= (5, 3) else []
    if mode != "flop":
        names += _NVPROF_INSTRUCTION.split()
        names += _NVPROF_ACCESSES.split() if capability >= (5, 0) else []
        events = " --events thread_inst_executed" if capability >= (3, 5) else ""
    return (
        f"nvprof --csv --log-file metrics.csv --metrics {','.join(names)}{events} PROGRAM && "
        "nvprof --csv --log-file times.csv --print-gpu-summary PROGRAM"
    )


def options_for(
    selection: Mapping[str, object],
    nvtx_range: str | None,
    version: tuple[int, int] | None,
    user_options: Sequence[str],
) -> tuple[list[str], list[str]]:
    """The options, and any note on them. Those in `user_options` replace ours of the same name."""
    # Without this, older versions leave out the processes that a launcher starts.
    groups = [["--target-processes", "all"]]
    groups += [[name, str(value)] for name, value in selection.items() if value is not None]
    groups += [list(CLOCK_OPTIONS), ["--nvtx"]]
    notes = []
    if nvtx_range and version and version < _PROCESS_WIDE_RANGES_SINCE:
        notes.append(
            "Before Nsight Compute 2024.4, an NVTX push/pop range covers only its own thread's "
            "launches, so it leaves out PyTorch's backward pass."
        )
    elif nvtx_range:
        groups.append(["--nvtx-push-pop-scope", "process"])
    given = {word.partition("=")[0] for word in user_options}
    options = [word for group in groups if group[0] not in given for word in group]
    if nvtx_range:
        # The first form matches a started range, and the second a pushed one.
        name = re.sub(r"[@,\[\]/*+]", r"\\\g<0>", nvtx_range)
        options += ["--nvtx-include", name, "--nvtx-include", f"{name}/"]
    return [*options, *user_options], notes


def selects_launches(options: Iterable[str]) -> bool:
    """Whether a second run with these options would select other launches, or repeat the first."""
    return any(map(_SELECTION.match, options))


def shapes_output(options: Iterable[str]) -> bool:
    """Whether the user keeps a report or shapes the CSV, so that ncu must print as it profiles."""
    return any(map(_OUTPUT.match, options))
