"""The sections of an ELF or PE file, read through a bounded window."""

from collections.abc import Iterator
from struct import Struct
from typing import IO, Any, NamedTuple

_FIRST_CHUNK = 512
_LARGEST_CHUNK = 1 << 20

ELF_MAGIC = b"\x7fELF"
PE_MAGIC = b"MZ"
ARCHIVE_MAGIC = b"!<arch>\n"
_MAX_SECTIONS = 1_000_000

_LONGEST_NAME = 32
_LARGEST_SECTION_HEADER = 64
_SHT_PROGBITS, _SHT_NOBITS = 1, 8
_SHF_ALLOC, _SHF_EXECINSTR = 2, 4
_SHN_XINDEX = 0xFFFF
# For each ELF class and byte order, these read the header from e_type on, and a section header
# up to sh_link.
_ELF_LAYOUTS = {
    bytes([elf_class, data]): (Struct(order + header), Struct(order + section))
    for elf_class, header, section in (
        (1, "H2xI4xIII2xHHHHH", "IIIIIII"),
        (2, "H2xI8xQQI2xHHHHH", "IIQQQQI"),
    )
    for data, order in ((1, "<"), (2, ">"))
}
_PE_START = Struct("<60xI")
_PE_HEADER = Struct("<4s2xH12xH2x")
_PE_IMAGE_BASE = Struct("<24xQ")
_PE_SECTION = Struct("<8sIIII12xI")
_PE_EXECUTABLE = 0x20000000
_MEMBER = Struct("16s32x10s2s")


class DamagedError(Exception):
    """The bytes contradict their format. The caller adds the file's name."""


class Window(NamedTuple):
    file: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> "Window":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedError(f"{what} is cut short")
        return Window(self.file, self.start + offset, size)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes, stopping at the window's end."""
        if offset >= self.size:
            return b""
        self.file.seek(self.start + offset)
        return self.file.read(min(size, self.size - offset))

    def unpack(self, layout: Struct, offset: int, what: str) -> tuple[Any, ...]:
        data = self.read(offset, layout.size)
        if len(data) < layout.size:
            raise DamagedError(f"{what} is cut short")
        return layout.unpack(data)

    def find(self, needle: bytes, offset: int = 0) -> int | None:
        for at, chunk in self._chunks(offset, overlap=len(needle) - 1):
            if (position := chunk.find(needle)) >= 0:
                return at + position
        return None

    def skip_zeros(self, offset: int) -> int | None:
        for at, chunk in self._chunks(offset, overlap=0):
            if rest := chunk.lstrip(b"\0"):
                return at + len(chunk) - len(rest)
        return None

    def _chunks(self, offset: int, overlap: int) -> Iterator[tuple[int, bytes]]:
        # What is sought is mostly right here, so start small.
        size = _FIRST_CHUNK
        while offset < self.size:
            yield offset, self.read(offset, size + overlap)
            offset += size
            size = min(size * 2, _LARGEST_CHUNK)


class Section(NamedTuple):
    # The name is cut to _LONGEST_NAME bytes.
    name: bytes
    address: int
    size: int
    # This is None where the section takes no room in the file.
    content: Window | None
    # Data is loaded, and is neither instructions nor a table of the linker's.
    is_data: bool


class ElfHeader(NamedTuple):
    type: int
    version: int
    segments_at: int
    sections_at: int
    flags: int
    segment_header_size: int
    segment_count: int
    section_header_size: int
    section_count: int
    names_index: int


def elf_header(file: Window) -> ElfHeader:
    return ElfHeader(*file.unpack(_elf_layouts(file)[0], 16, "the ELF header"))


def _elf_layouts(file: Window) -> tuple[Struct, Struct]:
    if layouts := _ELF_LAYOUTS.get(file.read(4, 2)):
        return layouts
    raise DamagedError("the ELF header is not valid")


def elf_sections(file: Window) -> list[Section]:
    header, layout = elf_header(file), _elf_layouts(file)[1]
    # A cubin ends with its table of segments, so this finds one that is cut short.
    file.part(header.segments_at, header.segment_count * header.segment_header_size, "its end")
    if not header.sections_at:
        return []
    # Past 65,279 sections, the count and the index of the names move into section 0.
    *_, extended_count, extended_names_index = file.unpack(
        layout, header.sections_at, "the section table"
    )
    count, step = header.section_count or extended_count, header.section_header_size
    names_index = extended_names_index if header.names_index == _SHN_XINDEX else header.names_index
    if (
        not names_index < count <= _MAX_SECTIONS
        or not layout.size <= step <= _LARGEST_SECTION_HEADER
    ):
        raise DamagedError("the section table is not valid")
    table = file.part(header.sections_at, count * step, "the section table")
    data = table.read(0, table.size)
    rows = [layout.unpack_from(data, at) for at in range(0, len(data), step)]
    *_, names_at, names_size, _ = rows[names_index]
    names = file.part(names_at, names_size, "the table of section names")
    sections = []
    for name_at, kind, flags, address, offset, size, _ in rows[1:]:
        # A cubin's shared memory has a type of its own, and no bytes in the file either.
        is_stored = kind == _SHT_PROGBITS or (kind != _SHT_NOBITS and offset + size <= file.size)
        name = names.read(name_at, _LONGEST_NAME).partition(b"\0")[0]
        content = file.part(offset, size, "a section") if is_stored else None
        is_data = kind == _SHT_PROGBITS and flags & (_SHF_ALLOC | _SHF_EXECINSTR) == _SHF_ALLOC
        sections.append(Section(name, address, size, content, is_data))
    return sections


def pe_sections(file: Window) -> list[Section]:
    """A Windows program's or DLL's sections; none for another file that starts with MZ."""
    if file.size < _PE_START.size:
        return []
    (start,) = file.unpack(_PE_START, 0, "the DOS header")
    if file.read(start, 4) != b"PE\0\0":
        return []
    _, count, optional_size = file.unpack(_PE_HEADER, start, "the PE header")
    (base,) = file.unpack(_PE_IMAGE_BASE, start + _PE_HEADER.size, "the PE header")
    table = start + _PE_HEADER.size + optional_size
    sections = []
    for index in range(count):
        name, loaded, address, stored, offset, flags = file.unpack(
            _PE_SECTION, table + index * _PE_SECTION.size, "the section table"
        )
        content = file.part(offset, min(loaded, stored), "a section")
        is_data = not flags & _PE_EXECUTABLE
        sections.append(Section(name.rstrip(b"\0"), base + address, loaded, content, is_data))
    return sections


def archive_members(file: Window) -> Iterator[Window]:
    offset = len(ARCHIVE_MAGIC)
    while offset < file.size:
        name, size, end = file.unpack(_MEMBER, offset, "a member's header")
        if end != b"`\n" or not size.strip().isdigit():
            raise DamagedError("a member's header is not valid")
        member = file.part(offset + _MEMBER.size, int(size), "a member")
        if name.strip() not in (b"/", b"//", b"/SYM64/"):
            yield member
        offset += _MEMBER.size + member.size + member.size % 2
