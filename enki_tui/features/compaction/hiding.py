"""Chooses the old results that become stubs: the ones that are worth least for their size. Pure functions."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from enki_tui.core.entries import Message, Notice, Reply, Thinking, ToolCall, ToolResult
from enki_tui.core.sizes import message_tokens, total_tokens
from enki_tui.core.text import byte_size, counted, inside_notice, one_line
from enki_tui.features.compaction.cuts import first_unseen, tail_start

_SHORTEST_HIDDEN_BYTES = 160  # A stub would save little on less.
_SMALL_BYTES = 1_500
_MOST_NAMED = 8
_NOTICE_TOKENS = 200
_READS = "read_file"
_WRITES = ("edit", "write_file", "apply_patch")
_PAGING = ("offset", "limit", "start")
_REPORTS = ("agent", "skill", "ask_user")
# Frozen format markers: stubs and the notice of them are recognised in stored logs by these texts.
_STUB = "[Old output hidden ("
_NOTICE = "To make room, "


class Worth(IntEnum):
    """The lower ones are hidden first."""

    SUPERSEDED = 0
    ORDINARY = 1
    SMALL = 2
    SMALL_FAILURE = 3
    REPORT = 4  # A subagent's, a skill, or the user's answer. None can be had again from the workspace.


@dataclass(frozen=True)
class _Candidate:
    index: int
    result: ToolResult
    call: ToolCall | None
    superseded_by: str

    @property
    def worth(self) -> Worth:
        result = self.result
        if result.name in _REPORTS or result.display.get("kind") == "agent":
            return Worth.REPORT
        if byte_size(result.text) <= _SMALL_BYTES and not result.images:
            return Worth.SMALL if result.ok else Worth.SMALL_FAILURE
        return Worth.SUPERSEDED if self.superseded_by else Worth.ORDINARY

    @property
    def stub(self) -> ToolResult:
        result = self.result
        facts = (f"{byte_size(result.text):,} bytes", "" if result.ok else result.status, self.superseded_by)
        text = f'{_STUB}{", ".join(filter(None, facts))}); recall(id="{result.id}") shows it.]'
        return replace(result, text=text, images=(), display={})

    @property
    def name(self) -> str:
        return one_line(f"{self.result.name} {self.call.main_argument if self.call else ''}", 60)


@dataclass(frozen=True)
class Hiding:
    """A conversation after one batch of hiding."""

    messages: list[Message]  # As many as before, in the same order.
    notice: Notice | None

    @classmethod
    def of(cls, messages: Sequence[Message], allowance: int, ceiling: int) -> "Hiding":
        """The latest messages stay, up to `allowance` tokens, and so do older results of as many tokens again.

        Small results and reports stay beyond that, while the whole is within `ceiling`.
        """
        cut = tail_start(messages, allowance)
        reduced = [*map(_without_thinking, messages[:cut]), *messages[cut:]]
        # Age counts too, since the model is less likely to need what it has long passed.
        candidates = sorted(
            (each for each in _candidates(messages) if each.index < cut),
            key=lambda each: (each.worth, -message_tokens(each.result) * (len(messages) - each.index)),
        )
        total = total_tokens(reduced) + _NOTICE_TOKENS
        kept = total_tokens(each.result for each in candidates)
        gone = []
        for each in candidates:
            is_wanted = each.worth > Worth.ORDINARY or (each.worth == Worth.ORDINARY and kept <= allowance)
            if is_wanted and total <= ceiling:
                break
            reduced[each.index] = each.stub
            kept -= message_tokens(each.result)
            total -= message_tokens(each.result) - message_tokens(each.stub)
            gone.append(each)
        return cls(reduced, _notice(gone) if gone else None)

    @property
    def with_notice(self) -> list[Message]:
        if not self.notice:
            return self.messages
        messages = [message for message in self.messages if not is_notice_of_hiding(message)]
        unseen = first_unseen(messages)
        return [*messages[:unseen], self.notice, *messages[unseen:]]


def is_stub(message: Message) -> bool:
    return isinstance(message, ToolResult) and message.text.startswith(_STUB)


def is_notice_of_hiding(message: Message) -> bool:
    return isinstance(message, Notice) and not message.id and message.text.startswith(_NOTICE)


def _without_thinking(message: Message) -> Message:
    if isinstance(message, Reply):
        return replace(message, parts=tuple(part for part in message.parts if not isinstance(part, Thinking)))
    return message


def _candidates(messages: Sequence[Message]) -> Iterator[_Candidate]:
    """The results that are worth a stub, newest first."""
    repeated: set[tuple[str, str]] = set()
    later: dict[str, str] = {}  # What has since happened to each path.
    for index, result, call in reversed(list(_results_with_calls(messages))):
        superseded_by = ""
        if call:
            arguments = call.parsed_or_none() or {}
            path = posixpath.normpath(call.main_argument)
            if call.name == _READS:
                superseded_by = later.get(path, "")
            if (call.name, call.arguments) in repeated:
                superseded_by = superseded_by or "repeated later"
            if result.ok or call.name != _READS:
                repeated.add((call.name, call.arguments))
            if result.ok and call.name in _WRITES:
                later |= dict.fromkeys(map(posixpath.normpath, call.main_argument.split(", ")), "changed since")
            elif result.ok and call.name == _READS and not any(map(arguments.get, _PAGING)):
                later.setdefault(path, "read again later")
        if not is_stub(result) and (result.images or byte_size(result.text) > _SHORTEST_HIDDEN_BYTES):
            yield _Candidate(index, result, call, superseded_by)


def _results_with_calls(messages: Sequence[Message]) -> Iterator[tuple[int, ToolResult, ToolCall | None]]:
    calls: dict[str, ToolCall] = {}
    for index, message in enumerate(messages):
        if isinstance(message, Reply):
            calls = {call.id: call for call in message.calls}
        elif isinstance(message, ToolResult):
            yield index, message, calls.get(message.call_id)


def _notice(gone: Sequence[_Candidate]) -> Notice:
    names = list(dict.fromkeys(each.name for each in sorted(gone, key=lambda each: (-each.worth, -each.index))))
    listed = "; ".join(names[:_MOST_NAMED]) + ("; and others" if len(names) > _MOST_NAMED else "")
    return Notice(
        inside_notice(
            f"{_NOTICE}the output of {counted(len(gone), 'earlier call')} is now hidden: {listed}. "
            "Before you rely on its details, read the file again or use recall."
        )
    )
