"""Splits the output of a parallel shell by host."""

import re

from gpufacts._core.errors import InputError

MOST_HOSTS = 20_000
# pdsh, clush and `srun --label` put the host or the task before each line.
_LABEL = re.compile(r" *([\w.-]{1,64}):(?: |$)(.*)")
# These start the lines of a kernel log that has no times.
_NOT_A_HOST = re.compile(r"NVRM|kernel|nvidia(?:-(?:uvm|modeset|nvlink|nvswitch\d*))?")
# dshbak and `clush -b` put the hosts between two rules, above their lines.
_HEADING = re.compile(r"(?m)^-{15,16}\n([\w.,\[\]-]{1,1000})(?: \(\d+\))?\n-{15,16}$")
_PROMPT = re.compile(r"\s*(?:\S{0,80}[$#] .*\n\s*)?")


def split_by_host(text: str, name: str) -> dict[str, str]:
    """Return each host's text, or nothing unless the text says whose every line is."""
    start = prompt.end() if (prompt := _PROMPT.match(text)) else 0
    lines: dict[str, list[str]] = {}
    if _HEADING.match(text, start):
        _, *parts = _HEADING.split(text)
        for host, part in zip(parts[::2], parts[1::2], strict=True):
            lines.setdefault(host, []).append(part)
    else:
        for line in re.compile(".+").finditer(text, start):
            if not (match := _LABEL.match(line[0])):
                return {}
            lines.setdefault(match[1], []).append(match[2])
        if any(map(_NOT_A_HOST.fullmatch, lines)):
            return {}
    refuse_too_many_hosts(len(lines), name)
    return {host: "\n".join([*host_lines, ""]) for host, host_lines in lines.items()}


def refuse_too_many_hosts(hosts: int, name: str) -> None:
    if hosts > MOST_HOSTS:
        raise InputError(f"{name} is over the limit of {MOST_HOSTS:,} hosts. Split it up.")
