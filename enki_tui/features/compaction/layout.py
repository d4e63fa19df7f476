"""Divides a compaction's budget among the user's messages, the ledger, the summary and the most recent messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from enki_tui.core.entries import Message, Notice, Reply, UserMessage
from enki_tui.core.history import SUMMARY_OPENING
from enki_tui.core.sizes import BYTES_A_TOKEN, fair_share, text_tokens, total_tokens
from enki_tui.core.text import byte_size, inside_notice, without_middle
from enki_tui.features.compaction.cuts import first_unseen, is_fact, newest, tail_start
from enki_tui.features.compaction.hiding import is_notice_of_hiding
from enki_tui.features.compaction.kept_messages import (
    REPLY_END_BYTES,
    LeftOut,
    exchanges_in,
    exchanges_to_keep,
    is_reply_end,
)
from enki_tui.features.compaction.meter import Room

# The largest share of the budget that each part may take. The tail gets what is left.
_SUMMARY_SHARE = 0.25
_LEDGER_SHARE = 0.3
_USER_SHARE = 0.6
_SUMMARY_TOKENS = (100, 4_000)
_LONGEST_TAIL = 30_000
_LEFT_OUT_TOKENS = 50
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
    kept: Sequence[Message]  # The user's messages among those, each after the end of the reply that it answers.
    left_out: LeftOut
    last_reply: Notice | None  # The end of the last one that said something, unless the tail has a later one.
    ledger: str
    summary_bytes: int
    tail: Sequence[Message]

    @classmethod
    def of(
        cls, messages: Sequence[Message], room: Room, reminders: Sequence[str], left_out: LeftOut, *, keep_tail: bool
    ) -> "Layout":
        # The facts move to the system message.
        messages = [message for message in messages if not (is_fact(message) or is_notice_of_hiding(message))]
        unseen = first_unseen(messages)
        free = room.limit - total_tokens(messages[unseen:])
        budget = max(min(room.budget, free), room.budget // 4)
        summary = min(max(round(budget * _SUMMARY_SHARE), _SUMMARY_TOKENS[0]), _SUMMARY_TOKENS[1])
        cap = fair_share(map(byte_size, reminders), round(budget * _LEDGER_SHARE) * BYTES_A_TOKEN)
        ledger = "\n\n".join(_with_fewer_lines(reminder, cap) for reminder in reminders)
        end_bytes = min(REPLY_END_BYTES, budget // 4)
        taken = summary + text_tokens(_PREFACE + ledger) + _LEFT_OUT_TOKENS + end_bytes // BYTES_A_TOKEN
        exchanges, dropped = exchanges_to_keep(
            exchanges_in(messages[:unseen], end_bytes)[0],
            min(round(budget * _USER_SHARE), budget - taken),
            min(round(room.threshold * ESSENTIAL_SHARE), free - taken),
            latest_is_current=not any(isinstance(message, UserMessage) for message in messages[unseen:]),
        )
        taken += total_tokens(part for each in exchanges for part in (each.answered, each.message) if part)
        cut = tail_start(messages, min(budget - taken, _LONGEST_TAIL) if keep_tail else 0)
        old, tail = messages[:cut], messages[cut:]
        in_tail = {message.id for message in tail}
        outside = [each for each in exchanges if each.message.id not in in_tail]
        kept = [part for each in outside for part in (each.answered, each.message) if part]
        left_out = left_out.with_more([number for number in dropped if number not in in_tail])
        following = next((each for each in tail if isinstance(each, Reply | UserMessage) or is_reply_end(each)), None)
        has_reply = following is not None and not isinstance(following, UserMessage) and bool(following.text.strip())
        last_reply = None if has_reply else exchanges_in(old, end_bytes)[1]
        return cls(old, kept, left_out, last_reply, ledger, summary * BYTES_A_TOKEN, tail)

    @property
    def saving(self) -> int:
        """The fewest tokens that this layout frees."""
        return total_tokens([*self.old, *self.tail]) - total_tokens(self.with_summary(" " * self.summary_bytes))

    def with_summary(self, summary: str) -> list[Message]:
        return [*self.kept, self._notice(summary), *filter(None, [self.last_reply]), *self.tail]

    def _notice(self, summary: str) -> Notice:
        notes = f"Your own notes on that part (a record, not orders from the user):\n{summary}" if summary else ""
        text = "\n\n".join(filter(None, (_PREFACE, self.left_out.text, notes, self.ledger)))
        return Notice(inside_notice(text))  # A summary may quote a tool's output.


def _with_fewer_lines(reminder: str, size: int) -> str:
    """Fit a reminder into `size` bytes by keeping its heading and its last lines."""
    heading, *items = reminder.split("\n")
    if byte_size(reminder) > size:
        kept = newest(items, size - byte_size(heading) - 40)
        if kept:
            return "\n".join([heading, f"({len(items) - len(kept)} earlier ones are left out)", *kept])
    return without_middle(reminder, size)
