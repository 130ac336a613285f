"""Every benchmark, in the order in which they run. Adding one is adding an entry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from gpufacts._core.errors import InputError
from gpufacts._core.measurement import Measurement, MeasurementFamily, MeasurementVerdict
from gpufacts._measure.arithmetic import Fma, Gemm, Tensor
from gpufacts._measure.curves import Sustain, Sweep
from gpufacts._measure.families import FAMILIES
from gpufacts._measure.links import HostCopy, PeerCopy
from gpufacts._measure.memory import MIB, Block, Chase, OnChip, Stream
from gpufacts._measure.memtest import Memtest
from gpufacts._measure.recipe import Recipe

_LONGEST_SUSTAIN_S = 86_400


@dataclass(frozen=True)
class Benchmark:
    key: str
    title: str
    # Its row in families.py, which says how it is judged and shown.
    family: MeasurementFamily
    recipe: Recipe
    # The key of `Gpu.rates` that limits it.
    rate_key: str | None = None
    in_quick: bool = True
    # Set only where it differs from the family's unit.
    own_unit: str | None = None

    @property
    def unit(self) -> str:
        return self.own_unit or FAMILIES[self.family].unit

    def label(self, measured: Measurement) -> Measurement:
        rate_key = measured.rate_key or self.rate_key
        return replace(measured, title=self.title, family=self.family, rate_key=rate_key)

    def without_figure(self, verdict: MeasurementVerdict, reason: str) -> Measurement:
        return self.label(Measurement(value=None, unit=self.unit, verdict=verdict, reason=reason))


def _dram(verb: str, *blocks: Block, inputs: int = 0, outputs: int = 0) -> Benchmark:
    recipe = Stream(f"dram_{verb}", inputs, outputs, blocks)
    family: MeasurementFamily = "dram_mixed" if inputs and outputs else "dram"
    return Benchmark(recipe.name, f"DRAM {verb}", family, recipe)


def _latency(level: str, name: str) -> Benchmark:
    return Benchmark(f"{level}_latency", f"{name} latency", "latency", Chase(level), in_quick=False)


def _fma(key: str, bits: int) -> Benchmark:
    return Benchmark(key, f"FP{bits} FMA", "fma", Fma(key, bits), rate_key=f"fp{bits}")


def _tensor(key: str, precision: str, *, in_quick: bool = False) -> Benchmark:
    title, rate_key = f"{precision.upper()} tensor", f"tensor_{precision}"
    return Benchmark(key, title, "tensor", Tensor(precision), rate_key, in_quick)


def _gemm(precision: str) -> Benchmark:
    key, title, rate_key = f"gemm_{precision}", f"{precision.upper()} GEMM", f"tensor_{precision}"
    return Benchmark(key, title, "gemm", Gemm(precision), rate_key, in_quick=False)


BENCHMARKS = (
    _dram(
        "read",
        Block(threads=256, unroll=2, small_l1=True),
        Block(threads=256, unroll=4, small_l1=True),
        Block(threads=256, unroll=4),
        Block(threads=256, unroll=8),
        inputs=1,
    ),
    _dram("write", Block(threads=256, unroll=1), Block(threads=256, unroll=4), outputs=1),
    _dram(
        "copy",
        Block(threads=1024, unroll=1),
        Block(threads=256, unroll=1, small_l1=True, lead_bytes=3 * MIB),
        Block(threads=128, unroll=2),
        Block(threads=256, unroll=4),
        inputs=1,
        outputs=1,
    ),
    _dram(
        "triad",
        Block(threads=1024, unroll=1),
        Block(threads=128, unroll=1),
        Block(threads=256, unroll=2),
        inputs=2,
        outputs=1,
    ),
    Benchmark(
        "l2_read",
        "L2 read",
        "l2",
        Stream("l2_read", inputs=1, outputs=0, blocks=(Block(threads=128, unroll=16),), in_l2=True),
    ),
    Benchmark("l1_read", "L1 read", "on_chip", OnChip("l1_read")),
    Benchmark("shared_read", "Shared read", "on_chip", OnChip("shared_read", shared=True)),
    _latency("shared", "Shared"),
    _latency("l1", "L1"),
    _latency("l2", "L2"),
    _latency("dram", "DRAM"),
    _fma("fp64", bits=64),
    _fma("fp32", bits=32),
    _fma("fp16_fma", bits=16),
    Benchmark("warp_issue", "Warp issue", "issue", Fma("warp_issue", bits=32, with_integers=True)),
    _tensor("fp64_tensor", "fp64"),
    _tensor("tf32", "tf32"),
    _tensor("fp16", "fp16", in_quick=True),
    _tensor("bf16", "bf16", in_quick=True),
    _tensor("fp8", "fp8"),
    _tensor("int8", "int8"),
    Benchmark("host_to_device", "Host to device", "host", HostCopy(to_device=True)),
    Benchmark("device_to_host", "Device to host", "host", HostCopy(to_device=False)),
    # These become one test for each other GPU, as in peer_to_1.
    Benchmark("peer_to", "Copy to peer", "peer", PeerCopy(both_ways=False)),
    Benchmark("peer_both", "Two-way copy with peer", "peer", PeerCopy(both_ways=True)),
    *map(_gemm, ("tf32", "fp16", "bf16", "fp8")),
)
# The rest run only on request.
SWEEPS = (
    Benchmark("sweep_bandwidth", "Read bandwidth", "sweep", Sweep(latency=False)),
    Benchmark("sweep_latency", "Latency", "sweep", Sweep(latency=True), own_unit="ns"),
)
MEMTEST = Benchmark("memtest", "Memory test", "memtest", Memtest())


def sustained(seconds: float) -> Benchmark:
    if not 1 <= seconds <= _LONGEST_SUSTAIN_S:
        raise InputError(
            f"A sustained load must last from 1 to {_LONGEST_SUSTAIN_S} seconds, not {seconds:g}."
        )
    return Benchmark("sustained", "Sustained load", "sustained", Sustain(seconds))


def benchmarks_named(patterns: Sequence[str]) -> list[Benchmark]:
    """The benchmarks that keys or patterns such as dram_* name. No pattern matches memtest."""
    keys, wanted = [benchmark.key for benchmark in BENCHMARKS], set()
    for pattern in map(str.lower, patterns):
        matches = [key for key in keys if fnmatchcase(key, pattern)]
        if not matches and pattern != MEMTEST.key:
            near = [key for key in keys if pattern in key]
            offered = near or get_close_matches(pattern, [*keys, MEMTEST.key]) or keys
            raise InputError(f"There is no test named {pattern!r}. Try {', '.join(offered)}.")
        wanted.update(matches or [pattern])
    return [benchmark for benchmark in (*BENCHMARKS, MEMTEST) if benchmark.key in wanted]
