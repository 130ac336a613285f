"""Compiler targets as JSON."""

from typing import Any

from gpufacts._core.jsonform import json_document
from gpufacts._targets.result import Targets
from gpufacts._targets.toolkits import driver_number


def targets_json(result: Targets) -> dict[str, Any]:
    toolkit = result.toolkit
    fields = {
        "cuda": str(toolkit.version),
        "nvcc": result.nvcc,
        "cmake": result.cmake,
        "torch": result.torch,
        "machine_code": [str(target) for target in result.machine_code],
        "ptx": [target.virtual for target in result.ptx],
        "ptx_isa": str(toolkit.ptx_isa),
        "least_driver": result.least_driver,
        "least_driver_branch_for_ptx": toolkit.driver_branch,
        "toolkit_driver": {"linux": toolkit.linux_driver, "windows": toolkit.windows_driver},
        "gpus": [
            {
                "name": gpu.name,
                "compute_capability": gpu.compute_capability,
                "target": gpu.target.virtual if gpu.jit else str(gpu.target),
                "jit": gpu.jit,
                "least_driver": driver_number(gpu.cuda_needed),
            }
            for gpu in result.gpus
        ],
        "notes": result.notes,
    }
    return json_document(fields)
