import asyncio

import psutil
import pytest

from enki_tui.sandbox.process import Finished, TooMuchOutput, kill_group, output_of, started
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


def test_an_interrupt_at_the_start_of_a_process_that_floods_its_pipe_ends():
    async def slowly():
        process = await asyncio.create_subprocess_exec("yes", stdout=asyncio.subprocess.PIPE, start_new_session=True)
        caller.cancel()
        await asyncio.sleep(0.2)  # For its output to fill the buffer.
        return process

    async def start():
        nonlocal caller
        caller = asyncio.current_task()
        await started(slowly(), kill_group)

    caller = None
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(start())
