"""Color for verdicts and headings, added to finished text just before it is printed.

Views write plain text, so `str(result)`, JSON and saved files never hold an escape sequence.
"""

import os
import re
import sys

import click

from gpufacts._render.text import printable

# The verdicts that the commands print, by color. Most are told from prose by their place in a line.
_VERDICTS = {
    "red": (
        r"^(?:Error|Failed|Fault|Problem)(?=:)|^Faults$|^Cannot run\b|\bFAULT\b"
        r"|\b(?:does not run|runs only in part|has no SASS)\b"
        r"|(?<=: )(?:fault|failed|invalid|low)(?= \()|(?<=  )(?:failed|invalid|low)$"
    ),
    "yellow": r"^Warning(?=:)|^Warnings$|^Not (?:checked|read)\b|(?<=[: ] )inconclusive(?= \(|$)",
    "green": (
        r"^No fault found|^Passed(?=:)|\bnone stands out\b|\bruns natively\b"
        r"|(?<=[: ] )healthy(?= \(|$)"
    ),
}
# A heading starts a block. It is the lines above a table's rule, or one short line that has no
# period and either ends in a colon or stands above indented lines.
_HEADING = (
    r"(?:\A|(?<=\n\n))(?:(?:.+\n){1,3}(?=-+(?: +-+)*$)|[^\s.][^\n.]{0,59}(?:(?<=:)$|(?=\n  )))"
)


def echo(text: str, *, err: bool = False) -> None:
    """Print text for a person to read, in color if it goes to a terminal that wants it."""
    # Whatever a view let through, the only escape sequences that reach the terminal are ours.
    text = "\n".join(map(printable, text.split("\n")))
    stream = sys.stderr if err else sys.stdout
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    click.echo(_colored(text) if is_wanted and stream and stream.isatty() else text, err=err)


def _colored(text: str) -> str:
    def style(match: re.Match[str]) -> str:
        color = None if match.lastgroup == "heading" else match.lastgroup
        lines = match[0].split("\n")
        return "\n".join(line and click.style(line, fg=color, bold=True) for line in lines)

    patterns = {**_VERDICTS, "heading": _HEADING}
    either = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    return re.sub(either, style, text, flags=re.MULTILINE)
