"""Packages that ship one library for each CUDA version, and load only one of them."""

import re
from collections.abc import Sequence
from itertools import chain

from gpufacts._compat.code import CodeFile
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.version import Version

# These are names such as libbitsandbytes_cuda124.so and cu12/_kernels.so.
_VERSION_IN_NAME = re.compile(r"(?<![a-z])cu(?:da)?[-_]?(1\d)[._]?(\d)?(?!\d)", re.IGNORECASE)
# bitsandbytes up to 0.44 has a second set of libraries, which it loads on GPUs before Turing.
_BEFORE_TURING = "_nocublaslt"
_TURING = (7, 5)


class Alternatives:
    """Some files, split into those that always load and sets with a library for each CUDA."""

    def __init__(self, files: Sequence[CodeFile]) -> None:
        sets: dict[str, dict[Version, list[CodeFile]]] = {}
        for file in files:
            if match := _VERSION_IN_NAME.search(file.name):
                key = file.name.replace(match[0], "").replace(_BEFORE_TURING, "")
                version = Version(int(match[1]), int(match[2] or 0))
                sets.setdefault(key, {}).setdefault(version, []).append(file)
        self._sets = [libraries for libraries in sets.values() if len(libraries) > 1]
        names = {file.name for libraries in self._sets for file in chain(*libraries.values())}
        self.always_loaded = [file for file in files if file.name not in names]
        self.versions = sorted({version for libraries in self._sets for version in libraries})

    def loaded_for(self, cuda: Version, gpu: ComputeCapability) -> list[CodeFile]:
        """The library of each set that goes with a CUDA version. Empty if a set has none.

        This is bitsandbytes' rule: the nearest older version of that major, or the nearest newer.
        """
        loaded = []
        for libraries in self._sets:
            same_major = [version for version in libraries if version.major == cuda.major]
            if not same_major:
                return []
            nearest = max((v for v in same_major if v <= cuda), default=min(same_major))
            files = libraries[nearest]
            suiting = (file for file in files if (_BEFORE_TURING in file.name) == (gpu < _TURING))
            loaded.append(next(suiting, files[0]))
        return loaded
