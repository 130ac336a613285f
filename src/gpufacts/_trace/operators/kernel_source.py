"""Reads the parameters of an Inductor kernel from its generated source, which is never run."""

import os
import re

# A kernel's source is a few kB. One that fuses a whole optimizer can reach a few hundred.
_LIMIT_BYTES = 2 * 10**6
_DEFINITION = re.compile(r"^def (triton_\w*)\(([\w ,:.]*)\):$", re.MULTILINE)
# Without `unique_kernel_names` every kernel is defined as `triton_`, and only this names it.
_STATED_NAME = re.compile(r"'kernel_name': '(\w+)'")
_ACCESS = re.compile(r"\btl\.(load|store|atomic_)\w{0,8}\((\w+)")


def kernel_parameters(path: str, kernel: str | None = None) -> tuple[str, ...] | None:
    """Read the names of an Inductor kernel's parameters, in order.

    A pointer's name gives its role: in_ptr0, out_ptr0 or in_out_ptr0. Where the kernel's body
    shows another role, the name is corrected. Inductor also says in_out_ptr for an output that
    only takes over a temporary's memory, and out_ptr for the target of an atomic.

    Args:
        path: The `kernel_file` of the kernel's event in a trace.
        kernel: The name that the file's kernel must have, if it is known.

    Returns:
        None unless the path is a regular file of at most 2 MB that defines one such kernel.
    """
    source = _read_source(path)
    definitions = list(_DEFINITION.finditer(source))
    if len(definitions) != 1:
        return None
    (definition,) = definitions
    if kernel not in (None, definition[1], *_STATED_NAME.findall(source)):
        return None
    first_access: dict[str, str] = {}
    for access, pointer in _ACCESS.findall(source, definition.end()):
        first_access.setdefault(pointer, access)
    names = (parameter.partition(":")[0].strip() for parameter in definition[2].split(","))
    return tuple(_with_true_role(name, first_access.get(name)) for name in names if name)


def _read_source(path: str) -> str:
    # The path comes from a trace. Opening a pipe or a device could block, or have effects.
    try:
        if not (path.endswith(".py") and os.path.isfile(path)):
            return ""
        with open(path, "rb") as file:
            source = file.read(_LIMIT_BYTES + 1)
    except OSError:
        return ""
    return "" if len(source) > _LIMIT_BYTES else source.decode(errors="replace").replace("\r", "")


def _with_true_role(name: str, first_access: str | None) -> str:
    if name.startswith("in_out_ptr") and first_access == "store":
        return name.removeprefix("in_")
    if name.startswith("out_ptr") and first_access in ("load", "atomic_"):
        return f"in_{name}"
    return name
