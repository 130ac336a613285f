"""Reads a kernel's resources from ptxas, nvlink or `cuobjdump -res-usage`, amid any other text."""

import re
from dataclasses import dataclass, replace

from gpufacts._core.errors import InputError

_UNNAMED = "(unnamed)"

# Terminals and PowerShell wrap long lines, even inside a word, so the patterns apply to the text
# without its line breaks, and each space in them is optional. They are unanchored, since build
# tools and CI put their own text before each line.
_RECORD = re.compile(
    (
        r"Compiling entry function '(?P<entry>[^']+)' for '(?P<target>\w+)'"
        r"|Function properties for '(?P<linked>[^']+)':"
        r"|frame, (?P<spilled>\d{1,9}) bytes spill stores"
        r"|(?P<verb>Used|used) (?P<registers>\d{1,9}) registers"
        r"(?P<items>(?:, (?:used \d{1,9} barriers|[\d+]{1,19} (?:stack|textures|surfaces|samplers"
        r"|bytes (?:cumulative stack size|[a-z]mem(?:\[\d+\])?))))*)"
        r"(?: \(target: (?P<link_target>\w+)\))?(?P<cut> ,)?"
    ).replace(" ", " *")
)
_DUMP_RECORD = re.compile(
    (
        r"Fatbin elf code|arch = (?P<target>sm_\d+[af]?);"
        # A name holds spaces and colons once c++filt has demangled it.
        r"|(?<![a-zA-Z_])Function\x20(?!properties)"
        r"(?P<name>(?:(?!(?<![a-zA-Z_])Function\x20|REG:).){1,20000})"
        r"REG:(?P<registers>\d{1,9}) STACK:\w+ SHARED:(?P<shared>\d{1,9}) LOCAL:\d+ "
        # Only a kernel has parameters, which are in bank 0. The others are device functions.
        r"(?:CONSTANT\[\d+\]:\d+ )*?(?:(?P<parameters>CONSTANT\[0\])|TEXTURE)"
    ).replace(" ", " *")
)
# Toolkits before CUDA 5 give shared memory as a sum.
_SHARED = re.compile(r"([\d+]+) *bytes *smem")
_STRAY_SHARED = re.compile(r"bytes *smem")
# nvlink prints two such lines for each kernel.
_LINKER_LINE = re.compile(r"nvlink *info *:(?! *\d)")
# ptxas starts its output for each target with the size of the global variables.
_NEW_TARGET = re.compile(r"bytes *gmem")
# PTX has no registers yet, so its target says nothing of any figures.
_PTX_TARGET = re.compile(r"Fatbin ptx code(?:(?!Fatbin|REG:).){0,500}?arch = ", re.DOTALL)
_BARRIERS = re.compile(r"(\d+) *barriers")


@dataclass(frozen=True, kw_only=True, slots=True)
class CompiledKernel:
    """The resources that one kernel uses on one target. A field is None if the log lacks it."""

    # The symbol, as the log has it.
    name: str
    # The target that it was compiled for, such as sm_90a.
    target: str | None
    # Registers per thread.
    registers: int
    static_shared_bytes: int
    barriers: int | None = None
    # The bytes that a thread stores to local memory for lack of registers.
    spill_store_bytes: int | None = None
    # Which program printed the figures: ptxas, nvlink or cuobjdump.
    tool: str = "ptxas"
    # Whether the log stops inside its line, so that static shared memory may have been cut off.
    may_be_cut: bool = False


@dataclass(frozen=True, kw_only=True)
class BuildLog:
    kernels: tuple[CompiledKernel, ...]
    notes: tuple[str, ...] = ()


def parse_build_log(text: str, source: str) -> BuildLog:
    """Each distinct kernel whose figures can be trusted, in the log's order."""
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\r", "\n")
    compiled, mixed_count, cut_count = _compiler_kernels(text)
    dumped, cut_in_dump = _dumped_kernels(text)
    notes = []
    if mixed_count:
        notes.append(
            f"Left out {mixed_count:,} of the kernels: their names cannot be paired with their "
            "figures. Either a line is missing, or a parallel build interleaved its output. "
            "Build with one job, or with make --output-sync."
        )
    if incomplete := cut_count + cut_in_dump:
        notes.append(
            f"Left out {incomplete:,} of the kernels: their lines are cut short or missing. "
            "Redirect the output to a file, and pass all of it."
        )
    if not (compiled or dumped):
        how = "Compile with nvcc --resource-usage, and keep standard error too (2>&1)."
        raise InputError(
            f"{source} has no register count for any kernel. {notes[0] if notes else how}"
        )
    return BuildLog(kernels=(*compiled, *dumped), notes=tuple(notes))


def _dumped_kernels(text: str) -> tuple[list[CompiledKernel], int]:
    """The kernels that cuobjdump lists, and the number whose lines are cut."""
    if "REG:" not in text:
        return [], 0
    text = _PTX_TARGET.sub("", text)
    # Once the lines are joined, a time stamp would read as more of the target or of the name.
    text = re.sub(r"(arch = sm_\d+[af]?)\b", r"\1;", text)
    text = re.sub(r"(?m)^.*?(?=REG:\d)", "", text).replace("\n", "")
    # The dump of a lone cubin names no target, and neither does an excerpt from one section.
    names_targets = "arch = " in text
    kernels, target, device_functions = [], None, 0
    for record in _DUMP_RECORD.finditer(text):
        if not record["name"]:
            target = record["target"]
        elif not record["parameters"]:
            device_functions += 1
        elif target or not names_targets:
            kernels.append(
                CompiledKernel(
                    name=record["name"].strip().removesuffix(":"),
                    target=target,
                    registers=int(record["registers"]),
                    static_shared_bytes=int(record["shared"]),
                    tool="cuobjdump",
                )
            )
    cut_count = len(re.findall(r"REG:\d", text)) - len(kernels) - device_functions
    return list(dict.fromkeys(kernels)), cut_count


