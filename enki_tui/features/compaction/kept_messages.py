"""Chooses the user's messages that stay beside a summary, each with the end of the reply that it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Message, Note, Notice, Reply, UserMessage
from enki_tui.core.sizes import message_tokens, total_tokens
from enki_tui.core.text import counted, inside_notice, tail
from enki_tui.features.compaction.cuts import fitted

LEFT_OUT = "summary.left_out"
REPLY_END_BYTES = 400
_LEAST_EXCERPT = 150
_MOST_IDS = 12
_TERSE_CHARACTERS = 80
_ONLY_GO_ON = ("go", "go on", "continue", "keep going", "next", "继续")
_REPLY_END = "Your reply (id "  # A frozen format marker: these notices are recognised in stored logs by it.


@dataclass(frozen=True)
class LeftOut:
    """The user's messages that all summaries so far had no room for."""

    count: int = 0
    ids: tuple[int, ...] = ()  # Of the latest.

    @classmethod
    def current(cls, conversation: Conversation) -> "LeftOut":
        note = conversation.notes.get(LEFT_OUT)
        return cls(note.data["count"], tuple(note.data["ids"])) if note else cls()

    def with_more(self, ids: Sequence[int]) -> "LeftOut":
        return LeftOut(self.count + len(ids), tuple(sorted((*self.ids, *ids))[-_MOST_IDS:]))

    @property
    def note(self) -> Note:
        return Note(LEFT_OUT, {"count": self.count, "ids": list(self.ids)})

    @property
    def text(self) -> str:
        if not self.count:
            return ""
        ids = ("…, " if self.count > len(self.ids) else "") + ", ".join(map(str, self.ids))
        return (
            f"Left out for lack of room: {counted(self.count, 'more message')} of the user's (id {ids}). "
            'recall(id) reads one, and recall(kind="user") lists them all.'
        )


@dataclass(frozen=True)
class Exchange:
    """A user's message, and the end of the reply before it."""

    answered: Notice | None
    message: UserMessage

    @property
    def question(self) -> list[Notice]:
        """That reply, if it asks something or the message is terse. Without it, a "yes" or a "B" would mean nothing."""
        text = self.message.text.strip()
        is_terse = len(text) <= _TERSE_CHARACTERS and text.lower().rstrip(".!。") not in _ONLY_GO_ON
        if self.answered and (is_terse or any(mark in self.answered.text for mark in "?？؟")):
            return [self.answered]
        return []


def is_reply_end(message: Message) -> bool:
    return isinstance(message, Notice) and not message.id and message.text.startswith(_REPLY_END)


def exchanges_in(messages: Sequence[Message], size: int) -> tuple[list[Exchange], Notice | None]:
    """Also returns the end of the reply that follows the last of them. Each end has at most `size` bytes."""
    exchanges = []
    last: Message | None = None
    for message in messages:
        if isinstance(message, UserMessage):
            exchanges.append(Exchange(_end_of(last, size), message))
            last = None
        elif is_reply_end(message) or (isinstance(message, Reply) and message.text.strip()):
            last = message
    return exchanges, _end_of(last, size)


def _end_of(reply: Message | None, size: int) -> Notice | None:
    """A notice rather than a reply, since a model imitates replies that are cut or that skip their calls."""
    if not isinstance(reply, Reply):
        return reply if isinstance(reply, Notice) else None
    text = reply.text.strip()
    end = tail(text, size)
    return Notice(inside_notice(f"{_REPLY_END}{reply.id}) {'was: ' if end == text else 'ended: …'}{end}"))


def exchanges_to_keep(
    exchanges: Sequence[Exchange], tokens: int, essential_tokens: int, *, latest_is_current: bool
) -> tuple[list[Exchange], list[int]]:
    """Also returns the ids of the messages that are left out, but for mere repeats.

    The first message and the one being worked on always stay. Then come the newest that fit, short ones first and
    each with its question; then excerpts of the others, and then the ends of the replies that asked nothing.
    """
    if not exchanges:
        return [], []
    last = len(exchanges) - 1
    essential = [0, last] if latest_is_current and last > 0 else [0]
    kept = dict(
        zip(essential, fitted([exchanges[index].message for index in essential], essential_tokens), strict=True)
    )
    with_reply = set(essential)
    tokens = max(tokens - total_tokens(kept.values()), tokens // 4)
    tokens -= total_tokens(filter(None, (exchanges[index].answered for index in essential)))
    # Skip duplicates, so that "Go on" is not kept fifty times.
    seen = {_content(exchanges[index]) for index in essential[1:]}
    waiting = []
    for index in reversed(range(len(exchanges))):
        if index not in essential and _content(exchanges[index]) not in seen:
            seen.add(_content(exchanges[index]))
            waiting.append(index)
    # The short ones have the first pick, so that one pasted log does not push out ten decisions.
    short = [index for index in waiting if message_tokens(exchanges[index].message) <= _LEAST_EXCERPT]
    for candidates, reserve in ((short, tokens // 3), (waiting, 0)):
        for index in candidates:
            exchange = exchanges[index]
            if index not in kept and (cost := total_tokens([*exchange.question, exchange.message])) <= tokens - reserve:
                kept[index] = exchange.message
                with_reply.update([index] if exchange.question else [])
                tokens -= cost
    too_long = [index for index in waiting if index not in kept]
    # An excerpt of a short answer would be that answer without its question.
    excerpted = [index for index in too_long if message_tokens(exchanges[index].message) > _LEAST_EXCERPT]
    excerpted = excerpted[: max(tokens, 0) // _LEAST_EXCERPT]
    excerpts = fitted([exchanges[index].message for index in excerpted], tokens)
    kept |= zip(excerpted, excerpts, strict=True)
    tokens -= total_tokens(excerpts)
    for index in sorted(kept.keys() - with_reply, reverse=True):
        if (answered := exchanges[index].answered) and message_tokens(answered) <= tokens:
            with_reply.add(index)
            tokens -= message_tokens(answered)
    chosen = [
        Exchange(exchanges[index].answered if index in with_reply else None, kept[index]) for index in sorted(kept)
    ]
    return chosen, [exchanges[index].message.id for index in too_long if index not in kept]


def _content(exchange: Exchange) -> tuple[object, ...]:
    """What two exchanges must share to say the same. The id of the reply is not part of it."""
    questions = (notice.text.partition(")")[2] for notice in exchange.question)
    return exchange.message.text, exchange.message.images, *questions
