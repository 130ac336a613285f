"""The one table of operators. Counting another is one more entry here."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpufacts._trace.operators import engines, indexing, inductor, matmuls, streaming
from gpufacts._trace.operators.arguments import BOOL, Arguments, Work
from gpufacts._trace.operators.attention import attention, engine_attention
from gpufacts._trace.reading.events import WorkCategory


class Formula(NamedTuple):
    category: WorkCategory
    # The operator's first parameters, named as in its schema. `_` stands for one that is not used.
    parameters: tuple[str, ...]
    work_of: Callable[[Arguments], Work]
    # Whether the parameters are those of the operator around this one.
    reads_parent: bool = False
    # Whether it also reads the operators of INNER_PARAMETERS that are directly inside this one.
    reads_inner: bool = False
    # Whether it usually leaves its work to an operator inside it, as `linear` does to `addmm`.
    is_wrapper: bool = False
    # Whether it is a kernel that torch.compile generated, whose event says more about it.
    is_compiled: bool = False


# The arguments of these show sizes that the operator around them does not record.
INNER_PARAMETERS = {
    "aten::as_strided": ("self", "size"),
    "aten::reshape": ("self",),
    "aten::result_type": ("tensor",),
}


def _entries(
    category: WorkCategory,
    names: str,
    parameters: str,
    count: Callable[..., Work],
    /,
    *,
    reads_parent: bool = False,
    reads_inner: bool = False,
    is_wrapper: bool = False,
    **options: Any,
) -> dict[str, Formula]:
    """An entry for each of the names. One with no namespace is ATen's."""
    work_of = partial(count, **options)
    formula = Formula(
        category, tuple(parameters.split()), work_of, reads_parent, reads_inner, is_wrapper
    )
    return {name if "::" in name else f"aten::{name}": formula for name in names.split()}


_product = partial(_entries, "products")
_attention = partial(_entries, "attention")
_convolution = partial(_entries, "convolutions")
_memory = partial(_entries, "memory_bound")


def _elementwise(names: str, operands: str, **options: Any) -> dict[str, Formula]:
    """Each operator, and its in-place form."""
    in_place = " ".join(f"{name}_" for name in names.split())
    return {
        **_memory(names, operands, streaming.elementwise, in_place=False, **options),
        **_memory(in_place, operands, streaming.elementwise, in_place=True, **options),
    }


def _for_each(names: str, operands: str) -> dict[str, Formula]:
    both = " ".join(f"_foreach_{name} _foreach_{name}_" for name in names.split())
    return _memory(both, operands, indexing.for_each, reads_inner=True)


_SCALED = "self mat2 scale_a scale_b"
_SCALED_V2 = "self mat2 _ _ _ _ _ _"
_WINDOW = "window_size_left window_size_right"
_CUDNN_BACKWARD = "_ query key value _ _ _ _ attn_bias cum_seq_q _ max_q max_k _ is_causal"
_FLASH_3 = (
    "q k v k_new _ q_v _ cu_seqlens_q _ _ _ seqused_k max_seqlen_q max_seqlen_k page_table"
    f" kv_batch_idx _ _ _ _ _ _ _ _ is_causal {_WINDOW}"
)
_RNN = "mode hidden_size proj_size _ _ _ _ bidirectional"
_BHSD_TOP_LEFT: dict[str, Any] = {"layout": "BHSD", "diagonal": "top left"}

