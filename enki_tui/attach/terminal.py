"""Shows a viewer in the terminal of the `enkiball` command."""

import contextlib
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from typing import Any

from enki_tui.attach.viewer import RESET, Ending, Viewer

_STDIN = 0
_STDOUT = 1
_CHUNK = 1 << 16
_USUAL_SIZE = (24, 80)


class _Lost(Exception):
    """The terminal has gone, or has been hung up."""


def terminal_size() -> tuple[int, int]:
    with contextlib.suppress(termios.error):
        rows, columns = termios.tcgetwinsize(_STDOUT)
        if rows and columns:
            return rows, columns
    return _USUAL_SIZE


def relay(viewer: Viewer) -> Ending:
    """Until the session ends, dismisses this terminal, or the terminal is lost."""
    asked: list[str] = []
    viewer.on_message = lambda message: asked.append(message["type"])
    usual_mode = termios.tcgetattr(_STDIN)
    with _raw_mode(), _signals_as_bytes() as signals:
        try:
            while not viewer.ending:
                _step(viewer, signals)
                if "suspend" in asked:
                    _suspend(viewer, usual_mode)
                asked.clear()
        except _Lost:
            viewer.close("lost")
            with contextlib.suppress(_Lost):
                _draw(RESET)
            return Ending(128 + signal.SIGHUP)
    return viewer.ending


def _step(viewer: Viewer, signals: int) -> None:
    waiting_to_type = [viewer.screen] if viewer.typed and viewer.screen is not None else []
    readable, _, _ = select.select([signals, _STDIN, *viewer.sources], waiting_to_type, [])
    numbers = os.read(signals, _CHUNK) if signals in readable else b""
    if signal.SIGHUP in numbers:  # The SIGCONT that goes with it may come first, and would take the screen.
        raise _Lost
    for number in numbers:
        _on_signal(viewer, number)
    if _STDIN in readable:
        viewer.typed += _read_keys()
    _draw(viewer.pump())


def _suspend(viewer: Viewer, usual_mode: list[Any]) -> None:
    _draw(RESET)
    with contextlib.suppress(termios.error):
        termios.tcflush(_STDIN, termios.TCIFLUSH)
        termios.tcsetattr(_STDIN, termios.TCSANOW, usual_mode)
    os.killpg(0, signal.SIGTSTP)
    _on_signal(viewer, signal.SIGCONT)  # With no shell to wake it, the kernel does not stop it, and no signal comes.


def _on_signal(viewer: Viewer, number: int) -> None:
    if number == signal.SIGWINCH:
        viewer.resize(terminal_size())
    elif number == signal.SIGCONT:  # The shell has had the terminal meanwhile.
        if not os.isatty(_STDIN):  # It was hung up, and another terminal may have the screen by now.
            raise _Lost
        with contextlib.suppress(termios.error):
            tty.setraw(_STDIN, termios.TCSANOW)
        viewer.resize(terminal_size())
        viewer.show()
    else:
        viewer.tell("signal", number=number)


def _read_keys() -> bytes:
    try:
        if keys := os.read(_STDIN, _CHUNK):
            return keys
    except BlockingIOError:
        return b""
    except OSError:
        pass
    raise _Lost  # No SIGHUP comes if the shell has died, or does not pass it on.


def _draw(output: bytes) -> None:
    rest = memoryview(output)
    while rest:
        try:
            rest = rest[os.write(_STDOUT, rest) :]
        except BlockingIOError:  # Another program has left the terminal non-blocking.
            select.select([], [_STDOUT], [])
        except OSError:
            raise _Lost from None


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcflush(_STDIN, termios.TCIFLUSH)  # Or the shell would get the last reports of the mouse.
            termios.tcsetattr(_STDIN, termios.TCSANOW, before)


@contextlib.contextmanager
def _signals_as_bytes() -> Iterator[int]:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGWINCH, signal.SIGCONT):
        signal.signal(number, lambda number, frame: None)
    try:
        yield reader
    finally:
        signal.set_wakeup_fd(-1)
        os.close(reader)
        os.close(writer)
