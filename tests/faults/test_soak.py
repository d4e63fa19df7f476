"""One turn of thousands of steps: the last must cost what the first did."""

import itertools
import json
import subprocess
import sys

from tests.support.server import Say
from tests.support.sizes import small_and_full

# In a process of its own, so that the model's server and pytest are not measured with it.
PROGRAM = """
import asyncio, gc, json, os, sys, time
from pathlib import Path
from enki_tui.runtime.controller import Controller
from enki_tui.config.options import Options
from enki_tui.runtime.configuration import Configuration
from enki_tui.core.entries import Reply

stretch, counted_steps = int(sys.argv[1]), int(sys.argv[2])
steps = calls = started = 0

def count(frame, event, argument):
    global calls
    calls += event in ("call", "c_call")

def hear(event):
    global steps, calls, started
    if not isinstance(event, Reply):
        return
    steps += 1
    if steps % stretch == stretch - counted_steps:
        calls, hear.seconds = 0, (time.perf_counter() - started) / (stretch - counted_steps)
        sys.setprofile(count)
    elif steps % stretch == 0:
        sys.setprofile(None)
        gc.collect()
        print(json.dumps({
            "step": steps,
            "calls": calls // counted_steps,
            "blocks": sys.getallocatedblocks(),
            "resident_mb": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20,
            "files": len(os.listdir("/proc/self/fd")),
            "tasks": len(asyncio.all_tasks()),
            "ms": round(hear.seconds * 1000, 1),
        }))
        started = time.perf_counter()

async def main():
    global started
    controller = Controller(Configuration(Options(sandbox=False)), asyncio.get_running_loop())
    controller.subscribe(hear)
    started = time.perf_counter()
    await (turn := controller.send("go")).wait()
    end = turn.result()
    await controller.close()
    assert end.stop == "done", end

asyncio.run(main())
"""


def step(number):
    path = f"{number // 10 % 20}.txt"
    calls = {
        0: ("write_file", {"path": path, "content": f"line of step {number}\n" * 200}),
        3: ("run_command", {"command": f"seq {number} {number + 3000}"}),
        6: ("plan", {"steps": [f"step {number}"]}),
        8: ("edit", {"path": path, "old_text": "line", "new_text": "row", "replace_all": True}),
    }
    return Say(f"Step {number}.", [calls.get(number % 10, ("read_file", {"path": path, "offset": number % 10}))])


@small_and_full("steps", 200, 5_000)
def test_memory_open_files_and_the_work_of_a_step_stay_flat(desk, server, steps):
    desk.configure(model={"context_window": 16_000})
    server.window = 16_000
    numbers = itertools.count()

    def reply(request):
        server.requests[-1] = None
        return step(number) if (number := next(numbers)) < steps else "done"

    server.always(reply)
    stretch = steps // 5
    argv = [sys.executable, "-c", PROGRAM, str(stretch), str(min(stretch - 10, 200))]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=900)
    print(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    _, early, *_, late = map(json.loads, done.stdout.splitlines())  # The first stretch pays for imports and caches.
    assert late["step"] == steps and '"type":"history"' in desk.logs[0].read_text()
    assert late["calls"] < early["calls"] * 1.25
    assert late["blocks"] < early["blocks"] * 1.05 and late["resident_mb"] < early["resident_mb"] + 15
    # The index may be at work at that moment.
    assert late["files"] <= early["files"] + 10 and late["tasks"] <= early["tasks"] + 2