# fmt: off
OPERATORS: dict[str, Formula] = {
    **_product("mm bmm _int_mm", "self mat2", matmuls.product, left="self", right="mat2"),
    **_product("addmm addmm_ _addmm_activation", "self mat1 mat2 beta _", matmuls.product,
               left="mat1", right="mat2"),
    **_product("baddbmm baddbmm_", "self batch1 batch2 beta _", matmuls.product,
               left="batch1", right="batch2"),
    **_product("addbmm addbmm_", "self batch1 batch2 beta _", matmuls.product,
               left="batch1", right="batch2", sums_batches=True),
    **_product("mv", "self vec", matmuls.product, left="self", right="vec"),
    **_product("addmv addmv_", "self mat vec beta _", matmuls.product, left="mat", right="vec"),
    **_product("dot", "self tensor", matmuls.product, left="self", right="tensor"),
    **_product("matmul", "self other", matmuls.product, left="self", right="other",
               is_wrapper=True),
    **_product("linear", "input weight bias", matmuls.product, left="input", right="weight",
               is_wrapper=True),
    **_product("_scaled_mm", f"{_SCALED} bias _ out_dtype _", matmuls.product,
               left="self", right="mat2"),
    **_product("_scaled_mm_v2", f"{_SCALED_V2} bias out_dtype _ _", matmuls.product,
               left="self", right="mat2"),
    **_product("_grouped_mm", "self mat2 offs _ out_dtype", matmuls.grouped_product),
    **_product("_scaled_grouped_mm", f"{_SCALED} offs _ _ out_dtype", matmuls.grouped_product),
    **_product("_scaled_grouped_mm_v2", f"{_SCALED_V2} offs _ out_dtype", matmuls.grouped_product),
    **_product("_weight_int8pack_mm", "self mat2 scales", matmuls.quantised_product,
               scales="scales", columns_at=0),
    **_product("_weight_int4pack_mm", "self mat2 _ qScaleAndZeros", matmuls.quantised_product,
               scales="qScaleAndZeros", columns_at=1),
    **_product("_cudnn_rnn", f"input weight _ _ _ _ {_RNN}", matmuls.recurrence),
    **_product("_cudnn_rnn_backward", f"input weight _ _ _ _ _ _ _ _ {_RNN} _ _ _ output_mask",
               matmuls.recurrence, backward=True),

    **_attention("_flash_attention_forward",
                 f"query key value cum_seq_q _ max_q max_k _ is_causal _ _ {_WINDOW} seqused_k",
                 attention),
    **_attention("_flash_attention_backward",
                 f"_ query key value _ _ cum_seq_q _ max_q max_k _ is_causal _ _ _ {_WINDOW}",
                 attention, backward=True),
    **_attention("_efficient_attention_forward",
                 "query key value bias cu_seqlens_q _ max_seqlen_q max_seqlen_k _ custom_mask_type"
                 " _ _ seqlen_k window_size", attention),
    **_attention("_efficient_attention_backward",
                 "_ query key value bias _ cu_seqlens_q _ max_seqlen_q max_seqlen_k _ _ _ _"
                 " custom_mask_type _ _ _ window_size", attention, backward=True),
    **_attention("_cudnn_attention_forward",
                 "query key value attn_bias cum_seq_q _ max_q max_k _ _ is_causal _ _ seqused_k"
                 " block_table", attention, **_BHSD_TOP_LEFT),
    **_attention("_scaled_dot_product_cudnn_attention", "query key value attn_bias _ _ is_causal",
                 attention, **_BHSD_TOP_LEFT),
    **_attention("_cudnn_attention_backward _scaled_dot_product_cudnn_attention_backward",
                 _CUDNN_BACKWARD, attention, backward=True, **_BHSD_TOP_LEFT),
    **_attention("scaled_dot_product_attention", "query key value attn_mask _ is_causal",
                 attention, is_wrapper=True, **_BHSD_TOP_LEFT),
    **_attention("_scaled_dot_product_flash_attention", "query key value _ is_causal",
                 attention, is_wrapper=True, layout="BHSD"),
    **_attention("_scaled_dot_product_flash_attention_backward",
                 "_ query key value _ _ cum_seq_q _ max_q max_k _ is_causal",
                 attention, is_wrapper=True, backward=True, layout="BHSD"),
    **_attention("_scaled_dot_product_efficient_attention",
                 "query key value attn_bias _ _ is_causal",
                 attention, is_wrapper=True, **_BHSD_TOP_LEFT),
    **_attention("_scaled_dot_product_efficient_attention_backward",
                 "_ query key value attn_bias _ _ _ _ _ _ is_causal",
                 attention, is_wrapper=True, backward=True, **_BHSD_TOP_LEFT),
    # FlashAttention 2 and 3, as the flash-attn package registers them.
    **_attention("flash_attn::_flash_attn_forward", f"q k v _ _ causal {_WINDOW}", attention),
    **_attention("flash_attn::_flash_attn_backward", f"_ q k v _ _ _ _ _ _ _ causal {_WINDOW}",
                 attention, backward=True),
    **_attention("flash_attn::_flash_attn_varlen_forward",
                 f"q k v cu_seqlens_q _ max_seqlen_q max_seqlen_k _ _ causal {_WINDOW} _ _ _"
                 " block_table _ seqused_k", attention),
    **_attention("flash_attn::_flash_attn_varlen_backward",
                 f"_ q k v _ _ _ _ _ cu_seqlens_q _ max_seqlen_q max_seqlen_k _ _ causal {_WINDOW}",
                 attention, backward=True),
    **_attention("flash_attn_3::fwd", _FLASH_3, attention),
    **_attention("flash_attn_3::bwd",
                 "_ q k v _ _ _ _ _ cu_seqlens_q _ _ seqused_k max_seqlen_q max_seqlen_k _"
                 f" is_causal {_WINDOW}", attention, backward=True),

    **_convolution("cudnn_convolution", "self weight padding stride dilation",
                   matmuls.convolution),
    **_convolution("cudnn_convolution_transpose",
                   "self weight padding output_padding stride dilation groups",
                   matmuls.convolution, transposed=True),
    **_convolution("cudnn_convolution_relu", "self weight bias stride padding dilation",
                   matmuls.convolution),
    **_convolution("cudnn_convolution_add_relu", "self weight z _ bias stride padding dilation",
                   matmuls.convolution),
    **_convolution("_conv_depthwise2d conv_depthwise3d",
                   "self weight _ bias stride padding dilation", matmuls.convolution),
    **_convolution("convolution _convolution",
                   "input weight bias stride padding dilation transposed output_padding groups",
                   matmuls.convolution, is_wrapper=True),
    **_convolution("conv1d conv2d conv3d", "input weight bias stride padding dilation",
                   matmuls.convolution, is_wrapper=True),
    **_convolution("convolution_backward",
                   "grad_output input weight _ _ _ _ transposed _ _ output_mask",
                   matmuls.convolution_backward),
    # Until 2021 each gradient had an operator of its own, inside cudnn_convolution_backward.
    **_convolution("cudnn_convolution_backward_input", "input grad_output weight",
                   matmuls.convolution_backward, gradients=(1, 0), reads_parent=True),
    **_convolution("cudnn_convolution_backward_weight", "input grad_output weight",
                   matmuls.convolution_backward, gradients=(0, 1), reads_parent=True),

    **_memory("native_layer_norm", "input _ weight bias", streaming.streamed),
    **_memory("_fused_rms_norm", "input _ weight", streaming.streamed),
    **_memory("native_group_norm native_batch_norm _native_batch_norm_legit cudnn_batch_norm"
              " _batch_norm_with_update batch_norm_elemt", "input weight bias", streaming.streamed),
    **_memory("batch_norm_stats", "input", streaming.streamed, writes=0),
    **_memory("batch_norm_backward_reduce", "grad_out input", streaming.streamed, writes=0),
    **_memory("batch_norm_backward_elemt", "grad_out input", streaming.streamed),
    **_memory("native_layer_norm_backward", "grad_out input _ _ _ _ _ output_mask",
              streaming.norm_backward, gradient="grad_out"),
    **_memory("_fused_rms_norm_backward", "grad_out input _ _ _ output_mask",
              streaming.norm_backward, gradient="grad_out"),
    **_memory("native_group_norm_backward native_batch_norm_backward",
              "grad_out input _ _ _ _ _ _ _ output_mask",
              streaming.norm_backward, gradient="grad_out"),
    **_memory("_weight_norm_interface", "v g", streaming.streamed),
    **_memory("_weight_norm_interface_backward", "grad_w saved_v", streaming.streamed),
    **_memory("cudnn_batch_norm_backward", "input grad_output",
              streaming.norm_backward, gradient="grad_output"),
    **_memory("_softmax _log_softmax", "self dim half_to_float", streaming.softmax),
    **_memory("_masked_softmax", "self mask", streaming.streamed),
    **_memory("_softmax_backward_data _log_softmax_backward_data",
              "grad_output output _ input_dtype", streaming.softmax_backward),
    **_memory("nll_loss_forward nll_loss2d_forward", "self target", indexing.likelihood_loss),
    **_memory("nll_loss_backward nll_loss2d_backward", "_ self target", indexing.likelihood_loss),
    **_memory("mse_loss smooth_l1_loss huber_loss binary_cross_entropy", "self target",
              streaming.streamed),
    **_memory("mse_loss_backward smooth_l1_loss_backward huber_loss_backward"
              " binary_cross_entropy_backward", "grad_output self target", streaming.streamed,
              like="self"),

    **_memory("sum nansum mean prod amax amin all any var std count_nonzero", "self dim",
              streaming.reduction),
    **_memory("var_mean std_mean aminmax", "self dim", streaming.reduction, values=2),
    **_memory("max min", "self dim", streaming.reduction, indices=True),
    **_memory("argmax argmin", "self dim", streaming.reduction, values=0, indices=True),
    **_memory("linalg_vector_norm norm", "self _ dim", streaming.reduction),
    **_memory("cumsum cumsum_ cumprod", "self", streaming.scan),
    **_memory("sort", "self", streaming.scan, indices=True),
    **_memory("topk", "self k dim", streaming.top_k),

    **_elementwise("abs neg sign sgn ceil floor round trunc frac bitwise_not nan_to_num relu gelu"
                   " silu mish elu celu leaky_relu hardtanh hardsigmoid hardswish threshold",
                   "self"),
    **_elementwise("sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos"
                   " atan sinh cosh tanh asinh acosh atanh sigmoid logit erf erfc erfinv lgamma"
                   " digamma", "self", is_real=True),
    **_elementwise("add sub mul remainder fmod floor_divide copysign bitwise_and bitwise_or"
                   " bitwise_xor bitwise_left_shift bitwise_right_shift", "self other"),
    **_elementwise("div atan2 xlogy hypot", "self other", is_real=True),
    **_elementwise("eq ne lt le gt ge logical_and logical_or logical_xor", "self other",
                   result=BOOL),
    **_elementwise("logical_not", "self", result=BOOL),
    **_memory("isnan isposinf isneginf signbit", "self", streaming.elementwise, in_place=False,
              result=BOOL),
    **_elementwise("pow", "self exponent"),
    **_elementwise("clamp", "self min max"),
    **_elementwise("clamp_min", "self min"),
    **_elementwise("clamp_max", "self max"),
    **_elementwise("lerp", "self end weight"),
    **_elementwise("addcmul addcdiv", "self tensor1 tensor2"),
    **_elementwise("masked_fill", "self mask value"),
    **_memory("maximum minimum fmax fmin logaddexp", "self other", streaming.elementwise,
              in_place=False),
    **_memory("where", "condition self other", streaming.elementwise, in_place=False),
    **_memory("softplus softshrink hardshrink log_sigmoid_forward flip roll", "self",
              streaming.streamed),
    **_memory("_prelu_kernel", "self weight", streaming.streamed),
    **_memory("glu", "self", streaming.streamed, writes=0.5),
    **_memory("gelu_backward silu_backward mish_backward threshold_backward leaky_relu_backward"
              " hardtanh_backward hardsigmoid_backward hardswish_backward softplus_backward"
              " softshrink_backward log_sigmoid_backward logit_backward glu_backward",
              "grad_output self", streaming.streamed, like="self"),
    **_memory("_prelu_kernel_backward", "grad_output self weight", streaming.streamed, writes=2),
    **_memory("sigmoid_backward tanh_backward", "grad_output output", streaming.streamed),
    **_memory("elu_backward", "grad_output _ _ _ _ self_or_result", streaming.streamed),
    **_memory("triu triu_ tril tril_", "self", streaming.triangle),
    **_memory("native_dropout", "input", streaming.dropout),
    **_memory("native_dropout_backward", "grad_output mask", streaming.streamed),

    **_memory("copy_", "self src", streaming.copy),
    **_memory("cat _cat", "tensors", indexing.concatenation),
    **_memory("fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_", "self",
              streaming.fill),
    **_memory("arange", "start end step out", streaming.arange),
    **_memory("gather", "self _ index", indexing.gather),
    **_memory("index_select", "self dim index", indexing.index_select),
    **_memory("index", "self", indexing.index, reads_inner=True),
    **_memory("_index_put_impl_", "self _ values accumulate", indexing.index_put,
              reads_inner=True),
    **_memory("_embedding_bag _embedding_bag_forward_only", "weight indices offsets",
              indexing.embedding_bag),
    **_memory("scatter scatter_", "self _ index src", indexing.scatter, adds=False),
    **_memory("scatter_add scatter_add_ scatter_reduce scatter_reduce_", "self _ index src",
              indexing.scatter, adds=True),
    **_memory("index_add index_add_", "self _ index source", indexing.scatter_slices,
              adds=True),
    **_memory("index_copy index_copy_", "self _ index source", indexing.scatter_slices,
              adds=False),
    **_memory("embedding_dense_backward", "grad_output indices num_weights",
              indexing.embedding_backward),
    **_memory("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d"
              " replication_pad2d replication_pad3d", "self padding", streaming.padding),

    **_memory("max_pool2d_with_indices", "self kernel_size stride padding dilation ceil_mode",
              streaming.pooling, dimensions=2, indices=True),
    **_memory("max_pool3d_with_indices", "self kernel_size stride padding dilation ceil_mode",
              streaming.pooling, dimensions=3, indices=True),
    **_memory("avg_pool2d", "self kernel_size stride padding ceil_mode", streaming.pooling,
              dimensions=2),
    **_memory("avg_pool3d", "self kernel_size stride padding ceil_mode", streaming.pooling,
              dimensions=3),
    **_memory("_adaptive_avg_pool2d _adaptive_avg_pool3d _upsample_bilinear2d_aa"
              " _upsample_bicubic2d_aa", "self output_size", streaming.averaging,
              size="output_size"),
    **_memory("max_pool2d_with_indices_backward max_pool3d_with_indices_backward",
              "grad_output self _ _ _ _ _ indices", streaming.pooling_backward),
    **_memory("avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward"
              " _adaptive_avg_pool3d_backward reflection_pad1d_backward reflection_pad2d_backward"
              " replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
              "grad_output self", streaming.pooling_backward),
    **_memory("upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d"
              " upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d"
              " _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
              "self output_size", streaming.resampling, size="output_size"),
    **_memory("upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward"
              " upsample_linear1d_backward upsample_bilinear2d_backward upsample_bicubic2d_backward"
              " upsample_trilinear3d_backward _upsample_nearest_exact2d_backward",
              "grad_output _ input_size", streaming.averaging, size="input_size"),

    **_memory("_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_", "self",
              indexing.fused_optimiser),
    **_for_each("sqrt rsqrt neg abs reciprocal sign exp log", "self"),
    **_for_each("add sub mul div maximum minimum clamp_min clamp_max", "self other"),
    **_for_each("pow", "self exponent"),
    **_for_each("lerp", "self tensors1 weights"),
    **_for_each("addcmul addcdiv", "self tensor1 tensor2"),
    **_memory("_foreach_copy_", "self", indexing.copy_each),
    **_memory("_foreach_zero_", "self", indexing.for_each, reads=False),
    **_memory("_foreach_norm _foreach_max", "self", indexing.for_each, writes=False),
    **_memory("_amp_foreach_non_finite_check_and_unscale_", "self", indexing.for_each),

    # FSDP2's copies around its collectives.
    **_memory("_chunk_cat fsdp::chunk_cat", "tensors _ _ out", engines.chunk_cat),
    **_memory("split_with_sizes_copy", "self", streaming.streamed),
    **_memory("fsdp::split_with_sizes_copy", "all_gather_output", streaming.streamed),
    **_memory("fsdp::all_gather_copy_in", "_ all_gather_output _ all_gather_input_numel",
              engines.all_gather_copy_in),

    # vLLM's own kernels.
    **_product("_C::cutlass_scaled_mm", "out a b a_scales b_scales bias", matmuls.product,
               left="a", right="b"),
    **_product("_C::marlin_gemm", "a _ b_q_weight b_bias_or_none b_scales",
               matmuls.marlin_product),
    **_attention("_vllm_fa2_C::varlen_fwd",
                 "q k v _ cu_seqlens_q _ seqused_k _ block_table _ max_seqlen_q max_seqlen_k _ _ _"
                 f" is_causal {_WINDOW}", attention),
    **_attention("_vllm_fa3_C::fwd", _FLASH_3, attention),
    **_attention("vllm::unified_attention_with_output", "query key value", engine_attention,
                 is_wrapper=True),
    **_memory("_C::rotary_embedding sgl_kernel::rotary_embedding",
              "positions query key head_size cos_sin_cache", engines.rotary_embedding),
    **_memory("_C_cache_ops::reshape_and_cache_flash",
              "key value key_cache value_cache slot_mapping", engines.cache_write),
    **_memory("_C::gelu_and_mul _C::gelu_tanh_and_mul", "out input", streaming.streamed, writes=0),
    **_memory("_C::dynamic_per_token_scaled_fp8_quant", "result input scale", streaming.streamed,
              writes=0),
    **_memory("_C::per_token_group_fp8_quant", "input output_q output_s", streaming.streamed,
              writes=0),
    **_memory("_C::rms_norm", "result input weight", streaming.streamed, writes=0),
    **_memory("_C::fused_add_rms_norm", "input residual weight", streaming.streamed, writes=2),
    **_memory("_C::silu_and_mul _C::static_scaled_fp8_quant", "result input", streaming.streamed,
              writes=0),

    # SGLang's own kernels.
    **_product("sgl_kernel::fp8_scaled_mm sgl_kernel::int8_scaled_mm",
               "mat_a mat_b scales_a scales_b out_dtype bias", matmuls.product,
               left="mat_a", right="mat_b"),
    **_product("sgl_kernel::fp8_blockwise_scaled_mm", "mat_a mat_b scales_a scales_b out_dtype",
               matmuls.product, left="mat_a", right="mat_b"),
    **_product("sgl_kernel::dsv3_fused_a_gemm", "output mat_a mat_b",
               matmuls.product, left="mat_a", right="mat_b"),
    **_attention("sgl_kernel::fwd", f"{_FLASH_3} attention_chunk", attention),
    **_memory("sgl_kernel::rmsnorm sgl_kernel::gemma_rmsnorm", "output input weight",
              streaming.streamed, writes=0),
    **_memory("sgl_kernel::fused_add_rmsnorm sgl_kernel::gemma_fused_add_rmsnorm",
              "input residual weight", streaming.streamed, writes=2),
    **_memory("sgl_kernel::silu_and_mul sgl_kernel::gelu_and_mul sgl_kernel::gelu_tanh_and_mul",
              "out input", streaming.streamed, writes=0),
    **_memory("sgl_kernel::sgl_per_token_quant_fp8 sgl_kernel::sgl_per_token_group_quant_8bit",
              "input output_q output_s", streaming.streamed, writes=0),
    **_memory("sgl_kernel::moe_sum sgl_kernel::moe_sum_reduce", "input output", streaming.streamed,
              writes=0),
}
# fmt: on

_INDUCTOR_KERNEL = Formula("memory_bound", (), inductor.fused_kernel, is_compiled=True)
_INDUCTOR_MATMUL = Formula("products", (), inductor.matmul_template, is_compiled=True)
_INDUCTOR_PREFIXES = ("triton_poi_", "triton_red_", "triton_per_", "triton_for_")


def formula_of(operator: str) -> Formula | None:
    if operator.startswith(_INDUCTOR_PREFIXES):
        return _INDUCTOR_KERNEL
    return _INDUCTOR_MATMUL if inductor.is_matmul_template(operator) else OPERATORS.get(operator)
