"""Peaks. Expected values are NVIDIA's, or the right ones from other tools' public bug reports."""

import copy
import json
import pickle
import typing

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufacts import Gpu, InputError, UnknownFigureError, UnsupportedPrecisionError, lookup
from gpufacts._core.jsonform import to_jsonable


@pytest.mark.parametrize(
    ("name", "precision", "options", "tflops"),
    [
        ("NVIDIA B300 SXM6 AC", "bf16", {}, 2250),
        ("NVIDIA B300 SXM6 AC", "fp4", {"sparse": True}, 18000),
        ("A100", "bf16", {}, 312),
        ("A100", "fp64", {"unit": "tensor"}, 19.5),
        ("A100", "fp16", {"unit": "ordinary"}, 78),
        ("H100 NVL", "bf16", {}, 835.5),
        ("H200", "bf16", {}, 989.5),
        ("GH200", "fp16", {}, 989.4),
        ("H100 SXM", "torch.bfloat16", {}, 989.5),
        ("H100 SXM", "tf32", {"sparse": True}, 989),
        ("H100 SXM", "fp64", {"unit": "tensor"}, 66.9),
        ("H100 SXM", "fp16", {"clock_mhz": 1980}, 1070.5),
        ("A10", "bf16", {}, 125),
        ("A10G", "bf16", {}, 70),
        ("H20", "bf16", {}, 148),
        ("H800", "fp64", {}, 1),
        ("RTX 4090", "fp16", {}, 165.2),
        ("RTX 4090", "fp16", {"accumulate": "fp16"}, 330.3),
        ("RTX 4090", "fp8", {"accumulate": "fp16", "sparse": True}, 1321.2),
        ("RTX 5090", "fp4", {}, 1676),
        ("P100 SXM2", "fp16", {}, 21.2),
        ("GTX 1660 Ti Desktop", "fp16", {}, 10.87),
        ("H20", "fp32", {}, 39.5),
        ("GB300", "bf16", {}, 2500),
        ("RTX 4090", "fp64", {"unit": "tensor"}, 1.29),
        ("L40", "fp64", {"unit": "tensor"}, 1.414),
        ("RTX 4090", "fp8", {}, 330.3),
        # cuBLASLt measures 153.1 on this card.
        ("Jetson AGX Thor", "int8", {"sparse": True}, 1032),
    ],
)
def test_peaks(name, precision, options, tflops):
    assert lookup(name).peak_tflops(precision, **options) == pytest.approx(tflops, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "gbs"),
    [
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 576),
        ("B200", 7672),
        ("GH200 144GB", 4916.7),
        ("Jetson AGX Xavier", 136.5),
    ],
)
def test_bandwidth(name, gbs):
    assert lookup(name).memory_bandwidth_gbs == pytest.approx(gbs, abs=0.5)


@pytest.mark.parametrize(
    ("name", "precision", "options"),
    [
        ("V100", "bf16", {}),
        ("A100", "fp8", {}),
        ("H200", "mxfp8", {}),
        ("T4", "fp16", {"sparse": True}),
        ("H100 SXM", "fp64", {"unit": "tensor", "sparse": True}),
        ("H100 SXM", "bf16", {"accumulate": "fp16"}),
        ("GTX 1660 SUPER", "fp16", {"unit": "tensor"}),
        ("T1000", "fp16", {"unit": "tensor"}),
    ],
)
def test_a_missing_unit_raises(name, precision, options):
    with pytest.raises(UnsupportedPrecisionError):
        lookup(name).peak_tflops(precision, **options)


@pytest.mark.parametrize(
    ("name", "precision"),
    [("GB10", "int8"), ("Thor T5000", "tf32"), ("5090 D", "fp8"), ("sm_90", "fp32")],
)
def test_an_unsettled_peak_raises(name, precision):
    with pytest.raises(UnknownFigureError):
        lookup(name).peak_tflops(precision)


@pytest.mark.parametrize("clock", [1.98, 1_980_000, float("nan"), "max", None])
def test_a_clock_in_the_wrong_unit_raises(clock):
    with pytest.raises(InputError, match="MHz"):
        lookup("H100 SXM").peak_tflops("fp32", clock_mhz=clock)


def test_a_cap_covers_every_unit_of_the_product():
    assert lookup("H20").supports("bf16")
    with pytest.raises(UnknownFigureError, match="capped"):
        lookup("H20").peak_tflops("bf16", unit="ordinary")


def test_a_throttled_card_still_lacks_what_its_chip_lacks():
    assert lookup("CMP 30HX").tensor_cores == 0
    with pytest.raises(UnknownFigureError, match="throttled"):
        lookup("CMP 30HX").peak_tflops("fp32")


def test_numpy_numbers_are_numbers():
    gpu = lookup("H100 SXM")
    peak = gpu.peak_tflops("fp16", clock_mhz=numpy.int16(1980))
    assert (type(peak), round(peak, 1)) == (float, 1070.5)
    assert type(gpu.mfu(numpy.float32(1e15), numpy.int64(2))) is float
    assert json.dumps(to_jsonable([numpy.int64(3), numpy.float32("nan")])) == "[3, null]"
    with pytest.raises(InputError):
        gpu.mfu(None, 1)
    with pytest.raises(InputError, match="no field"):
        gpu.require("sms")


def test_instruction_and_transaction_ceilings():
    assert lookup("V100 SXM2").warp_gips == pytest.approx(489.6)
    assert lookup("V100S").warp_gips == pytest.approx(511.0, abs=0.05)
    assert lookup("A100").l1_gtxns == pytest.approx(609, abs=0.2)
    assert lookup("V100S").dram_gtxns == pytest.approx(1134 / 32, abs=0.05)
    assert lookup("H100 SXM").ridge_point("bf16") == pytest.approx(295, abs=0.5)


