"""Loads a public name on first use, so that a look-up pays for no other feature."""

import ast
import importlib
from typing import Any


class Exports:
    """The names of one public module. Its stub file is the one list, which type checkers read."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        with open(namespace["__file__"] + "i", encoding="utf-8") as stub:
            lines = ast.parse(stub.read()).body
        self.module_of = {
            alias.name: str(line.module)
            for line in lines
            if isinstance(line, ast.ImportFrom)
            for alias in line.names
        }

    def load(self, name: str) -> object:
        public = self._namespace["__name__"]
        if name not in self.module_of:
            raise AttributeError(f"module {public!r} has no attribute {name!r}")
        if (module := self.module_of[name]) == public:
            return importlib.import_module(f"{public}.{name}")
        value = self._namespace[name] = getattr(importlib.import_module(module), name)
        return value

    def names(self) -> list[str]:
        return sorted(self.module_of)
