import functools
import os
import shutil
import subprocess

import pytest


def do_without(reason):
    """Skips the test, except in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            do_without(f"{program} is not installed")
    if "unshare" in programs and not _has_user_namespaces():
        do_without("user namespaces are not allowed here")


@functools.cache
def _has_user_namespaces():
    return subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode == 0
