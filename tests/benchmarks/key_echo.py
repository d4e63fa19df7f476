"""Times a key's echo in the app while subagents stream: python -m tests.benchmarks.key_echo"""

import fcntl
import json
import os
import pty
import select
import statistics
import struct
import subprocess
import tempfile
import termios
import threading
import time
from pathlib import Path

from tests.support import server as scripted
from tests.support.desk import ENKIBALL, Desk
from tests.support.family import Family, agents

CHUNKS_A_SECOND = 100
KEYS = "αβγδεζηθικλμνξοπρστυφχψωабвгдежзийклмнопрстуфхцчшщ"
ENDLESS = scripted.Raw("")


class StreamingHandler(scripted._Handler):
    def _send(self, reply, promised_extra=0):
        super()._send(reply, promised_extra=10**9 if reply is ENDLESS else promised_extra)
        if reply is ENDLESS:
            self.server.streaming.release()
            while not self.server.stopped.wait(1 / CHUNKS_A_SECOND):
                self.wfile.write(f"data: {json.dumps(scripted.delta(content='word '))}\n\n".encode())


def read_until(terminal, wanted, seconds):
    seen, deadline = b"", time.monotonic() + seconds
    while (wanted is None or wanted not in seen) and (left := deadline - time.monotonic()) > 0:
        if select.select([terminal], [], [], left)[0]:
            seen += os.read(terminal, 1 << 16)
    assert wanted is None or wanted in seen


def echoes(children):
    server = scripted.Server()
    server.RequestHandlerClass, server.streaming = StreamingHandler, threading.Semaphore(0)
    Family(server, agents(*["part"] * children), part=[ENDLESS] * children)
    terminal, theirs = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder).resolve(), server)
        env = {"HOME": str(desk.home), "PATH": os.environ["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        app = subprocess.Popen([ENKIBALL, "go"], stdin=theirs, stdout=theirs, stderr=theirs, cwd=desk.project, env=env)
        try:
            for _ in range(children):
                while not server.streaming.acquire(blocking=False):
                    read_until(terminal, None, 0.1)
            read_until(terminal, None, 2)
            for key in KEYS:
                pressed = time.perf_counter()
                os.write(terminal, key.encode())
                read_until(terminal, key.encode(), 10)
                yield (time.perf_counter() - pressed) * 1000
                read_until(terminal, None, 0.137)
        finally:
            app.kill()
            app.wait()
            server.stop()


if __name__ == "__main__":
    for count in (1, 10):
        times = list(echoes(count))
        print(f"{count:>2} streaming: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms")
