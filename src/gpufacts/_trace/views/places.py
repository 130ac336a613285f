"""A step by place in the code, as text."""

from gpufacts._trace.places.place import ScopeKind
from gpufacts._trace.result import Trace


def places_text(trace: Trace, by: ScopeKind, top: int | None) -> str:
    return ""
