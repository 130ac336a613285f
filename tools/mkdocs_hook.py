"""Adds the README to the manual's site, with every file outside docs/ that a page links to.

The pages' links are written for the repository, so that they work there too.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
_RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")


def on_files(files: Any, config: Any) -> None:
    unread = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    seen = set(unread)
    while unread:
        path = unread.pop()
        if not files.get_file_from_path(_site_path(path)):
            files.append(File.generated(config, _site_path(path), abs_src_path=str(path)))
        if path.suffix == ".md":
            links = _RELATIVE_LINK.findall(path.read_text(encoding="utf-8"))
            linked = {(path.parent / link).resolve() for link in links} - seen
            seen |= linked
            unread += filter(Path.is_file, linked)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    source = Path(page.file.abs_src_path).resolve()

    def on_the_site(link: re.Match[str]) -> str:
        target = _site_path((source.parent / link[0]).resolve())
        return posixpath.relpath(target, posixpath.dirname(_site_path(source)) or ".")

    return _RELATIVE_LINK.sub(on_the_site, markdown)


def _site_path(path: Path) -> str:
    name = path.relative_to(ROOT).as_posix()
    if name == "README.md":
        return "index.md"
    return name.removeprefix("docs/") if name.startswith("docs/") else f"project/{name}"
