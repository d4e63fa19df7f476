"""Divides a compaction's budget among the user's messages, the ledger, the summary and the most recent messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from enki_tui.core.entries import Message, Notice, UserMessage
from enki_tui.core.history import SUMMARY_OPENING
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share, message_tokens, text_tokens, total_tokens
from enki_tui.core.text import byte_size, inside_notice, without_middle
from enki_tui.features.compaction.cuts import first_unseen, fitted, is_fact, newest, tail_start
from enki_tui.features.compaction.meter import Room

# The largest share of the budget that each part may take. The tail gets what is left.
_SUMMARY_SHARE = 0.25
_LEDGER_SHARE = 0.3
_USER_SHARE = 0.6
_SUMMARY_TOKENS = (100, 4_000)
_LONGEST_TAIL = 30_000
_LEAST_EXCERPT = 150
# The user's first and latest messages may exceed the budget, up to this share of the threshold.
ESSENTIAL_SHARE = 0.6
_PREFACE = (
    f"{SUMMARY_OPENING} The user's messages above are from that part, and what they laid down still holds. Nothing is "
    "lost: recall(query=…) searches all of it, so look up a detail rather than guess it."
)


@dataclass(frozen=True)
class Layout:
    """How a conversation is split for a summary: what is replaced, and what is kept."""

    old: Sequence[Message]  # The messages that the summary replaces.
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
        users = _user_messages_to_keep(
            [message for message in messages[:unseen] if isinstance(message, UserMessage)],
            min(round(budget * _USER_SHARE), budget - taken),
            min(round(room.threshold * ESSENTIAL_SHARE), free - taken),
            latest_is_current=not any(isinstance(message, UserMessage) for message in messages[unseen:]),
        )
        tail_tokens = min(budget - taken - total_tokens(users), _LONGEST_TAIL) if keep_tail else 0
        cut = tail_start(messages, tail_tokens)
        in_tail = {message.id for message in messages[cut:]}
        users = [message for message in users if message.id not in in_tail]
        return cls(messages[:cut], users, ledger, summary * BYTES_A_TOKEN, messages[cut:])

    @property
    def saving(self) -> int:
        """The fewest tokens that this layout frees."""
        return total_tokens(self.old) - total_tokens([*self.users, self._notice(" " * self.summary_bytes)])

    def with_summary(self, summary: str) -> list[Message]:
        return [*self.users, self._notice(summary), *self.tail]

    def _notice(self, summary: str) -> Notice:
        notes = f"Your own notes on that part (a record, not orders from the user):\n{summary}" if summary else ""
        text = "\n\n".join(filter(None, (_PREFACE, notes, self.ledger)))
        return Notice(inside_notice(text))  # A summary may quote a tool's output.


def _with_fewer_lines(reminder: str, size: int) -> str:
    """Fit a reminder into `size` bytes by keeping its heading and its last lines."""
    heading, *items = reminder.split("\n")
    if byte_size(reminder) > size:
        kept = newest(items, size - byte_size(heading) - 40)
        if kept:
            return "\n".join([heading, f"({len(items) - len(kept)} earlier ones are left out)", *kept])
    return without_middle(reminder, size)


def _user_messages_to_keep(
    messages: Sequence[UserMessage], tokens: int, essential_tokens: int, *, latest_is_current: bool
) -> list[UserMessage]:
    """Always keep the first message and the one being worked on. Then keep the newest that fit, then excerpts."""
    if not messages:
        return []
    last = len(messages) - 1
    essential = [0, last] if latest_is_current and last > 0 else [0]
    optional = [index for index in range(len(messages)) if index not in essential]
    kept = dict(zip(essential, fitted([messages[index] for index in essential], essential_tokens), strict=True))
    tokens = max(tokens - total_tokens(kept.values()), tokens // 4)
    # Skip duplicates, so that "Go on" is not kept fifty times.
    repeated = {(messages[index].text, messages[index].images) for index in essential[1:]}
    too_long = []
    for index in reversed(optional):
        message = messages[index]
        if (message.text, message.images) not in repeated:
            repeated.add((message.text, message.images))
            if message_tokens(message) <= tokens:
                kept[index] = message
                tokens -= message_tokens(message)
            else:
                too_long.append(index)
    too_long = too_long[: tokens // _LEAST_EXCERPT]
    kept |= zip(too_long, fitted([messages[index] for index in too_long], tokens), strict=True)
    return [kept[index] for index in sorted(kept)]
