"""A text area with readline's keys, in which long pastes fold to one tag."""

import re
from collections.abc import Callable

from textual import events
from textual.binding import Binding
from textual.widgets import TextArea
from textual.widgets.text_area import Edit, EditResult

from enki_tui.core.text import counted, plain, well_formed

FOLDED_LINES = 10
_FOLDED_CHARACTERS = 1_000
_TAG = re.compile(r"\[Pasted #\d+: [\d,]+ \w+\]")
_ACTIONS = {binding.key: binding.action for binding in Binding.make_bindings(TextArea.BINDINGS)} | {
    "ctrl+b": "cursor_left",
    "alt+b": "cursor_word_left",
    "alt+left": "cursor_word_left",
    "alt+f": "cursor_word_right",
    "alt+right": "cursor_word_right",
    "alt+d": "delete_word_right",
    "alt+backspace": "delete_word_left",
    "ctrl+n": "cursor_down",
    "ctrl+y": "yank",
    "ctrl+underscore": "undo",
}
_KILLS = ("delete_word_left", "delete_word_right", "delete_to_start_of_line", "delete_to_end_of_line_or_delete_line")


class Editor(TextArea):
    """A text area with readline's keys, which shows a long paste as one tag. `value` has the full text."""

    def __init__(self, placeholder: str = "", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(placeholder=placeholder, highlight_cursor_line=False, id=id, classes=classes)
        self.cursor_blink = False  # A blink would keep an idle app drawing.
        self.takes_paste: Callable[[str], bool] = lambda text: False
        """Called with each paste before the editor inserts it. Returns True if it has handled the paste."""
        self._pastes: dict[str, str] = {}
        self._killed = ""

    @property
    def value(self) -> str:
        """The text, with the folded pastes in full."""
        return _TAG.sub(lambda tag: self._pastes.get(tag[0], tag[0]), self.text)

    @value.setter
    def value(self, text: str) -> None:
        self.replace(self._folded(text, 10), (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def paste(self, text: str) -> None:
        if not self.takes_paste(text):
            self.move_cursor(self.replace(self._folded(text, 1), *self.selection).end_location)

    def _folded(self, text: str, limit_factor: int) -> str:
        text = well_formed(text).replace("\r\n", "\n").replace("\r", "\n")
        lines = text.rstrip("\n").count("\n") + 1
        if lines <= FOLDED_LINES * limit_factor and len(text) <= _FOLDED_CHARACTERS * limit_factor:
            return plain(text)
        size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
        tag = f"[Pasted #{len(self._pastes) + 1}: {size}]"
        self._pastes[tag] = text
        return tag

    def edit(self, edit: Edit) -> EditResult:
        """Widen the edit so that it never splits a tag. Half of a tag would be sent in place of its paste."""
        start, end = sorted((edit.from_location, edit.to_location))
        edit.from_location = self._beside_tag(start, after=start == end)
        edit.to_location = self._beside_tag(end, after=True)
        return super().edit(edit)

    def _beside_tag(self, location: tuple[int, int], *, after: bool) -> tuple[int, int]:
        """Move a location that is inside a tag to the tag's start, or to its end if `after`."""
        row, column = location
        if self._pastes and row < self.document.line_count:
            for tag in _TAG.finditer(self.document[row]):
                if tag.start() < column < tag.end():
                    return row, tag.end() if after else tag.start()
        return location

    def open_paste(self, *, only_inside: bool = False) -> bool:
        """Replace the tag at the cursor with its text, and return whether there is one."""
        row, column = self.cursor_location
        for tag in _TAG.finditer(self.document[row]) if self._pastes else ():
            if tag[0] in self._pastes and tag.start() <= column <= tag.end() - only_inside:
                self.move_cursor(
                    self.replace(plain(self._pastes[tag[0]]), (row, tag.start()), (row, tag.end())).end_location
                )
                return True
        return False

    def on_click(self, event: events.Click) -> None:
        if event.button == 1:
            self.open_paste(only_inside=True)

    def on_paste(self, event: events.Paste) -> None:
        event.prevent_default().stop()
        self.paste(event.text)

    async def _run_edit_key(self, key: str) -> bool:
        """Run the key's editing action, and return whether it has one.

        Bindings would run outside this widget's queue, and so reorder keys that arrive together, as they do over SSH.
        """
        if (action := _ACTIONS.get(key)) is None:
            return False
        before = self.text
        await self.run_action(action)
        if action in _KILLS and (length := len(before) - len(self.text)):
            start = len(self.get_text_range((0, 0), self.cursor_location))
            self._killed = before[start : start + length]
        return True

    def action_yank(self) -> None:
        self.insert(self._killed)