def _compiler_kernels(text: str) -> tuple[list[CompiledKernel], int, int]:
    """The kernels of ptxas and nvlink, the number that are mixed up, and the number cut short."""
    ends_inside_a_line = not text.endswith("\n")
    text = text.replace("\n", "")
    records = list(_RECORD.finditer(text))
    # Each kernel comes with the optional items that its line has.
    parsed: list[tuple[CompiledKernel, set[str]]] = []
    # These kernels' names have come, and their figures have not.
    waiting: list[tuple[str, str | None]] = []
    spilled = None
    mixed = False
    mixed_count = cut_count = 0
    for position, record in enumerate(records, 1):
        if name := record["entry"] or record["linked"]:
            waiting.append((name, record["target"]))
            mixed, spilled = mixed or len(waiting) > 1, None
        elif record["spilled"]:
            # A kernel's own line comes first; later ones belong to the functions that it calls.
            spilled = int(record["spilled"]) if spilled is None else spilled
        elif mixed:
            waiting.pop()
            mixed_count += 1
            mixed = bool(waiting)
        else:
            name, target = waiting.pop() if waiting else (_UNNAMED, None)
            end = records[position].start() if position < len(records) else len(text)
            # A prefix on a wrapped line's second half parts the shared memory from its record.
            if record["cut"] or _STRAY_SHARED.search(text, record.end(), end):
                cut_count += 1
            else:
                items = {item for item in ("barriers", "cmem[0]") if item in record["items"]}
                kernel = _compiled_kernel(record, name, target, spilled if target else None)
                is_first = not (parsed or cut_count or mixed_count)
                if is_first and name == _UNNAMED and kernel.tool == "ptxas":
                    kernel = replace(kernel, target=_target_of_tail(text, record.end()))
                # Constant memory comes after shared memory, so either shows that nothing is lost.
                if ends_inside_a_line and position == len(records) and "mem" not in record["items"]:
                    kernel = replace(kernel, may_be_cut=not text[record.end() :].strip())
                parsed.append((kernel, items))
    kernels = _whole_kernels(parsed, has_names="Compiling" in text)
    cut_count += len(parsed) - len(kernels) + (0 if mixed else len(waiting))
    linked_count = sum(kernel.tool == "nvlink" for kernel in kernels)
    kernels = _final_figures(kernels)
    if linked_count < len(_LINKER_LINE.findall(text)) / 2:
        # Any of ptxas's figures may be the draft that a damaged line of nvlink's replaced.
        kernels = [kernel for kernel in kernels if kernel.tool != "ptxas"]
    return kernels, mixed_count, cut_count


def _target_of_tail(text: str, start: int) -> str | None:
    """The target of figures that open a log's tail, if the same run of ptxas names it next."""
    following = _RECORD.search(text, start)
    # With no name, the figures could not be matched with the linker's, which replace them.
    if (
        not following
        or _NEW_TARGET.search(text, start, following.start())
        or _LINKER_LINE.search(text)
    ):
        return None
    return following["target"]


def _compiled_kernel(
    record: re.Match[str], name: str, target: str | None, spilled: int | None
) -> CompiledKernel:
    shared, barriers = _SHARED.search(record["items"]), _BARRIERS.search(record["items"])
    return CompiledKernel(
        name=name,
        target=record["link_target"] or target,
        registers=int(record["registers"]),
        static_shared_bytes=sum(map(int, re.findall(r"\d+", shared[1]))) if shared else 0,
        barriers=int(barriers[1]) if barriers else None,
        spill_store_bytes=spilled,
        tool="nvlink" if record["verb"] == "used" else "ptxas",
    )


def _whole_kernels(
    parsed: list[tuple[CompiledKernel, set[str]]], *, has_names: bool
) -> list[CompiledKernel]:
    """Drop figures that lost their name and target, and lines that were cut between two items."""
    has_names = has_names or any(kernel.name != _UNNAMED for kernel, _ in parsed)
    # For one target, a compiler prints these items on every line or on none. Once a line has
    # reached its shared memory, nothing that matters can be missing.
    usual: dict[tuple[str, str | None], set[str]] = {}
    for kernel, items in parsed:
        usual.setdefault((kernel.tool, kernel.target), set()).update(items)
    return [
        kernel
        for kernel, items in parsed
        if (kernel.static_shared_bytes or items == usual[kernel.tool, kernel.target])
        and not (has_names and kernel.name == _UNNAMED and not kernel.target)
    ]


def _final_figures(kernels: list[CompiledKernel]) -> list[CompiledKernel]:
    """With relocatable code, ptxas's figures are a draft that nvlink's replace."""
    targets: dict[str, set[str | None]] = {}
    for kernel in kernels:
        if kernel.tool == "ptxas":
            targets.setdefault(kernel.name, set()).add(kernel.target)
    # nvlink names the target only when it links several.
    kernels = [
        replace(kernel, target=next(iter(targets[kernel.name])))
        if not kernel.target and len(targets.get(kernel.name, ())) == 1
        else kernel
        for kernel in kernels
    ]
    linked = {(kernel.name, kernel.target) for kernel in kernels if kernel.tool == "nvlink"}
    return list(
        dict.fromkeys(
            kernel
            for kernel in kernels
            if kernel.tool == "nvlink" or (kernel.name, kernel.target) not in linked
        )
    )
