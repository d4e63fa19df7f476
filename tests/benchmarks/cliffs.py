"""Measures steps at ten times the usual size: python -m tests.benchmarks.cliffs [PART…]"""

import itertools
import os
import resource
import subprocess
import sys
import time

import psutil

from enki_tui.config.secrets import scrubbed
from enki_tui.sandbox.disk_usage import disk_usage
from tests.benchmarks.long_tasks import headless, prose, run_parts, secret, stored_session, timed
from tests.support.server import call, delta, stream_of
from tests.support.terminal import eventually

FILES = int(os.environ.get("FILES", 45_000))


def step_seconds(desk, reply):
    desk.server.reset()
    desk.server.script(reply)
    headless(desk, "go")
    return desk.server.times[1] - desk.server.times[0]


def plain_seconds(*argv):
    return min(timed(lambda: subprocess.run(argv, check=True, capture_output=True)) for _ in range(5))


def cpu_of_the_app(terminal, action, shown):
    def spent():
        process = psutil.Process(terminal.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))

    before = spent()
    action()
    assert eventually(lambda: shown in terminal.screen, 60), terminal.screen
    return f"{spent() - before:.2f} s of CPU"


def cpu_of_a_command(desk, *arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert desk.start(*arguments, stdout=subprocess.DEVNULL).wait() == 0
    return f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.2f} s of CPU"


def repository(desk):
    """The first command in a repository of FILES files, and a later one."""
    for number in range(FILES):
        desk.write(f"src/{number // 100}/{number}.js", f"export const value{number} = {number};\n" * 12)
    desk.repository()
    desk.git("add", ".")
    desk.git("-c", "gc.auto=0", "commit", "-qm", "files")
    yield "git status", f"{plain_seconds('git', 'status', '--short'):.2f} s"
    for name in ("the first command", "that of a later run"):
        yield name, f"{step_seconds(desk, call('run_command', command='echo x >> src/0/0.js')):.2f} s"
    yield "the store", f"{disk_usage(desk.home / '.cache/enkiball/checkpoints') / 1e6:.0f} MB"
    desk.command("/revert files")
    assert (desk.project / "src/0/0.js").read_text().count("\nx\n") == 1


def last_page(desk):
    """The last page of a log of 500 MB."""
    with open(desk.project / "big.log", "w") as log:
        log.writelines(f"line {n} of a log, with about as many words as its lines have\n" for n in range(7_700_000))
    yield "wc -l", f"{plain_seconds('wc', '-l', 'big.log'):.2f} s"
    yield "read_file", f"{step_seconds(desk, call('read_file', path='big.log', offset=7_699_990)):.2f} s"


def long_session(desk):
    """A session of 100,000 messages."""
    session = stored_session(desk, 50_000, 300)
    desk.command("/compact")
    terminal = desk.open("--continue")
    find = ("C-f", *"ticket-00007")
    yield (
        "Find, with the one match at the start",
        cpu_of_the_app(terminal, lambda: terminal.press(*find), "ticket-00007 code"),
    )
    yield "--export", cpu_of_a_command(desk, "--export", session.id)


def long_replies(desk):
    """In the app, as fast as the server can send them, 100 bytes a chunk."""
    paragraphs = "".join(f"## Part\n\n{prose(900)}\n\n```python\nprint({n})\n```\n\n" for n in range(2_150))
    desk.configure(titles=False, model={"context_window": 4_000_000})
    terminal = desk.open()
    texts = {"a reply of 2 MB": paragraphs, "one line of 300 KB": prose(300_000).replace("\n", " ")}
    for number, (name, text) in zip(itertools.count(), texts.items()):
        chunks = (delta(content=text[at : at + 100]) for at in range(0, len(text), 100))
        desk.server.script(stream_of(*chunks, delta(content=f" END{number}"), delta("stop")))
        yield name, cpu_of_the_app(terminal, lambda: terminal.submit("go"), f"END{number}")
        time.sleep(1)


def many_sessions(desk):
    """5,000 sessions of 40 KB, with no index."""
    for _ in range(5_000):
        stored_session(desk, 20, 1_500)
    for name in ("the first search", "the second"):
        yield name, f"{timed(lambda: desk.start('--list-sessions', secret(3), stdout=subprocess.DEVNULL).wait()):.1f} s"


def key_filter(desk):
    """200 KB of a piece that begins a credential and never ends one, which a careless pattern takes minutes for."""
    pieces = ["authorization:", "cookie:[", "cookie:a=b;", "Cookie: a=", "secretKey:a", "secretKey='", "<token>"]
    pieces += ["token ", "name:token ", "name:token\n", "name:token value:", "name:", "PASSWORD '\\", "create user "]
    pieces += ["?key=", "a", " "]
    openings = ["", "cookie:[", "name: TOKEN\nvalue: a,"]
    texts = (opening + piece * (200_000 // len(piece)) for opening in openings for piece in pieces)
    seconds, slowest = max((timed(lambda text=text: scrubbed(text, ())), text[:40]) for text in texts)
    yield f"the slowest, {slowest!r}", f"{seconds:.2f} s"


if __name__ == "__main__":
    run_parts((repository, last_page, long_session, long_replies, many_sessions, key_filter), sys.argv[1:])
