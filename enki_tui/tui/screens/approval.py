"""The approval dialog."""

import asyncio
from collections.abc import Callable

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Input, Static

from enki_tui.core.approvals import Answer, Denial, Question
from enki_tui.core.diffs import parse_diff
from enki_tui.core.text import spelled_out
from enki_tui.drawing.approval import ANSWERS, keys_for
from enki_tui.drawing.blocks import RemarkBlock
from enki_tui.tui.screens.dialog import AwaitedDialog, Behind
from enki_tui.tui.widgets import DiffView, KeyHints
from enki_tui.tui.widgets.field import Field


class ApprovalScreen(AwaitedDialog[Answer], inherit_bindings=False):
    """Shows a `Question`, and resolves a future with the answer."""

    BINDINGS = [Binding("escape,ctrl+c", "back", priority=True)]

    def __init__(
        self, question: Question, answer: asyncio.Future[Answer], behind: Behind, interrupt: Callable[[], object]
    ) -> None:
        self._hints = (*keys_for(question).items(), ("Esc", "interrupt"))
        super().__init__(behind, dict(self._hints), answer)
        self._question = question
        self._interrupt = interrupt

    def compose(self) -> ComposeResult:
        question = self._question
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(spelled_out(question.heading))
            reasons = "\n".join(map(_on_one_line, question.reasons))
            if question.is_diff:
                files = parse_diff(spelled_out(question.subject.replace("\t", "    ")))
                for file in files:
                    file.name = file.name or spelled_out(question.path)
                yield (diff := DiffView(id="details"))
                diff.show(files, [RemarkBlock(reasons, "plain", spaced=False)])
            else:
                with VerticalScroll(id="details"):
                    yield Static(Content(reasons))
                    yield Static(Content(spelled_out(question.subject)), id="subject")
            if question.always:
                yield Static(Content(_on_one_line(question.about_always)), id="remark")
            yield Field(placeholder="Tell the model why not, or what to do instead", compact=True, id="reason")
            yield KeyHints(*self._hints, id="keys")

    def answered(self, key: str) -> None:
        if key in ANSWERS:
            self._resolve(ANSWERS[key])
        else:
            self._ask_for_reason(True)

    def _ask_for_reason(self, asking: bool) -> None:
        self.listening = not asking
        self.set_class(asking, "asking")
        self.query_one(KeyHints).hints = (("Enter", "deny"), ("Esc", "back")) if asking else self._hints
        self.set_focus(self.query_one("#reason" if asking else "#details"))
        self.on_resize()

    @on(Input.Submitted)
    def _reason_given(self, message: Input.Submitted) -> None:
        self._resolve(Denial(message.value.strip()) if message.value.strip() else "deny")

    def action_back(self) -> None:
        if self.listening:
            self._interrupt()
        else:
            self._ask_for_reason(False)


def _on_one_line(text: str) -> str:
    return spelled_out(text).replace("\n", "\\n")
