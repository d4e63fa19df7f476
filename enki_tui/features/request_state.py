"""Gives each request what belongs to its conversation: the cache key, and what a provider has refused of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace

from pydantic import TypeAdapter, ValidationError

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Reply
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.ports import LeftOut, Request
from enki_tui.core.turn import Turn

_LEFT_OUT = "left_out"


class RequestState(Feature):
    """Keeps in the log what requests must leave out, so that neither a resume nor another conversation is affected."""

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(_LEFT_OUT)) else []

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        note = turn.log.conversation.notes.get(_LEFT_OUT)
        by_model = note.data if note else {}
        before = _parsed(by_model.get(request.model.name))
        left_out = replace(before)
        reply = await proceed(replace(request, cache_key=_cache_key(turn.log.conversation), left_out=left_out))
        if left_out != before:
            stored = asdict(left_out) | {"images_through": list(left_out.images_through)}
            turn.record(Note(_LEFT_OUT, by_model | {request.model.name: stored}))
        return reply


def _cache_key(conversation: Conversation) -> str | None:
    """Not by the session's id: a fork has another, but starts with the same messages and so can use their cache."""
    prefix = conversation.prefix
    return hashlib.sha256(prefix.began.encode(errors="replace")).hexdigest()[:32] if prefix else None


def _parsed(stored: object) -> LeftOut:
    try:
        return TypeAdapter(LeftOut).validate_python(stored) if stored else LeftOut()
    except ValidationError:  # The provider then refuses one request again.
        return LeftOut()
