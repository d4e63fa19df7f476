"""Delivers a session's events to everyone who watches it."""

import asyncio
import contextlib
from collections.abc import Callable

from enki_tui.core.events import Alert, Emit, Event

Unsubscribe = Callable[[], None]


class Subscribers:
    """Alerts are held while nobody is subscribed, so that those of start-up reach the first front end."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None  # Where listeners expect to be called.
        self._listeners: dict[object, Emit] = {}
        self.observer: Emit | None = None  # It gets every event, and shows none, so alerts are still held.
        self._fallback: Emit | None = None
        self._held: list[Alert] = []
        self._warned: set[str] = set()
        self._failed: set[object] = set()

    def subscribe(self, listener: Emit) -> Unsubscribe:
        key = object()

        def unsubscribe() -> None:
            self._listeners.pop(key, None)

        self._listeners[key] = listener
        self._release_held_alerts()
        return unsubscribe

    def set_fallback(self, listener: Emit | None) -> Emit | None:
        """It gets the events that come while nobody is subscribed. Returns the one that it replaces."""
        earlier = self._fallback
        self._fallback = listener
        self._release_held_alerts()
        return earlier

    def emit(self, event: Event) -> None:
        if self.observer:
            self.observer(event)
        if self._listeners:
            for key, listener in list(self._listeners.items()):
                try:
                    listener(event)
                except Exception as error:  # One watcher's fault must not end the turn for all.
                    if key not in self._failed:
                        self._failed.add(key)
                        self.emit(Alert(f"A front end failed on an event: {error!r}"))
        elif self._fallback:
            self._fallback(event)
        elif isinstance(event, Alert):
            self._held.append(event)

    def warn(self, text: str) -> None:
        """Emit an alert, once for each text. Any thread may call this."""
        if text in self._warned:
            return
        self._warned.add(text)
        if self._listeners and self.loop and self.loop.is_running() and not is_on_loop(self.loop):
            self.loop.call_soon_threadsafe(self.emit, Alert(text))
        else:
            self.emit(Alert(text))

    @property
    def held_warnings(self) -> list[str]:
        return [alert.text for alert in self._held]

    def take_held_warnings(self) -> list[str]:
        """For work that has no session, and so no subscriber."""
        texts = self.held_warnings
        self._held.clear()
        return texts

    def _release_held_alerts(self) -> None:
        for text in self.take_held_warnings():
            self.emit(Alert(text))


def is_on_loop(loop: asyncio.AbstractEventLoop) -> bool:
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop() is loop
    return False
