"""What a kernel's name tells: what it is for, and which unit ran it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from gpufacts._profiles.launch import UNSPECIFIED
from gpufacts._profiles.timeline.events import WorkCategory

# The first match decides.
_CATEGORIES: dict[str, WorkCategory] = {
    # Inductor names a kernel after all that it fused, even the neighbours of a product.
    r"^triton_(poi|red|per|for)_|^triton__?\d+d|reshape_and_cache": "memory_bound",
    r"^(void )?(nccl|rccl|msccl)|nvshmem|deep_ep::|\bep::(internode|intranode)|userbuffers"
    r"|cross_device_reduce|(multimem|shot)_(all_?(reduce|gather)|reduce_?scatter)"
    r"|allreduce_?fusion": "communication",
    r"at::native::(?!.*conv_depthwise).*(elementwise|reduce_kernel)": "memory_bound",
    r"flash|fmha|sdpa|attention|attn|(prefill|decode)with\w+kvcache": "attention",
    r"fprop|dgrad|wgrad|convol|conv[23]d|conv_depthwise|scudnn|winograd|nchwtonhwc"
    r"|nhwctonchw": "convolutions",
    r"gemm|gemv|nvjet|matmul|^bmm_|splitkreduce|marlin|^cijk_|^triton_tem_|fused_moe": "products",
    r"elementwise|reduce_kernel|norm|softmax|catarray|multi_tensor_apply|index|gather|scatter"
    r"|embedding|pool|bn_[fb]w|act_and_mul|nll_loss|dropout|upsample": "memory_bound",
}
_ON_TENSOR_CORES = re.compile(
    r"tf32|tensorop|tensor\d+x|[sd](884|1688|16816)|wmma|dmma|fmha_cutlass\w+_sm80"
)
_ON_ORDINARY_CORES = re.compile(
    r"[sd]gemm|simt|[fd]fma|[sd]cudnn|gemv|gemmk1|gemmSN|dot_kernel|grad_alg|dgrad_engine|winograd"
    r"|fft|depthwise|grouped_direct|_c1_k1_|fmha_cutlass"
)
_FP16_ACCUMULATOR = re.compile(r"h(884|1688|16816)|f16f16_f16f16_f16")
_FEWER_MULTIPLICATIONS = re.compile(r"winograd|fft")
_SPARSE = re.compile(r"sparse|csrm[mv]|spmm|spgemm", re.IGNORECASE)
_ALIGNMENT = re.compile(r"(?:tensorop|wmma).*?_align(\d+)")


@lru_cache(maxsize=1 << 14)
def category_of(kernel: str) -> WorkCategory:
    # The types of the kernel's parameters name other things, so they are cut off.
    name = kernel.replace("(anonymous namespace)::", "").partition("(")[0][:300].lower()
    matches = (category for pattern, category in _CATEGORIES.items() if re.search(pattern, name))
    return next(matches, "other_kernels")


def unit_of(precision: str, kernels: Iterable[str]) -> str:
    """The key of `Launch.flops` for a product of this precision that ran these kernels."""
    names = " ".join(kernels)
    on_tensor_cores = _ON_TENSOR_CORES.search(names)
    on_ordinary_cores = _ON_ORDINARY_CORES.search(names)
    match precision:
        # PyTorch calls FP32 and TF32 both float, and their roofs are far apart.
        case "fp32" if on_tensor_cores:
            return "tf32"
        case "fp32" if not on_ordinary_cores:
            return UNSPECIFIED
        case "fp64" if on_tensor_cores or not on_ordinary_cores:
            return "tensor_fp64"
        case "fp16" if _FP16_ACCUMULATOR.search(names):
            return "tensor_fp16_acc16"
    return precision


def saves_multiplications(kernels: Iterable[str]) -> bool:
    """Whether a convolution ran as Winograd or an FFT, with fewer FLOPs than its shapes give."""
    return any(map(_FEWER_MULTIPLICATIONS.search, kernels))


def is_sparse(kernels: Iterable[str]) -> bool:
    """Whether a matmul ran in cuSPARSE or the like. Older traces show that in no other way."""
    return any(map(_SPARSE.search, kernels))


def is_fp32_product(kernel: str) -> bool:
    """Whether this is a product or convolution in FP32 that tensor cores would speed up."""
    is_fp32 = re.search(r"sgemm|scudnn|f32f32_f32f32_f32|grad_(alg\d_)?engine<float", kernel)
    return bool(is_fp32) and not re.search(r"half|bfloat|fp16|tf32|tensorop", kernel)


def is_misaligned_product(kernel: str) -> bool:
    """Whether this is a tensor-core kernel that loads less than 16 bytes at a time."""
    alignment = _ALIGNMENT.search(kernel)
    is_16_bit = re.search(r"f16|_h\d+gemm", kernel)
    if not alignment or re.search(r"_d884", kernel):
        return False
    return int(alignment[1]) < (8 if is_16_bit else 4)
