"""The lines above the prompt: that a turn is running, and what waits to be sent."""

import math
import time
from collections.abc import Iterator

from textual.content import Content
from textual.reactive import reactive
from textual.timer import Timer

from enki_tui.core.text import counted, duration, one_line
from enki_tui.tui.widgets.key_hints import ClickableKeys, clickable

_QUEUED_SHOWN = 3


class ActivityLine(ClickableKeys):
    """Shows what a running turn is doing and for how long, followed by queued messages and attached images."""

    DEFAULT_CSS = """
    ActivityLine {
        height: 2;
        padding: 1 1 0 1;
        color: $text-muted;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """

    busy = reactive(False, init=False)
    """Whether a turn is running. The elapsed time counts from when this is set."""
    doing = reactive("Working")
    retry_at = reactive(0.0)
    """When the next attempt is due, on the monotonic clock."""
    queued: reactive[tuple[str, ...]] = reactive(())
    images: reactive[tuple[str, ...]] = reactive(())
    """The names of the images that are attached to the next message."""
    tasks = reactive(0)
    """How many background tasks are running."""
    hint = reactive("")
    """Text to show in place of the activity."""
    interrupt_key = reactive("Esc")
    background_key = reactive("")
    """Shown while a command runs that this key would send to the background."""

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._since = time.monotonic()
        self._clock: Timer | None = None
        self._flash: Timer | None = None

    def on_mount(self) -> None:
        self._clock = self.set_interval(1, self.refresh, pause=not self.busy)

    def watch_busy(self, busy: bool) -> None:
        self._since = time.monotonic()
        if self._clock is None:
            return
        if busy:
            self._clock.reset()
        else:
            self._clock.pause()

    def watch_queued(self) -> None:
        self.styles.height = 2 + len(list(self._waiting()))

    def watch_images(self) -> None:
        self.watch_queued()

    def flash(self, hint: str, seconds: float = 4) -> None:
        self.hint = hint
        if self._flash:
            self._flash.stop()
        self._flash = self.set_timer(seconds, lambda: setattr(self, "hint", ""))

    def render(self) -> Content:
        return Content("\n").join([self._activity(), *self._waiting()])

    def _activity(self) -> Content:
        tasks = clickable(Content(f"{counted(self.tasks, 'task')} running · /tasks" if self.tasks else ""), "/tasks")
        if self.hint or not self.busy:
            return Content(one_line(self.hint, 300)) or tasks
        if (wait := self.retry_at - time.monotonic()) > 0:
            parts = [Content.styled(f"Retrying in {duration(math.ceil(wait))}", "$warning")]
        else:
            elapsed = duration(time.monotonic() - self._since)
            parts = [Content.assemble((one_line(self.doing, 100), "$primary"), f" {elapsed}")]
        keys = (
            (self.interrupt_key, "interrupts"),
            (self.background_key, "backgrounds it"),
            ("↑" if self.queued else "", "takes back"),
        )
        parts += (clickable(Content(f"{key} {does}"), key) for key, does in keys if key)
        return Content(" · ").join(filter(None, (*parts, tasks)))

    def _waiting(self) -> Iterator[Content]:
        if len(self.queued) > _QUEUED_SHOWN:
            yield Content(f"↳ {len(self.queued) - _QUEUED_SHOWN} more before these")
        yield from (Content(f"↳ queued: {one_line(text, 200)}") for text in self.queued[-_QUEUED_SHOWN:])
        if self.images:
            yield Content(f"▣ Attached to your next message: {one_line(', '.join(self.images), 200)}")
