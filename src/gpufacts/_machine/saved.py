"""Tells what kind of file holds a saved machine, and reads it."""

import os
import re
from dataclasses import replace

from gpufacts._core.errors import InputError
from gpufacts._core.files import StrPath, read_text
from gpufacts._core.jsonform import to_jsonable
from gpufacts._machine.hosts import refuse_too_many_hosts, split_by_host
from gpufacts._machine.interpret.machine import TooManyGpusError, interpret
from gpufacts._machine.log_lines import ends_in_a_cut_xid, is_kernel_log, logs_by_host
from gpufacts._machine.result import Machine
from gpufacts._machine.smi.read import has_listing, smi_replies, why_not_smi
from gpufacts._machine.snapshot.read import read_snapshot

LIMIT_MB = 100
# A login banner may come first, or a chat's code fence may stand around it.
_JSON_START = re.compile(r'(?:\A\s*|\n)(?=\{\s*["}])')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def read_saved(path: StrPath) -> tuple[Machine, ...]:
    """Return the machines in a file, with a Machine for each sample that matters, oldest first.

    A kernel log alone gives one with no GPUs and no problems.
    """
    name = os.fsdecode(path)
    text = read_text(path, limit_mb=LIMIT_MB)
    try:
        return tuple(replace(machine, file=name) for machine in _machines(text, name))
    except TooManyGpusError as error:
        raise InputError(f"Cannot use {name}: {error}") from error


def is_log_alone(machine: Machine) -> bool:
    return not (machine.gpus or machine.problems)


def _machines(text: str, name: str) -> list[Machine]:
    if start := _JSON_START.search(text):
        try:
            return [read_snapshot(text[start.end() :].rstrip().removesuffix("```"), name)]
        except InputError:
            # A bug report has JSON among its other parts.
            if not (has_listing(text) or (start.end() and is_kernel_log(text))):
                raise
    # A terminal adds colours, and a web page turns runs of spaces into no-break ones.
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    if ends_in_a_cut_xid(text):
        raise InputError(f"{name} is cut short, perhaps in the middle of its last Xid's number.")
    by_host = split_by_host(text, name)
    # A lone label can be any program's prefix, unless it stands before a kernel log's lines.
    if len(by_host) < 2 and not any(map(is_kernel_log, by_host.values())):
        return _of_text(text, name, None)
    return [
        machine
        for host, host_text in by_host.items()
        for machine in _of_text(host_text, f"{name} (host {host})", host)
    ]


def _of_text(text: str, name: str, host: str | None) -> list[Machine]:
    """`host` is the name that a parallel shell gave to this text."""
    logs = logs_by_host(text) if is_kernel_log(text) else {}
    refuse_too_many_hosts(len(logs), name)
    if host and len(logs) == 1:
        logs = dict.fromkeys([host], *logs.values())
    samples = [{"hostname": host} | raw for raw in smi_replies(text, name)]
    if not (samples or logs):
        raise InputError(why_not_smi(text, name))
    # Of several hosts' logs, only the lines that name no host go with the listing.
    if {raw["hostname"] for raw in samples} == {host} and (len(logs) == 1 or None in logs):
        logger = None if None in logs else next(iter(logs))
        samples = [raw | {"hostname": host or logger} for raw in samples]
        samples[-1]["kernel_log"] = to_jsonable(logs.pop(logger))
    alone = (Machine(hostname=logger, kernel_log=log) for logger, log in logs.items())
    return [*map(interpret, samples), *alone]
