"""The words of a GPU's name, and the wrappers that schedulers and tools put around it."""

import re
from functools import lru_cache

# These words tell no two products apart.
_NOISE = frozenset(
    {"nvidia", "corporation", "gpu", "generation", "edition", "with", "design", "tensor", "core"}
    | {"r", "tm", "nvgpu", "shared", "lhr", "lovelace", "card", "vws", "modified"}
)
_SYNONYMS = {
    "mobile": "laptop",
    "notebook": "laptop",
    "hgx": "sxm",
    "ws": "workstation",
    "wk": "workstation",
    "bse": "server",
}
BRANDS = frozenset({"geforce", "quadro", "tesla", "grid"})
_MEMORY = r"\d+gb|(hbm|gddr|ddr|lpddr)\w*"

# These describe a product without naming another: "H100" covers "H100 PCIe", but "4090"
# does not cover "4090 Laptop" or "4090 D".
_DESCRIPTIVE = re.compile(
    rf"geforce|quadro|tesla|grid|jetson|rtx|gtx|gt|pro|{_MEMORY}|sxm\d?|pcie|nvl(72)?"
    r"|nvlink|grace|superchip|dgx"
    r"|desktop|workstation|server|kepler|maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell"
)

# These bring a name to one spelling, and are applied in order.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[\W_]+", " "),
        # Slurm may cut a name off after "Max".
        (r"\bmax( q\b|$)", "maxq"),
        # "PCI-E", "SXM 5" and "80 GiB" are one word each.
        (r"\bpci e(xpress)?\b", "pcie"),
        (r"\b(sxm|hbm|gddr) (\d[ex]?)\b(?! ?gi?b)", r"\1\2"),
        (r"(?:(?<=pcie)|(?<=nvl)|\b)(\d{1,3}) ?(gb|gib|g)\b", r" \1gb"),
        # People glue these words to the model number, before it and after it.
        (r"\b(nvidia|geforce|tesla|quadro|jetson)(?=\w)", r"\1 "),
        (r"\b(rtx|gtx|titan|cmp)(?=\w)", r"\1 "),
        (r"\b(pro|gt)(?=\d)", r"\1 "),
        (r"(?<=\w)(super|laptop|mobile|maxq|pcie|sxm\d?)\b", r" \1"),
        (r"(?<=\d)(ti|ada|nvl|sff|ws|wk|bse)\b", r" \1"),
        # Marketplaces write S for Super or Server, and Q for Quadro.
        (r"\b([1-5][06][5-9]0) ?(ti)? ?s ?(ti)?\b", r"\1 \2\3 super"),
        (r"(pro \d{4}(?: blackwell)?) ?se?\b", r"\1 server"),
        (r"^q ?rtx", "quadro rtx "),
        # "RTX 4090M" is the laptop part, "4090D" is the 4090 D, and "A 100" is the A100.
        (r"(?<=rtx \d{4})m\b", " laptop"),
        (r"(?<=\d{4})d(v2)?\b", r" d \1"),
        (r"^((?:nvidia |tesla |rtx )*(?:[abhklmptv]|gh|gb)|(?:.* )?mx) (\d{1,4}s?)\b", r"\1\2"),
    )
)

_WRAPPERS = re.compile(
    r"""^\s*gpu\ \d+:\s*            # nvidia-smi -L
    | \s*\(uuid:[^)]*\)\s*$
    | \s*\(\d+\)\s*$                # nvprof
    | ^[\w./-]*(product|accelerator|gpu-name|gpu\.model|class|instance-type)\s*[=:]\s*  # Kubernetes
    | ^nvidia\.com/                 # A Kubernetes resource
    | [-_]shared$                   # Kubernetes time slicing
    | ^(--gres=|gres[=/:])?gpu:     # Slurm
    | \s*\((nvk\ \w+|rev\ \w)\)     # Vulkan
    | ^(microsoft\ direct3d12|virtio-gpu\ venus)\ (?=\()
    | /pcie/sse2.*$                 # OpenGL
    """,
    re.IGNORECASE | re.VERBOSE,
)
# H100:8, SkyPilot's H100:0.5, and Slurm's a100:4(S:0-1).
_COUNT_AFTER_COLON = re.compile(r"[:=](\d{1,3}|0?\.\d+)(?:\([^)]*\))?$")
# 8x H100 and H100 x8. After "PCIe", x8 and x16 count lanes.
_TIMES = (
    r"(?i)^(?:gpu[ _-])?([1-9]\d{0,4}) ?[x\u00d7*][ _-]?(?=\w)",
    r"(?i)(?:(?<=[\d _-])|(?<=gb)|(?<=\ds))(?<!pcie[ _-])[x\u00d7*] ?([1-9]\d{0,4})$",
)


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    text = name.casefold()
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return frozenset(_SYNONYMS.get(word, word) for word in text.split()) - _NOISE


def identifying(words: frozenset[str]) -> frozenset[str]:
    """The words that a query must hold to mean this name."""
    return frozenset(word for word in words if not _DESCRIPTIVE.fullmatch(word))


def without_memory(words: frozenset[str]) -> frozenset[str]:
    return frozenset(word for word in words if not re.fullmatch(_MEMORY, word))


def search_word(words: frozenset[str]) -> str:
    """The name's most telling word. A row whose text lacks it need not be looked at."""
    return max(identifying(words) - {"laptop", "maxq"}, key=_distinctiveness, default="")


def _distinctiveness(word: str) -> tuple[bool, int, str]:
    return not word.isalpha(), len(word), word


def unwrap(text: str) -> tuple[str, int | None]:
    """The name alone, and the whole number of GPUs that follows a colon."""
    name = _WRAPPERS.sub("", re.sub("[\"']", "", text))
    if match := _COUNT_AFTER_COLON.search(name):
        return name[: match.start()], int(float(match[1])) or None
    return name, None


def split_multiple(name: str) -> tuple[str, int] | None:
    """The name and the count of "8x H100" or "H100 x8". Try the whole first: Tegra X1 is a name."""
    for pattern in _TIMES:
        if match := re.search(pattern, name):
            return name[: match.start()] + name[match.end() :], int(match[1])
    return None
