"""The check of the FP8 loop has room for Ada's rounding, and still notices wrong sums."""

import ctypes
from pathlib import Path

import pytest
from support.kernels_on_host import host_library

from gpufacts import lookup
from gpufacts._measure.arithmetic import Tensor
from gpufacts._measure.recipe import SEED

BLOCKS = 16


@pytest.fixture(scope="module")
def ada(tmp_path_factory):
    (kernel,) = Tensor("fp8").kernels(lookup("L40S"))
    wrapper = Path(__file__).with_name("ada_fp8.cpp")
    library = ctypes.CDLL(host_library(kernel, wrapper, tmp_path_factory.mktemp("fp8")))
    library.one_instruction.restype = ctypes.c_float
    library.wrong_threads.argtypes = [*[ctypes.c_uint32] * 2, *[ctypes.c_double] * 2]
    return library


def test_the_model_adds_as_a_real_l40s_does(ada):
    # The first of the L40S results in north-numerical-computing/MATLAB-tensor-core, at b12b5a7.
    a = """.9375 1 -.3125 1.375 -.6875 .3125 1 1.75 .875 .8125 -1 .34375 .029296875 .28125 1 .8125
        -1 .9375 .005859375 -1.25 -.4375 -.21875 1.25 1.625 -.0390625 .21875 -.5 -.46875 -.6875
        .6875 2.5 .40625"""
    b = """.5625 -.625 .40625 .28125 -1.875 .46875 -1.5 -1.125 .0859375 -.6875 -.8125 2 -.013671875
        2.25 .140625 -.3125 -.9375 1.875 -.625 .5625 -.40625 -.1015625 -1 1.25 1.625 1.375
        -.0859375 -.01171875 -1.5 -.375 .0390625 -.005859375"""
    factors = ((ctypes.c_float * 32)(*map(float, row.split())) for row in (a, b))
    assert ada.one_instruction(*factors, ctypes.c_float(0.2886531949043274)) == 4.0771484375


@pytest.mark.parametrize("seed", [SEED, 1, 0xDEADBEEF])
def test_twice_adas_rounding_error_still_passes(ada, seed):
    assert ada.wrong_threads(seed, BLOCKS, 2, 1) == 0


def test_a_loop_that_skips_a_quarter_of_its_work_fails_in_every_thread(ada):
    assert ada.wrong_threads(SEED, BLOCKS, 1, 0.75) == BLOCKS * 128
