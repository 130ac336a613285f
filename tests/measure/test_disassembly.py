"""The machine code does the work that the arithmetic counts. No GPU is needed.

Under CI=true this covers every target that the installed NVRTC has; otherwise Hopper and the
oldest.
"""

import os
import re
import shutil
import subprocess
import sysconfig
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from gpufacts._catalog.architectures import architecture
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.gpu import Gpu
from gpufacts._measure.benchmarks import BENCHMARKS, MEMTEST, SWEEPS
from gpufacts._measure.compiler import (
    FailedError,
    SkippedError,
    compile_kernel,
    supported_capabilities,
)
from gpufacts._measure.memory import Chase, Stream

try:
    EVERY_TARGET = [one for one in supported_capabilities() if one >= (7, 0)]
except (ImportError, RuntimeError, OSError):
    if os.environ.get("CI") == "true":
        raise
    pytest.skip("needs the cu12 or cu13 extra", allow_module_level=True)
TARGETS = EVERY_TARGET
if os.environ.get("CI") != "true":
    TARGETS = [one for one in EVERY_TARGET if one in ((7, 0), (7, 5), (9, 0))]

OPERATIONS_PER_THREAD = {"DFMA": 2, "FFMA": 2, "HFMA2": 4}
# m, n and k of the opcodes that run them together. Volta's is one step of four on four products.
SHAPES = {"884": (8, 8, 4), "1684": (16, 8, 4), "1688": (16, 8, 8), "8816": (8, 8, 16)}
SHAPES |= {"16816": (16, 8, 16), "16832": (16, 8, 32)}


@pytest.fixture(scope="module")
def nvdisasm(need):
    in_wheel = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm")
    return need(next(in_wheel, None) or shutil.which("nvdisasm"), "nvdisasm")


def gpu_of(capability):
    known = architecture(capability)
    figures = {"sm_count": 100, "l2_bytes": 2**25, "rates": known.rates if known else {}}
    return Gpu(name=capability.sm, compute_capability=capability, **figures)


def loads_for(gpu):
    """Each kernel's load, set up on a device that does nothing."""
    session = MagicMock(gpu=gpu, sm_count=gpu.sm_count, capability=gpu.compute_capability)
    session.spare_bytes.return_value = 2**33
    session.device.allocate.return_value = session.device.blocks_per_sm.return_value = 1
    for one in BENCHMARKS:
        recipes = [one.recipe]
        if isinstance(one.recipe, Stream):
            recipes = [replace(one.recipe, blocks=(block,)) for block in one.recipe.blocks]
        for recipe in recipes if one.family not in ("host", "peer", "gemm") else ():
            try:
                yield one, recipe, recipe.load(session)
            except SkippedError:
                assert one.family == "tensor"


class Code:
    """A timed kernel's instructions."""

    def __init__(self, nvdisasm, kernel, capability, folder, suffix=""):
        cubin = folder / f"{id(self)}.cubin"
        cubin.write_bytes(compile_kernel(kernel, capability))
        listing = subprocess.check_output([nvdisasm, "-c", "-ndf", cubin], text=True)
        self.text = listing.split(f"\n.text.{kernel.name}{suffix}:")[1].split("//-----")[0]
        self.everywhere = opcodes(self.text)

    def in_loop_with(self, pattern):
        """The opcodes of the innermost loop that holds the most such instructions."""
        bodies = [
            opcodes(self.text[start : branch.end()])
            for branch in re.finditer(r"BRA\S* .*`\((\S+)\)", self.text)
            if (start := self.text.index(f"\n{branch[1]}:")) < branch.start()
        ]
        return max(bodies, key=lambda body: (count(body, pattern), -body.total()))


def opcodes(text):
    return Counter(re.findall(r"\*/ +(?:@!?U?P\w+ )?([A-Z][\w.]+)", text))


def count(found, pattern):
    return sum(times for opcode, times in found.items() if re.match(pattern, opcode))


def check_stream(one, recipe, load, code):
    loads, stores = (count(code.everywhere, rf"{kind}\.E\.128") for kind in ("LDG", "STG"))
    assert loads == count(code.everywhere, r"LDG\.E\.128\.STRONG\.GPU"), "must bypass L1"
    # Two of the stores are the stamps.
    assert (loads + stores - 2) * 16 * load.threads == load.work
    assert loads * recipe.outputs == (stores - 2) * recipe.inputs


def check_on_chip(one, recipe, load, code):
    wanted = r"LDS(\.U)?\.128" if recipe.shared else r"LDG\.E\.128\.STRONG\.(SM|CTA)"
    assert count(code.in_loop_with(wanted), wanted) * 16 * load.threads == load.work


