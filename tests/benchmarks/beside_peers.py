"""Enkiball and other terminal agents on the same scripted work. As root, for a network with nothing but loopback:

tests/benchmarks/install-peers PEERS && python -m tests.benchmarks.beside_peers PEERS
"""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import psutil

from tests.benchmarks import peers
from tests.benchmarks.paced_model import PacedModel
from tests.support.desk import ENKIBALL
from tests.support.server import Say
from tests.support.terminal import Terminal, eventually

STEPS = 40
SECTION = """## Part {0}

Some **bold** words, `code` and an *aside*, in a paragraph that is long enough to wrap in the terminal, as most of a
model's paragraphs are. It goes on for a second sentence, and then for a third one, so that prose is most of the text.

- one
- two

```python
def part_{0}(x):
    return x * {0}  # a comment
```

| a | b |
|---|---|
| row {0} | some text |

"""
LONG_REPLY = "".join(SECTION.format(number) for number in range(110)) + "THE-END\n"


def usage_of(pid):
    """CPU seconds and resident MB, with all descendants."""
    seconds = megabytes = 0
    with contextlib.suppress(psutil.Error):
        for process in (top := psutil.Process(pid), *top.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                seconds, megabytes = (
                    seconds + sum(process.cpu_times()[:4]),
                    megabytes + process.memory_info().rss / 2**20,
                )
    return seconds, megabytes


class Trial:
    def __init__(self, agent, model, home, project, peers_folder):
        path = f"{peers_folder}/node/bin:{os.environ['PATH']}"
        self.agent, self.model, self.project = agent, model, project
        self.env = {"HOME": str(home), "PATH": path, "TERM": "xterm-256color", "LANG": "C.UTF-8", **agent.env}
        for name, text in agent.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        self.headless([])  # It fills the caches.

    def headless(self, calls):
        self.model.script(*(Say(calls=[call]) for call in calls))
        none, began, peak = subprocess.DEVNULL, time.monotonic(), 0
        argv = [*self.agent.headless, "hello"]
        with subprocess.Popen(argv, env=self.env, cwd=self.project, stdin=none, stdout=none, stderr=none) as process:
            while process.poll() is None:
                peak = peak if calls else max(peak, usage_of(process.pid)[1])  # Looking would slow the steps.
                time.sleep(0.05)
        assert process.returncode == 0 and len(self.model.times) == len(calls) + 1, f"{argv} left the script"
        return self.model.times[0][0] - began, peak

    def _step_ms(self, calls, proof):
        self.headless(calls)
        assert proof.encode() in self.model.steps[-1].raw, "the calls failed"
        return 1000 * statistics.median(later[0] - earlier[1] for earlier, later in pairwise(self.model.times))

    def one_shot(self):
        seconds, megabytes = self.headless([])
        yield from (("First request, s", seconds), ("One-shot memory, MB", megabytes))
        yield "First request's size, KB", len(self.model.steps[0].raw) / 1000
        reads = [self.agent.read(f"{self.project}/{number}.txt") for number in range(STEPS)]
        yield "A step that reads, ms", self._step_ms(reads, f"This is file {STEPS - 1}.")
        commands = [self.agent.shell(f"echo $((9000+{number}))") for number in range(STEPS)]
        yield "A step with a command, ms", self._step_ms(commands, str(9000 + STEPS - 1))
        self.model.thinks_seconds = 0.1
        yield "The same after 100 ms of thought, ms", self._step_ms(commands, str(9000 + STEPS - 1))
        self.model.thinks_seconds = 0

    def app(self):
        began = time.monotonic()
        with contextlib.closing(Terminal(self.agent.app, self.project, self.env, 120, 40)) as terminal:
            assert eventually(lambda: (screen := terminal.screen).strip() and self.agent.ready in screen, 60)
            assert eventually(lambda: self._echo(terminal, "zq", 0.3), 60)
            yield "The prompt takes keys, s", time.monotonic() - began
            terminal.press("C-u")
            self._ask(terminal, "PONG")
            terminal.wait_for("PONG")
            time.sleep(2)
            before = usage_of(terminal.pid)[0]
            time.sleep(3)
            idle, megabytes = usage_of(terminal.pid)
            yield from (("Idle memory, MB", megabytes), ("Idle CPU, %", (idle - before) / 3 * 100))
            self._ask(terminal, LONG_REPLY)
            time.sleep(3)
            echoes = [time.sleep(0.23) or self._echo(terminal, f"q{letter}", 3) or 3 for letter in "abcdefghijklmno"]
            assert eventually(lambda: time.sleep(0.1) or "THE-END" in terminal.screen, 90)
            yield "CPU for a 40 KB reply, s", usage_of(terminal.pid)[0] - idle
            yield "Key echo meanwhile, ms", 1000 * statistics.median(echoes)

    def _ask(self, terminal, reply):
        self.model.script(reply)
        terminal.press("-l", "go on")
        time.sleep(0.4)  # Some take an Enter that follows at once for part of a paste.
        terminal.press("Enter")

    def _echo(self, terminal, keys, seconds):
        pressed = time.monotonic()
        terminal.press("-l", keys)
        while time.monotonic() - pressed < seconds:
            if keys in terminal.screen:
                return time.monotonic() - pressed
        return None


def make_repository(project, files):
    project.mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    commit = "git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm files"
    subprocess.run(commit, shell=True, cwd=project, check=True)


def agents_in(options, model, project):
    others = {name: peers.PEERS[name](options.peers, model.url, project) for name in options.against}
    return {"Enkiball": peers.enkiball(ENKIBALL, model.url), **others}


def enter_own_network(module):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        again = [sys.executable, "-m", module, *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "-", *again])


def main(options, root):
    model, project = PacedModel(), root / "project"
    make_repository(project, {f"{number}.txt": f"This is file {number}.\n" * 30 for number in range(STEPS)})
    agents = agents_in(options, model, project)
    figures = defaultdict(lambda: defaultdict(list))
    trials = {name: Trial(agent, model, root / name, project, options.peers) for name, agent in agents.items()}
    for _ in range(options.runs):
        for name, trial in trials.items():
            for figure, value in (*trial.one_shot(), *trial.app()):
                figures[figure][name].append(value)
    print(f"| | {' | '.join(agents)} |\n|---|{'---|' * len(agents)}")
    for figure, row in figures.items():
        print(f"| {figure} | {' | '.join(f'{min(row[name]):.3g}' for name in agents)} |")


if __name__ == "__main__":
    enter_own_network(__spec__.name)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=os.path.abspath)
    parser.add_argument("--against", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--runs", type=int, default=3, help="each figure is the best of them")
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder:  # Codex declines /tmp.
        main(parser.parse_args(), Path(folder))
