"""Which tests cannot run on Windows as `.ci/windows` sets it up, and why."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.support import REPOSITORY

_SOURCES = (REPOSITORY / "kstore", REPOSITORY / "cli")
_SHARING_VIOLATION = 32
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
    "it expects POSIX's permissions or wording of errors": (
        "test_a_created_pair_suits_openssh",
        "test_a_file_in_the_way_is_named",
        "Not a directory",
    ),
    "it needs pip, which the cross-installed Python lacks": ("test_plug_ins.py",),
    "it needs pyarrow, which does not load under Wine": (
        "test_runs_are_found_by_what_they_refer_to",
        "test_a_data_frame_has_a_column_of_numbers_for_each_setting",
    ),
    "it needs a browser": ("test_browser.py",),
}


def reason_to_skip(test_id):
    patterns = ((reason, p) for reason, patterns in _LEFT_OUT.items() for p in patterns)
    return next((reason for reason, p in patterns if fnmatchcase(test_id, f"*{p}*")), None)


def skip_if_the_test_cannot_work(error):
    """Skips a test whose own step Windows refuses. An error from inside kstore always counts."""
    frames = pytest.ExceptionInfo.from_exception(error).traceback
    if any(Path(frame.path).is_relative_to(folder) for frame in frames for folder in _SOURCES):
        return
    if frames[-1].name == "_execute_child":
        pytest.skip("it runs a program that is not installed for Windows")
    if error.winerror == _SHARING_VIOLATION:
        pytest.skip("it deletes the index of an open store, which Windows does not allow")