@pytest.mark.parametrize(
    ("name", "precision", "measured", "peak"),
    [
        ("DGX Spark", "tf32", 41.5, 59.4),
        ("DGX Spark", "fp8", 215, 237.7),
        ("Jetson Orin Nano Super", "bf16", 10.91, 16.7),
        ("Jetson Orin Nano Super", "tf32", 4.92, 8.36),
        ("Jetson AGX Thor", "bf16", 135.37, 258),
    ],
)
def test_an_inferred_rate_is_the_one_that_a_measurement_leaves(name, precision, measured, peak):
    ours = lookup(name).peak(precision)
    assert ours.tflops == pytest.approx(peak, rel=2e-3)
    assert ours.tflops / 2 < measured < ours.tflops
    assert ours.evidence.kind == "inferred"


@pytest.mark.parametrize(
    ("name", "precision", "measured"),
    [
        # cuBLASLt, in krrishnarraj/clpeak@a68fbf0.
        ("RTX 5060", "fp8", 153.1),
        # Block-scaled mma.sync, in gakaki/mmapeak_5090_5090d@ec02e8a.
        ("RTX 5090", "fp8", 731.5),
        ("RTX 5090", "fp6", 369.9),
    ],
)
def test_rtx_50_narrow_peaks_fit_measurements_and_mention_the_datasheet(name, precision, measured):
    peak = lookup(name).peak(precision)
    assert 0.85 < measured / peak.tflops < 1
    assert peak.evidence.kind == "inferred" and "datasheet" in peak.evidence.detail


@pytest.mark.parametrize(
    ("spelling", "precision"),
    [
        *(("bf16-mixed", "bf16"), ("BF16-true", "bf16"), ("amp_bf16", "bf16")),
        *(("16-mixed", "fp16"), ("mixed_float16", "fp16"), (numpy.float16, "fp16")),
        *(("32-true", "fp32"), (numpy.dtype("float64"), "fp64")),
        *(("mxfp8", "fp8"), ("torch.float8_e4m3fn", "fp8"), ("nvfp4", "fp4"), ("mxfp4", "fp4")),
        *(("mxfp8_e4m3", "fp8"), ("fp8-hybrid", "fp8"), ("torch.float4_e2m1fn_x2", "fp4")),
    ],
)
def test_precisions_as_frameworks_spell_them(spelling, precision):
    assert lookup("B200").peak(spelling) == lookup("B200").peak(precision)


@pytest.mark.parametrize(
    ("name", "limited", "exact"),
    [
        ("RTX 4090 Laptop", {"memory_bandwidth_gbs"}, "peak_tflops"),
        ("GRID T4-4Q", {"peak_tflops", "memory_bandwidth_gbs"}, "memory_gib"),
        ("B200 MIG 2g.45gb", {"memory_bandwidth_gbs"}, "peak_tflops"),
        ("B200 MIG 1g.23gb", set(), "memory_bandwidth_gbs"),
    ],
)
def test_upper_limits_say_so(name, limited, exact):
    limits = lookup(name).to_dict()["upper_limits"]
    assert limited <= limits.keys() and exact not in limits


@given(st.floats(100, 3000), st.sampled_from(["tf32", "fp16", "bf16", "fp8", "int8"]))
def test_a_peak_scales_with_clock_and_sparsity(clock, precision):
    gpu = lookup("H100 PCIe")
    scaled = gpu.peak_tflops(precision, clock_mhz=clock, sparse=True)
    assert scaled == pytest.approx(2 * gpu.peak_tflops(precision) * clock / 1620)


@pytest.mark.parametrize("name", ["H100", "H20", "GRID T4-4Q"])
def test_a_gpu_is_frozen_hashable_and_picklable(name):
    gpu = lookup(name)
    assert len({gpu, pickle.loads(pickle.dumps(gpu)), copy.deepcopy(gpu)}) == 1
    with pytest.raises(AttributeError):
        gpu.sm_count = 1
    with pytest.raises(TypeError):
        gpu.rates["fp32"] = 1


@pytest.mark.parametrize(
    ("name", "precision", "answer"),
    [
        *((sm, "bf16", True) for sm in ("sm_86", "sm_89", "sm_90", "sm_120", "Ampere")),
        *((sm, "fp8", True) for sm in ("sm_89", "sm_90", "sm_120", "H100", "RTX 5090 D")),
        ("sm_90", "fp4", False),
        ("sm_86", "fp8", False),
        ("sm_75", "bf16", False),
        ("H800", "fp64", True),
        # The GTX 16 series is sm_75 too, and has no tensor cores.
        ("sm_75", "int4", None),
        ("GTX 1660", "int4", False),
    ],
)
def test_a_unit_exists_even_where_its_rate_is_unknown(name, precision, answer):
    assert lookup(name).supports(precision) is answer


def test_require_is_typed_for_every_field_that_can_be_absent():
    from gpufacts._core.gpu import _FloatField, _IntField, _TextField

    hints = typing.get_type_hints(Gpu)
    for name, member in vars(Gpu).items():
        if isinstance(member, property):
            hints[name] = typing.get_type_hints(member.fget)["return"]
    for kind, literal in ((int, _IntField), (float, _FloatField)):
        assert set(typing.get_args(literal)) == {n for n in hints if hints[n] == kind | None}
    assert set(typing.get_args(_TextField)) >= {n for n in hints if hints[n] == str | None}
