"""A program in a real terminal, through a tmux server of its own."""

import contextlib
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from enki_tui.repl.keys import _QUIET_BEFORE_SECONDS


def eventually(condition, seconds=30):
    """The condition's first true value, or its last. A file or an item that it reads may be missing until then."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError, IndexError):
            if value := condition():
                return value
        time.sleep(0.02)
    return condition()


def read_until(terminal, text):
    """From the master side of a pseudo-terminal."""
    shown = b""
    while text.encode() not in shown:
        assert select.select([terminal], [], [], 30)[0], shown[-2_000:]
        shown += os.read(terminal, 65536)
    return shown


def pause_typing():
    """The REPL takes a key as an answer only after a time with no other, and gives no sign when that is over."""
    time.sleep(2 * _QUIET_BEFORE_SECONDS)


def _colour_at(styled, place):
    return re.findall(r"\x1b\[(38;[\d;]+)m", styled[:place])[-1:]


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

    @property
    def _is_armed(self):
        """None without a dialog. Its keys are dim at first, and take its border's colour once it is armed."""
        styled = self.tmux("capture-pane", "-p", "-e")
        if dialog := re.search(r"(?s).*(╭)[^╰]*(Esc)", styled):
            return _colour_at(styled, dialog.start(1)) == _colour_at(styled, dialog.start(2))
        return None

    def wait_until_armed(self):
        """Until the app's dialog takes a key as an answer."""
        assert eventually(lambda: self._is_armed), f"no dialog was armed:\n{self.screen}"

    def wait_until_read(self):
        """Until the program has read the keys that were pressed. The terminal must be in raw mode."""
        its_side = os.open(self.value("pane_tty"), os.O_RDONLY | os.O_NOCTTY)
        try:
            assert eventually(lambda: not select.select([its_side], [], [], 0)[0]), f"keys are unread:\n{self.screen}"
        finally:
            os.close(its_side)

    def submit(self, text):
        self.press("-l", text)
        time.sleep(0.03)  # The app tells typing from a paste by the time before Enter.
        self.press("Enter")

    def click(self, text):
        """On the last place where the screen shows it."""
        self.wait_for(text)
        assert eventually(lambda: self._is_armed is not False), f"the dialog takes no clicks:\n{self.screen}"
        places = [None]

        def stays_put():
            places.append(self._place_of(text))
            return places[-1] == places[-2] and places[-1]

        place = eventually(stays_put)
        assert place, f"{text!r} never came to rest:\n{self.screen}"
        self.press("-l", f"\x1b[<0;{place}M\x1b[<0;{place}m")

    def _place_of(self, text):
        lines = enumerate(self.screen.splitlines(), 1)
        places = [f"{line.rindex(text) + 1};{row}" for row, line in lines if text in line]
        return places[-1] if places else None

    def close(self):
        if os.path.exists(self._folder):
            self.tmux("kill-server")
            shutil.rmtree(self._folder)
