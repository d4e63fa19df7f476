import os
import shutil

import pytest


def need(*programs):
    """Skips the test without them, except in CI."""
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
