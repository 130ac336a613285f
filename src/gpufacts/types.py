"""The records inside results, and the types of arguments."""

from gpufacts._exports import Exports

_EXPORTS = Exports(globals())
__all__ = _EXPORTS.names()
__getattr__ = _EXPORTS.load
__dir__ = _EXPORTS.names
