"""The CUDA calls that the tests need, on one GPU. Only a worker process imports this."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver as cu

from gpufacts._measure.compiler import FailedError, SkippedError

# These errors come from a policy or from others' use of the GPU, and are no fault of it.
_REASONS_TO_SKIP = {
    "CUDA_ERROR_OUT_OF_MEMORY": "too little free memory",
    "CUDA_ERROR_DEVICE_UNAVAILABLE": "the GPU's compute mode does not allow another process",
    "CUDA_ERROR_TOO_MANY_PEERS": "the GPU has reached its limit of peers",
    "CUDA_ERROR_DEVICE_NOT_LICENSED": "the vGPU has no license to run CUDA",
    "CUDA_ERROR_NOT_PERMITTED": "this process is not permitted to use the GPU",
    "CUDA_ERROR_MPS_CONNECTION_FAILED": "the MPS server cannot be reached",
    "CUDA_ERROR_MPS_RPC_FAILURE": "the MPS server did not answer",
    "CUDA_ERROR_MPS_SERVER_NOT_READY": "the MPS server is not ready for a new client",
    "CUDA_ERROR_MPS_MAX_CLIENTS_REACHED": "the MPS server has reached its limit of clients",
    "CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED": "the MPS server has reached its limit of connections",
    "CUDA_ERROR_MPS_CLIENT_TERMINATED": "the MPS server ended this client",
}


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call the driver, check its status, and return the rest of its results."""
    status, *results = function(*arguments)
    if status.name in _REASONS_TO_SKIP:
        raise SkippedError(_REASONS_TO_SKIP[status.name])
    if status:
        raise FailedError(f"{function.__name__} answered {status.name}")
    return results[0] if len(results) == 1 else results


class Device:
    """A GPU's primary context and one stream. `release` frees what a test took."""

    def __init__(self, ordinal: int) -> None:
        call(cu.cuInit, 0)
        self._handle = call(cu.cuDeviceGet, ordinal)
        self._context = call(cu.cuDevicePrimaryCtxRetain, self._handle)
        self._stream = self._call(cu.cuStreamCreate, 0)
        self._held = ExitStack()

    def release(self) -> None:
        # Statuses are ignored: after a fault they would only hide the first one.
        cu.cuCtxSetCurrent(self._context)
        cu.cuStreamSynchronize(self._stream)
        self._held.close()

    def free_bytes(self) -> int:
        return int(self._call(cu.cuMemGetInfo)[0])

    def allocate(self, size: int) -> int:
        address = self._call(cu.cuMemAlloc, size)
        self._held.callback(cu.cuMemFree, address)
        return int(address)

    def allocate_pinned(self, size: int) -> int:
        address = self._call(cu.cuMemHostAlloc, size, 0)
        self._held.callback(cu.cuMemFreeHost, address)
        return int(address)

    def clear(self, address: int, size: int) -> None:
        self._call(cu.cuMemsetD8Async, address, 0, size, self._stream)

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two of this GPU, a peer and pinned memory."""
        self._call(cu.cuMemcpyAsync, target, source, size, self._stream)

    def read(self, address: int, size: int) -> bytearray:
        self.finish()
        data = bytearray(size)
        self._call(cu.cuMemcpyDtoH, data, address, size)
        return data

    def load(self, image: bytes) -> Any:
        module = self._call(cu.cuModuleLoadData, image)
        self._held.callback(cu.cuModuleUnload, module)
        return module

    def function(self, module: Any, name: str) -> Any:
        return self._call(cu.cuModuleGetFunction, module, name.encode())

    def split_l1(self, function: Any, shared_percent: int) -> None:
        """Ask for this much of the SM's memory as shared memory, and the rest as L1."""
        carveout = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        self._call(cu.cuFuncSetAttribute, function, carveout, shared_percent)

    def blocks_per_sm(self, function: Any, threads: int) -> int:
        return int(self._call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, threads, 0))

    def launch(
        self, function: Any, grid: Sequence[int], threads: int, argument: ctypes.Structure
    ) -> None:
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
        shape = (*grid, 1, threads, 1, 1)
        self._call(
            cu.cuLaunchKernel, function, *shape, 0, self._stream, ctypes.addressof(arguments), 0
        )

    def new_event(self) -> Any:
        event = self._call(cu.cuEventCreate, 0)
        self._held.callback(cu.cuEventDestroy, event)
        return event

    def record(self, event: Any) -> None:
        self._call(cu.cuEventRecord, event, self._stream)

    def wait_for(self, event: Any) -> None:
        self._call(cu.cuStreamWaitEvent, self._stream, event, 0)

    def finish(self) -> None:
        self._call(cu.cuStreamSynchronize, self._stream)

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self._call(cu.cuEventElapsedTime, start, end)) / 1000

    def enable_peer_access(self, peer: "Device") -> None:
        """Map a peer's memory, for the length of this test."""
        if not self._call(cu.cuDeviceCanAccessPeer, self._handle, peer._handle):
            raise SkippedError("these two GPUs have no peer-to-peer access")
        self._call(cu.cuCtxEnablePeerAccess, peer._context, 0)
        self._held.callback(cu.cuCtxDisablePeerAccess, peer._context)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        call(cu.cuCtxSetCurrent, self._context)
        return call(function, *arguments)