def check_latency(one, recipe, load, code):
    wanted = "LDS" if recipe.level == "shared" else r"LDG\.E\.64"
    loop = code.in_loop_with(wanted)
    assert count(loop, wanted) == load.work
    assert loop.total() <= load.work + 8


def check_fma(one, recipe, load, code):
    opcode = {64: "DFMA", 32: "FFMA", 16: "HFMA2"}[recipe.bits]
    loop = code.in_loop_with(opcode)
    assert count(loop, opcode) * OPERATIONS_PER_THREAD[opcode] * load.threads == load.work
    # Slow FP64 units are paced with NOPs.
    assert loop.total() - loop["NOP"] <= count(loop, opcode) * 1.02


def check_issue(one, recipe, load, code):
    loop = code.in_loop_with("FFMA")
    assert count(loop, "FFMA") == count(loop, r"SHF\.")
    assert count(loop, r"FFMA|SHF\.") * load.threads / 32 == load.work
    assert loop.total() <= count(loop, r"FFMA|SHF\.") * 1.02


def check_tensor(one, recipe, load, code):
    macros, is_wgmma = load.kernel.macros, load.kernel.source == "wgmma.cu"
    loop = code.in_loop_with(r"\w+MMA\.")
    operations = 0
    for opcode, times in loop.items():
        if shape := re.match(r"[A-Z]+MMA\.([\dx]+)", opcode):
            m, n, k = SHAPES.get(shape[1]) or map(int, shape[1].split("x"))
            operations += times * 2 * m * n * k
            unit = {"fp64": "D", "fp8": "Q", "int8": "I"}.get(recipe.precision, "H")
            assert opcode.startswith(unit + ("GMMA" if is_wgmma else "MMA"))
    turns = macros["ROUNDS"] // macros.get("UNROLL", 1)
    assert operations * turns * load.threads / (128 if is_wgmma else 32) == load.work
    if is_wgmma:
        assert count(loop, r"WARPGROUP\.ARRIVE") == 1, "operands are rewritten in the loop"
        assert count(loop, r"WARPGROUP\.DEPBAR") == 0, "the instructions are serialised"


CHECKS = {"dram": check_stream, "dram_mixed": check_stream, "l2": check_stream}
CHECKS |= {"on_chip": check_on_chip, "latency": check_latency, "tensor": check_tensor}
CHECKS |= {"fma": check_fma, "issue": check_issue}


@pytest.mark.parametrize("capability", TARGETS, ids=lambda one: one.sm)
def test_every_kernel_does_the_work_counted_and_spills_nothing(
    capability, nvdisasm, tmp_path, subtests
):
    gpu = gpu_of(capability)
    cases = list(loads_for(gpu))
    with ThreadPoolExecutor() as pool:
        codes = list(pool.map(lambda c: Code(nvdisasm, c[2].kernel, capability, tmp_path), cases))
    for (one, recipe, load), code in zip(cases, codes, strict=True):
        with subtests.test(one.key):
            assert count(code.everywhere, "LDL|STL") == 0
            CHECKS[one.family](one, recipe, load, code)
    for kernel in SWEEPS[0].recipe.kernels(gpu):
        assert compile_kernel(kernel, capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", TARGETS, ids=lambda one: one.sm)
def test_the_memory_test_moves_whole_vectors_and_spills_nothing(capability, nvdisasm, tmp_path):
    (kernel,) = MEMTEST.recipe.kernels(gpu_of(capability))
    write, check = (
        Code(nvdisasm, kernel, capability, tmp_path, suffix) for suffix in ("_write", "_check")
    )
    vectors = kernel.macros["UNROLL"]
    assert count(write.everywhere, r"STG\.E\.128") == count(write.everywhere, "STG")
    # The compiler may make a copy of the stores for each of the three patterns.
    assert count(write.everywhere, "STG") in (vectors, 3 * vectors)
    assert count(check.everywhere, r"LDG\.E\.128") == count(check.everywhere, "LDG") == vectors
    assert count(write.everywhere + check.everywhere, "LDL|STL") == 0
    assert check.text.rindex("LDG") < check.text.index("ATOM"), "the loads must go out together"


def test_a_gpu_newer_than_the_compiler_gets_ptx():
    future = ComputeCapability(EVERY_TARGET[-1].major + 1, 0)
    (kernel,) = Chase("l2").kernels(gpu_of(future))
    assert f".target {EVERY_TARGET[-1].sm}".encode() in compile_kernel(kernel, future)


def test_the_compiler_s_complaint_is_passed_on():
    (kernel,) = Chase("l2").kernels(gpu_of(EVERY_TARGET[0]))
    with pytest.raises(FailedError, match=r"could not compile it for sm_.*UNROLL"):
        compile_kernel(replace(kernel, macros={}), EVERY_TARGET[0])
