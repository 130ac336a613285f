"""Which of a GPU's measurements a fleet compares, and by what margin."""

from functools import lru_cache
from typing import NamedTuple

from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import FAILING_VERDICTS
from gpufacts._machine.result import Machine
from gpufacts._measure.families import family_of
from gpufacts._measure.limits import link_kind
from gpufacts._measure.verdict import LATENCY_UNITS, judge_saved


class ComparedTest(NamedTuple):
    """What was measured. Two figures are compared only if all of this is the same."""

    # The GPU's model, or its MIG slice's.
    model: str
    # As in `Gpu.measurements`.
    key: str
    unit: str
    # Its kind, such as dram or tensor.
    family: str | None
    # False where the GPU has a faster instruction than the one that was timed.
    native: bool
    # What a peer copy went over, such as NV18 or PIX.
    link: str | None

    @property
    def name(self) -> str:
        """The key, and the instruction where the GPU has a faster one."""
        return self.key if self.native else f"{self.key} by mma.sync"

    @property
    def is_latency(self) -> bool:
        """Whether less is better."""
        return self.unit in LATENCY_UNITS

    @property
    def margin(self) -> float:
        """How much worse than its peers' a figure may be, as a fraction."""
        return family_of("latency" if self.is_latency else self.family).fleet_margin or 0

    def threshold(self, usual: float) -> float:
        """The worst figure that is still within the margin of the usual one."""
        return usual * (1 + self.margin if self.is_latency else 1 - self.margin)

    def is_worse(self, value: float, than: float) -> bool:
        """Whether it is a lower rate, or a higher latency."""
        return value > than if self.is_latency else value < than

    def show(self, value: float) -> str:
        """The figure with its unit."""
        return figure_text(value, self.unit)


class GpuFigures(NamedTuple):
    """All that a fleet keeps of one GPU's measurements. A large fleet has millions."""

    # The figures that can be compared, and their shares of the theoretical peak.
    values: dict[ComparedTest, float]
    fractions_of_peak: dict[ComparedTest, float]
    # The reason for each test that is low, invalid or failed.
    failures: dict[ComparedTest, str]
    # The tests that `measure` called neither healthy nor low.
    inconclusive: list[ComparedTest]

    @property
    def is_measured(self) -> bool:
        """Whether it has figures, and lost none to another process that shared the GPU."""
        was_shared = any(test.margin and test not in self.values for test in self.inconclusive)
        return bool(self.values) and not was_shared


# Sharing the keys halves both the memory and the time to pass them between processes.
_shared_test = lru_cache(maxsize=4096)(ComparedTest)


def figures_of(machine: Machine, parts: list[Gpu]) -> GpuFigures:
    """`parts` are one GPU and its MIG slices."""
    figures = GpuFigures(values={}, fractions_of_peak={}, failures={}, inconclusive=[])
    for gpu in (part for part in parts if part.measurements):
        model = model_of(gpu)
        links = [link for link in machine.links if link.source == gpu.index]
        for key, saved in gpu.measurements.items():
            measured = judge_saved(gpu, key, saved, links)
            link = None if measured.peer is None else link_kind(gpu, measured, links)
            test = _shared_test(model, key, measured.unit, measured.family, measured.native, link)
            value = measured.value
            if measured.verdict in FAILING_VERDICTS:
                figures.failures[test] = measured.reason or str(measured.verdict)
            elif measured.verdict == "inconclusive":
                figures.inconclusive.append(test)
            # Peers run the same instruction, so it compares even where a faster one exists.
            elif value is None and not measured.native:
                value = measured.at_least
            if value is not None and family_of(measured.family).fleet_margin:
                figures.values[test] = value
                if measured.peak and measured.native:
                    figures.fractions_of_peak[test] = value / measured.peak
    return figures


def model_of(gpu: Gpu) -> str:
    # Drivers before 465 leave the maker's name out.
    return gpu.name.removeprefix("NVIDIA ")


def figure_text(value: float, unit: str = "") -> str:
    digits = f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{digits} {unit}".rstrip()
