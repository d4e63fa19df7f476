"""Runs a call that ends a reply as text, as when a server does not parse it. After any other slip, it asks again."""

from dataclasses import dataclass, replace

from enki_tui.core.entries import Notice, Reply, Text
from enki_tui.core.errors import EnkiballError
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallModel, Feature, RunTurn
from enki_tui.core.ports import Request
from enki_tui.core.turn import Turn
from enki_tui.features.written_calls.parsing import find_calls, has_tagged_call
from enki_tui.tools.translation import translated

_MOST_IN_A_ROW = 2


@dataclass(frozen=True)
class _Slip:
    what: str  # For the user.
    notice: Notice  # For the model.


_EMPTY = _Slip(
    "an empty reply",
    Notice("Your reply was empty. Go on with the task: make the next tool call or, if it is done, give your answer."),
)
_IN_THE_TEXT = _Slip(
    "a tool call written as text",
    Notice(
        "Your reply has a tool call written as text, which did not run. If you meant it, make it as a real tool call. "
        "If it was an example, give your whole answer again, with the example in a code block and a sentence after it."
    ),
)
_IN_THE_THINKING = _Slip(
    "a tool call inside its thinking",
    Notice(
        "You wrote a tool call inside your thinking, where it does not run. If you meant it, make it now as a real "
        "tool call. Otherwise give your whole answer."
    ),
)


class WrittenCalls(Feature):
    """Keeps a reply that is no answer from ending the turn as a success."""

    def __init__(self) -> None:
        self._slips: list[_Slip] = []  # Of the latest replies in a row.

    def beside(self) -> Feature:
        return WrittenCalls()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._slips = []
        try:
            await proceed()
        finally:
            for slip in self._slips:
                turn.inbox.withdraw(slip.notice)
        if len(self._slips) > _MOST_IN_A_ROW:
            raise EnkiballError(
                "no_answer",
                f"{turn.model.name} gave no answer {len(self._slips)} times in a row; the last was "
                f"{self._slips[-1].what}. Try again, choose another model, or check that its server parses tool calls.",
            )

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        reply = await proceed(request)
        if reply.calls or reply.finish != "stop":
            self._slips = []
            return reply
        found = find_calls(reply.text, turn.tools)
        if found.calls:
            self._slips = []
            turn.discard_partial_reply()
            thinking = (part for part in reply.parts if not isinstance(part, Text))
            calls = (call for written in found.calls for call in translated(written, turn.tools))
            return replace(reply, parts=(*thinking, *([Text(found.before)] if found.before else []), *calls))
        slip = _IN_THE_TEXT if found.has_stray_call else self._other_slip(reply)
        self._slips = [*self._slips, slip] if slip else []
        if slip and len(self._slips) <= _MOST_IN_A_ROW:
            turn.emit(Alert(f"{request.model.name} sent {slip.what}, so it is asked again."))
            turn.inbox.put(slip.notice)
        return reply

    def _other_slip(self, reply: Reply) -> _Slip | None:
        is_empty = not reply.text.strip()
        # A model that has been told once, and answers, was only thinking about a call.
        may_ask = _IN_THE_THINKING not in self._slips and len(self._slips) < _MOST_IN_A_ROW
        if has_tagged_call(reply.thinking) and (is_empty or may_ask):
            return _IN_THE_THINKING
        return _EMPTY if is_empty else None
