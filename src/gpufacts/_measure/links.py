"""Copies over PCIe and NVLink, by the copy engines."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._measure.compiler import CudaKernel, SkippedError
from gpufacts._measure.memory import MIB, Block, Stream
from gpufacts._measure.recipe import START_ALLOWANCE, EventTimedLoad, KernelLoad, LoadRecipe
from gpufacts._measure.session import Session, session_for
from gpufacts._measure.timing import Effort, Sample
from gpufacts._render.text import size_text

NO_PEER = "needs a second GPU"

# Copies borrow this kernel's random input, and its check that the output equals the input.
_BUFFERS = Stream("link", inputs=1, outputs=1, blocks=(Block(threads=256, unroll=1),))
_HOST_BYTES = 64 * MIB
_PEER_BYTES = 256 * MIB
_LEAST_BYTES = 16 * MIB


def _copy_size(wanted: int, *sessions: Session) -> int:
    size = min(wanted, *(session.spare_bytes() // 2 // MIB * MIB for session in sessions))
    if size < _LEAST_BYTES:
        raise SkippedError("too little free memory")
    return size


class _HostLoad(EventTimedLoad):
    """One leg of a round trip through pinned memory. The check makes the whole trip."""

    def __init__(self, session: Session, to_device: bool) -> None:
        super().__init__(session)
        self.work = self._size = _copy_size(_HOST_BYTES, session)
        self.method = f"copies of {size_text(self._size)}, pinned host memory"
        self._buffers = _BUFFERS.load(session, 2 * self._size)
        session.telemetry.bind_to_nearest_cpus()
        self._host = self.device.allocate_pinned(self._size)
        self._down = (self._host, self._buffers.job.input)
        self._up = (self._buffers.job.output, self._host)
        self._to_device = to_device
        self._copy(self._down)

    def enqueue(self, iterations: int, launch: int) -> None:
        for _ in range(iterations):
            self._copy(self._up if self._to_device else self._down)

    def run_checked(self, iterations: int) -> Sample:
        self._buffers.wipe_output()
        if not self._to_device:
            ctypes.memset(self._host, 0, self._size)
        (sample,) = self.run(iterations, 1)
        if not self._to_device:
            self._copy(self._up)
        self._buffers.check_output()
        return sample

    def _copy(self, leg: tuple[int, int]) -> None:
        self.device.copy(*leg, self._size)


class PeerLoad(EventTimedLoad):
    """Each sender pushes its own input to the other's output."""

    def __init__(self, session: Session, peer: Session, both_ways: bool) -> None:
        super().__init__(session)
        self._peer, self._both_ways = peer.device, both_ways
        self.device.enable_peer_access(self._peer)
        self._peer.enable_peer_access(self.device)
        self._size = _copy_size(_PEER_BYTES, session, peer)
        self._here, self._there = (_BUFFERS.load(end, 2 * self._size) for end in (session, peer))
        self._started, self._peer_done = self.device.new_event(), self._peer.new_event()
        self._peer.finish()
        self.work = self._size * (2 if both_ways else 1)
        ways = "both ways at once, added up" if both_ways else "one way"
        self.method = f"copies of {size_text(self._size)}, {ways}"

    def enqueue(self, iterations: int, launch: int) -> None:
        if self._both_ways:
            self.device.record(self._started)
            self._peer.wait_for(self._started)
        for _ in range(iterations):
            self._push(self._here, self._there)
            if self._both_ways:
                self._push(self._there, self._here)
        if self._both_ways:
            self._peer.record(self._peer_done)
            self.device.wait_for(self._peer_done)

    def run_checked(self, iterations: int) -> Sample:
        receivers = (self._there, self._here) if self._both_ways else (self._there,)
        for receiver in receivers:
            receiver.wipe_output()
            receiver.device.finish()
        (sample,) = self.run(iterations, 1)
        for receiver in receivers:
            receiver.check_output()
        return sample

    def _push(self, sender: KernelLoad, receiver: KernelLoad) -> None:
        sender.device.copy(receiver.job.output, sender.job.input, self._size)


@dataclass(frozen=True)
class HostCopy(LoadRecipe):
    phase = "host_link"

    to_device: bool

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        return _BUFFERS.kernels(gpu)

    def load(self, session: Session) -> EventTimedLoad:
        return _HostLoad(session, self.to_device)


@dataclass(frozen=True)
class PeerCopy(LoadRecipe):
    phase = "pairs"
    patience = START_ALLOWANCE

    both_ways: bool
    peer: Gpu | None = None

    def with_peer(self, peer: Gpu) -> "PeerCopy":
        return replace(self, peer=peer)

    def load(self, session: Session) -> EventTimedLoad:
        if self.peer is None:
            raise SkippedError(NO_PEER)
        return PeerLoad(session, session_for(self.peer), self.both_ways)

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        measured = super().measure(session, unit, effort, progress)
        return replace(
            measured, peer=self.peer.index if self.peer else None, both_ways=self.both_ways
        )
