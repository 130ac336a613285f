"""PyTorch, for the test modules that need it. Importing this skips a module where it is missing.

`make test-torch` installs PyTorch and sets NEED_TORCH, so that a broken install fails there.
"""

import importlib
import os

import pytest

torch = (importlib.import_module if os.environ.get("NEED_TORCH") else pytest.importorskip)("torch")
