"""A program in a real terminal, through a tmux server of its own."""

import os
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    return value


def read_until(terminal, text):
    """From the master side of a pseudo-terminal."""
    shown = b""
    while text.encode() not in shown:
        assert select.select([terminal], [], [], 30)[0], shown[-2_000:]
        shown += os.read(terminal, 65536)
    return shown


class Terminal:
    def __init__(self, argv, cwd, env, width=100, height=30):
        self._folder = tempfile.mkdtemp(prefix="tmux-")  # A socket's path must be short.
        settings = ["set", "-s", "escape-time", "0", ";"]
        variables = [f"{name}={value}" for name, value in env.items()]
        size = ["-x", str(width), "-y", str(height)]
        # A shell tells of the exit: tmux can miss a pane's status.
        argv = ["sh", "-c", '"$@"; echo "[exit $?]"; read _', "sh", *argv]
        self.tmux("start", ";", *settings, "new", "-d", *size, "-c", str(cwd), "env", "-i", *variables, *argv)

    def tmux(self, *arguments):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder}/socket", *arguments]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def value(self, name):
        return self.tmux("display", "-p", f"#{{{name}}}").strip()

    @property
    def pid(self):
        shell = self.value("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def wait_for(self, text):
        assert eventually(lambda: text in self.screen), f"{text!r} never appeared:\n{self.screen}"

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def paste(self, text):
        Path(self._folder, "paste").write_text(text)
        self.tmux("load-buffer", f"{self._folder}/paste", ";", "paste-buffer", "-p")

    def wait_until_gone(self, text):
        assert eventually(lambda: text not in self.screen), f"{text!r} never went:\n{self.screen}"

    def submit(self, text):
        self.press("-l", text)
        time.sleep(0.03)  # Or it might pass for a paste.
        self.press("Enter")

    def click(self, text):
        """On the last place where the screen shows it."""
        self.wait_for(text)
        time.sleep(0.5)
        row, line = [(n, line) for n, line in enumerate(self.screen.splitlines(), 1) if text in line][-1]
        place = f"{line.rindex(text) + 1};{row}"
        self.press("-l", f"\x1b[<0;{place}M\x1b[<0;{place}m")

    def close(self):
        if os.path.exists(self._folder):
            self.tmux("kill-server")
            shutil.rmtree(self._folder)
