"""What a benchmark is made from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import Measurement
from gpufacts._measure.compiler import CudaKernel
from gpufacts._measure.session import Session
from gpufacts._measure.timing import Effort, Load, measure_load

# When a test runs. GPUs take their own tests at the same time, but one at a time those that use
# the link to the host, which they may share. Then come the pairs of GPUs, and last PyTorch.
Phase = Literal["own", "host_link", "pairs", "torch"]
# Loading CUDA or PyTorch from a cold network disk takes this many times longer than a test may.
START_ALLOWANCE = 4


class Recipe(ABC):
    """How to take one figure. Any method may raise SkippedError."""

    phase: ClassVar[Phase] = "own"
    # How many times the usual timeout it may stay silent for.
    patience: ClassVar[int] = 1

    def with_peer(self, peer: Gpu) -> "Recipe":
        """The test between its GPU and this one. Only the pairs phase calls it."""
        return self

    def kernels(self, gpu: Gpu) -> tuple[CudaKernel, ...]:
        """What it will need compiled."""
        return ()

    @abstractmethod
    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        """A long test must call `progress` now and then, or it is taken to have hung."""


class LoadRecipe(Recipe):
    """A figure that is the rate, or the latency, of one load."""

    @abstractmethod
    def load(self, session: Session) -> Load: ...

    def measure(
        self, session: Session, unit: str, effort: Effort, progress: Callable[[str], None]
    ) -> Measurement:
        return measure_load(self.load(session), unit, effort, session.telemetry)
