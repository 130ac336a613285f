"""Made-up fatbins and libraries, for shapes and sizes that would take nvcc too long."""

import struct

from gpufacts._core.target import Target

# Larger than any image that could be empty.
CUBIN_BYTES = 8192
X86_64, AARCH64 = 62, 183


def cubin(number, size=CUBIN_BYTES, toolkit=124):
    """An ELF header in CUDA 12's layout, with no sections."""
    ident = b"\x7fELF\x02\x01\x01\x33\x07".ljust(16, b"\0")
    fields = struct.pack("<HHIQQQI", 2, 190, toolkit, 0, 0, 0, number | 0x500)
    return (ident + fields).ljust(size, b"\0")


def fatbin(*codes, isa=(8, 4), size=CUBIN_BYTES, toolkit=124):
    """One module with images such as sm_80 and compute_90a. `toolkit` is 124 for CUDA 12.4."""
    body = b""
    for code in codes:
        capability, suffix = Target.parse(code.replace("lto_", "compute_"))
        number = capability.major * 10 + capability.minor
        flags = 0x11 | {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
        if code.startswith("sm_"):
            kind, (major, minor), payload = 2, (1, 7), cubin(number, size, toolkit)
        else:
            kind, (major, minor), payload = 8 if "lto" in code else 1, isa, b".entry k".ljust(size)
        fields = (kind, 0x101, 64, len(payload), minor, major, number, flags)
        body += struct.pack("<HHIQ8xHHI8xQ16x", *fields) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def library(*fatbins, section=".nv_fatbin", links=(), machine=X86_64):
    """A shared object with one section of GPU code, which links the libraries named."""
    return b"".join(library_pieces(fatbins, section, links, machine))


def library_pieces(fatbins, section=".nv_fatbin", links=(), machine=X86_64):
    strings = f"\0.dynstr\0.dynamic\0.shstrtab\0{section}\0".encode()
    dynamic = b""
    for link in links:
        dynamic += struct.pack("<QQ", 1, len(strings))
        strings += f"{link}\0".encode()
    size = sum(map(len, fatbins))
    ident = b"\x7fELF\x02\x01\x01".ljust(16, b"\0")
    strings_at = 64 + size + len(dynamic)
    table_at = strings_at + len(strings)
    header = (3, machine, 1, 0, 0, table_at, 0, 64, 0, 0, 64, 5, 1)
    yield ident + struct.pack("<HHIQQQIHHHHHH", *header)
    yield from fatbins
    yield dynamic + strings + bytes(64)
    yield struct.pack("<IIQQQQ24x", 18, 3, 0, 0, strings_at, len(strings))
    yield struct.pack("<IIQQQQ24x", 28, 1, 2, 64, 64, size)
    yield struct.pack("<IIQQQQ24x", 1, 3, 0, 0, strings_at, len(strings))
    yield struct.pack("<IIQQQQ24x", 9, 6, 0, 0, 64 + size, len(dynamic))


def dll(*fatbins):
    """A 64-bit Windows DLL with one section."""
    content = b"".join(fatbins)
    header = b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE\0\0", 0x8664, 1, 240, 0)
    section = struct.pack("<8sIIII12xI", b".nv_fatb", len(content), 4096, len(content), 512, 0x40)
    return (header + bytes(240) + section).ljust(512, b"\0") + content
