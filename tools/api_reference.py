"""Writes docs/api.md from the source: `python -m tools.api_reference`.

A function or class is described by its docstring, and a field or alias by the comment above it.
"""

import ast
import importlib.util
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

import gpufacts
from gpufacts import types
from gpufacts._core.files import write_atomically

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
# A name belongs to the first section whose prefix its module has.
_SECTIONS = {
    "_core.errors": "Errors",
    "_core.measurement": "Measuring",
    "_core.findings": "Machines and health",
    "_core": "GPUs",
    "_catalog": "GPUs",
    "_resolve": "GPUs",
    "_render": "Results",
    "_machine": "Machines and health",
    "_health.fleet": "Fleets",
    "_health": "Machines and health",
    "_measure": "Measuring",
    "_trace": "Traces",
    "_analyze": "Rooflines and profiles",
    "_profiles": "Rooflines and profiles",
    "_roofline": "Rooflines and profiles",
    "_occupancy": "Occupancy",
    "_targets": "Targets and compatibility",
    "_compat": "Targets and compatibility",
}
_ORDER = ("GPUs", "Traces", "Rooflines and profiles", "Occupancy")
# What most readers of a section come for.
_FIRST = ("lookup", "peak_tflops", "mfu", "trace", "roofline", "occupancy", "check")
_INTRODUCTION = """\
# API reference

Every public name, imported as `gpufacts.NAME`, or from `gpufacts.types` where its heading says so.
Anything else is private. `None` means unknown.
`python -m tools.api_reference` writes this page from the source."""
_WIDTH = 100
_SECTION = re.compile(r"^(Args|Returns|Yields|Raises|Examples?):$", re.MULTILINE)
_PUBLIC = {name: module for module in (gpufacts, types) for name in vars(module)["__all__"]}
_MODULE_OF = {name: vars(module)["_EXPORTS"].module_of[name] for name, module in _PUBLIC.items()}


def reference() -> str:
    sections: dict[str, list[tuple[int, str]]] = {title: [] for title in _ORDER}
    for name, module in sorted(_MODULE_OF.items()):
        package = module.removeprefix("gpufacts.")
        title = next(title for prefix, title in _SECTIONS.items() if package.startswith(prefix))
        sections.setdefault(title, []).append((_place(name), _entry(name, *_source(module))))
    for title in ("Results", "Errors"):
        sections[title] = sections.pop(title)
    links = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections)
    parts = [_INTRODUCTION, links]
    for title, entries in sections.items():
        parts += [f"## {title}", *(text for _, text in sorted(entries))]
    return "\n\n".join(parts) + "\n"


def _place(name: str) -> int:
    """Functions come first, and the names in gpufacts.types last."""
    if name in _FIRST:
        return _FIRST.index(name) - len(_FIRST)
    return name[0].isupper() + (_PUBLIC[name] is types)


@cache
def _source(module: str) -> tuple[ast.Module, list[str]]:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    text = Path(spec.origin).read_text(encoding="utf-8")
    return ast.parse(text), text.splitlines()


def _entry(name: str, module: ast.Module, lines: list[str]) -> str:
    # Of an overloaded function, the last definition is the real one.
    node = [node for node in module.body if _name_of(node) == name][-1]
    parts: list[str | None]
    if isinstance(node, ast.FunctionDef):
        parts = [f"```python\n{_signature(node)}\n```", *_docstring_parts(node)]
    elif isinstance(node, ast.ClassDef):
        bases = [f"`{base}`" for base in map(ast.unparse, node.bases) if base in _MODULE_OF]
        rows = [*_inherited_members(name), *_members(node, lines)]
        parts = [
            *_docstring_parts(node),
            _saved_formats(name),
            f"A kind of {' and '.join(bases)}." if bases else None,
            "\n".join(["| Member | Type | Meaning |", "|---|---|---|", *rows]) if rows else None,
            *_long_methods(node),
        ]
    else:
        parts = [f"```python\n{ast.unparse(node)}\n```", _comment(node, lines)]
    prefix = "types." if _PUBLIC[name] is types else ""
    return "\n\n".join(filter(None, [f"### `{prefix}{name}`", *parts]))


def _docstring_parts(node: ast.FunctionDef | ast.ClassDef) -> Iterator[str]:
    """Turn the sections of a Google-style docstring into Markdown."""
    opening, *sections = _SECTION.split(ast.get_docstring(node) or "")
    yield opening.strip()
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title.startswith("Example"):
            # A doctest ends at an empty line.
            yield "```python\n" + body + "\n\n```"
        elif title in ("Args", "Raises"):
            entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
            yield f"{'Arguments' if title == 'Args' else title}:"
            yield "\n".join(re.sub(r"^([\w*, ]+):", r"- `\1`:", entry) for entry in entries)
        else:
            yield f"{title}: {body}"


def _long_methods(record: ast.ClassDef) -> Iterator[str]:
    """A table's cell has no room for a method's arguments or example, so they follow it."""
    methods = {node.name: node for node in record.body if isinstance(node, ast.FunctionDef)}
    for name, method in methods.items():
        if not name.startswith("_") and _SECTION.search(ast.get_docstring(method) or ""):
            yield from (f"#### `{record.name}.{name}`", *list(_docstring_parts(method))[1:])


def _saved_formats(name: str) -> str | None:
    formats = getattr(getattr(_PUBLIC[name], name), "formats", None)
    return formats and f"`save` writes {', '.join(formats)}."


def _name_of(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return ""


def _signature(function: ast.FunctionDef) -> str:
    returns = ast.unparse(function.returns or ast.Constant(None))
    arguments = ast.unparse(function.args)
    if len(line := f"{function.name}({arguments}) -> {returns}") <= _WIDTH:
        return line
    # Commas inside brackets do not end an argument.
    wrapped = [""]
    for piece in arguments.split(", "):
        is_open = wrapped[-1].count("[") > wrapped[-1].count("]")
        if not is_open and len(wrapped[-1]) + len(piece) > _WIDTH - 6:
            wrapped.append("")
        wrapped[-1] += f"{piece}, "
    body = "".join(f"    {line.rstrip()}\n" for line in wrapped)
    return f"{function.name}(\n{body}) -> {returns}"


def _inherited_members(name: str) -> Iterator[str]:
    """The members of a class's private bases, which have no entry of their own."""
    for base in getattr(_PUBLIC[name], name).__bases__:
        if base.__module__.startswith("gpufacts") and base.__name__ not in _MODULE_OF:
            module, lines = _source(base.__module__)
            for node in module.body:
                if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                    yield from _members(node, lines)


def _members(record: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    for node in record.body:
        name = _name_of(node)
        if not name or name.startswith("_"):
            continue
        if isinstance(node, ast.FunctionDef):
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            if "overload" in decorators:
                continue
            kind, meaning = node.returns, _SECTION.split(ast.get_docstring(node) or "")[0]
            if "property" not in decorators:
                name += f"({ast.unparse(node.args).partition(', ')[2]})"
        elif isinstance(node, ast.AnnAssign):
            kind, meaning = node.annotation, _comment(node, lines)
        else:
            continue
        if name == "to_dict()" and not meaning:
            # `Result` describes it.
            continue
        annotation = ast.unparse(kind).strip("'") if kind else ""
        cells = (f"`{name}`", f"`{annotation}`", " ".join(meaning.split()))
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _comment(node: ast.stmt, lines: list[str]) -> str:
    above = (line.strip() for line in reversed(lines[: node.lineno - 1]))
    comment = [line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), above)]
    return " ".join(reversed(comment))


if __name__ == "__main__":
    write_atomically(PAGE, reference())
