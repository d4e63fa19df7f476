"""Decides when to compact, and picks the cheapest way that frees enough room: shorten, hide, or summarise."""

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
from enki_tui.core.sizes import BYTES_A_TOKEN, SMALLEST_INPUT_TIER, total_tokens
from enki_tui.core.turn import Turn
from enki_tui.features.compaction.cuts import first_unseen, fitted, is_summary, was_shortened
from enki_tui.features.compaction.hiding import Hiding
from enki_tui.features.compaction.kept_messages import LEFT_OUT, LeftOut
from enki_tui.features.compaction.layout import ESSENTIAL_SHARE, Layout
from enki_tui.features.compaction.meter import TIER_SHARE, Meter, Room, limit_of, threshold_of
from enki_tui.features.compaction.summary import SummaryOptions, summarise
from enki_tui.providers.errors import ProviderError
from enki_tui.sessions.record import Record

_WINDOW = f"{OF_THE_SESSION}window"
_MOST_OVERFLOWS = 5  # Each overflow at least halves the messages.
_SMALLEST_GUESS = 4_096
_TRANSCRIPT_SHARE = 0.6  # The share of the request limit that the transcript to summarise may take.


class Compaction(Feature):
    """Keeps the conversation within the context window, and recovers when a request overflows it."""

    def __init__(self, settings: AutoCompact, own_prompt: Callable[[], str]) -> None:
        self.settings = settings
        self._own_prompt = own_prompt
        self.meter = Meter()
        self._was_too_large = False

    def beside(self) -> Feature:
        return Compaction(self.settings, self._own_prompt)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [conversation.notes[owner] for owner in (SUMMARY, LEFT_OUT) if owner in conversation.notes]

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        model = request.model
        # The price list is slow to load, so a tier is looked up only once one may be near.
        if self._is_due(turn, model) or self.used(turn, model) > SMALLEST_INPUT_TIER * TIER_SHARE:
            await model.context.settle()
            if self._is_due(turn, model):
                await self._make_room(turn, model, self.meter.room(model, self.settings), overflowed=False)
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
        used = self.used(turn, model)
        threshold = threshold_of(model, self.settings)
        origin = turn.log.conversation.origin
        # If the user's messages kept the last summary over budget, wait for enough new text before the next one.
        size_after_summary = origin.data.get("after", 0) if origin and origin.reason == "summary" else 0
        threshold = max(threshold, size_after_summary + (threshold - self.meter.fixed) // 2)
        return used > min(threshold, limit_of(model))

    async def compact(
        self, turn: Turn, focus: str = "", *, insist: bool = False, aloud: bool = False
    ) -> History | None:
        """Summarise all that the model has seen, now. Returns None if there is nothing to summarise."""
        messages = turn.log.conversation.messages
        if not any(isinstance(message, Reply) or (focus and is_summary(message)) for message in messages):
            return None
        self.used(turn, turn.model)
        await turn.model.context.settle()
        room = self.meter.room(turn.model, self.settings)
        layout = await _layout(turn, messages, room, keep_tail=False)
        if not layout.old:
            return None
        await _before_compaction(turn, by_user=True)
        return await self._summarise(turn, turn.model, layout, room, SummaryOptions(focus, insist, aloud))

    async def _recover(self, turn: Turn, model: Model, error: ProviderError) -> bool:
        """Adjust the window after an overflow, and compact. Returns whether the next request will be smaller."""
        before = model.window
        stated = error.stated_window
        guess = max(self.used(turn, model) * 9 // 10, _SMALLEST_GUESS)
        # A gateway's HTTP 413 may concern one unusual request, so it lowers the window only when it recurs.
        if stated or error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or self._was_too_large:
            model.context.overflowed(stated or min(guess, before), stated=bool(stated))
        self._was_too_large = True
        room = self.meter.room(model, self.settings)
        half = self.meter.estimated // 2
        room = replace(room, budget=min(room.budget, half))
        # For when the estimate was too low by an unknown amount.
        halved = replace(room, limit=min(max(half, min(room.limit // 8, _SMALLEST_GUESS)), room.limit))
        should_have_fitted = (stated or model.window == before) and self.meter.estimated <= room.limit
        smaller = await self._make_room(turn, model, halved if should_have_fitted else room, overflowed=True)
        if stated and not (smaller or should_have_fitted):
            smaller = await self._make_room(turn, model, halved, overflowed=True)
        if not (smaller or stated):
            model.context.overflowed(None, stated=False)
        if model.window < before:
            turn.emit(Alert(f"{model.name} takes only {'' if stated else 'about '}{model.window:,} tokens."))
        self._note_window(turn, model)
        return smaller

    async def _make_room(self, turn: Turn, model: Model, room: Room, *, overflowed: bool) -> bool:
        original = turn.log.conversation.messages
        # If the window size is only assumed, let the server decide whether a message is too large.
        messages = _with_unseen_fitted(original, room) if overflowed or not model.context.assumed else original
        ceiling = room.budget if overflowed else room.threshold // 2
        hiding = Hiding.of(messages, room.budget // 4, ceiling)
        can_hide = hiding.messages != messages
        if messages != original and total_tokens(messages) <= room.threshold // 2:
            await self._replace_with_reduced(turn, Hiding(messages, None))
        elif can_hide and total_tokens(hiding.with_notice) <= ceiling:
            await self._replace_with_reduced(turn, hiding)
        else:
            layout = await _layout(turn, messages, room, keep_tail=True)
            if _is_worth_summarising(layout, room, overflowed):
                await _before_compaction(turn, by_user=False)
                await self._summarise(turn, model, layout, room, SummaryOptions())
            elif messages != original or (can_hide and (overflowed or total_tokens(messages) > room.limit)):
                await self._replace_with_reduced(turn, replace(hiding, notice=None))  # Every token counts here.
            else:
                return False
        _warn_if_user_message_shortened(turn, original)
        return True

    async def _replace_with_reduced(self, turn: Turn, hiding: Hiding) -> None:
        await _before_compaction(turn, by_user=False)
        conversation = turn.log.conversation
        pairs = zip(conversation.messages, hiding.messages, strict=True)
        changed = [n for n, (old, new) in enumerate(pairs) if old != new]
        unseen = first_unseen(hiding.messages)
        messages = hiding.with_notice
        old = [n for n in changed if n < unseen]
        data = self._sizes(turn, messages) | {"messages": len(old or changed)}
        await replace_history(turn, [*conversation.preamble, *messages], "hide" if old else "shorten", data)

    async def _summarise(
        self, turn: Turn, model: Model, layout: Layout, room: Room, options: SummaryOptions
    ) -> History:
        transcript_size = round(room.limit * _TRANSCRIPT_SHARE) * BYTES_A_TOKEN
        summary, by_model = await summarise(turn, model, layout, transcript_size, self._own_prompt(), options)
        messages = layout.with_summary(summary.text)
        data = self._sizes(turn, messages) | {"messages": len(layout.old), "summary": summary.text}
        if not by_model:
            data["without_model"] = True
        facts = turn.log.conversation.told.values()
        return await replace_history(turn, [*facts, *messages], "summary", data, [summary.note, layout.left_out.note])

    def _sizes(self, turn: Turn, messages: Sequence[Message]) -> dict[str, Any]:
        before = self.meter.read(turn.request())
        return {"before": before, "after": self.meter.scaled(self.meter.fixed + total_tokens(messages))}

    def _note_window(self, turn: Turn, model: Model) -> None:
        note = turn.log.conversation.notes.get(_WINDOW)
        findings = model.context.findings()
        if findings and (note is None or note.data != findings):
            turn.record(Note(_WINDOW, findings))


async def _before_compaction(turn: Turn, *, by_user: bool) -> None:
    for feature in turn.features:
        await feature.before_compaction(turn, by_user=by_user)


async def reminders(turn: Turn) -> list[str]:
    return [text for feature in turn.features for text in await feature.reminders(turn.log.conversation)]


async def _layout(turn: Turn, messages: Sequence[Message], room: Room, *, keep_tail: bool) -> Layout:
    first = next((message for message in messages if isinstance(message, UserMessage)), None)
    if first and was_shortened(first):  # It may have been shortened for a smaller model, and may fit again now.
        whole = await asyncio.to_thread(Record(turn.log.path).entry, first.id)
        if isinstance(whole, UserMessage) and total_tokens([whole]) <= room.threshold * ESSENTIAL_SHARE:
            messages = [whole if message is first else message for message in messages]
    return Layout.of(messages, room, await reminders(turn), LeftOut.current(turn.log.conversation), keep_tail=keep_tail)


def _with_unseen_fitted(messages: list[Message], room: Room) -> list[Message]:
    """Shorten the messages that the model has yet to see, but only if they would not fit even after a compaction."""
    unseen = first_unseen(messages)
    first = [message for message in messages[:unseen] if isinstance(message, UserMessage)][:1]
    least = room.budget // 4 + min(total_tokens(first), round(room.threshold * ESSENTIAL_SHARE))
    if total_tokens(messages[unseen:]) + min(total_tokens(messages[:unseen]), least) <= room.limit:
        return messages
    return [*messages[:unseen], *fitted(messages[unseen:], min(room.budget, room.limit) // 2)]


def _is_worth_summarising(layout: Layout, room: Room, overflowed: bool) -> bool:
    if overflowed:
        return layout.saving > 0 or any(isinstance(message, Reply) for message in layout.old)
    over_limit = total_tokens([*layout.old, *layout.tail]) > room.limit
    return layout.saving > (0 if over_limit else room.threshold // 8)


def _warn_if_user_message_shortened(turn: Turn, before: Sequence[Message]) -> None:
    whole = {message.id for message in before if isinstance(message, UserMessage) and not was_shortened(message)}
    if any(message.id in whole and was_shortened(message) for message in turn.log.conversation.messages):
        what = "The model gets the start and the end, and can search and read the rest with recall."
        turn.emit(Alert(f"A message of yours is too large to keep whole. {what}"))
