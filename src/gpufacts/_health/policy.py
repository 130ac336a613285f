"""A site's choices: how many GPUs to expect, which rules to ignore, and which errors are old."""

from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from typing import NamedTuple, get_args

from gpufacts._core.errors import InputError
from gpufacts._health.assess import TITLES
from gpufacts._health.xids import PROGRAM_RULE
from gpufacts._machine.log_times import parse_since
from gpufacts._machine.problems import ProblemKind
from gpufacts._render.text import in_words


class Policy(NamedTuple):
    expect_gpus: int | None
    ignore: tuple[str, ...]
    since: datetime | None


def checked_policy(
    *,
    ignore: str | Iterable[str],
    since: str | datetime | None,
    expect_gpus: int | None = None,
    more_rules: Iterable[str] = (),
) -> Policy:
    """Refuse a wrong choice before any work. A misspelled rule would otherwise drain machines."""
    if expect_gpus is not None and expect_gpus < 1:
        raise InputError(f"The number of GPUs to expect is 1 or more, not {expect_gpus}.")
    lists = [ignore] if isinstance(ignore, str) else ignore
    names = tuple(dict.fromkeys(name.strip() for text in lists for name in text.split(",")))
    rules = sorted({*TITLES, PROGRAM_RULE, *get_args(ProblemKind), *more_rules})
    for name in names:
        if name not in rules:
            raise InputError(f"There is no rule named '{name}'. {_hint(name.lower(), rules)}")
    if isinstance(since, str):
        since = parse_since(since)
    return Policy(expect_gpus, names, since)


def _hint(name: str, rules: list[str]) -> str:
    containing = [rule for rule in rules if name and name in rule]
    if near := containing or get_close_matches(name, rules):
        return f"Did you mean {in_words(near, 'or')}?"
    return f"The rules are {in_words(rules)}."
