"""Counts of the kernels that Inductor really generates. It needs no GPU to write them.

Each expected count is the tensors that the function must read and write, worked out from its code.
"""

import re

import pytest
from support.traces import MadeUpTrace, tensor

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
F = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")
_TYPES = {torch.float32: "float", torch.int64: "long int", torch.bool: "bool"}
T, D, V = 256, 512, 4096
ROWS = 4 * T * D


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """launches(function, *inputs) compiles it, and gives each kernel's name, file and arguments."""
    from torch._inductor import config, scheduler, select_algorithm
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codegen.triton import TritonKernel
    from torch._inductor.utils import IndentedBuffer

    seen = []

    class Kernel:
        def __init__(self, name, source, **_):
            self.name, self.file = name, tmp_path / f"{name}.py"
            self.file.write_text(source)

        def run(self, *arguments, stream):
            seen.append((self.name, self.file, list(map(_as_recorded, arguments))))

    def first_template(self, name, choices, *_, **__):
        return choices[0].output_node(), choices[0]

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.utils._triton, "has_triton", lambda: True)
    monkeypatch.setattr(scheduler, "has_triton", lambda: True)
    monkeypatch.setattr(torch.utils._triton, "triton_hash_with_backend", lambda: "0")
    monkeypatch.setattr(TritonKernel, "codegen_kernel_benchmark", lambda *_, **__: IndentedBuffer())
    monkeypatch.setattr(AsyncCompile, "triton", staticmethod(Kernel))
    monkeypatch.setattr(select_algorithm.AlgorithmSelectorCache, "__call__", first_template)

    def compiled(function, *inputs, **settings):
        torch._dynamo.reset()
        on_triton = {"cpu_backend": "triton", "compile_threads": 1, "fx_graph_cache": False}
        with config.patch(benchmark_kernel=True, **on_triton, **settings):
            torch.compile(function)(*inputs)
        return seen

    return compiled


def _as_recorded(value):
    if not isinstance(value, torch.Tensor):
        return value
    return tensor(*value.shape, dtype=_TYPES[value.dtype], strides=list(value.stride()))


def _row(judge, launch, *, has_file, has_estimate):
    name, file, arguments = launch
    made_up = MadeUpTrace().operator(name, *arguments, kernel=name)
    event = made_up.events[-1]["args"]
    event["kernel_file"] = str(file) if has_file else "/elsewhere/kernel.py"
    if has_estimate:
        estimate = re.search(r"'kernel_num_gb': ([\d.e-]+)", file.read_text())[1]
        event["kernel_num_gb"] = float(f"{float(estimate):g}")
    return judge(made_up).operators[0]


def _norm(x, weight):
    return F.rms_norm(x, (D,), weight)


def _swiglu(gate_and_up):
    gate, up = gate_and_up.chunk(2, -1)
    return F.silu(gate) * up


def _two_in_place(x, a, b):
    first = (x @ a).relu()
    return first, first + x @ b


def _rotated(x, angles):
    return x * angles[:T, None]


def _repeated(cache):
    return cache[:T, None].expand(T, 4, D).contiguous()


# The function, its inputs' shapes, its bytes, and what makes them exact.
_CASES = {
    "norm": (_norm, [(T, D), (D,)], 2 * ROWS + 4 * D, "roles"),
    "softmax": (lambda x: x.softmax(-1), [(T, D)], 2 * ROWS, "roles"),
    "long softmax": (lambda x: x.softmax(-1), [(T, 64 * D)], 128 * ROWS, "roles"),
    "transpose": (lambda x: x.t().contiguous(), [(T, D)], 2 * ROWS, "roles"),
    "mutation": (lambda x, y: x.add_(y), [(T, D), (T, D)], 3 * ROWS, "roles"),
    "in place": (lambda x, w: (x @ w).relu(), [(T, D), (D, D)], 2 * ROWS, "roles"),
    "two in place": (_two_in_place, [(T, D), (D, D), (D, D)], 4 * ROWS, "roles"),
    "cross entropy": (
        lambda x, y: F.cross_entropy(x, y, reduction="none"),
        [(T, V), T],
        4 * T * V + 12 * T,
        "roles",
    ),
    "swiglu": (_swiglu, [(T, 2 * D)], 3 * ROWS, "estimate"),
    "slice": (lambda x, w: _norm(x[:, :D], w), [(T, 3 * D), (D,)], 2 * ROWS + 4 * D, "estimate"),
    "embedding": (
        lambda table, ids, w: _norm(F.embedding(ids, table), w),
        [(V, D), T, (D,)],
        2 * ROWS + 8 * T + 4 * D,
        "estimate",
    ),
    "broadcast slice": (_rotated, [(T, 4, D), (V, D)], 9 * ROWS, None),
    "broadcast slice of a small table": (_rotated, [(T, 4, D), (3 * T, D)], 9 * ROWS, None),
    "broadcast table": (lambda x, y: x * y[:, None], [(T, 4, D), (T, D)], 9 * ROWS, "roles"),
    "repeated slice": (_repeated, [(V, D)], 5 * ROWS, None),
}


@pytest.mark.parametrize("case", _CASES)
def test_a_fused_kernel_is_exact_or_between_its_bounds(launches, judge, case):
    function, shapes, moved, settled_by = _CASES[case]
    inputs = [torch.zeros(x, dtype=torch.int64 if x == T else torch.float32) for x in shapes]
    (launch,) = launches(function, *inputs, pattern_matcher=False)
    for has_file in (False, True):
        for has_estimate in (False, True):
            row = _row(judge, launch, has_file=has_file, has_estimate=has_estimate)
            bounds = row.estimate("total_bytes")
            assert 0 < bounds.at_least <= moved <= bounds.at_most * (1 + 1e-5)
            if has_file and (settled_by == "roles" or (settled_by and has_estimate)):
                assert row.total_bytes == moved


_TEMPLATES = {
    "linear": (F.linear, [(4, 32, 256), (512, 256)], 2 * 128 * 256 * 512, 128 * 512),
    "epilogue": (
        lambda x, w, bias, y: F.linear(x, w, bias).relu() + y,
        [(4, 32, 256), (384, 256), (384,), (4, 32, 384)],
        2 * 128 * 256 * 384,
        128 * 384,
    ),
    "batches": (torch.matmul, [(2, 3, 64, 32), (2, 3, 32, 128)], 12 * 64 * 32 * 128, 6 * 64 * 128),
}


@pytest.mark.parametrize("case", _TEMPLATES)
def test_a_matmul_template_is_counted(launches, judge, case):
    function, shapes, flops, outputs = _TEMPLATES[case]
    inputs = list(map(torch.zeros, shapes))
    settings = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
    (launch,) = launches(function, *inputs, benchmark_epilogue_fusion=False, **settings)
    for has_file in (False, True):
        row = _row(judge, launch, has_file=has_file, has_estimate=False)
        assert (row.category, row.total_flops) == ("products", flops)
        assert row.total_bytes == 4 * (outputs + sum(x.numel() for x in inputs))
