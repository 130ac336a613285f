"""Inductor's kernels, from their recorded arguments and from their source as text."""

import os

import pytest
from support.traces import MadeUpTrace, tensor

from gpufacts._trace.operators.kernel_source import kernel_parameters

N = 2**28
BYTES = 2 * N
NAME = "triton_poi_fused_add_0"
X = tensor(N)


def source(parameters="in_out_ptr0, in_ptr0", body="pass", name=NAME):
    return f"@triton.jit\ndef {name}({parameters}, xnumel, XBLOCK : tl.constexpr):\n    {body}\n"


@pytest.fixture
def kernel(judge):
    def row(*arguments, name=NAME, us=2000, recorded=None, **event):
        made_up = MadeUpTrace().operator(name, *arguments, us=us, kernel=name)
        made_up.events[-1]["args"] |= event
        if recorded:
            made_up.header["gpufacts"] = {"kernel_parameters": recorded}
        return judge(made_up).operators[0]

    return row


@pytest.fixture
def file(tmp_path):
    def written(text):
        (tmp_path / "kernel.py").write_text(text)
        return str(tmp_path / "kernel.py")

    return written


def passes(row):
    moved = row.estimate("total_bytes")
    return moved.at_least and moved.at_least / BYTES, moved.at_most / BYTES


def test_the_trace_alone_gives_both_bounds(kernel):
    row = kernel(X, X, N)
    share = row.estimate("fraction_of_roof")
    assert passes(row) == (2, 4) and row.total_bytes is None
    # The H100's DRAM delivers 3,352 GB/s.
    assert (share.at_least, share.at_most) == pytest.approx((0.16, 0.32), abs=0.001)
    # A bias cannot be an output, so nothing from it on is updated in place.
    assert passes(kernel(X, tensor(1024), X, N)) == pytest.approx((2, 3), abs=1e-4)


def test_a_kernel_with_no_time_to_update_a_buffer_is_exact(kernel):
    assert kernel(X, X, N, us=400).fraction_of_roof == pytest.approx(0.8, abs=0.01)


def test_a_kernel_faster_than_its_lower_bound_has_no_share(kernel):
    row = kernel(X, X, N, us=200)
    assert row.estimate("fraction_of_roof") is None and passes(row)[0] is None


def test_a_larger_argument_may_be_barely_touched(kernel, file):
    path = file(source("in_ptr0, out_ptr0"))
    assert passes(kernel(tensor(4 * N), X, N, kernel_file=path)) == (1, 5)
    assert passes(kernel(tensor(4 * N), X, N, kernel_num_gb=2 * BYTES / 1e9)) == (2, 2)


def test_dynamic_sizes_are_not_loops(kernel):
    assert passes(kernel(tensor(4 * N), X, 4, N, kernel_kwargs="XBLOCK=512")) == (1, 5)
    assert passes(kernel(X, X, 4, N // 4, kernel_kwargs="XBLOCK=32,YBLOCK=32")) == (2, 4)


@pytest.mark.parametrize("stated", [0.4 * BYTES / 1e9, 2.3 * BYTES / 1e9, -1, 1e300, "much", None])
def test_an_estimate_for_other_sizes_is_ignored(kernel, stated):
    assert passes(kernel(X, X, N, kernel_num_gb=stated)) == (2, 4)


def test_roles_come_from_the_source_or_from_the_recording(kernel, file):
    assert kernel(X, X, N, kernel_file=file(source())).total_bytes == 3 * BYTES
    recorded = {"/gone.py": ["in_ptr0", "out_ptr0", "xnumel", "XBLOCK"]}
    assert kernel(X, X, N, kernel_file="/gone.py", recorded=recorded).total_bytes == 2 * BYTES


@pytest.mark.parametrize(
    "text",
    [
        source(name="triton_poi_fused_mul_1"),
        source("in_ptr0"),
        source("in_ptr0, in_ptr1, out_ptr0"),
        source() * 2,
        source() + "#" * 2 * 10**6,
        "",
    ],
    ids=["other kernel", "fewer", "more", "two kernels", "too long", "empty"],
)
def test_a_file_that_is_not_this_kernels_settles_nothing(kernel, file, text):
    assert passes(kernel(X, X, N, kernel_file=file(text))) == (2, 4)


def test_only_a_regular_file_is_read_and_it_is_never_run(tmp_path, file):
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "folder.py").mkdir()
    for name in ("pipe.py", "folder.py", "absent.py", "nul\0.py", "x" * 5000 + ".py"):
        assert kernel_parameters(f"{tmp_path}/{name}") is None
    path = file(f"open({str(tmp_path / 'ran')!r}, 'w')\n{source()}")
    assert kernel_parameters(path) == ("in_out_ptr0", "in_ptr0", "xnumel", "XBLOCK")
    assert not (tmp_path / "ran").exists()


def test_the_body_corrects_a_role(file):
    body = "tl.store(in_out_ptr0 + x, 0); tl.load(in_out_ptr0 + x); tl.atomic_add(out_ptr1 + x, 1)"
    names = kernel_parameters(file(source("in_out_ptr0, out_ptr1", body)))
    assert names[:2] == ("out_ptr0", "in_out_ptr1")


def test_a_matmul_template(kernel):
    x, weight, y = tensor(8, 1024, 4096), tensor(2048, 4096), tensor(8192, 2048)
    row = kernel(tensor(2048), x, weight, y, 512, 1, 1, name="triton_tem_fused_addmm_gelu_3")
    assert (row.shape, row.total_flops) == ("8192x4096 @ 4096x2048", 2 * 8192 * 4096 * 2048)
    assert row.bound == "tensor_bf16"


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("flex_attention_mm", [(64, 64)] * 3),
        ("convolution", [(64, 64)] * 3),
        # One weight of a stack; a @ a.T; and a @ b + c @ d.
        ("mm_select", [(64, 128), (10, 128, 32), (64, 32)]),
        ("mm_t", [(64, 128), (64, 64)]),
        ("add_mm", [(64, 128), (128, 32), (64, 128), (128, 32), (64, 32)]),
    ],
)
def test_a_template_that_is_not_one_plain_matmul_has_no_flops(kernel, name, shapes):
    row = kernel(*(tensor(*shape) for shape in shapes), name=f"triton_tem_fused_{name}_0")
    assert row.estimate("total_flops") is None
