"""A stand-in driver on which `gpufacts measure` runs. Its GPU is as fast as a test says.

The real kernels are compiled and loaded, but do not run. `faults` maps "measure.KERNEL" to a CUDA
error code, "hang" or "crash".
"""

import os
from dataclasses import replace

from support.standin import H100, SOURCES, standin_env
from support.standin_machines import describe

_NVML = r"""
#include "standin.h"
#include <stdio.h>
#include <string.h>
#include <strings.h>
int nvmlDeviceGetHandleByIndex_v2(unsigned, char **);
#define READ(name, type) int nvmlDeviceGet##name(char *d, type *out) { \
  long long n; int code = standin_number(3, &n, "%s." #name, d); if (!code) *out = n; return code; }
READ(UtilizationRates, unsigned)
READ(DriverModel, unsigned)
/* The table gives the length of each list of processes, whose entries stay zero. */
#define PROCESSES(name) int nvmlDeviceGet##name##_v3(char *d, unsigned *count, void *list) { \
  long long n; int code = standin_number(3, &n, "%s." #name, d); if (code) return code; \
  *count = n; return n && !list ? 7 : 0; }
PROCESSES(ComputeRunningProcesses)
PROCESSES(MPSComputeRunningProcesses)
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, char **out) {
  const char *own;
  for (int n = 0; !standin_text(6, &own, "nvml.devices.%d.PciInfo.busId", n); n++)
    if (!strcasecmp(strchr(own, ':'), strchr(address, ':')))
      return nvmlDeviceGetHandleByIndex_v2(n, out);
  return 6;
}
"""


def _kernel_times(sm_count, clock_mhz, dram_gbs):
    """What each kernel takes on a Hopper that runs at its limits, by NVIDIA's rates per SM."""
    cycle_ns = 1000 / clock_mhz

    def per_thread(amount, per_clock_per_sm):
        return {"ns_per_thread": amount / per_clock_per_sm / sm_count * cycle_ns}

    def streaming(arrays, gbs):
        return {"ns_per_vector": 16 * arrays / gbs}

    # 64 wgmma of 64 x 256 x K, over 128 threads.
    wgmma = {"tf32": (8, 2048), "fp16": (16, 4096), "bf16": (16, 4096)}
    wgmma |= {"fp8": (32, 8192), "int8": (32, 8192)}
    latencies = {"shared": 23, "l1": 32, "l2": 280, "dram": 680}
    return {
        "dram_read": streaming(1, dram_gbs),
        "dram_write": streaming(1, dram_gbs),
        "dram_copy": streaming(2, dram_gbs),
        "dram_triad": streaming(3, dram_gbs),
        "l2_read": streaming(1, 8000),
        "sweep_far": streaming(1, dram_gbs),
        "sweep_near": per_thread(4 * 16, 128),
        "l1_read": per_thread(16 * 16, 128),
        "shared_read": per_thread(16 * 16, 128),
        **{f"{level}_latency": {"ns": 64 * n * cycle_ns} for level, n in latencies.items()},
        "fp64": per_thread(512 * 2, 128),
        "fp32": per_thread(512 * 2, 256),
        "fp16_fma": per_thread(512 * 4, 512),
        "warp_issue": per_thread(512 / 32, 4),
        "tensor_fp64": per_thread(512 * 2 * 16 * 8 * 8 / 32, 256),
        **{
            f"tensor_{name}": per_thread(64 * 2 * 64 * 256 * depth / 128, rate)
            for name, (depth, rate) in wgmma.items()
        },
    }


def measuring_env(
    folder,
    gpus=(H100,),
    *,
    clock_mhz=1980,
    dram_gbs=3200,
    host_gbs=55,
    free_gib=78,
    peer_gbs=390,
    fragmented=0,
    nvml=None,
    checks=None,
    faults=None,
    files=None,
    mps=None,
    **versions,
):
    """The environment of such a machine. `checks` maps a kernel to what its check finds."""
    gpus = [replace(gpu, nvml=gpu.nvml | (nvml or {})) for gpu in gpus]
    raw = describe(gpus, **versions)
    speeds = {"clock_mhz": clock_mhz, "host_gbs": host_gbs, "peer_gbs": peer_gbs}
    raw["cuda"]["measure"] = {
        "gpu": {"free_bytes": int(free_gib * 2**30), "fragmented": fragmented, **speeds},
        **_kernel_times(gpus[0].sm_count, clock_mhz, dram_gbs),
        **{f"{name}_check": found for name, found in (checks or {}).items()},
    }
    if mps:
        raw["cuda"]["mps"] = mps
    extra_c = (SOURCES / "measure_standin.c").read_text()
    env = standin_env(folder, raw, faults=faults, files=files, extra_c=extra_c, extra_nvml_c=_NVML)
    return env | {"GPUFACTS_STANDIN_LOG": str(folder / "driver.log")}


def driver_log(folder, what):
    """(process, GPU, amount) for each "held" (bytes), "launch_ns" or "queued" noted."""
    lines = [line.split() for line in (folder / "driver.log").read_text().splitlines()]
    return [(int(pid), int(gpu), int(amount)) for pid, gpu, kind, amount in lines if kind == what]


def shadowing(folder, name, code):
    """The environment in which this code stands in for a package."""
    (folder / name).mkdir()
    (folder / name / "__init__.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}
