"""Tests that need something from outside the checkout."""

import os
import shutil
import sys

import pytest


def lacking(reason):
    """Skips the test, except under `.ci/run`, which has installed everything for Linux."""
    is_strict = os.environ.get("KSTORE_TEST_STRICT") and sys.platform != "win32"
    (pytest.fail if is_strict else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


sandboxing = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("bwrap") or os.environ.get("KSTORE_TEST_STRICT")),
    reason="it needs bubblewrap",
)
