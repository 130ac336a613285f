"""What programs rely on: the public names, their signatures, and the keys of each command's JSON.

contract.txt pins them. After a deliberate change, `UPDATE_CONTRACT=1 pytest` rewrites it; a line
that goes needs an upgrade step in the changelog.
"""

import inspect
import json
import os
import pickle
import shlex
import traceback
import typing
from pathlib import Path

import pytest

import gpufacts

ROOT = Path(__file__).parents[2]
CONTRACT = Path(__file__).with_name("contract.txt")
SNAPSHOT, LOG = "tests/recordings/h100/snapshot.json", "tests/occupancy/two_targets.txt"
PROFILE, TRACE = "examples/h100-kernels.csv", "examples/llama-step.json.gz"
# Each command, and the call whose result it prints.
CALLS = {
    "info T4": lambda: gpufacts.info("T4"),
    "search H200": lambda: gpufacts.search("H200"),
    "pci 10de:2330": lambda: gpufacts.identify_pci("10de:2330"),
    f"list {SNAPSHOT}": lambda: gpufacts.load_machine(SNAPSHOT),
    f"topology {SNAPSHOT}": lambda: gpufacts.topology(SNAPSHOT),
    f"check {SNAPSHOT}": lambda: gpufacts.check(SNAPSHOT),
    "fleet examples/fleet": lambda: gpufacts.fleet("examples/fleet"),
    f"trace {TRACE}": lambda: gpufacts.trace(TRACE),
    f"roofline {PROFILE}": lambda: gpufacts.roofline(PROFILE),
    "occupancy T4 -t 256 -r 72": lambda: gpufacts.occupancy("T4", threads=256, registers=72),
    f"occupancy --ptxas {LOG}": lambda: gpufacts.log_occupancy(LOG),
    "targets A100 --cuda 12.8": lambda: gpufacts.targets("A100", cuda="12.8"),
    "compat 8.0+PTX --gpu B200": lambda: gpufacts.compat("8.0+PTX", "B200"),
    "compat torch==2.7.1+cu128 --gpu T4": lambda: gpufacts.compat("torch==2.7.1+cu128", "T4"),
}
# The keys inside these are data, such as the names of a device's attributes.
OPEN_MAPPINGS = {"attributes", "rates", "measurements", "gpu", "gpus", "candidates"}
EXPORTS = {name: getattr(gpufacts, name) for name in gpufacts.__all__} | {
    f"types.{name}": getattr(gpufacts.types, name) for name in gpufacts.types.__all__
}


@pytest.fixture(autouse=True)
def _in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def members(record):
    """A class's public fields, properties and methods."""
    names = {*getattr(record, "_fields", ()), *typing.get_type_hints(record)}
    names |= {name for base in record.__mro__ if is_ours(base) for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_"))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("gpufacts")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def key_lines(value, path):
    """A line for each object in a JSON document, with its keys."""
    objects = [one for one in (value if isinstance(value, list) else [value]) if type(one) is dict]
    if keys := sorted({key for one in objects for key in one}):
        yield f"{path}: {' '.join(keys)}"
    for key in keys:
        # A GPU has the same keys wherever it appears, and `info` pins them.
        if key not in OPEN_MAPPINGS or path.startswith(("info", "compat", "targets")):
            inner = [one[key] for one in objects if key in one]
            flat = [item for one in inner for item in (one if isinstance(one, list) else [one])]
            yield from key_lines(flat, f"{path} .{key}")


def contract():
    for name, thing in EXPORTS.items():
        if inspect.isfunction(thing):
            yield name + signature(thing)
        elif inspect.isclass(thing) and is_ours(thing):
            yield f"{name}: {' '.join(members(thing))}".rstrip()
        elif typing.get_origin(thing) is typing.Literal:
            yield f"{name} = {' | '.join(map(str, typing.get_args(thing)))}"
        else:
            yield name
    for command, call in CALLS.items():
        yield from key_lines(call().to_dict(), f"{command} --json")


def test_names_signatures_and_json_keys():
    lines = list(contract())
    if os.environ.get("UPDATE_CONTRACT"):
        CONTRACT.write_text("\n".join(lines) + "\n")
    assert lines == CONTRACT.read_text().splitlines()


@pytest.mark.parametrize("command", CALLS)
def test_a_result_is_what_its_command_prints(command, cli, tmp_path):
    result = CALLS[command]()
    assert f"{result}\n" == cli(*shlex.split(command)).stdout
    assert result.to_dict() == json.loads(cli(*shlex.split(command), "--json").stdout)
    assert len(repr(result)) < 300
    assert "<pre>" in result._repr_html_()
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    for form in result.formats:
        if form != "pdf" and not (form in ("png", "svg") and "--ptxas" in command):
            result.save(tmp_path / f"result.{form}")
            assert (tmp_path / f"result.{form}").stat().st_size


def our_types_in(hint):
    if inspect.isclass(hint) and is_ours(hint):
        yield hint
    for argument in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from our_types_in(argument)


@pytest.mark.parametrize("name", [name for name, thing in EXPORTS.items() if is_ours(thing)])
def test_every_type_that_a_public_name_takes_or_gives_is_public(name):
    thing = EXPORTS[name]
    hints = [hint for key, hint in typing.get_type_hints(thing).items() if key[0] != "_"]
    for member in members(thing) if inspect.isclass(thing) else ():
        attribute = getattr(thing, member, None)
        attribute = getattr(attribute, "fget", getattr(attribute, "func", attribute))
        if inspect.isfunction(attribute):
            hints += typing.get_type_hints(attribute).values()
    assert {kind for hint in hints for kind in our_types_in(hint)} <= set(EXPORTS.values())
    # A dataclass with no docstring is given its signature as one.
    assert thing.__doc__ and not thing.__doc__.startswith(f"{name.removeprefix('types.')}(")


def test_an_error_shows_its_public_name():
    with pytest.raises(gpufacts.AmbiguousGpuError) as caught:
        gpufacts.lookup("H100").peak_tflops("bf16")
    (line,) = traceback.format_exception_only(caught.value)
    assert line.startswith("gpufacts.AmbiguousGpuError: ")
    assert pickle.loads(pickle.dumps(caught.value)).candidates == caught.value.candidates
