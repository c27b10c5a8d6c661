"""Which tests cannot run on Windows as `.ci/windows` sets it up, and why."""

from fnmatch import fnmatchcase

import pytest

_LEFT_OUT = {}


def reason_to_skip(test_id):
    patterns = ((reason, p) for reason, patterns in _LEFT_OUT.items() for p in patterns)
    return next((reason for reason, p in patterns if fnmatchcase(test_id, f"*{p}*")), None)


def skip_if_a_program_is_missing(error):
    """Skips a test that itself runs git, ssh-keygen or a shell, none of which Wine has."""
    frames = pytest.ExceptionInfo.from_exception(error).traceback
    if frames[-1].name == "_execute_child":
        pytest.skip("it runs a program that is not installed for Windows")
