"""Which tests cannot run on Windows as `.ci/windows` sets it up, and why."""

from fnmatch import fnmatchcase

import pytest

_LEFT_OUT = {
    "it repeats one call thousands of times, which takes Wine minutes": (
        "test_any_changed_byte_is_named",
        "test_small_packs_merge_by_themselves",
        "test_one_bad_line_at_the_end_of_a_large_file",
        "test_fuzzing.py",
        "test_gate_quality.py",
        "test_convergence.py",
        "test_interruptions.py",
    ),
    "it needs a browser": ("test_browser.py",),
}


def reason_to_skip(test_id):
    patterns = ((reason, p) for reason, patterns in _LEFT_OUT.items() for p in patterns)
    return next((reason for reason, p in patterns if fnmatchcase(test_id, f"*{p}*")), None)


def skip_if_a_program_is_missing(error):
    """Skips a test that itself runs git, ssh-keygen or a shell, none of which Wine has."""
    frames = pytest.ExceptionInfo.from_exception(error).traceback
    if frames[-1].name == "_execute_child":
        pytest.skip("it runs a program that is not installed for Windows")
