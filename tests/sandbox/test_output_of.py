import asyncio

import psutil
import pytest

from enki_tui.sandbox.process import Finished, TooMuchOutput, output_of
from tests.support.terminal import eventually


def run(script, folder, **options):
    return asyncio.run(output_of(["sh", "-c", script], cwd=folder, **{"seconds": 60, **options}))


def test_large_input_and_both_outputs_do_not_block_one_another(tmp_path):
    given = b"x" * 3_000_000
    assert run("cat; echo bad >&2; exit 3", tmp_path, stdin=given) == Finished(3, given, b"bad\n")
    assert run("true", tmp_path, stdin=given).status == 0


@pytest.mark.parametrize(
    ("last", "options", "error"), [("wait", {"seconds": 1}, TimeoutError), ("yes", {"most_bytes": 9}, TooMuchOutput)]
)
def test_a_limit_ends_the_children_too(tmp_path, last, options, error):
    with pytest.raises(error):
        run(f"sleep 600 & echo $! > pid; {last}", tmp_path, **options)
    pid = int((tmp_path / "pid").read_text())
    assert eventually(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
