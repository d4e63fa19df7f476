"""The prompt: its keys, its history and its completion."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from functools import partial

import prompt_toolkit.completion as completion
from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style

from enki_tui.api.client import Client
from enki_tui.commands.completion import Completer
from enki_tui.commands.registry import Registry
from enki_tui.core.text import one_line

_ESCAPE_SECONDS = 0.05  # Or one Esc too many would be taken for Alt, and swallow the next key.
_STYLE = {
    "prompt": "ansicyan",
    "completion-menu": "bg:default default",
    "completion-menu.completion.current": "bg:default ansicyan reverse",
    "completion-menu.meta.completion": "bg:default ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default default",
}


def prompt_session(client: Client, commands: Registry, earlier: Sequence[str]) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("c-j")
    @keys.add("escape", "enter")
    def break_the_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c", filter=Condition(lambda: bool(get_app().current_buffer.text)))
    def clear(event: KeyPressEvent) -> None:
        event.current_buffer.reset()

    @keys.add("s-tab", filter=Condition(lambda: not get_app().current_buffer.complete_state))
    def switch_mode(event: KeyPressEvent) -> None:
        client.controller.session.next_mode()

    def may_complete() -> bool:
        text = get_app().current_buffer.text
        return text.startswith("/") or any(sign in text[-300:] for sign in "@$")

    session: PromptSession[str] = PromptSession(
        history=InMemoryHistory(earlier),
        key_bindings=keys,
        completer=_FromEngine(client, commands),
        complete_while_typing=Condition(may_complete),
        prompt_continuation="  ",
        style=Style.from_dict(_STYLE),
    )
    session.app.ttimeoutlen = session.app.timeoutlen = _ESCAPE_SECONDS
    return session


class _FromEngine(completion.Completer):
    def __init__(self, client: Client, commands: Registry) -> None:
        self._engine = client.engine
        self._completer = Completer(client.controller, commands)

    def get_completions(self, document: Document, event: completion.CompleteEvent) -> Iterable[completion.Completion]:
        found = self._engine.run(partial(self._completer, before := document.text_before_cursor))
        return [
            completion.Completion(text, found.start - len(before), one_line(text, 60), one_line(hint, 80))
            for text, hint in found.choices
        ]

    async def get_completions_async(
        self, document: Document, event: completion.CompleteEvent
    ) -> AsyncGenerator[completion.Completion]:
        for choice in await asyncio.to_thread(self.get_completions, document, event):
            yield choice
