"""Wheels, folders, installed packages, and input that cannot be used."""

import gzip
import io
import sys
import tracemalloc
import zipfile

import pytest
from support.fatbins import dll, fatbin, library, library_pieces
from support.toolchain import empty_ptx

from gpufacts import InputError, compat, device_code
from gpufacts._compat.binaries import containers

LIBRARY = library(fatbin("sm_80", "compute_80"))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return save


def contents(source):
    return {f.name: f.images("machine_code") + f.images("ptx") for f in device_code(source).files}


def test_a_wheels_members_are_known_by_their_content(saved):
    members = {
        "p/__init__.py": "",
        "p/bin/tool": LIBRARY,
        "p/_c.pyd": dll(fatbin("sm_90a")),
        "p/k.ptx": empty_ptx("sm_75", "8.0"),
        "p/cpu.so": library(b"no GPU code", section=".rodata"),
        "p/notes.txt": "MZ is how this text starts",
        "p/inner.whl": zipped({"q.so": LIBRARY}),
    }
    assert contents(saved("p.whl", zipped(members))) == {
        "p/bin/tool": ("sm_80", "compute_80"),
        "p/_c.pyd": ("sm_90a",),
        "p/k.ptx": ("compute_75",),
        "p/inner.whl/q.so": ("sm_80", "compute_80"),
    }


def test_a_members_name_is_only_text(saved, tmp_path, monkeypatch, cli):
    names = ["../outside.so", f"{tmp_path}/absolute.so", "\x1b[2Jred.so"]
    wheel = saved(
        "work/p.whl", zipped({n: library(fatbin(f"sm_{7 + i}0")) for i, n in enumerate(names)})
    )
    monkeypatch.chdir(wheel.parent)
    output = cli("compat", "--list", wheel).stdout
    assert "\\x1b[2Jred.so" in output
    assert sorted(tmp_path.rglob("*")) == [wheel.parent, wheel]


@pytest.mark.parametrize("name", ["made-kernels", "Made_Kernels", "made"])
def test_an_installed_package_is_read_and_not_imported(name, saved, tmp_path, monkeypatch):
    saved("made/__init__.py", b"raise SystemExit('imported')")
    saved("made/_c.so", LIBRARY)
    saved("made_kernels-1.0.dist-info/METADATA", b"Name: made-kernels\nVersion: 1.0\n")
    saved(
        "made_kernels-1.0.dist-info/RECORD", b"made/__init__.py,,\nmade/_c.so,,\nmade/gone.so,,\n"
    )
    monkeypatch.setattr(sys, "path", [str(tmp_path), *(p for p in sys.path if "site-" not in p)])
    assert contents(name) == {"made/_c.so": ("sm_80", "compute_80")}
    assert device_code(name).unread == ("made/gone.so is missing.",)
    assert compat(name, "A100").runs is None
    assert "made" not in sys.modules


def test_a_folder_counts_a_linked_library_once(saved, tmp_path):
    (tmp_path / "libk.so").symlink_to(saved("libk.so.1", LIBRARY))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(contents(tmp_path)) == ["libk.so"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ptx_as_people_save_it(encoding, saved):
    text = "// .target sm_50\n/* .version 1.0 */\n" + empty_ptx("sm_90a, debug", "8.0")
    text += '.file 1 "100% {a.cu"\n// {\n'
    path = saved("k.txt", text.replace("\n", "\r\n").encode(encoding))
    assert contents(path) == {"k.txt": ("compute_90a",)}


def test_a_stray_magic_number_among_data_is_no_damage(saved):
    data = fatbin("sm_80")[:8] + b"\xff" * 24 + fatbin("sm_90")
    assert contents(saved("k.so", library(data, section=".data"))) == {"k.so": ("sm_90",)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cpu.so", library(b"data", section=".rodata"), "holds no CUDA code"),
        ("pure.whl", zipped({"p/__init__.py": ""}), "holds no CUDA code"),
        ("notes.txt", b"hello", "holds no CUDA code"),
        ("empty.so", b"", "is damaged"),
        ("page.whl", b"<html>Not found</html>", "is damaged"),
        ("cut.whl", zipped({"a.so": LIBRARY})[:-30], "is damaged"),
        ("inner.whl", zipped({"p/a.so": LIBRARY[:999]}), "p/a.so is damaged"),
        ("blank.whl", zipped({"a.so": LIBRARY, "b.so": bytes(99)}), "b.so is damaged"),
        ("cut.dll", dll(fatbin("sm_80"))[:-9], "is damaged"),
        ("cut.ptx", empty_ptx("sm_80", "8.0").encode()[:-4], "is damaged"),
        ("junk.so", library(fatbin("sm_80"), b"junk" * 9), "is damaged"),
        ("wiped.so", library(fatbin("sm_80")[:80] + bytes(8192)), "is damaged"),
        ("zeroed.so", library(bytes(999)), "is damaged"),
        ("p.tar.gz", gzip.compress(LIBRARY), "Unpack it"),
        ("p.conda", zipped({"pkg.tar.zst": "x"}), "Unpack it"),
        ("bzip.zip", zipped({"a.so": LIBRARY}, zipfile.ZIP_BZIP2), "Unpack it"),
        ("thin.a", b"!<thin>\n", "thin archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_is_named(name, content, message, saved, cli):
    result = cli("compat", "--gpu", "H100", saved(name, content))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("source", "message"),
    [("no/such.so", "no such file"), ("no-such-thing", "not a file"), ("", "not a file"),
     ("/dev/null", "not a regular file")],
)  # fmt: skip
def test_what_is_no_source(source, message):
    with pytest.raises(InputError, match=message):
        device_code(source)


def test_zips_nest_only_so_deep(saved):
    content = LIBRARY
    for _ in range(containers.MAX_NESTING + 1):
        content = zipped({"inner.zip": content})
    with pytest.raises(InputError, match="nested more than 3 deep"):
        device_code(saved("deep.zip", content))


def test_a_zip_that_would_grow_too_much_is_refused_before_it_is_unpacked(saved, monkeypatch):
    monkeypatch.setattr(containers, "ALWAYS_UNPACKED_BYTES", 10**6)
    monkeypatch.setattr("shutil.copyfileobj", None)
    with pytest.raises(InputError, match="would unpack to over"):
        device_code(saved("big.whl", zipped({"a.so": LIBRARY + bytes(3 * 10**6)})))


@pytest.mark.parametrize("section", [".nv_fatbin", ".rodata"])
def test_memory_does_not_grow_with_the_file(section, tmp_path):
    with open(tmp_path / "big.so", "wb") as file:
        file.writelines(library_pieces([fatbin("sm_90", size=10**6), bytes(10**7)] * 4, section))
    tracemalloc.start()
    try:
        (found,) = device_code(tmp_path / "big.so").files
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(found.modules), peak < 5 * 10**6) == (4, True)
