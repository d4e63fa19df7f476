"""Decides when to compact and by which means: the cheapest that frees enough."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from enki_tui.config.settings import AutoCompact
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import History, Message, Note, Reply, UserMessage
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.history import OF_THE_SESSION, SUMMARY, replace_history
from enki_tui.core.ports import Model, Request
from enki_tui.core.sizes import BYTES_A_TOKEN, total_tokens
from enki_tui.core.turn import Turn
from enki_tui.features.compaction.cuts import first_unseen, fitted, hidden, is_summary, tail_start, was_shortened
from enki_tui.features.compaction.layout import ESSENTIAL_SHARE, Layout
from enki_tui.features.compaction.meter import Meter, Room, limit_of, threshold_of
from enki_tui.features.compaction.summary import Wishes, summarise
from enki_tui.providers.errors import ProviderError
from enki_tui.sessions.record import Record

_WINDOW = f"{OF_THE_SESSION}window"
_MOST_OVERFLOWS = 5  # Each at least halves the messages.
_SMALLEST_GUESS = 4_096
_TRANSCRIPT_SHARE = 0.6  # Of a request's limit.


class Compaction(Feature):
    def __init__(self, settings: AutoCompact, own_prompt: Callable[[], str]) -> None:
        self.settings, self._own_prompt = settings, own_prompt
        self.meter = Meter()
        self._was_too_large = False

    def beside(self) -> Feature:
        return Compaction(self.settings, self._own_prompt)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(SUMMARY)) else []

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        model = request.model
        if self._is_due(turn, model):
            await model.context.settle()
            if self._is_due(turn, model):
                await self._make_room(turn, model, self.meter.room(model, self.settings), refused=False)
        overflows = 0
        while True:
            now = turn.request()
            try:
                reply = await proceed(replace(request, system=now.system, messages=now.messages))
            except ProviderError as error:
                overflows += 1
                if error.kind != "context_overflow" or overflows > _MOST_OVERFLOWS:
                    raise
                turn.discard_partial_reply()
                if not await self._recover(turn, model, error):
                    raise
            else:
                self._note_window(turn, model)
                return reply

    def used(self, turn: Turn, model: Model) -> int:
        """The tokens of the next request."""
        if note := turn.log.conversation.notes.get(_WINDOW):
            model.context.recall(note.data)
        return self.meter.read(turn.request())

    def _is_due(self, turn: Turn, model: Model) -> bool:
        used, threshold = self.used(turn, model), threshold_of(model, self.settings)
        origin = turn.log.conversation.origin
        # Where the user's own words left the last summary over its budget, the next one waits for as much new text.
        left = origin.data.get("after", 0) if origin and origin.reason == "summary" else 0
        return used > min(max(threshold, left + (threshold - self.meter.fixed) // 2), limit_of(model))

    async def compact(
        self, turn: Turn, focus: str = "", *, insist: bool = False, aloud: bool = False
    ) -> History | None:
        """Summarise all that the model has seen, now. None if there is nothing."""
        messages = turn.log.conversation.messages
        if not any(isinstance(message, Reply) or (focus and is_summary(message)) for message in messages):
            return None
        self.used(turn, turn.model)
        await turn.model.context.settle()
        room = self.meter.room(turn.model, self.settings)
        layout = await _layout(turn, messages, room, keep_tail=False)
        if not layout.old:
            return None
        await _announce(turn, by_user=True)
        return await self._summarise(turn, turn.model, layout, room, Wishes(focus, insist, aloud))

    async def _recover(self, turn: Turn, model: Model, error: ProviderError) -> bool:
        """Learn from an overflow, and say whether the next request will be smaller."""
        before, stated = model.window, error.stated_window
        guess = max(self.used(turn, model) * 9 // 10, _SMALLEST_GUESS)
        # A gateway's "too large" may be about one odd request, and says little of the model until it recurs.
        if stated or error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or self._was_too_large:
            model.context.overflowed(stated or min(guess, before), stated=bool(stated))
        self._was_too_large = True
        room, half = self.meter.room(model, self.settings), self.meter.estimated // 2
        if (
            stated or model.window == before
        ) and self.meter.estimated <= room.limit:  # The estimate was too low, by who knows how much.
            room = replace(room, limit=max(half, min(room.limit // 8, _SMALLEST_GUESS)))
        smaller = await self._make_room(turn, model, replace(room, budget=min(room.budget, half)), refused=True)
        if not (smaller or stated):
            model.context.overflowed(None, stated=False)
        if model.window < before:
            turn.emit(Alert(f"{model.name} takes only {'' if stated else 'about '}{model.window:,} tokens."))
        self._note_window(turn, model)
        return smaller

    async def _make_room(self, turn: Turn, model: Model, room: Room, *, refused: bool) -> bool:
        original = turn.log.conversation.messages
        # Where the window is a mere assumption, the server decides whether a message is too large.
        messages = _with_unseen_fitted(original, room) if refused or not model.context.assumed else original
        cut = tail_start(messages, room.budget // 2)
        slim = [*map(hidden, messages[:cut]), *messages[cut:]]
        if messages != original and total_tokens(messages) <= room.threshold // 2:
            await self._thin(turn, messages)
        elif slim != messages and total_tokens(slim) <= (room.budget if refused else room.threshold // 2):
            await self._thin(turn, slim)
        elif _is_worth_it(layout := await _layout(turn, messages, room, keep_tail=True), room, refused):
            await _announce(turn, by_user=False)
            await self._summarise(turn, model, layout, room, Wishes())
        elif messages != original or (slim != messages and (refused or total_tokens(messages) > room.limit)):
            await self._thin(turn, slim)
        else:
            return False
        _warn_of_cut_words(turn, original)
        return True

    async def _thin(self, turn: Turn, messages: Sequence[Message]) -> None:
        await _announce(turn, by_user=False)
        conversation = turn.log.conversation
        changed = [n for n, (old, new) in enumerate(zip(conversation.messages, messages, strict=True)) if old != new]
        unseen = first_unseen(messages)
        old = [n for n in changed if n < unseen]
        data = self._sizes(turn, messages) | {"messages": len(old or changed)}
        await replace_history(turn, [*conversation.preamble, *messages], "hide" if old else "shorten", data)

    async def _summarise(self, turn: Turn, model: Model, layout: Layout, room: Room, wishes: Wishes) -> History:
        transcript_size = round(room.limit * _TRANSCRIPT_SHARE) * BYTES_A_TOKEN
        summary, by_model = await summarise(
            turn, model, layout.old, layout.summary_bytes, transcript_size, self._own_prompt(), wishes
        )
        messages = layout.with_summary(summary.text)
        data = self._sizes(turn, messages) | {"messages": len(layout.old), "summary": summary.text}
        data |= {} if by_model else {"without_model": True}
        facts = turn.log.conversation.told.values()
        return await replace_history(turn, [*facts, *messages], "summary", data, [summary.note])

    def _sizes(self, turn: Turn, messages: Sequence[Message]) -> dict[str, Any]:
        before = self.meter.read(turn.request())
        return {"before": before, "after": self.meter.scaled(self.meter.fixed + total_tokens(messages))}

    def _note_window(self, turn: Turn, model: Model) -> None:
        note = turn.log.conversation.notes.get(_WINDOW)
        if (findings := model.context.findings()) and (note is None or note.data != findings):
            turn.record(Note(_WINDOW, findings))


async def _announce(turn: Turn, *, by_user: bool) -> None:
    for feature in turn.features:
        await feature.before_compaction(turn, by_user=by_user)


async def reminders(turn: Turn) -> list[str]:
    return [text for feature in turn.features for text in await feature.reminders(turn.log.conversation)]


async def _layout(turn: Turn, messages: Sequence[Message], room: Room, *, keep_tail: bool) -> Layout:
    first = next((message for message in messages if isinstance(message, UserMessage)), None)
    if first and was_shortened(first):  # For a smaller model, perhaps, and there may be room for it again.
        whole = await asyncio.to_thread(Record(turn.log.path).entry, first.id)
        if isinstance(whole, UserMessage) and total_tokens([whole]) <= room.threshold * ESSENTIAL_SHARE:
            messages = [whole if message is first else message for message in messages]
    return Layout.of(messages, room, await reminders(turn), keep_tail=keep_tail)


def _with_unseen_fitted(messages: list[Message], room: Room) -> list[Message]:
    """What the model has yet to see stays whole, unless it could not be sent even with all else compacted."""
    unseen = first_unseen(messages)
    first = [message for message in messages[:unseen] if isinstance(message, UserMessage)][:1]
    least = room.budget // 4 + min(total_tokens(first), round(room.threshold * ESSENTIAL_SHARE))
    if total_tokens(messages[unseen:]) + min(total_tokens(messages[:unseen]), least) <= room.limit:
        return messages
    return [*messages[:unseen], *fitted(messages[unseen:], min(room.budget, room.limit) // 2)]


def _is_worth_it(layout: Layout, room: Room, refused: bool) -> bool:
    if refused:
        return layout.saving > 0 or any(isinstance(message, Reply) for message in layout.old)
    over_limit = total_tokens([*layout.old, *layout.tail]) > room.limit
    return layout.saving > (0 if over_limit else room.threshold // 8)


def _warn_of_cut_words(turn: Turn, before: Sequence[Message]) -> None:
    whole = {message.id for message in before if isinstance(message, UserMessage) and not was_shortened(message)}
    if any(message.id in whole and was_shortened(message) for message in turn.log.conversation.messages):
        what = "The model gets the start and the end, and can search and read the rest with recall."
        turn.emit(Alert(f"A message of yours is too large to keep whole. {what}"))
