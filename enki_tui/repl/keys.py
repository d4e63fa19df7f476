"""The keys that are pressed while no prompt is up. Those that mean nothing here wait for the next prompt."""

import contextlib
import sys
import termios
import time
from collections.abc import Callable, Collection, Iterator

from prompt_toolkit.input import Input, create_input
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.keys import Keys

_POLL_SECONDS = 0.03
_TYPING_SECONDS = 0.7  # A key so soon after another is part of a message, and no answer.
_LOCAL_MODES = 3


class Keyboard:
    def __init__(self) -> None:
        self._input: Input | None = create_input() if sys.stdin and sys.stdin.isatty() else None
        self._typed_at = float("-inf")

    @property
    def is_there(self) -> bool:
        return self._input is not None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with self._input.raw_mode() if self._input else contextlib.nullcontext():
            if self._input:  # Ctrl+C stays a signal, which also reaches a custom tool that blocks this thread.
                modes = termios.tcgetattr(self._input.fileno())
                modes[_LOCAL_MODES] |= termios.ISIG
                termios.tcsetattr(self._input.fileno(), termios.TCSANOW, modes)
            yield

    def pressed(self, wanted: Collection[str] = ()) -> str | None:
        """Esc as "escape", or one of `wanted`."""
        if not self._input:
            return None
        # A lone Esc is told from the start of a sequence only once nothing has followed it.
        found, presses = None, self._input.read_keys() or self._input.flush_keys()
        for press in (press for press in presses if press.key != Keys.CPRResponse):
            if press.key == Keys.Escape:
                found = "escape"
            elif press.key.lower() in wanted and not found and time.monotonic() - self._typed_at > _TYPING_SECONDS:
                found = press.key.lower()
            else:
                self._typed_at = time.monotonic()
                store_typeahead(self._input, [press])
        return "escape" if self._input.closed else found

    def choose(self, wanted: Collection[str], ask: Callable[[], None], gives_up: Callable[[], bool]) -> str:
        with self.listening():
            early = self.pressed()  # What was typed before the question was there to read answers nothing.
            ask()
            while not (key := early or self.pressed(wanted)):
                if gives_up():
                    return "escape"
                time.sleep(_POLL_SECONDS)
        return key
