"""The entries of a fat binary, and the cubins and PTX in them.

The ELF flags are those of LLVM's BinaryFormat/ELF.h. The rest was read off the output of ptxas
11.8 to 13.5, with cuobjdump as the reference.

NVIDIA does not document the layout. It was read off the output of nvcc 11 to 13, with cuobjdump as
the reference. Headers give every target, so only a few small images are ever decompressed.
"""

import io
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

import cramjam

from gpufacts._compat.binaries.sections import (
    ELF_MAGIC,
    DamagedError,
    Window,
    elf_header,
    elf_sections,
)
from gpufacts._compat.code import CodeImage, CodeModule, ImageKind
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import InputError
from gpufacts._core.files import text_encoding
from gpufacts._core.target import Target
from gpufacts._core.version import Version

_EM_CUDA = b"\xbe\0"
_ET_REL = 1
_ABI_VERSION_AT = 8
_NEW_ABI = 8
_OLD_SUFFIX_A, _NEW_SUFFIX_A = 0x800, 0x8
# An attribute in .nv.compat has a format, a number, and a value or the length of one that follows.
_ATTRIBUTE = Struct("<BBH")
_SIZED_FORMAT = 4
_ACCELERATOR_TARGET = 9
_LONGEST_NOTE = 4096
_RELEASE = re.compile(rb"release (\d{1,2}\.\d{1,2})")
_CODE_AND_DATA = (b".text.", b".nv.global", b".nv.constant3")

