"""Short names for kernels: each says what its kernel does, and no two are alike.

A name is first cut down to its title, which is the function, or the functor inside a generic
launcher. Kernels that share a title then get the template arguments in which they differ.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpufacts._render.text import printable

# A simple template that is no longer than this, such as sgemm<128, 128, 8>, is shown whole.
_SHOWN_WHOLE = 32
_MOST_DETAILS = 5

_PREAMBLE = re.compile(r"^(?:void |std::enable_if<.*?>::type )")
_UNNAMED_NAMESPACE = re.compile(r"\(anonymous namespace\)::|<?unnamed>::")
_FUNCTION = re.compile(r"(?:\w+::)*([A-Za-z_]\w*)(?=[<(])")
# These mark C++ parameters. A typed label, such as "attention(causal)", has none of them.
_CPP_PARAMETERS = re.compile(
    r"\(\)|[*&<]|::|\b(?:int|float|double|long|bool|char|unsigned|void|T\d)\b"
    r"|\w(?:Params|Args|Elem|_t)\b"
)
_CAST = re.compile(r"(?:\([\w: ]+\)|\b\w+=)(?=-?\d)")
# A launcher's data, which is no clue to its work: plain pointers, and Thrust's.
_POINTER = re.compile(r"\b[\w:]+(?: const)? ?\*|_ptr<[^<>]*(?:<[^<>]*>)? ?>")
# A lambda is known by the function around it, and each of Thrust's `functor`s by its namespace.
_NAMELESS = re.compile(r"::(?=[{\[]|functor<)")
_WORD = re.compile(r"(?:\w+::)*(?!\w+::)(?:unsigned |signed )?(-?\d+(?=[ul]+\b)|-?\w+)\w*")
_WORD_PART = re.compile(r"[A-Z]*[^\W_A-Z]+|[A-Z]+")
_MANGLED_PART = re.compile(r"(?:L[a-z]|E)(\d+)E(?![a-z])|S[0-9A-Z]?_|T\d?_|(\d{1,3})(?=[A-Za-z_])")
_TILE = re.compile(
    r"(?:GemmShape<|C<)(\d{2,})>?, ?(?:(?:cute::)?C<)?(\d+)>?, ?(?:(?:cute::)?C<)?(\d+)"
)

# Generic kernels of PyTorch, CUTLASS, Thrust, CUB and Kokkos that run what their template names.
_LAUNCHER = re.compile(
    r"\w{,40}elementwise_\w{,20}kernel\w*|(?:reduce|multi_tensor_apply|device|static)_kernel"
    r"|transform_kernel|[Kk]ernel2?|kernelPointwiseApply\d|_kernel_agent\w*|cuda_parallel_\w+"
)
# PyTorch runs its plain elementwise kernel on tensors that are not contiguous.
_LAUNCHER_WORDS = {"elementwise_kernel": "strided", "vectorized_elementwise_kernel": "vec"}
# Words in a launcher's template that say how the work is run, and not what it is.
_PLUMBING = re.compile(
    r"-?\d\w*|\w{1,2}|T\d+|void|const|true|false|lambda|instance|operator|type|array|tuple|pair"
    r"|gpu_\w*kernel\w*|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|func_wrapper_t|\w*Metadata"
    r"|enable_\w+|Parallel(?:For|Reduce|Scan)\w*|\w+_f|wrapped_function|op_wrapper\w*|use_default|null_type"
    r"|\w*(?:[Ii]terator|[Pp]olicy|OffsetCalculator|Params)\w*|\w+_(?:ptr|tag)|OpaqueType"
    r"|\w+_and_transform|\w*GeneratorImpl|distribution_nullary_kernel|\w*[Dd]etail\w*"
    r"|cublas\w+|CombinedFunctorReducer|device|__int64"
)
_FUNCTOR_ENDING = re.compile(r"(?:_kernel|_cuda|_impl|_out|CUDA|Kernel|Impl){1,3}$")
_FILLER = re.compile(r"(?<=[a-z0-9])(?:(?:_cuda)?_kernel|(?:CUDA)?Kernel|Functor)(?![a-z0-9])")
# A class with one of these names is known by its namespaces, less those that say nothing.
_GENERIC_CLASS = re.compile(r"(?:Gemm)?Kernel")
_GENERIC_NAMESPACES = ("cuda", "kernel", "kernels", "device", "cutlass", "gemm")
# DeepGEMM runs every layout in one template, and this argument tells which.
_DEEP_GEMM_TYPE = re.compile(r"\((?:deep_gemm|dpsk::gemm)::GemmType\)([123])\b")
_DEEP_GEMM_LAYOUTS = {"1": "m_grouped", "2": "m_grouped_masked", "3": "k_grouped"}
# A library's namespace in front of an operator's name.
_NAMESPACE = re.compile(r"^\w{1,40}::(?=\w{16})")
_DATA_TYPES = {
    **{name: name for name in ("float", "double", "int", "long", "short", "char", "bool")},
    **dict.fromkeys(("BFloat16", "bfloat16_t", "__nv_bfloat16"), "bf16"),
    **dict.fromkeys(("Half", "half_t", "__half"), "half"),
    **dict.fromkeys(("Float8_e4m3fn", "float_e4m3_t", "__nv_fp8_e4m3"), "e4m3"),
    **dict.fromkeys(("Float8_e5m2", "float_e5m2_t", "__nv_fp8_e5m2"), "e5m2"),
    "tfloat32_t": "tf32",
}
# Libraries spell out every setting of a kernel in its name. These rules keep the operation,
# the tile and the layout; another setting comes back as a detail where two kernels differ in it.
_LIBRARY_TITLES = [
    (re.compile(pattern), title)
    for pattern, title in (
        (r"^nvjet_(?:sm\d+_)?[a-z]+_(\d+x\d+)_\w*_([NT]{3})$", r"nvjet_gemm_\1_\2"),
        (r"^cudnn_generated_fort_native_([a-z]+)_sm\d+_([a-z]+_[a-z]+)_\w+", r"cudnn_\1_\2"),
        (r"^sm\d+_(xmma_[a-z]+)_\w*?tile(?:size)?(\d+x\d+x\d+)\w*", r"\1_\2"),
        (r"^cutlass(?:3x)?_(?:(?:sm)?\d+_)?(?:wmma_)?(?:tensorop|simt)_(?:b?f16_)?", "cutlass_"),
        (r"^cutlass_[a-z]\d+(?:x\d+)*(?=[a-z]{4})", "cutlass_"),
        (r"^(cutlass_\w{,60}?_\d+x\d+)_\d+x\d+(_[nt]{2})_align\d+$", r"\1\2"),
        (r"^nccl(?:Dev)?Kernel_([A-Za-z]+)\w*", r"nccl_\1"),
        (r"^triton_(?:poi|per|red|tem|for)_fused_+(?=[a-z])", "triton_"),
        (r"^CUDAFunctorOn(?:Self|Other)_(\w+)", r"\1_scalar"),
        (r"^(?:CUDAFunctor_|_cuda_|__)(?=[A-Za-z])", ""),
        (r"^kernel_cutlass_(?:kernel_?)?(\w+?)_(?:object_at|tensor)\w*", r"\1"),
    )
]


class _Parsed(NamedTuple):
    title: str
    # The function or functor as it is spelled, before the rules for libraries.
    spelled: str
    # The function, where the title is a functor in its template.
    launcher: str = ""


def short_names(
    names: Iterable[str], width: int | None = None, *, among: Iterable[str] = ()
) -> dict[str, str]:
    """A printable short name for each distinct name, of at most `width` characters.

    No two are equal. A short name depends on the others, so pass all that are shown together,
    and in `among` any more that they must not be taken for.
    """
    names = dict.fromkeys(names)
    texts = {name: _roughly_demangled(printable(name)) for name in names | dict.fromkeys(among)}
    parsed = {name: _parse(text) for name, text in texts.items()}
    wanted = {parsed[name].title for name in names}
    titles = {name: form.title for name, form in parsed.items() if form.title in wanted}
    details = _differences(titles, lambda name: _template_words(texts[name], parsed[name]))
    short = {name: _joined(titles[name], details[name]) for name in names}
    if width is not None:
        cut = {name: _fitted(titles[name], details[name], width) for name in names}
        # Where cutting made names equal, keep the words that differ instead of the ending.
        starts = {name: cut[name][: width // 3] for group in _shared(cut) for name in group}
        lost = _differences(starts, lambda name: _WORD_PART.findall(short[name]))
        short = cut | {
            name: _cut(titles[name], width, "_".join(words))
            for name, words in lost.items()
            if len(short[name]) > width
        }
    return _numbered(short, width)


def demangled(names: Iterable[str]) -> dict[str, str]:
    """C++ names as written in the source, where c++filt is installed."""
    import shutil
    import subprocess

    mangled = sorted({name for name in names if re.fullmatch(r"_Z\w+", name, re.ASCII)})
    program = shutil.which("c++filt")
    if not mangled or not program:
        return {}
    reply = subprocess.run([program], input="\n".join(mangled), capture_output=True, text=True)
    lines = reply.stdout.splitlines()
    return dict(zip(mangled, lines, strict=True)) if len(lines) == len(mangled) else {}


def _roughly_demangled(name: str) -> str:
    """A rough C++ form of a mangled name. Profilers leave very long names mangled."""
    if not name.startswith("_Z"):
        return name
    parts, position = [], 2
    while part := _MANGLED_PART.search(name, position):
        position = part.end() + int(part[2] or 0)
        if part[1]:
            parts.append(f"{part[1]},")
        elif part[2]:
            following = name[position : position + 1]
            # A digit starts a nested name, and I starts a template's arguments.
            joint = "::" if following.isdigit() else {"I": "<"}.get(following, ",")
            parts.append(name[part.end() : position] + joint)
    return re.sub(r"^([\w:]+),", r"\1(*", "".join(parts)) or name


def _parse(text: str) -> _Parsed:
    signature = _PREAMBLE.sub("", _UNNAMED_NAMESPACE.sub("", text))
    function = _FUNCTION.match(signature)
    if not function or (signature == text and not _CPP_PARAMETERS.search(text, function.end())):
        return _Parsed(_title(signature or text), signature)
    name, rest = function[1], signature[function.end() :]
    if layout := _DEEP_GEMM_TYPE.search(rest):
        return _Parsed(f"{_DEEP_GEMM_LAYOUTS[layout[1]]}_{re.sub(r'^sm[0-9]+_', '', name)}", name)
    if _LAUNCHER.fullmatch(name) and rest.startswith("<"):
        for word in _WORD.findall(_NAMELESS.sub(" ", _POINTER.sub(" ", _CAST.sub("", rest)))):
            if _GENERIC_CLASS.fullmatch(word) and (title := _by_namespaces(word, rest)):
                return _Parsed(title, word, name)
            if word not in _DATA_TYPES and not _PLUMBING.fullmatch(word):
                return _Parsed(_title(_FUNCTOR_ENDING.sub("", word) or word), word, name)
        # A function that is called only "kernel" is known by its namespace, as gemvx::kernel is.
        name = "::".join(function[0].split("::")[-2:])
    template = re.match(r"<[^<>:]*>", _CAST.sub("", rest[: 4 * _SHOWN_WHOLE]))
    if template and len(name + template[0]) <= _SHOWN_WHOLE:
        return _Parsed(name + template[0], name)
    return _Parsed(_title(name), name)


def _by_namespaces(word: str, template: str) -> str:
    """Name a generic class by the last two namespaces around it that say something."""
    before = template.partition(f"::{word}")[0] if f"::{word}" in template else ""
    namespaces = re.split(r"[^\w:]", before)[-1].split("::")
    return "_".join([name for name in namespaces if name not in _GENERIC_NAMESPACES][-2:])


def _title(name: str) -> str:
    for pattern, title in _LIBRARY_TITLES:
        name = pattern.sub(title, name)
    return name


def _template_words(text: str, parsed: _Parsed) -> list[str]:
    """What could tell this kernel from another of the same title, the most telling first."""
    words = _WORD.findall(_CAST.sub("", text))
    data_type = next((_DATA_TYPES[word] for word in words if word in _DATA_TYPES), "")
    tile = _TILE.search(text)
    namespaces = re.findall(r"\w+", re.split(r"[<(]", text, maxsplit=1)[0])
    return [
        data_type,
        "x".join(tile.groups()) if tile else "",
        _LAUNCHER_WORDS.get(parsed.launcher, parsed.launcher.strip("_").partition("_")[0]),
        *parsed.spelled.split("_"),
        *words,
        *namespaces,
    ]


def _differences(
    labels: Mapping[str, str], words_of: Callable[[str], Sequence[str]]
) -> dict[str, list[str]]:
    """For the names that share a label, the few words that tell them apart.

    Each group is split at the first word on which it disagrees, and so on for each part.
    """
    details: dict[str, list[str]] = {name: [] for name in labels}
    for alike in _shared(labels):
        words = {name: words_of(name) for name in alike}
        pending = [(alike, 0, 0)]
        while pending:
            group, start, depth = pending.pop()
            place, word_of = _first_difference(group, words, start)
            for name, word in word_of.items():
                if word := _DATA_TYPES.get(word, word):
                    details[name].append(re.sub(r"(?:CUDA)?Functor", "", word) or word)
            if depth + 1 < _MOST_DETAILS:
                pending += [(part, place + 1, depth + 1) for part in _shared(word_of)]
    return details


def _first_difference(
    group: Sequence[str], words: Mapping[str, Sequence[str]], start: int
) -> tuple[int, dict[str, str]]:
    """The first place from `start` where a group's words differ, and each name's word there."""
    for place in range(start, max(len(words[name]) for name in group)):
        word_of = {name: words[name][place] if place < len(words[name]) else "" for name in group}
        if len(set(word_of.values())) > 1:
            return place, word_of
    return start, {}


def _shared(labels: Mapping[str, str]) -> list[list[str]]:
    """The groups of two or more names that have the same label."""
    groups = defaultdict(list)
    for name, label in labels.items():
        groups[label].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _joined(title: str, details: Sequence[str]) -> str:
    details = [word for word in details if word not in ("kernel", *title.split("_"))]
    if not details:
        return title
    return f"{title} ({','.join(details)})" if "<" in title else f"{title}<{','.join(details)}>"


def _fitted(title: str, details: Sequence[str], width: int) -> str:
    """Drop "kernel", "Functor" and a namespace, then abbreviate details, then cut the title."""
    if len(_joined(title, details)) > width:
        title = _NAMESPACE.sub("", _FILLER.sub("", title))
    details = list(details)
    for place, word in reversed(list(enumerate(details))):
        if len(_joined(title, details)) > width and word.isalpha() and len(word) > 5:
            details[place] = word[:3]
    ending = _joined(title, details)[len(title) :]
    return _cut(_cut(title, max(width - len(ending), 6, width // 5)) + ending, width)


def _cut(text: str, width: int, ending: str | None = None) -> str:
    """The start of a text and an `ending`: by default a short last word, such as a number."""
    if ending is None:
        if len(text) <= width:
            return text
        last = re.search(r"(?<=[_ ,])[^_ ,]{1,4}$", text[-5:])
        ending = last[0] if last and width >= 16 else ""
    ending = ending[max(0, len(ending) - width * 3 // 5 + 2) :]
    return (text[: max(1, width - len(ending) - 2)].rstrip("_ ,.") + ".." + ending)[:width]


def _numbered(short: dict[str, str], width: int | None) -> dict[str, str]:
    """The last resort for names that are still equal."""
    taken = set(short.values())
    # One count serves all the labels that start alike, which numbering may cut to that start.
    counts: dict[str, int] = defaultdict(int)
    for group in _shared(short):
        for name in group:
            label = short[name]
            key = label if width is None else label[: max(0, width - 8)]
            while short[name] in taken:
                counts[key] += 1
                mark = f"#{counts[key]}"
                short[name] = label[: None if width is None else max(0, width - len(mark))] + mark
            taken.add(short[name])
    return short
