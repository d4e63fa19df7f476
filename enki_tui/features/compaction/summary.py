"""Writes the summary: by the model where that works, and by code where it does not."""

import asyncio
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import resources

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Message, Note, Reply, ToolCall, ToolResult, UserMessage
from enki_tui.core.events import Alert, Summarising, TextDelta
from enki_tui.core.history import SUMMARY
from enki_tui.core.ports import Model
from enki_tui.core.side_requests import Rambling, side_request
from enki_tui.core.sizes import fair_share
from enki_tui.core.text import byte_size, counted, one_line, without_middle
from enki_tui.core.turn import Turn
from enki_tui.features.compaction.cuts import is_summary, newest, was_shortened
from enki_tui.features.compaction.hiding import is_stub
from enki_tui.features.compaction.kept_messages import is_reply_end
from enki_tui.features.compaction.layout import Layout
from enki_tui.providers.errors import ProviderError
from enki_tui.sessions.record import Record

_BYTES_A_WORD = 10  # Generous, since models overshoot.
_ITEM_BYTES = (120, 8_000)  # Of one message in the transcript.
_LONGEST_FOCUS = 8_000
_MOST_IDS = 40


@dataclass(frozen=True)
class Summary:
    """The summary of the compacted part of a conversation."""

    written: str = ""  # The text that a model wrote.
    steps: tuple[str, ...] = ()  # The steps after that text, listed by code when no model could summarise them.

    @classmethod
    def current(cls, conversation: Conversation) -> "Summary":
        note = conversation.notes.get(SUMMARY)
        data = note.data if note else {}
        return cls(str(data.get("text", "")), tuple(map(str, data.get("steps", ()))))

    @property
    def text(self) -> str:
        steps = "\n".join(["The last steps, each with its id for recall:", *self.steps]) if self.steps else ""
        return "\n\n".join(filter(None, (self.written, steps)))

    @property
    def note(self) -> Note:
        return Note(SUMMARY, {"text": self.written, "steps": list(self.steps)})


@dataclass(frozen=True)
class SummaryOptions:
    """The caller's choices for one summary."""

    focus: str = ""
    insist: bool = False  # Raise a provider's error instead of falling back to a summary made by code.
    aloud: bool = False  # Stream the text to the listener as it is written.


def summary_prompt() -> str:
    return resources.files(__package__).joinpath("summary_prompt.md").read_text("utf-8").strip()


