"""Which names in a trace are the user's or the model's, and which are PyTorch's own."""

import re
import sys
from functools import lru_cache

from gpufacts._trace.reading.events import COMPILED_RANGES

_FRAME = re.compile(r"(.*)(\(\d+\): [^()]*)", re.S)
_MODULE = re.compile(r"nn\.Module: (.*?)(?:_\d+)?", re.S)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
# PyTorch, code that it generated, and libraries that only do what their caller asked for.
_LIBRARY = re.compile(
    r"(^|/)(torch|triton)/|torchinductor_|(^|/)c[a-z0-9]{51}\.py$|/lib/python3[.\d]*/"
    r"|^<(frozen|string|eval_with_key|__array_function__)"
    r"|^(numpy|PIL|einops|tqdm|sympy|jinja2|networkx|gpufacts)/|^typing_extensions\.py"
)
# PyTorch cuts each entry of sys.path off a file's name, and scripts often have these names.
_STANDARD_LIBRARY = sys.stdlib_module_names - {"profile", "trace", "code"}
# These hooks run inside another function's call to PyTorch.
_HOOKS = (": __torch_function__", ": __torch_dispatch__")
_COMPILER_RANGES = (
    *COMPILED_RANGES,
    *("TorchDynamo Cache Lookup", "Pregraph bytecode", "AOTDispatcher Runtime Wrapper"),
)
_WRAPPER = re.compile(
    r"(Distributed|FullySharded)DataParallel\.forward$|nccl|NCCL|gloo:|torch\.nn\.modules\."
)
_NVTX_OPERATOR = re.compile(
    r"(aten|prims|c10d|_c10d_functional|autograd|torch)::|torch\.|record_param_comms"
    r"|\w+Backward\d*$"
)
_EVALUATE = "autograd::engine::evaluate_function: "
# Before PyTorch 1.10 a backward function had no such range around it.
_BARE_BACKWARD = re.compile(r"\w+Backward\d*|torch::autograd::\w+")


def module_class(frame: str) -> str | None:
    """Give "Linear" for the frame "nn.Module: Linear_3", and None for a function's frame."""
    match = _MODULE.fullmatch(frame)
    return match[1] if match else None


@lru_cache(maxsize=1 << 14)
def users_function(frame: str) -> str | None:
    """Shorten a frame to "file.py(61): name", or give None if it is a library's."""
    if frame.endswith(_HOOKS) or not (match := _FRAME.fullmatch(frame)):
        return None
    path = match[1].replace("\\", "/")
    if installed := _INSTALLED.match(path):
        path = path[installed.end() :]
    if _LIBRARY.search(path) or path.partition("/")[0].removesuffix(".py") in _STANDARD_LIBRARY:
        return None
    *folders, file = path.split("/")
    return (
        f"{folders[-1]}/{file}{match[2]}" if folders and file == "__init__.py" else file + match[2]
    )


def is_checkpoint(frame: str) -> bool:
    """Tell whether a frame is in PyTorch's activation checkpointing."""
    return "torch/utils/checkpoint.py(" in frame


def is_compilers(name: str) -> bool:
    """Tell whether torch.compile put this range around its work. It names no code."""
    return name.startswith(_COMPILER_RANGES)


def is_wrapper(name: str) -> bool:
    """Tell whether a library put this range around a whole model, any module or a collective."""
    return bool(_WRAPPER.match(name))


def is_nvtx_operator(name: str) -> bool:
    """Tell whether an NVTX range is one of PyTorch's operators."""
    return bool(_NVTX_OPERATOR.match(name))


def backward_nodes(names: set[str]) -> set[str]:
    """Pick the names of the ranges in which autograd runs one backward function."""
    nodes = {name for name in names if name.startswith(_EVALUATE)}
    return nodes or set(filter(_BARE_BACKWARD.fullmatch, names))


def operator_name(name: str) -> str:
    return name.removeprefix(_EVALUATE)
