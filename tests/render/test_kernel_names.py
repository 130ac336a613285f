"""Short names. The long ones are in the forms that real profiles have."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.launches import AWKWARD_NAMES, template_names

from gpufacts._render.kernel_names import short_names

SHORT = {
    "void native::<unnamed>::multi_tensor_apply_kernel<native::<unnamed>::"
    "FusedOptimizerTensorListMetadata<4>, native::<unnamed>::FusedAdamMathFunctor<c10::BFloat16, "
    "4, 1, 0>, const float *, double>(T1, T2, T3...)": "FusedAdamMathFunctor",
    "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<at::native::"
    "direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::operator()() const::"
    "{lambda(float)#1}>(at::TensorIteratorBase&)::{lambda(int)#1}>(int)": "direct_copy",
    "void native::vectorized_elementwise_kernel<4, native::BinaryFunctor<float, float, float, "
    "binary_internal::MulFunctor<float>>, std::array<char *, 3>>(int, T2, T3)": "MulFunctor",
    "void native::reduce_kernel<512, 1, native::ReduceOp<float, native::MeanOps<float, float, "
    "float, float>, unsigned int, float, 4, 4>>(T3)": "MeanOps",
    "void thrust::cuda_cub::core::_kernel_agent<thrust::cuda_cub::__parallel_for::"
    "ParallelForAgent<thrust::cuda_cub::__transform::binary_transform_f<thrust::device_ptr<float>,"
    " thrust::cuda_cub::__transform::no_stencil_tag, saxpy_functor>, long>>(long)": "saxpy_functor",
    "void thrust::cuda_cub::core::_kernel_agent<thrust::cuda_cub::__parallel_for::ParallelForAgent<"
    "thrust::cuda_cub::__fill::functor<thrust::device_ptr<float>, float>, long>>(float)": "fill",
    "void thrust::cuda_cub::core::_kernel_agent<thrust::cuda_cub::__parallel_for::ParallelForAgent<"
    "thrust::cuda_cub::__transform::unary_transform_f<Point*, thrust::device_ptr<Point>, "
    "thrust::cuda_cub::__transform::no_stencil_tag, Rotate>, long>>(Point*)": "Rotate",
    "void cub::detail::for_each::static_kernel<cub::detail::for_each::policy_hub_t::policy_500_t, "
    "long, step(int)::[lambda(int) (instance 1)]>(T2, T3)": "step",
    "void Kokkos::Impl::cuda_parallel_launch_local_memory<Kokkos::Impl::ParallelReduce<Kokkos::"
    "Impl::CombinedFunctorReducer<app::Dot<double>, void>, Kokkos::RangePolicy<>>>(T1)": "Dot",
    "void Kokkos::Impl::cuda_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<main::"
    "{lambda(int)#1}, Kokkos::RangePolicy<>, Kokkos::Cuda> >(T1)": "main",
    "kernel_cutlass_kernel_Softmax_object_at__tensorptrf16gmemalign16_0": "Softmax",
    "void matrixMulCUDA<int=32>(float*)": "matrixMulCUDA<32>",
    "void cub::DeviceScanKernel<cub::AgentScanPolicy<128, int>, int*>(int*)": "DeviceScanKernel",
    "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x64_16x6_nt_align4>(T1::Params)": (
        "cutlass_gemm_128x64_nt"
    ),
    "_ZN7cutlass13device_kernelIN2at4cuda6detail25enable_3x_kernel_for_sm9xINS_4gemm6kernel13"
    "GemmUniversalINS5_17GroupProblemShapeIN4cute5tupleIJiiiEEEEE": "GemmUniversal",
    "_Z6vecAddPfS_S_i": "vecAdd",
    "std::enable_if<(((8)>(0)))&&vllm::_typeConvert<c10::BFloat16>::exists, void>::type "
    "vllm::fused_add_rms_norm_kernel<c10::BFloat16, 8>(long)": "fused_add_rms_norm_kernel",
    "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT": "nvjet_gemm_256x128_NNT",
    "cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16_knob_26_64x64x128_1x4x1_"
    "cga1x1x1_kernel0_0": "cudnn_sdpa_flash_bprop",
    "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)": "nccl_AllReduce",
    "triton_poi_fused__to_copy_add_12": "triton_to_copy_add_12",
    "void sgemm<(int)128, (int)8>(float*)": "sgemm<128, 8>",
    "void reduce_kernel<float, 256>(float*)": "reduce_kernel<float, 256>",
    "triad(float*, float const*)": "triad",
}


@pytest.mark.parametrize("name", SHORT, ids=SHORT.values())
def test_a_short_name_says_what_the_kernel_does(name):
    assert short_names([name]) == {name: SHORT[name]}


@pytest.mark.parametrize(
    "label", ["aten::mm", "conv (fused)", "gemm(4096)", "attention(causal)", "矩阵乘法", "a < b"]
)
def test_a_label_that_is_not_cpp_stays_whole(label):
    assert short_names([label]) == {label: label}


@pytest.mark.parametrize("width", [20, 30, 64, None])
def test_names_that_differ_deep_inside_show_the_difference(width):
    names = [
        f"void at::run<{'at::T<4>, ' * 90}at::{op}, {'int, ' * 90}>(int)" for op in ("Add", "Mul")
    ]
    assert list(short_names(names, width).values()) == ["run<Add>", "run<Mul>"]


def test_gemms_are_told_apart_by_type_tile_layout_and_stages():
    short = list(short_names(template_names(), 60).values())
    assert short[0] == "GemmUniversal<half,64x64x32,RowMajor,3>"
    assert short[-1] == "tanh<bf16,8>"
    assert not any("#" in text or ".." in text for text in short)


def test_a_name_is_told_apart_from_others_that_are_not_shown():
    first, second = (f"void at::copy_kernel<at::T, {kind}>(int)" for kind in ("float", "long"))
    assert short_names([first], among=[second]) == {first: "copy_kernel<float>"}


def test_a_cut_keeps_the_word_that_differs():
    names = [
        f"split_embedding_backward_{kind}_kernel_for_long_segments" for kind in ("cta", "warp")
    ]
    assert [text[-5:] for text in short_names(names, 20).values()] == ["..cta", ".warp"]


@settings(max_examples=60)
@given(
    st.lists(st.text("ab_<>(), :#1\n", max_size=40) | st.sampled_from([*SHORT, *AWKWARD_NAMES])),
    st.none() | st.integers(6, 70),
)
def test_any_names_are_distinct_printable_and_fit(names, width):
    short = short_names(names + template_names()[::25], width)
    assert len(set(short.values())) == len(short)
    assert all(text.isprintable() and len(text) <= (width or 10**6) for text in short.values())


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (
            "void dpsk::gemm::fp8_gemm_kernel<4096u, 7168u, (dpsk::gemm::GemmType)1>(float*)",
            "m_grouped_fp8_gemm_kernel",
        ),
        (
            "void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, (deep_gemm::GemmType)2>(float*)",
            "m_grouped_masked_fp8_gemm_1d2d_impl",
        ),
        (
            "void cutlass::device_kernel<dpsk::grouped_gemm::cuda::fp8_ptp128c::GemmKernel>(int)",
            "grouped_gemm_fp8_ptp128c",
        ),
        ("torchtitan::m_grouped_fp8_gemm_nt_contiguous", "m_grouped_fp8_gemm_nt_contiguous"),
    ],
)
def test_grouped_gemms_keep_what_tells_them_apart(name, short):
    assert short_names([name], 36)[name] == short
