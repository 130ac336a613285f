"""The Makefile picks tests by name, and must keep up with them."""

import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAKEFILE = (ROOT / "Makefile").read_text()
TESTS = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in ROOT.glob("tests/**/test_*.py")
}


def test_every_file_of_gpu_tests_is_in_a_part_of_make_record():
    parts = dict(re.findall(r"(?m)^TESTS_(\w+) = (.*)", MAKEFILE))
    assert list(parts) == re.search(r"(?m)^PARTS \?= (.*)", MAKEFILE)[1].split()
    marked = {name for name, text in TESTS.items() if re.search(r"mark\.gpu\b", text)}
    assert set(re.findall(r"tests/\S+", " ".join(parts.values()))) == marked


def test_each_name_that_the_oldest_python_leaves_out_is_one_test():
    names = re.findall(r"def (test_\w+)", "".join(TESTS.values()))
    for word in re.search(r"LEFT_OUT = (.*)", MAKEFILE)[1].split()[1::2]:
        assert sum(word in name for name in names) == 1, word


def test_a_part_that_crashes_or_hangs_loses_no_recording(need, tmp_path):
    python = tmp_path / "python"
    python.write_text(
        f"#!{sys.executable}\n"
        "import os, sys, time\n"
        "folder = next(word for word in sys.argv if word.startswith('--record=')).split('=')[1]\n"
        "part = sys.argv[-1].split('/')[1]\n"
        "open(f'{folder}/{part}.json', 'w').close()\n"
        "os.kill(os.getpid(), 9) if part == 'machine' else time.sleep(600 * (part == 'measure'))\n"
    )
    python.chmod(0o755)
    settings = {
        "PYTHON": python,
        "PARTS": "machine measure loading",
        "PART_SECONDS": 3,
        "RECORDINGS": tmp_path / "my recordings",
        "ARCHIVE": tmp_path / "out" / "all.tar.gz",
    }
    command = [need(shutil.which("make"), "make"), "record"]
    command += [f"{name}={value}" for name, value in settings.items()]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode and "Failed parts: machine measure.\n" in ran.stdout
    with tarfile.open(settings["ARCHIVE"]) as archive:
        saved = {Path(name).name for name in archive.getnames()}
    assert saved >= {"machine.json", "measure.json", "compat.json", "loading.log"}