_PTX_READ_BYTES = 1 << 16
_PTX_COMMENT = re.compile(r"(?://|\.file\s)[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_PTX_START = re.compile(r"\s*\.version\s+(\d{1,2}\.\d{1,2})\s+\.target\s[\w, \t]{0,80}?(sm_\w+)")
# PTX is cut short if a body, a register or a kernel's header follows its last closing brace.
_PTX_UNFINISHED = re.compile(r"[{%]|\.entry\b[^;]*\Z")
_PTX_CONTENT = re.compile(rb"\.(?:entry|func|global|const)\b")

# A fatbin starts with its magic number, format version 1, and a header size of 16 bytes.
FATBIN_START = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_MAX_IMAGES = 1_000_000

_HEADER = Struct("<8sQ")
_ENTRY = Struct("<H2xIQI4xHHI8xQQQ")
_KINDS: dict[int, ImageKind] = {1: "ptx", 2: "machine_code", 8: "lto_ir", 0x80: "tile_ir"}
# nvcc --concat compresses several images as one entry. Its header goes on with their count, and
# then with their own headers, in which the field of the header's size is the image's offset.
_CONCATENATED = 0x100
_CONCATENATED_COUNT = Struct("<II")
# An entry's header may point to a name, and to the offset and size of the compiler's options.
_TEXT_FIELDS = Struct("<20xI8xII")
_OPTIONS = Struct("<II")
_LARGEST_TARGET = 999
_LARGEST_HEADERS = 1 << 20
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x100000, 0x200000
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# An image with nothing in it takes about 2 KB, or 4 KB with debugging information.
_LARGEST_EMPTY = 6144
_LARGEST_SAMPLE = 24 << 20
# This nearly always takes in an image's header and the first bytes after it.
_PEEK_BYTES = 256


def _target_numbered(number: int, suffix: str) -> Target:
    return Target(ComputeCapability(*divmod(number, 10)), suffix)


def is_cubin(head: bytes) -> bool:
    return head.startswith(ELF_MAGIC) and head[18:20] == _EM_CUDA


class Cubin:
    """The target, toolkit and content of one cubin."""

    def __init__(self, file: Window) -> None:
        if not is_cubin(file.read(0, 20)):
            raise DamagedError("an image that is marked as a cubin is not one")
        self._header = elf_header(file)
        self._sections = elf_sections(file)
        self._new_abi = file.read(_ABI_VERSION_AT, 1)[0] >= _NEW_ABI

    @property
    def relocatable(self) -> bool:
        return self._header.type == _ET_REL

    @property
    def target(self) -> Target:
        """The suffix f leaves no mark on a cubin, and makes no difference to where it runs."""
        flags = self._header.flags
        if not self._new_abi:
            return _target_numbered(flags & 0xFF, "a" if flags & _OLD_SUFFIX_A else "")
        # CUDA 12 sets a flag; CUDA 13, an attribute.
        specific = flags & _NEW_SUFFIX_A or self._attribute(_ACCELERATOR_TARGET)
        return _target_numbered(flags >> 8 & 0xFF, "a" if specific else "")

    @property
    def cuda(self) -> Version | None:
        """The toolkit that built it."""
        if not self._new_abi:
            major, minor = divmod(self._header.version, 10)
            return Version(major, minor) if 0 < major < 13 else None
        release = _RELEASE.search(self._bytes_of(b".note.nv.tkinfo"))
        return release and Version.parse(release[1].decode())

    def module(self, images: tuple[CodeImage, ...] = ()) -> CodeModule:
        """The module that it is one of `images` of; by default, the only one."""
        held = (s.size and s.name.startswith(_CODE_AND_DATA) for s in self._sections)
        return CodeModule(
            images=images or (CodeImage(kind="machine_code", target=self.target),),
            empty=bool(self._sections) and not any(held),
        )

    def _bytes_of(self, name: bytes) -> bytes:
        contents = (s.content for s in self._sections if s.name == name and s.content)
        return next((content.read(0, _LONGEST_NOTE) for content in contents), b"")

    def _attribute(self, wanted: int) -> int:
        data, offset = self._bytes_of(b".nv.compat"), 0
        while offset + _ATTRIBUTE.size <= len(data):
            form, number, value = _ATTRIBUTE.unpack_from(data, offset)
            if number == wanted:
                return int(value)
            offset += _ATTRIBUTE.size + (value if form == _SIZED_FORMAT else 0)
        return 0


def ptx_module(file: Window) -> CodeModule | None:
    """The module of a PTX file; None for any other."""
    encoding = text_encoding(file.read(0, 4))

    def text_at(offset: int) -> str:
        text = file.read(offset, _PTX_READ_BYTES).decode(encoding, errors="replace")
        return _PTX_COMMENT.sub(" ", text)

    start = _PTX_START.match(text_at(0))
    target = start and Target.parse(start[2])
    if not start or not target:
        return None
    if _PTX_UNFINISHED.search(text_at(max(file.size - _PTX_READ_BYTES, 0)).rpartition("}")[2]):
        raise DamagedError("its last function is cut short")
    return CodeModule(
        images=(CodeImage(kind="ptx", target=target, ir_version=Version.parse(start[1])),)
    )


def _ptx_is_empty(text: bytes) -> bool:
    return not _PTX_CONTENT.search(text)


class _Entry(NamedTuple):
    image: CodeImage
    flags: int
    # These give the stored bytes in the section, and their size once decompressed.
    offset: int
    stored_size: int
    size: int
    # Its owner scrambled it, so that only the header can be read.
    scrambled: bool
    # These give the image within the decompressed bytes, which concatenated images share.
    image_offset: int
    image_size: int


class FatbinReader:
    """Reads the fatbins of one file, and keeps the smallest cubin to learn the toolkit from."""

    def __init__(self) -> None:
        self._sample: tuple[Window, _Entry] | None = None
        self._images = 0

    def every(self, section: Window) -> Iterator[tuple[int, CodeModule]]:
        """The offsets and modules of a section that holds fatbins and padding only."""
        offset = section.skip_zeros(0)
        if offset is None and section.size:
            raise DamagedError("its section of GPU code is all zeros")
        while offset is not None:
            module, end = self._module_at(section, offset)
            yield offset, module
            offset = section.skip_zeros(end)

    def search(self, data: Window) -> Iterator[CodeModule]:
        """The fatbins among other data, where a program keeps those it loads itself."""
        offset = data.find(FATBIN_START)
        while offset is not None:
            try:
                module, end = self._module_at(data, offset)
            except DamagedError:
                # Code that handles fatbins has the same eight bytes among its constants.
                self._count(1)
                end = offset + 1
            else:
                yield module
            offset = data.find(FATBIN_START, end)

    def cuda(self) -> Version | None:
        if not self._sample:
            return None
        data, entry = self._sample
        return _cubin(_image_bytes(_stored(data, entry), entry)).cuda

    def _module_at(self, data: Window, offset: int) -> tuple[CodeModule, int]:
        magic, size = data.unpack(_HEADER, offset, "a fatbin")
        if magic != FATBIN_START:
            raise DamagedError(f"the fatbin at byte {data.start + offset} has no valid header")
        start = offset + _HEADER.size
        data.part(start, size, "a fatbin")
        entries = list(islice(_entries(data, start, start + size), _MAX_IMAGES))
        self._count(1 + len(entries))
        module = _module(data, entries)
        if not module.empty:
            self._keep_smallest_cubin(data, entries)
        return module, start + size

    def _keep_smallest_cubin(self, data: Window, entries: list[_Entry]) -> None:
        smallest = self._sample[1].size if self._sample else _LARGEST_SAMPLE
        for entry in entries:
            if entry.size < smallest and entry.image.kind == "machine_code" and not entry.scrambled:
                self._sample, smallest = (data, entry), entry.size

    def _count(self, images: int) -> None:
        self._images += images
        if self._images > _MAX_IMAGES:
            raise InputError(f"it is over the limit of {_MAX_IMAGES:,} images in one file")


def _entries(data: Window, offset: int, end: int) -> Iterator[_Entry]:
    while offset < end:
        peek = data.read(offset, _PEEK_BYTES).ljust(_ENTRY.size, b"\0")
        kind, header_size, room, stored, minor, major, number, flags, key, size = (
            _ENTRY.unpack_from(peek)
        )
        start = offset + header_size
        if (
            header_size < _ENTRY.size
            or start + room > end
            or stored > room
            or number > _LARGEST_TARGET
        ):
            raise DamagedError(f"the image at byte {data.start + offset} has no valid header")
        image = _image(kind, number, flags, major, minor, concatenated=False)
        if not flags & (_LZ4 | _ZSTD):
            stored = size = room
        if image.kind == "machine_code" and not (key or flags & _LZ4):
            magic = _ZSTD_MAGIC if flags & _ZSTD else ELF_MAGIC
            if not peek.startswith(magic, header_size) and data.read(start, len(magic)) != magic:
                raise DamagedError(f"the {image} image at byte {data.start + start} is overwritten")
        entry = _Entry(
            image, flags, start, stored, size, scrambled=bool(key), image_offset=0, image_size=size
        )
        if kind == _CONCATENATED:
            headers = data.read(
                offset + _ENTRY.size, min(header_size - _ENTRY.size, _LARGEST_HEADERS)
            )
            yield from _concatenated(entry, headers) or [entry]
        else:
            yield entry
        offset = start + room


def _concatenated(outer: _Entry, headers: bytes) -> list[_Entry]:
    """The images of a concatenated entry. Empty if it has a layout that is not known here."""
    entries, at = [], _CONCATENATED_COUNT.size
    try:
        count, end = _CONCATENATED_COUNT.unpack_from(headers)
        while at < end:
            kind, offset, size, _, minor, major, number, flags, *_ = _ENTRY.unpack_from(headers, at)
            if offset + size > outer.size or number > _LARGEST_TARGET:
                return []
            image = _image(kind, number, flags | outer.flags, major, minor, concatenated=True)
            entries.append(outer._replace(image=image, image_offset=offset, image_size=size))
            at += _header_size(headers, at)
    except struct.error:
        return []
    return entries if (len(entries), at) == (count, end) else []


def _header_size(headers: bytes, at: int) -> int:
    """A header ends after its last text and a NUL, padded to eight bytes."""
    options_at, name_at, name_size = _TEXT_FIELDS.unpack_from(headers, at)
    options_end = sum(_OPTIONS.unpack_from(headers, at + options_at)) if options_at else 0
    return max(_ENTRY.size, max(options_end, name_at + name_size) // 8 * 8 + 8)


@lru_cache(maxsize=1024)
def _image(
    code: int, number: int, flags: int, major: int, minor: int, *, concatenated: bool
) -> CodeImage:
    suffix = "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""
    kind = _KINDS.get(code, "other")
    # Tile IR keeps both parts of its version in the field of the major one.
    versions = {"ptx": Version(major, minor), "tile_ir": Version(*divmod(major, 256))}
    return CodeImage(
        kind=kind,
        target=_target_numbered(number, suffix),
        ir_version=versions.get(kind),
        zstd=bool(flags & _ZSTD),
        concatenated=concatenated,
    )


def _module(data: Window, entries: list[_Entry]) -> CodeModule:
    """The module of a fatbin. A small one is decompressed, to see whether it has any kernel."""
    images = tuple([entry.image for entry in entries])
    cubins = [entry for entry in entries if entry.image.kind == "machine_code"]
    ptx = [entry for entry in entries if entry.image.kind == "ptx"]
    if not entries or len(cubins) + len(ptx) < len(entries):
        return CodeModule(images)
    largest = max(cubins or ptx, key=attrgetter("image_size"))
    most_bytes = _LARGEST_EMPTY * (len(entries) if largest.image.concatenated else 1)
    is_too_costly = max(largest.size, largest.stored_size) > min(most_bytes, _LARGEST_SAMPLE)
    if largest.image_size > _LARGEST_EMPTY or is_too_costly or largest.scrambled:
        return CodeModule(images)
    return _inspect_module(images, _stored(data, largest), largest._replace(offset=0))


# A library's empty modules are mostly the same bytes.
@lru_cache(maxsize=16)
def _inspect_module(images: tuple[CodeImage, ...], stored: bytes, entry: _Entry) -> CodeModule:
    content = _image_bytes(stored, entry)
    if entry.image.kind == "machine_code":
        return _cubin(content).module(images)
    return CodeModule(images, empty=_ptx_is_empty(content))


def _cubin(content: bytes) -> Cubin:
    return Cubin(Window(io.BytesIO(content), 0, len(content)))


def _stored(data: Window, entry: _Entry) -> bytes:
    return data.read(entry.offset, min(entry.stored_size, _LARGEST_SAMPLE))


def _image_bytes(stored: bytes, entry: _Entry) -> bytes:
    content = _decompress(stored, entry.flags, entry.size)
    return bytes(memoryview(content)[entry.image_offset :][: entry.image_size])


def _decompress(stored: bytes, flags: int, size: int) -> bytes | bytearray:
    if not flags & (_LZ4 | _ZSTD):
        return stored
    # A buffer of the declared size bounds what a false header can cost.
    content = bytearray(size)
    try:
        if flags & _ZSTD:
            cramjam.zstd.decompress_into(stored, content)
        else:
            cramjam.lz4.decompress_block_into(stored, content, output_len=size)
    except cramjam.DecompressionError as error:
        raise DamagedError("an image does not decompress") from error
    return content
