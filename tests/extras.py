"""Optional packages in tests."""

import importlib
import os

import pytest


def needs(module):
    """Imports `module` or skips. Modules listed in MAVA_EXT_REQUIRE fail instead."""
    if module in os.environ.get("MAVA_EXT_REQUIRE", "").split(","):
        return importlib.import_module(module)
    return pytest.importorskip(module)