async def summarise(
    turn: Turn,
    model: Model,
    layout: Layout,
    transcript_size: int,
    prompt: str,
    options: SummaryOptions,
) -> tuple[Summary, bool]:
    """Merge the earlier summary with the layout's old messages. Also returns whether a model wrote it."""
    size = layout.summary_bytes
    earlier = Summary.current(turn.log.conversation)
    record = Record(turn.log.path)
    merged = [message for message in layout.old if not is_summary(message)]
    old = await asyncio.to_thread(lambda: [_unhidden(message, record) for message in merged])
    prompt = f"{prompt or summary_prompt()} Use at most {size // _BYTES_A_WORD} words."
    turn.emit(Summarising())
    for room in (transcript_size, transcript_size // 4):  # Retry with less, if the tokens were underestimated.
        turn.discard_partial_reply()
        text = _summary_input(earlier, old, layout, room, options.focus)
        try:
            reply = await side_request(turn, model, "summary", prompt, text, size * 2, aloud=options.aloud)
        except Rambling:
            problem = "The model wrote far too much"
        except ProviderError as error:
            problem = error.what_happened
            if error.kind == "context_overflow":
                continue
            if options.insist:
                raise
        else:
            if _is_a_summary(reply, earlier, size):
                return Summary(without_middle(reply.text.strip(), size)), True
            problem = f"The model wrote only {one_line(reply.text, 80)!r}"
        break
    turn.discard_partial_reply()
    turn.emit(Alert(f"The summary was made without a model. {problem}."))
    summary = _without_a_model(earlier, old, size)
    if options.aloud:
        turn.emit(TextDelta(summary.text))
    return summary, False


def _unhidden(message: Message, record: Record) -> Message:
    """Restore a hidden result from the log, because it may hold the very finding that the summary must keep."""
    whole = record.entry(message.id) if is_stub(message) else None
    if isinstance(whole, ToolResult) and whole.id == message.id:
        return replace(whole, text=without_middle(whole.text, _ITEM_BYTES[1]), display={})
    return message


def _summary_input(earlier: Summary, old: Sequence[Message], layout: Layout, size: int, focus: str) -> str:
    notes = without_middle(earlier.text, size // 2)
    text = f"<earlier-notes>\n{notes}\n</earlier-notes>\n\n" if notes else ""
    if layout.ledger:
        text += f"<ledger>\n{without_middle(layout.ledger, size // 10)}\n</ledger>\n\n"
    kept = {message.id for message in layout.kept if isinstance(message, UserMessage) and not was_shortened(message)}
    text += f"<transcript>\n{_transcript(old, kept, size - byte_size(text))}\n</transcript>\n\nWrite the notes."
    staying = {
        'the user\'s messages marked "kept"': kept,
        "the ledger": layout.ledger,
        f"the {counted(len(layout.tail), 'message')} that came after the transcript": layout.tail,
    }
    if names := [name for name, content in staying.items() if content]:
        text += f" These stay beside them word for word, so spend your words on the rest: {'; '.join(names)}."
    if going := [str(each.id) for each in old if isinstance(each, UserMessage) and each.id not in kept]:
        text += f" The user's messages {', '.join(going[-_MOST_IDS:])} do not stay whole: record what they lay down."
    if focus:
        text += f" The user asks you to focus on this: {without_middle(focus, _LONGEST_FOCUS)}"
    return text


def _is_a_summary(reply: Reply, earlier: Summary, size: int) -> bool:
    """Reject a refusal or a fragment, which would otherwise replace all that was gathered so far."""
    text = reply.text.strip()
    cut_short = reply.finish != "stop" and byte_size(text) < size // 2
    shrunken = text.count("\n") < 2 and len(text) < len(earlier.written) // 3
    return bool(text) and not (reply.calls or cut_short or shrunken)


def _transcript(messages: Sequence[Message], kept: Container[int], size: int) -> str:
    """The messages as text of about `size` bytes. The user's messages may take half; the others share the rest."""
    items = [(isinstance(message, UserMessage), item) for message in messages for item in _items(message, kept)]
    shortest, longest = _ITEM_BYTES
    user_sizes = [byte_size(item) for by_user, item in items if by_user]
    others = (min(byte_size(item), longest) for by_user, item in items if not by_user)
    user_cap = max(fair_share(user_sizes, size // 2), shortest)
    other_cap = max(fair_share(others, size - min(sum(user_sizes), size // 2)), shortest)
    lines = [without_middle(item, user_cap if by_user else other_cap) for by_user, item in items]
    return "\n".join(newest(lines, size + len(items)))


def _items(message: Message, kept: Container[int]) -> Iterator[str]:
    if isinstance(message, Reply):
        if text := message.text.strip():
            yield f"[agent] {text}"
        yield from (f"[agent calls {call.name}] {call.arguments}" for call in message.calls)
    elif isinstance(message, ToolResult) and "answer" in message.display:
        yield f"[user, id {message.id}] {message.text}"
    elif isinstance(message, ToolResult):
        yield f"[result, {message.status}, id {message.id}] {message.text}"
    elif isinstance(message, UserMessage):
        yield f"[user, id {message.id}{', kept' if message.id in kept else ''}] {message.text}"
    else:
        yield f"[notice{f', id {message.id}' if message.id else ''}] {message.text}"


def _without_a_model(earlier: Summary, old: Sequence[Message], size: int) -> Summary:
    written = without_middle(earlier.written, size * 2 // 3)
    steps = list(earlier.steps)
    calls: dict[str, ToolCall] = {}
    for message in old:
        if isinstance(message, ToolResult):
            argument = calls[message.call_id].main_argument if message.call_id in calls else ""
            steps.append(f"{message.id}: {one_line(f'{message.name} {argument}', 100)} → {message.status}")
        elif message.text.strip() and not is_reply_end(message):
            speaker = {Reply: "you", UserMessage: "the user"}.get(type(message), "a notice")
            steps.append(f"{message.id}: {speaker} said: {one_line(message.text, 300)}")
        if isinstance(message, Reply):
            calls = {call.id: call for call in message.calls}
    return Summary(written, tuple(newest(steps, size - byte_size(Summary(written, ("",)).text))))
