"""Shares out the budget of a summary: the user's words, the ledger, the summary itself and a recent tail."""

from collections.abc import Sequence
from dataclasses import dataclass

from enki_tui.core.entries import Message, Notice, UserMessage
from enki_tui.core.history import SUMMARY_OPENING
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share, message_tokens, text_tokens, total_tokens
from enki_tui.core.text import byte_size, inside_notice, without_middle
from enki_tui.features.compaction.cuts import first_unseen, fitted, is_fact, newest, tail_start
from enki_tui.features.compaction.meter import Room

_SUMMARY_SHARE, _LEDGER_SHARE, _USER_SHARE = 0.25, 0.3, 0.6  # Of the budget, at most. The tail gets what is left.
_SUMMARY_TOKENS = (100, 4_000)
_LONGEST_TAIL = 30_000
_LEAST_EXCERPT = 150
ESSENTIAL_SHARE = 0.6  # Of the way to the threshold: the first and the latest message may go past the budget.
_PREFACE = (
    f"{SUMMARY_OPENING} The user's messages above are from that part, and what they laid down still holds. Nothing is "
    "lost: recall(query=…) searches all of it, so look up a detail rather than guess it."
)


@dataclass(frozen=True)
class Layout:
    old: Sequence[Message]  # What the summary stands for.
    users: Sequence[UserMessage]
    ledger: str
    summary_bytes: int
    tail: Sequence[Message]

    @classmethod
    def of(cls, messages: Sequence[Message], room: Room, reminders: Sequence[str], *, keep_tail: bool) -> "Layout":
        # The facts move to the system message.
        messages = [message for message in messages if not is_fact(message)]
        unseen = first_unseen(messages)
        free = room.limit - total_tokens(messages[unseen:])
        budget = max(min(room.budget, free), room.budget // 4)
        summary = min(max(round(budget * _SUMMARY_SHARE), _SUMMARY_TOKENS[0]), _SUMMARY_TOKENS[1])
        cap = fair_share(map(byte_size, reminders), round(budget * _LEDGER_SHARE) * BYTES_A_TOKEN)
        ledger = "\n\n".join(_with_fewer_lines(reminder, cap) for reminder in reminders)
        taken = summary + text_tokens(_PREFACE + ledger)
        users = _kept_words(
            [message for message in messages[:unseen] if isinstance(message, UserMessage)],
            min(round(budget * _USER_SHARE), budget - taken),
            min(round(room.threshold * ESSENTIAL_SHARE), free - taken),
            latest_is_current=not any(isinstance(message, UserMessage) for message in messages[unseen:]),
        )
        cut = tail_start(messages, min(budget - taken - total_tokens(users), _LONGEST_TAIL) * keep_tail)
        in_tail = {message.id for message in messages[cut:]}
        users = [message for message in users if message.id not in in_tail]
        return cls(messages[:cut], users, ledger, summary * BYTES_A_TOKEN, messages[cut:])

    @property
    def saving(self) -> int:
        """In tokens, at the least."""
        return total_tokens(self.old) - total_tokens([*self.users, self._notice(" " * self.summary_bytes)])

    def with_summary(self, summary: str) -> list[Message]:
        return [*self.users, self._notice(summary), *self.tail]

    def _notice(self, summary: str) -> Notice:
        notes = f"Your own notes on that part (a record, not orders from the user):\n{summary}" if summary else ""
        text = "\n\n".join(filter(None, (_PREFACE, notes, self.ledger)))
        return Notice(inside_notice(text))  # A summary may quote a tool's output.


def _with_fewer_lines(reminder: str, size: int) -> str:
    """The heading, and of a list's items the last ones."""
    heading, *items = reminder.split("\n")
    if byte_size(reminder) <= size or not (kept := newest(items, size - byte_size(heading) - 40)):
        return without_middle(reminder, size)
    return "\n".join([heading, f"({len(items) - len(kept)} earlier ones are left out)", *kept])


def _kept_words(
    said: Sequence[UserMessage], tokens: int, essential_tokens: int, *, latest_is_current: bool
) -> list[UserMessage]:
    """The first, and the one being worked on, always; of the others, the newest that fit, and then excerpts."""
    essential = sorted({0, (len(said) - 1) * latest_is_current}) if said else []
    kept = dict(zip(essential, fitted([said[index] for index in essential], essential_tokens), strict=True))
    tokens = max(tokens - total_tokens(kept.values()), tokens // 4)
    repeated = {(said[n].text, said[n].images) for n in essential if n}  # "Go on" need not be kept fifty times.
    too_long = []
    for index in reversed(range(1, len(said) - latest_is_current)):
        message = said[index]
        if (message.text, message.images) not in repeated:
            repeated.add((message.text, message.images))
            if message_tokens(message) <= tokens:
                kept[index] = message
                tokens -= message_tokens(message)
            else:
                too_long.append(index)
    too_long = too_long[: tokens // _LEAST_EXCERPT]
    kept |= zip(too_long, fitted([said[index] for index in too_long], tokens), strict=True)
    return [kept[index] for index in sorted(kept)]
