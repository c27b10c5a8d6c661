import subprocess
import sys

import pytest

from tests.core.survival.fuzzer import TARGETS
from tests.support import REPOSITORY
from tests.support.effort import EFFORT


@pytest.mark.parametrize("target", TARGETS)
def test_only_our_own_errors_come_out(target):
    command = [sys.executable, "-m", "tests.core.survival.fuzzer", target, str(1000 * EFFORT)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20:] + done.stderr
