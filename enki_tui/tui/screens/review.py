"""The review screen of /diff. It ends with the comments, to send or to keep in the prompt."""

from collections.abc import Awaitable, Callable, Sequence

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.content import Content
from textual.screen import Screen
from textual.widgets import OptionList, Static

from enki_tui.core.diffs import FileDiff, parse_diff
from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.text import counted, one_line, plain
from enki_tui.core.views import Draft, Send
from enki_tui.runtime.review import SESSION, TURN, Review
from enki_tui.tui.screens.picker import Confirmation, Picker, TextQuestion
from enki_tui.tui.widgets import Choice, ChoiceList, DiffView, KeyHints
from enki_tui.tui.widgets.diff_view import place_of
from enki_tui.tui.widgets.working import is_at_work, start

_SCOPES = {TURN: "This turn", SESSION: "This session"}
_ANOTHER_REF = "…"
_FAR = 10**9


class ReviewScreen(Screen[Send | Draft | None], inherit_bindings=False):
    """The changed files on the left, and the chosen one's diff on the right."""

    CSS_PATH = "review.tcss"
    AUTO_FOCUS = None
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (60, "wide")]
    BINDINGS = [
        Binding("escape,ctrl+c,q", "leave"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("left,shift+tab", "file(-1)"),
        Binding("right,tab", "file(1)"),
        Binding("home,ctrl+home,g", f"move({-_FAR})"),
        Binding("end,ctrl+end,G", f"move({_FAR})"),
        Binding("n", "next_hunk"),
        Binding("c,enter", "comment"),
        Binding("h", "undo(False)"),
        Binding("u", "undo(True)"),
        Binding("t", "scope"),
        Binding("s", "send"),
    ]

    def __init__(self, review: Review, scope: str, paths: Sequence[str], patch: str, remark: str) -> None:
        super().__init__()
        self._review = review
        self._scope = scope
        self._paths = paths
        self._first = patch, remark
        self._files: list[FileDiff] = []
        self._shown: FileDiff | None = None
        self._quotes: dict[tuple[str, int, int], str] = {}  # The line that each comment is on.
        self._heading = Static(id="heading")
        self._list = ChoiceList()
        self._diff = DiffView()
        self._diff.has_cursor = True
        self._list.can_focus = self._diff.can_focus = False
        self._remark = Static(id="remark")
        self._keys = KeyHints()

    def compose(self) -> ComposeResult:
        yield self._heading
        with Horizontal(id="panes"):
            yield from (self._list, self._diff)
        yield from (self._remark, self._keys)

    def on_mount(self) -> None:
        self._take(*self._first)

    def _take(self, patch: str, remark: str) -> None:
        self._files = parse_diff(patch)
        added, removed = (sum(getattr(file, side) for file in self._files) for side in ("added", "removed"))
        scope = _SCOPES.get(self._scope) or f"Since {one_line(self._scope, 40)}"
        totals = (
            (f"  {counted(len(self._files), 'file')}  ", "$text-muted"),
            (f"+{added:,} ", "$success"),
            (f"-{removed:,}", "$error"),
        )
        self._heading.update(Content.assemble((scope, "bold"), *totals))
        self._say(remark if self._files or remark else "Nothing differs.")
        self._draw_files()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw_files)

    def _draw_files(self) -> None:
        place = self._list.highlighted or 0
        width = max(self._list.size.width - 2, 12)
        self._list.set_options(_row(file, width) for file in self._files)
        self._list.highlighted = min(place, len(self._files) - 1) if self._files else None
        self._show_file()

    @on(OptionList.OptionHighlighted)
    def _show_file(self) -> None:
        place = self._list.highlighted
        file = None if place is None else self._files[place]
        if file is not self._shown:
            is_same = bool(file and self._shown and file.name == self._shown.name)
            self._shown = file
            self._diff.show([file] if file else [], keeps_place=is_same)
        self._draw_keys()

    def _draw_keys(self) -> None:
        hints = []
        if self._files:
            hints += [("→", "file"), ("n", "hunk"), ("c", "comment"), ("h", "undo hunk"), ("u", "undo file")]
        if comments := self._diff.comments:
            hints.append(("s", f"send {counted(len(comments), 'comment')}"))
        self._keys.hints = (*hints, ("t", "scope"), ("Esc", "back"))

    def _say(self, text: str, *, failed: bool = False) -> None:
        self._remark.update(Content.styled(plain(text), "$error" if failed else ""))

    def _attempt(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception as error:
                self._say(failure_of(error).message, failed=True)

        if not is_at_work(self, "action"):
            start(self, run, "action")

    def action_move(self, rows: int) -> None:
        self._diff.move(rows)

    def action_page(self, direction: int) -> None:
        self._diff.move(direction * max(self._diff.size.height - 2, 1))

    def action_file(self, by: int) -> None:
        if self._files:
            self._list.highlighted = ((self._list.highlighted or 0) + by) % len(self._files)
            self._show_file()

    def action_next_hunk(self) -> None:
        if not self._diff.next_hunk():
            self.action_file(1)

    @on(DiffView.Chosen)
    def action_comment(self) -> None:
        async def comment() -> None:
            if (block := self._diff.chosen) is None:
                raise ConfigError("Choose a line first.")
            place = place_of(block)
            question = TextQuestion(f"Comment on {_where(place)}", self._diff.comments.get(place, ""), takes_empty=True)
            if (text := await self.app.push_screen_wait(question)) is not None:
                self._quotes[place] = block.line.sign + block.line.text
                self._diff.comments[place] = text
                if not text:
                    del self._diff.comments[place]
                self._diff.show([block.file], keeps_place=True)
                self._draw_keys()

        self._attempt(comment)

    def action_undo(self, is_whole_file: bool) -> None:
        async def undo() -> None:
            file = self._shown
            block = self._diff.chosen
            if file is None or not (is_whole_file or block):
                raise ConfigError("Choose a line of a hunk first.")
            what = "all changes to" if is_whole_file else "this hunk of"
            question = Confirmation(
                f"Undo {what} {one_line(file.name, 50)}?", "The conversation stays, and the model is told."
            )
            if await self.app.push_screen_wait(question):
                if block and not is_whole_file:
                    said = await self._review.undo_hunk(self._scope, file, block.row.hunk)
                else:
                    said = await self._review.undo_files(self._scope, [file])
                    self._diff.comments = {at: text for at, text in self._diff.comments.items() if at[0] != file.name}
                await self._load(self._scope)
                self._say(said)

        self._attempt(undo)

    def action_scope(self) -> None:
        async def choose() -> None:
            choices = [Choice(scope, title) for scope, title in _SCOPES.items()]
            choices += (Choice("HEAD", "Since the last commit"), Choice(_ANOTHER_REF, "Since a branch, tag or commit…"))
            scope = await self.app.push_screen_wait(Picker("Show the changes of", choices, self._scope))
            if scope == _ANOTHER_REF:
                scope = await self.app.push_screen_wait(TextQuestion("Since", placeholder="main"))
            if scope:
                await self._load(scope)

        self._attempt(choose)

    async def _load(self, scope: str) -> None:
        changes = await self._review.changes(scope, self._paths)
        self._scope = scope
        self._take(changes.patch, changes.remark)

    def action_send(self) -> None:
        if self._diff.comments:
            self.dismiss(Send(self._message))

    def action_leave(self) -> None:
        self.dismiss(Draft(self._message) if self._diff.comments else None)

    @property
    def _message(self) -> str:
        comments = sorted(self._diff.comments.items(), key=lambda each: (each[0][0], each[0][2] or each[0][1]))
        parts = (f"{_where(place)}\n> {one_line(self._quotes[place], 200)}\n{text}" for place, text in comments)
        return "\n\n".join(["My comments on the changes:", *parts])


def _where(place: tuple[str, int, int]) -> str:
    name, old, new = place
    return f"{plain(name)}:{new}" if new else f"{plain(name)}, removed line {old}"


def _row(file: FileDiff, width: int) -> Content:
    counts = Content.assemble(
        (f" +{file.added:,}" if file.added else "", "$success"),
        (f" -{file.removed:,}" if file.removed else "", "$error"),
    )
    room = max(width - counts.cell_length, 4)
    name = one_line(file.name, 1_000)
    while Content(name).cell_length > room:  # The end of a path says most.
        name = f"…{name[2:]}"
    return Content(f" {name}").extend_right(room - Content(name).cell_length) + counts
