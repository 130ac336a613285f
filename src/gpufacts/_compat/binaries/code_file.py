"""The GPU code in one file, and the libraries that the file links to."""

from collections.abc import Iterable, Iterator, Sequence
from struct import Struct
from typing import NamedTuple

from gpufacts._compat.binaries.fatbin import FATBIN_START, Cubin, FatbinReader, is_cubin, ptx_module
from gpufacts._compat.binaries.sections import (
    ARCHIVE_MAGIC,
    ELF_MAGIC,
    PE_MAGIC,
    DamagedError,
    Section,
    Window,
    archive_members,
    elf_header,
    elf_sections,
    pe_sections,
)
from gpufacts._compat.code import CodeFile, CodeFileKind, CodeModule, Platform
from gpufacts._compat.libraries import cuda_major_of, is_host_only
from gpufacts._core.version import Version

_ELF_PROCESSORS = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_PE_PROCESSORS = {0x8664: "x86_64", 0xAA64: "aarch64"}
_ELF_64_LITTLE_ENDIAN = ELF_MAGIC + b"\x02\x01"
_DYNAMIC_ENTRY = Struct("<QQ")
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
# From a PE32+ file's signature on: the machine, the image's base and its table of imports.
_PE_HEADERS = Struct("<4xH42xQ88xI")
_PE_IMPORT = Struct("<12xI4x")
_MOST_ENTRIES = 1000
_LONGEST_TEXT = 4096

BINARY_MAGICS = (ELF_MAGIC, PE_MAGIC, ARCHIVE_MAGIC, FATBIN_START[:4])

# These are the names in NVIDIA's fatbinary_section.h, whole and as PE cuts them to eight bytes.
_FATBINS = (b".nv_fatbin", b".nv_fatb")
_UNLINKED_FATBINS = (b"__nv_relfatbin", b"__nv_rel")
_WRAPPERS = (b".nvFatBinSegment", b".nvFatBi")
# A wrapper of version 2 starts like this, and its next field points to the result of a link.
_LINKED_WRAPPER = b"\xb1\x43\x62\x46\x02\0\0\0"
_MAX_LINKED_MODULES = 100
_POINTER = Struct("<Q")
_RELOCATION_ADDEND = Struct("<16xQ")
_ELF_64_START = ELF_MAGIC + b"\x02\x01\x01"
_MAX_BARE_CUBINS = 100_000


class Linking(NamedTuple):
    platform: Platform | None = None
    links: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()


def _elf_linking(file: Window, sections: Sequence[Section]) -> Linking:
    head = file.read(0, 20)
    platform = Platform("linux", _ELF_PROCESSORS.get(int.from_bytes(head[18:], "little")))
    contents = {section.name: section.content for section in sections}
    dynamic, strings = contents.get(b".dynamic"), contents.get(b".dynstr")
    if not (dynamic and strings and head.startswith(_ELF_64_LITTLE_ENDIAN)):
        return Linking(platform)
    entries = list(_entries(dynamic, 0, _DYNAMIC_ENTRY))
    paths = (_text(strings, at) for tag, at in entries if tag in (_DT_RPATH, _DT_RUNPATH))
    return Linking(
        platform,
        tuple(_text(strings, at) for tag, at in entries if tag == _DT_NEEDED),
        tuple(folder for path in paths for folder in path.split(":") if folder.startswith("/")),
    )


def _pe_linking(file: Window, sections: Sequence[Section]) -> Linking:
    start = int.from_bytes(file.read(60, 4), "little")
    machine, base, imports_at = file.unpack(_PE_HEADERS, start, "the PE header")
    platform = Platform("windows", _PE_PROCESSORS.get(machine))

    def locate(address: int) -> tuple[Window, int] | None:
        """The section that holds an address, and the offset in it."""
        for section in sections:
            offset = base + address - section.address
            if section.content and 0 <= offset < section.content.size:
                return section.content, offset
        return None

    table = locate(imports_at)
    if not (table and platform.processor):
        return Linking(platform)
    places = (locate(name_at) for (name_at,) in _entries(*table, _PE_IMPORT))
    return Linking(platform, tuple(_text(*place) for place in places if place))


def _entries(table: Window, offset: int, layout: Struct) -> Iterator[tuple[int, ...]]:
    """The entries of a table that ends in one whose first field is zero."""
    data = table.read(offset, _MOST_ENTRIES * layout.size)
    for entry in layout.iter_unpack(data[: len(data) - len(data) % layout.size]):
        if not entry[0]:
            return
        yield entry


def _text(strings: Window, offset: int) -> str:
    return strings.read(offset, _LONGEST_TEXT).partition(b"\0")[0].decode(errors="replace")


