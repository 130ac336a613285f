"""Linking kernels to operators, and counts that are exact, an upper limit or absent."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.facts import facts
from support.traces import BF16, GEMM, H100, MadeUpTrace, tensor

import gpufacts
from gpufacts._trace.operators.attention import visible_pairs
from gpufacts._trace.operators.table import OPERATORS

N = 2**28
RTX_4090 = H100 | {"name": "NVIDIA GeForce RTX 4090", "computeMajor": 8, "computeMinor": 9}
RTX_4090 |= {"numSms": 128, "totalGlobalMem": 25393692672}


@pytest.fixture
def judged(judge):
    """judged(name, *arguments) gives the row of a trace that holds only that call."""

    def only_operator(name, *arguments, us=10_000, **options):
        (operator,) = judge(MadeUpTrace().operator(name, *arguments, us=us, **options)).operators
        return operator

    return only_operator


def test_parameters_are_where_the_schemas_put_them():
    schemas = {}
    for row in facts("operator_schemas"):
        schemas.setdefault(row["name"], []).append(row["parameters"].split())
    # PyTorch has dropped these three.
    dropped = {
        "aten::_cat",
        *(f"aten::cudnn_convolution_backward_{x}" for x in ("input", "weight")),
    }
    for name, formula in OPERATORS.items():
        if name not in dropped:
            assert any(
                len(schema) >= len(formula.parameters)
                and all(ours in ("_", theirs) for ours, theirs in zip(formula.parameters, schema))  # noqa: B905
                for schema in schemas[name]
            ), name


@given(
    st.integers(1, 12),
    st.integers(1, 12),
    st.none() | st.integers(0, 14),
    st.none() | st.integers(0, 14),
    st.integers(-12, 12),
)
def test_visible_pairs_are_those_of_the_mask(queries, keys, before, after, shift):
    offsets = [key - query - shift for query in range(queries) for key in range(keys)]
    seen = [(before is None or -before <= d) and (after is None or d <= after) for d in offsets]
    assert visible_pairs(queries, keys, before, after, shift) == sum(seen)


def test_a_causal_mask_starts_from_each_back_ends_own_corner(judged):
    q, k = tensor(1, 2, 1, 64), tensor(1, 5, 1, 64)
    flash = judged("aten::_flash_attention_forward", q, k, k, None, None, 2, 5, 0.0, True)
    efficient = judged("aten::_efficient_attention_forward", q, k, k, *[None] * 5, 0.0, 1)
    assert (flash.total_flops, efficient.total_flops) == ((4 + 5) * 4 * 64, (1 + 2) * 4 * 64)


def test_packed_attention_is_an_upper_limit_and_a_kv_cache_is_absent(judged):
    q, offsets = tensor(16384, 32, 128), tensor(9, dtype="int")
    start = ("aten::_flash_attention_forward", q, q, q, offsets, offsets, 2048, 2048, 0.0, True)
    packed = judged(*start, us=2000)
    assert packed.total_flops is None and packed.fraction_of_roof is None
    assert packed.estimate("total_flops")[:2] == (
        8 * 32 * (2048 * 2049 / 2) * 4 * 128,
        "upper_limit",
    )
    assert packed.estimate("fraction_of_roof").accuracy == "upper_limit"
    # Short sequences make it seem faster than the GPU is.
    assert judged(*start, us=20).estimate("fraction_of_roof") is None
    # With a short window, it is not even known to be bound by arithmetic.
    windowed = judged(*start, False, 1.0, 128, 0, us=2000)
    assert windowed.bound is windowed.estimate("saving_s") is None
    cached = judged(*start, False, 1.0, None, None, offsets)
    assert cached.estimate("total_flops") is None and "KV cache" in cached.not_judged


def test_fp4_has_two_values_in_each_element(judged):
    a, b = (tensor(*shape, dtype="c10::Float4_e2m1fn_x2") for shape in ((64, 128), (128, 32)))
    assert judged("aten::_scaled_mm", a, b, None, None, None, None, 15, False).total_flops == (
        2 * 64 * 256 * 32
    )


def test_an_operator_is_counted_once_over_all_its_kernels(judge):
    made_up = MadeUpTrace()
    a = tensor(4096, 4096)
    with made_up.range("aten::linear", a, a), made_up.range("aten::mm", a, a):
        made_up.launch(GEMM, 150)
        made_up.launch("splitKreduce_kernel", 50)
    (operator,) = judge(made_up).operators
    assert (operator.name, operator.calls, operator.total_flops) == ("aten::mm", 1, 2 * 4096**3)
    assert operator.fraction_of_roof == pytest.approx(2 * 4096**3 / 989.4e12 / 200e-6, rel=1e-3)


_Q, _IMAGE = tensor(4, 32, 4096, 128), tensor(64, 64, 56, 56)
_CAUSAL_FLOPS = 4 * 32 * (4096 * 4097 // 2) * 4 * 128
_FILTER = tensor(64, 64, 3, 3), None, [1, 1], [1, 1], [1, 1]
_CONVOLUTION_FLOPS = 2 * 64 * 56 * 56 * 64 * 64 * 9


@pytest.mark.parametrize(
    ("name", "arguments", "flops"),
    [
        ("linear", (tensor(4, 100, 64), tensor(32, 64), None), 2 * 400 * 64 * 32),
        ("matmul", (tensor(3, 1, 8, 16), tensor(5, 16, 4)), 2 * 15 * 8 * 16 * 4),
        ("scaled_dot_product_attention", (_Q, _Q, _Q, None, 0.0, True), _CAUSAL_FLOPS),
        ("_scaled_dot_product_flash_attention", (_Q, _Q, _Q, 0.0, True), _CAUSAL_FLOPS),
        ("conv2d", (_IMAGE, *_FILTER, 1), _CONVOLUTION_FLOPS),
        ("convolution", (_IMAGE, *_FILTER, True, [0, 0], 1), _CONVOLUTION_FLOPS),
    ],
)
def test_a_wrapper_that_launches_its_own_kernel_is_counted(judged, name, arguments, flops):
    assert judged(f"aten::{name}", *arguments).total_flops == flops


def test_a_wrapper_is_not_counted_where_an_unknown_operator_may_have_done_its_work(judge):
    made_up = MadeUpTrace()
    with made_up.range("aten::linear", tensor(4096, 4096), tensor(4096, 4096)):
        made_up.launch("prepare", 1)
        made_up.operator("mine::int4_gemm", kernel=GEMM)
    flops = {row.name: row.total_flops for row in judge(made_up).operators}
    assert flops == {"aten::linear": None, "mine::int4_gemm": None}


def test_a_float_product_is_fp32_on_a_gpu_with_no_tf32(judge):
    made_up = MadeUpTrace(device=None)
    made_up.product(4096, 4096, 4096, us=34_000, dtype="float", kernel="mystery")
    # The T4's FP32 peak is 8.1 TFLOP/s.
    assert judge(made_up, gpu="T4").operators[0].fraction_of_roof == pytest.approx(0.5, abs=0.01)


def test_a_dense_product_that_is_too_fast_is_not_put_down_to_sparsity(judge):
    (operator,) = judge(MadeUpTrace().product(8192, 8192, 8192, us=700)).operators
    assert operator.not_judged == "the FLOPs, the precision or the GPU are wrong"


def test_an_operator_that_lost_a_kernel_is_not_counted(judge):
    made_up = MadeUpTrace()
    with made_up.range("aten::mm", tensor(4096, 4096), tensor(4096, 4096)):
        made_up.launch("prepare", 1)
        made_up.call("cudaLaunchKernel")
    (operator,) = judge(made_up).operators
    assert operator.total_flops is None and "missing from the trace" in operator.not_judged


def test_a_float_product_with_an_unknown_kernel_gets_no_assumed_roof(judge):
    (operator,) = judge(
        MadeUpTrace().product(4096, 4096, 4096, us=500, dtype="float", kernel="mystery")
    ).operators
    assert operator.total_flops == 2 * 4096**3 and operator.fraction_of_roof is None
    assert "FP32 or as TF32" in operator.not_judged


def test_winograd_does_fewer_flops_than_its_shapes(judged):
    x, weight = tensor(64, 256, 56, 56, dtype="float"), tensor(256, 256, 3, 3, dtype="float")
    operator = judged(
        "aten::cudnn_convolution", x, weight, [1, 1], [1, 1], [1, 1], kernel="volta_scudnn_winograd"
    )
    assert (
        operator.total_flops is None and operator.estimate("total_flops").accuracy == "upper_limit"
    )


def test_data_that_l2_can_hold_gets_no_share_of_the_dram_roof(judged):
    small = judged("aten::relu", tensor(N // 16), us=15)
    assert small.total_bytes == N // 4 and small.fraction_of_roof is None
    assert small.bandwidth_gbs == pytest.approx(N / 4 / 15e3)
    assert judged("aten::relu", tensor(N), us=400).fraction_of_roof == pytest.approx(0.8, abs=0.01)


def test_a_gather_of_repeated_rows_is_an_upper_limit(judged):
    """Only its speed shows that most of its reads came from cache."""
    arguments = (tensor(N // 1024, 1024), 0, tensor(N // 1024, dtype="long int"))
    assert judged("aten::index_select", *arguments, us=400).fraction_of_roof
    fast = judged("aten::index_select", *arguments, us=200)
    assert fast.total_bytes is fast.estimate("fraction_of_roof") is None
    assert "from cache" in fast.not_judged


@pytest.mark.parametrize(("us", "passes"), [(600, None), (470, None), (360, 2)])
def test_x_times_x_is_concluded_only_where_l2_cannot_explain_the_speed(judged, us, passes):
    """DRAM needs 480 us for three passes, and L2 could hide 31 us of that."""
    operator = judged("aten::mul", tensor(N), tensor(N), us=us)
    assert operator.total_bytes == (passes and passes * 2 * N)
    assert passes or operator.estimate("total_bytes")[::3] == (2 * 2 * N, 3 * 2 * N)


def test_adam_passes_the_gradient_twice(judge):
    made_up = MadeUpTrace()
    with made_up.range("Optimizer.step#AdamW.step", category="user_annotation"):
        made_up.cpu += 1
        made_up.operator("aten::addcmul_", tensor(N), tensor(N), tensor(N), 0.1, us=1000)
    assert judge(made_up).operators[0].total_bytes == 3 * 2 * N


def test_a_long_list_of_tensors_is_bounded_by_its_grid(judged):
    kernel = "multi_tensor_apply_kernel<TensorListMetadata<2>, BinaryOpListAlphaFunctor<float, 2>>"
    too_long = ("TensorList", [], [], "")
    operator = judged("aten::_foreach_add_", too_long, too_long, 1, kernel=kernel, grid=[100, 1, 1])
    assert operator.estimate("total_bytes")[:2] == (100 * 65536 * 4 * 3, "upper_limit")


def test_a_long_list_is_exact_where_the_trace_shows_its_tensors(judge):
    kernel = "multi_tensor_apply_kernel<TensorListMetadata<1>, BinaryOpScalarFunctor<float, 1>>"
    too_long = ("TensorList", [], [], "")
    made_up = MadeUpTrace()
    # Each matrix takes two blocks, and each bias one.
    for gradient in [tensor(300, 300), tensor(300)] * 41:
        with made_up.range("torch::autograd::AccumulateGrad", gradient):
            made_up.cpu += 1
    for name, blocks in (("div", 123), ("mul", 82), ("add", 20)):
        made_up.operator(f"aten::_foreach_{name}_", too_long, 2, kernel=kernel, grid=[blocks, 1, 1])
    with made_up.range("aten::_foreach_sub_", too_long, 2):
        for _ in range(35):
            with made_up.range("aten::result_type", tensor(1000), 2):
                made_up.cpu += 1
        made_up.launch(kernel, 100, grid=[35, 1, 1])
    moved = {row.name.split("_")[2]: row.total_bytes for row in judge(made_up).operators}
    assert moved == {"div": 8 * 41 * 90300, "mul": 8 * 41 * 90000, "add": None, "sub": 8 * 35000}


def test_a_list_copied_to_another_type(judged):
    kernel = "multi_tensor_apply_kernel<TensorListMetadata<2>, CopyFunctor<c10::Half, float, 2>>"
    tensors = ("TensorList", [[1000], [24]], [[1], [1]], "")
    operator = judged("aten::_foreach_copy_", tensors, tensors, False, kernel=kernel)
    assert (operator.precision, operator.total_bytes) == ("fp32>fp16", 1024 * 6)


def test_an_lstm_applies_each_weight_to_each_token(judged):
    weights = (
        "TensorList",
        [[512, 64], [512, 128], [512], [512]],
        [[64, 1], [128, 1], [1], [1]],
        "",
    )
    start, options = (tensor(20, 8, 64), weights, 4), (2, 128, 0, 1, False, 0.0, True, False)
    forward = judged("aten::_cudnn_rnn", *start, *[None] * 3, *options)
    assert forward.total_flops == 2 * 20 * 8 * 4 * 128 * (64 + 128)
    rest = (*[None] * 7, *options, [], None, None, [True] * 4)
    assert judged("aten::_cudnn_rnn_backward", *start, *rest).total_flops == 2 * forward.total_flops


def test_a_geforce_that_boosts_past_its_rating_is_not_above_its_roof(judge):
    """The RTX 4090 is rated at 165.2 TFLOP/s, at a clock that it usually exceeds."""
    result = judge(MadeUpTrace(RTX_4090).product(8192, 8192, 8192, us=2 * 8192**3 / 172e6))
    (operator,) = result.operators
    assert operator.flops_per_s == pytest.approx(172e12) and operator.fraction_of_roof is None
    assert "boosted" in operator.not_judged and "rated peak" in result.notes[0]


_ARGUMENT = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-2, 3),
    st.lists(st.integers(-1, 3), max_size=3),
    st.builds(
        lambda shape, dtype: tensor(*shape, dtype=dtype),
        st.lists(st.sampled_from([0, 1, 3, 4096]), max_size=4),
        st.sampled_from([BF16, "float", "long int", "new type"]),
    ),
)


@settings(max_examples=15)
@given(st.lists(_ARGUMENT, min_size=1, max_size=12))
def test_no_arguments_break_a_formula(tmp_path_factory, arguments):
    made_up = MadeUpTrace()
    for name in OPERATORS:
        made_up.operator(name, *arguments)
    result = gpufacts.trace(made_up.save(tmp_path_factory.mktemp("any") / "trace.json"))
    assert len(result.operators) == len(OPERATORS) and str(result)
    for operator in result.to_dict()["operators"]:
        assert min(operator["total_flops"] or 0, operator["total_bytes"] or 0) >= 0
        assert (operator["fraction_of_roof"] or 0) <= 1.005


_FP8, _F32, _I32, _I64 = "c10::Float8_e4m3fn", "float", "int", "long int"
_X, _A8, _B8 = tensor(64, 4096), tensor(64, 4096, dtype=_FP8), tensor(4096, 1024, dtype=_FP8)
_SCALES = tensor(64, 1, dtype=_F32), tensor(1024, 1, dtype=_F32)
_SCALED_BYTES = 64 * 4096 + 4096 * 1024 + 4 * (64 + 1024) + 2 * 64 * 1024
_SLOTS, _KEYS, _CACHE = tensor(60, dtype=_I64), tensor(64, 8, 128), tensor(9000, 16, 8, 128)
_PACKED_4_BITS = _X, None, tensor(256, 2048, dtype=_I32), None, tensor(32, 1024)
_MARLIN_BYTES = 2 * 64 * 4096 + 4096 * 1024 // 2 + 2 * 32 * 1024 + 2 * 64 * 1024
_WORKSPACE = tensor(132, dtype=_I32)


@pytest.mark.parametrize(
    ("name", "arguments", "flops", "moved"),
    [
        (
            "_C::cutlass_scaled_mm",
            (tensor(64, 1024), _A8, _B8, *_SCALES, None),
            2**29,
            _SCALED_BYTES,
        ),
        ("sgl_kernel::fp8_scaled_mm", (_A8, _B8, *_SCALES, 15, None), 2**29, _SCALED_BYTES),
        # Versions differ in how many optional tensors come before the workspace.
        ("_C::marlin_gemm", (*_PACKED_4_BITS, None, None, _WORKSPACE, 1), 2**29, _MARLIN_BYTES),
        ("_C::marlin_gemm", (*_PACKED_4_BITS, *[None] * 5, _WORKSPACE), 2**29, _MARLIN_BYTES),
        (
            "_C::rotary_embedding",
            (tensor(64, dtype=_I64), _X, tensor(64, 1024), 128, tensor(131072, 64), True),
            None,
            2 * 64 * (32 + 8) * 64 * 2 + 64 * 64 * 2 + 64 * 8,
        ),
        (
            "_C_cache_ops::reshape_and_cache_flash",
            (_KEYS, _KEYS, _CACHE, _CACHE, _SLOTS),
            None,
            4 * 60 * 8 * 128 * 2 + 60 * 8,
        ),
        ("sgl_kernel::fused_add_rmsnorm", (_X, _X, tensor(4096), 1e-6), None, 2**21 + 8192),
        ("sgl_kernel::silu_and_mul", (tensor(64, 2048), _X), None, 3 * 64 * 2048 * 2),
        ("aten::split_with_sizes_copy", (tensor(8, 1000), [600, 400], 1), None, 2 * 16000),
        ("fsdp::all_gather_copy_in", (None, tensor(8000), [600, 400], 1000, 3), None, 2 * 2000),
    ],
)
def test_the_kernels_of_fsdp_vllm_and_sglang(judged, name, arguments, flops, moved):
    operator = judged(name, *arguments)
    assert (operator.total_flops, operator.total_bytes) == (flops, moved)


@pytest.mark.parametrize(("types", "size"), [("float, c10::BFloat16", 2), ("char, char", 4)])
def test_fsdp_pads_and_may_widen_the_gradients_that_it_packs(judged, types, size):
    gradients = ("TensorList", [[10, 100], [16]], [[100, 1], [1]], "")
    kernel = f"void at::native::detail::chunk_cat_cuda_kernel<{types}>()"
    packed = judged("aten::_chunk_cat", gradients, 0, 8, tensor(8, 202, dtype=_F32), kernel=kernel)
    assert packed.total_bytes == 1016 * size + 8 * 202 * 4
