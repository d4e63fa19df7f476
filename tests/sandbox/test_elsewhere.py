"""Runs the tests that need another user, or a network of their own."""

from pathlib import Path

import pytest

from tests.support.namespaces import as_the_other_user, in_own_network

pytestmark = pytest.mark.needs("bwrap", "unshare")
HERE = Path(__file__).parent


def test_the_guards_hold_for_root_and_for_others(tmp_path):
    done = as_the_other_user(HERE / "test_guards.py", tmp_path)
    assert done.returncode == 0, done.stdout


@pytest.mark.needs("ip")
@pytest.mark.parametrize("name", sorted(path.name for path in HERE.glob("offline/test_*.py")))
def test_in_a_network_of_their_own(tmp_path, name):
    done = in_own_network(HERE / "offline" / name, tmp_path)
    assert done.returncode == 0, done.stdout
