"""Every error that gpufacts raises. Each message names the cause and the way out."""


class GpuFactsError(Exception):
    """The base class of every error that gpufacts raises."""


class InputError(GpuFactsError, ValueError):
    """An argument or a file cannot be used."""


class UnknownGpuError(GpuFactsError, LookupError):
    """No GPU has this name or ID. `suggestions` lists similar names."""

    def __init__(self, message: str, suggestions: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.suggestions = suggestions


class UnknownFigureError(GpuFactsError):
    """This figure is not known for this GPU. `reason` says why, as a short clause."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


class AmbiguousGpuError(UnknownFigureError):
    """The name covers several products, listed in `candidates`, whose answers differ."""

    def __init__(self, message: str, candidates: tuple[str, ...] = ()) -> None:
        super().__init__(message, "it differs between the products that match")
        self.candidates = candidates


class UnsupportedPrecisionError(GpuFactsError):
    """The GPU has no hardware for this precision."""


class NoGpuError(GpuFactsError):
    """The call needs a GPU in this machine, and none is usable."""


class MissingExtraError(GpuFactsError, ImportError):
    """An optional dependency is not installed."""


# A traceback shows the name that users import, and not this private module.
for _error in (GpuFactsError, *GpuFactsError.__subclasses__(), AmbiguousGpuError):
    _error.__module__ = "gpufacts"


def missing_extra(extra: str, job: str) -> MissingExtraError:
    """The error for an ImportError met while doing `job`, such as "Drawing a picture"."""
    return MissingExtraError(f'{job} needs the {extra} extra: pip install "gpufacts[{extra}]"')