def read_code_file(file: Window, name: str) -> CodeFile:
    """What a file holds, which may be nothing. Raises DamagedError."""
    head = file.read(0, 20)
    if is_cubin(head):
        cubin = Cubin(file)
        kind: CodeFileKind = "relocatable" if cubin.relocatable else "loose"
        return CodeFile(name=name, kind=kind, modules=(cubin.module(),), cuda=cubin.cuda)
    if not head.startswith(BINARY_MAGICS) and (ptx := ptx_module(file)):
        return CodeFile(name=name, kind="loose", modules=(ptx,))
    reader = _HostReader(search_data=not is_host_only(name))
    if head.startswith(FATBIN_START[:4]):
        reader.kind = "loose"
        modules = [module for _, module in reader.fatbins.every(file)]
    else:
        objects = archive_members(file) if head.startswith(ARCHIVE_MAGIC) else [file]
        modules = [module for member in objects for module in reader.modules(member)]
    # A library may keep cubins from an older toolkit, so its name and what it links count too.
    major = cuda_major_of([name, *reader.linking.links])
    versions = (
        reader.fatbins.cuda(),
        reader.bare_cubins_cuda,
        Version(major, 0) if major else None,
    )
    return CodeFile(
        name=name,
        kind=reader.kind,
        modules=tuple(module for module in modules if module.images),
        cuda=max(filter(None, versions), default=None),
        **reader.linking._asdict(),
    )


class _HostReader:
    """Reads a library, a program, or the objects of a static library."""

    def __init__(self, *, search_data: bool) -> None:
        self._search_data = search_data
        self.fatbins = FatbinReader()
        self.kind: CodeFileKind = "host"
        self.bare_cubins_cuda: Version | None = None
        self.linking = Linking()

    def modules(self, file: Window) -> list[CodeModule]:
        sections = self._sections(file)
        registered = self._in_sections(sections, _FATBINS)
        unlinked = tuple(module for _, module in self._in_sections(sections, _UNLINKED_FATBINS))
        if registered:
            linked = set(_linked_addresses(sections)) if unlinked else set()
            parts = tuple(dict.fromkeys(part for part in unlinked if not part.empty))
            modules = [
                module._replace(parts=parts) if address in linked else module
                for address, module in registered
            ]
        else:
            modules = list(unlinked)
            self.kind = "relocatable" if unlinked else self.kind
        data = [
            section.content
            for section in sections
            if self._search_data
            and section.content
            and section.is_data
            and section.name not in _FATBINS + _UNLINKED_FATBINS
        ]
        modules += (module for part in data for module in self.fatbins.search(part))
        return modules or [module for part in data for module in self._bare_cubins(part)]

    def _in_sections(
        self, sections: Iterable[Section], names: Sequence[bytes]
    ) -> list[tuple[int, CodeModule]]:
        return [
            (section.address + offset, module)
            for section in sections
            if section.content and section.name in names
            for offset, module in self.fatbins.every(section.content)
        ]

    def _bare_cubins(self, data: Window) -> Iterator[CodeModule]:
        """The cubins that are kept as arrays, as ahead-of-time compilers do."""
        end = 0
        for _ in range(_MAX_BARE_CUBINS):
            if (offset := data.find(_ELF_64_START, end)) is None:
                break
            rest, end = data.part(offset, data.size - offset, "a cubin"), offset + 1
            try:
                cubin = Cubin(rest)
            except DamagedError:
                # A compressed stream, or another processor's code, starts with the same bytes.
                continue
            end += elf_header(rest).sections_at
            self.bare_cubins_cuda = cubin.cuda
            yield cubin.module()

    def _sections(self, file: Window) -> list[Section]:
        """A file's sections; or, for a file without any, all of it as data."""
        head, sections = file.read(0, 4), []
        if head == ELF_MAGIC:
            sections = elf_sections(file)
            self.linking = _elf_linking(file, sections)
        elif head.startswith(PE_MAGIC) and (sections := pe_sections(file)):
            self.linking = _pe_linking(file, sections)
        return sections or [Section(b"", 0, file.size, file, is_data=True)]


def _linked_addresses(sections: Sequence[Section]) -> Iterator[int]:
    relocations = next((s.content for s in sections if s.name == b".rela.dyn"), None)
    for section in sections:
        if not (section.content and section.name in _WRAPPERS):
            continue
        offset = 0
        for _ in range(_MAX_LINKED_MODULES):
            if (wrapper_at := section.content.find(_LINKED_WRAPPER, offset)) is None:
                break
            offset = wrapper_at + len(_LINKED_WRAPPER)
            (address,) = section.content.unpack(_POINTER, offset, "a fatbin's wrapper")
            if not address and relocations:
                # Some linkers leave the pointer to the loader.
                at = relocations.find(_POINTER.pack((section.address + offset) % 2**64))
                if at is not None:
                    (address,) = relocations.unpack(_RELOCATION_ADDEND, at, "a relocation")
            yield address
