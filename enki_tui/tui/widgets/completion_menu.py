"""The choices for the word under the prompt's cursor."""

from collections.abc import Callable

from textual import events
from textual.content import Content
from textual.reactive import reactive
from textual.style import Style
from textual.widget import Widget

from enki_tui.core.completions import Completions
from enki_tui.core.text import one_line

_ROWS = 8


class CompletionMenu(Widget):
    """Lists the completions for a `Prompt`, which fills it and moves its highlight."""

    ALLOW_SELECT = False
    DEFAULT_CSS = """
    CompletionMenu {
        display: none;
        height: auto;
        padding: 0 1;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """

    completions = reactive(Completions(), layout=True)
    """What to offer. With no choices and no hint the menu hides itself."""
    index = reactive(0)
    """The highlighted choice."""

    when_clicked: Callable[[], None] = staticmethod(lambda: None)
    """Called after a click has moved the highlight."""

    def watch_completions(self, completions: Completions) -> None:
        self.index = 0
        self.display = bool(completions.choices or completions.hint)

    def render(self) -> Content:
        choices = self.completions.choices
        rows = min(max(self.app.size.height // 3, 1), _ROWS)
        first = min(max(self.index - rows // 2, 0), max(len(choices) - rows, 0))
        shown = [(Content(one_line(text, 200)), one_line(hint, 200)) for text, hint in choices[first : first + rows]]
        width = max((text.cell_length for text, _ in shown), default=0)
        lines = []
        if not choices:
            lines.append(Content.styled(f"  {one_line(self.completions.hint, 200)}", "$text-muted"))
        for index, (text, hint) in enumerate(shown, first):
            name = Content("▸ " if index == self.index else "  ") + text.extend_right(width - text.cell_length + 2)
            if index == self.index:
                name = name.stylize("bold $primary")
            lines.append((name + Content.styled(hint, "$text-muted")).stylize(Style.from_meta({"choice": index})))
        return Content("\n").join(lines)

    def on_click(self, event: events.Click) -> None:
        if (index := event.style.meta.get("choice")) is not None:
            self.index = index
            self.when_clicked()
