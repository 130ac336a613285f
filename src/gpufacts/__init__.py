"""What an NVIDIA GPU is, what it can do, what it really delivers, and how close your code is.

A figure is right, or it is absent with a reason.
"""

from gpufacts._exports import Exports

__version__ = "0.3.0"

_EXPORTS = Exports(globals())
# A star import must not hide the standard library's `types`.
__all__ = [name for name in _EXPORTS.names() if name != "types"]
__getattr__ = _EXPORTS.load
__dir__ = _EXPORTS.names
