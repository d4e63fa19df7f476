"""The line above the prompt: that a turn is running, and what waits for it."""

import math
import time

from textual.content import Content
from textual.reactive import reactive
from textual.widget import Widget

from enki_tui.core.text import one_line


class ActivityLine(Widget):
    ALLOW_SELECT = False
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
    queued: reactive[tuple[str, ...]] = reactive(())
    doing = reactive("Working")
    hint = reactive("")
    retry_at = reactive(0.0)  # On the monotonic clock.

    def __init__(self) -> None:
        super().__init__()
        self._since = time.monotonic()

    def on_mount(self) -> None:
        self._clock = self.set_interval(1, self.refresh, pause=not self.busy)

    def watch_busy(self, busy: bool) -> None:
        self._since = time.monotonic()
        if busy:
            self._clock.reset()
        else:
            self._clock.pause()

    def flash(self, hint: str, seconds: float) -> None:
        self.hint = hint
        self.set_timer(seconds, lambda: setattr(self, "hint", ""))

    def render(self) -> Content:
        if self.hint or not self.busy:
            return Content(self.hint)
        minutes, seconds = divmod(round(time.monotonic() - self._since), 60)
        elapsed = f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
        queued = f" · queued: {one_line(' / '.join(self.queued), 200)}" if self.queued else ""
        if (wait := self.retry_at - time.monotonic()) > 0:
            return Content.assemble((f"Retrying in {math.ceil(wait)}s", "$warning"), f" · Esc interrupts{queued}")
        return Content.assemble((self.doing, "$primary"), f" {elapsed} · Esc interrupts{queued}")
