"""Messages that wait for the model's next step."""

import contextlib
from collections import deque

from enki_tui.core.entries import Notice, UserMessage
from enki_tui.core.errors import ConfigError

MAX_PIPED_BYTES = 16_000_000
MAX_PROMPT_CHARACTERS = 20_000_000  # Room for a prompt beside the most that may be piped in.


def check_prompt(*texts: str) -> None:
    if sum(map(len, texts)) > MAX_PROMPT_CHARACTERS:
        raise ConfigError(f"The message is over {MAX_PROMPT_CHARACTERS:,} characters. Save it to a file and name that.")


class Inbox:
    """Any thread may put; the loop takes."""

    def __init__(self) -> None:
        self._waiting: deque[UserMessage | Notice] = deque()
        self._contexts: list[Notice] = []

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, message: UserMessage | Notice) -> None:
        self._waiting.append(message)

    def put_with_context(self, message: UserMessage, context: Notice) -> None:
        self._contexts = [*(notice for notice in self._contexts if notice in self._waiting), context]
        self._waiting += (context, message)

    def first(self) -> UserMessage | Notice:
        return self._waiting[0]

    def drop_first(self) -> None:
        self._waiting.popleft()

    def clear(self) -> None:
        self._waiting.clear()

    def withdraw(self, message: UserMessage | Notice) -> None:
        with contextlib.suppress(ValueError):
            self._waiting.remove(message)

    def from_user(self) -> list[UserMessage]:
        return [message for message in tuple(self._waiting) if isinstance(message, UserMessage)]

    def take_back(self) -> list[UserMessage]:
        """Remove what the user sent and the model has not seen."""
        messages = self.from_user()
        withdrawn: UserMessage | Notice
        for withdrawn in messages + self._contexts:
            self.withdraw(withdrawn)
        return messages
