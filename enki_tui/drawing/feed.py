"""Turns events into blocks. A resumed session's entries go through the same code as a live turn's events."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from enki_tui.core.citations import UNFOUNDED
from enki_tui.core.entries import History, Note, Reply, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import (
    CHECK,
    STOP_EXPLANATIONS,
    TASK,
    USER_COMMAND,
    Alert,
    Discarded,
    Event,
    Retrying,
    TextDelta,
    ThinkingDelta,
    ToolOutput,
    ToolStarted,
)
from enki_tui.core.goals import GOAL_SUMMARY, summary_in
from enki_tui.core.text import duration, one_line
from enki_tui.core.timeline import what_happened
from enki_tui.drawing.blocks import (
    Block,
    GoalBlock,
    HistoryBlock,
    MarkdownBlock,
    RemarkBlock,
    ThinkingBlock,
    UserBlock,
)
from enki_tui.drawing.markdown_pieces import MarkdownPieces, Piece
from enki_tui.drawing.tool_blocks import ToolBlock

AnyBlock = TypeVar("AnyBlock", bound=Block)
_LIVE_OUTPUT_KEPT = 8_000
_LONG_WAIT_SECONDS = 60


class Feed:
    """Appends blocks to a transcript as events arrive, and updates those that are still streaming."""

    def __init__(self, blocks: list[Block], changed: Callable[[Block], None], *, folds_reads: bool = False) -> None:
        """`folds_reads` needs a screen on which a finished block can still change."""
        self._folds_reads = folds_reads
        self._last_read: ToolBlock | None = None
        self.blocks = blocks
        self._changed = changed
        self._streamed = False
        self._draft: list[Block] = []  # The blocks of the reply that is streaming in.
        self._thinking: ThinkingBlock | None = None
        self._pieces = MarkdownPieces()
        self._open: MarkdownBlock | None = None
        self._calls: dict[str, ToolBlock] = {}
        self._retry: RemarkBlock | None = None

    def add(self, block: AnyBlock) -> AnyBlock:
        self.blocks.append(block)
        return block

    def is_open(self, block: Block) -> bool:
        """Whether the block may still change."""
        return block in (self._open, self._thinking) or (isinstance(block, ToolBlock) and block.result is None)

    def take(self, event: Event) -> None:
        match event:
            case UserMessage():
                self.add(UserBlock(event.text, event.images))
            case ThinkingDelta():
                self._think(event.text)
            case TextDelta():
                self._write(event.text)
            case Reply():
                self._finish(event)
            case ToolStarted() | ToolOutput() | ToolResult():
                self._update_call(event)
            case Discarded():
                self._discard()
            case Retrying():
                self._show_retry(event)
            case Alert():
                self.add(RemarkBlock(event.text, "caution"))
            case Note() if event.owner in (USER_COMMAND, CHECK):
                self._user_command(event.data)
            case Note() if event.owner == GOAL_SUMMARY:
                self.add(GoalBlock(summary_in(event.data)))
            case Note() if event.owner.startswith(TASK) and event.data.get("background"):
                task = event.data
                outcome = ", ".join(str(task[key]) for key in ("state", "summary") if task.get(key))
                name = f" ({one_line(str(task['name']), 40)})" if task.get("name") else ""
                text = f"◆ {task.get('id')}{name} {one_line(str(task.get('title')), 60)}: {outcome}"
                self.add(RemarkBlock(text, "caution") if task.get("state") == "failed" else RemarkBlock(text))
            case Note() if event.owner == UNFOUNDED:
                self.add(RemarkBlock(str(event.data.get("text")), "caution"))
            case History():
                self.add(HistoryBlock(what_happened(event), str(event.data.get("summary", ""))))
            case TurnEnd():
                self._end_reply()
                if event.error:
                    self.add(RemarkBlock(event.error.message, "bad"))
                elif event.stop != "done" and not (event.stop == "unmet" and self._ends_with(GoalBlock)):
                    self.add(RemarkBlock(STOP_EXPLANATIONS.get(event.stop, f"Stopped: {event.stop}.")))

    def _ends_with(self, kind: type[Block]) -> bool:
        return bool(self.blocks) and isinstance(self.blocks[-1], kind)

    def _show_retry(self, retry: Retrying) -> None:
        """An hour of retries takes one line."""
        if retry.seconds_left is not None and self._retry and self.blocks[-1:] == [self._retry]:
            self._retry.void = True
            self._changed(self._retry)
        wait = f" The next try is in {duration(retry.seconds)}." if retry.seconds >= _LONG_WAIT_SECONDS else ""
        self._retry = self.add(RemarkBlock(f"↻ Retry {retry.count}. {retry.message}.{wait}", "caution"))

    def _user_command(self, data: dict[str, Any]) -> None:
        call_id = str(data.get("call_id"))
        if "command" in data:
            is_check = "label" in data
            call = ToolCall(call_id, str(data.get("label", "!")), json.dumps({"command": data["command"]}))
            self._calls[call_id] = self.add(ToolBlock(call, started=is_check, toggled=not is_check))
        else:
            self._update_call(ToolResult(call_id, "!", str(data.get("text")), str(data.get("status")), data))

    def _drafted(self, block: AnyBlock) -> AnyBlock:
        self._draft.append(block)
        return self.add(block)

    def _discard(self) -> None:
        draft = self._draft
        self._end_reply()
        for block in draft:
            block.void = True
            self._changed(block)

    def _think(self, text: str) -> None:
        self._streamed = True
        self._thinking = self._thinking or self._drafted(ThinkingBlock())
        self._thinking.pieces.append(text)
        self._changed(self._thinking)

    def _write(self, text: str) -> None:
        self._streamed = True
        self._end_thinking()
        for piece in self._pieces.feed(text):
            self._set_open(piece)
            self._open = None
        self._set_open(self._pieces.open)

    def _set_open(self, piece: Piece) -> None:
        if self._open:
            self._open.piece = piece
            self._changed(self._open)
        elif piece.lines and (piece.language is not None or any(piece.lines)):
            self._open = self._drafted(MarkdownBlock(piece, spaced=not piece.continues))

    def _finish(self, reply: Reply) -> None:
        if not self._streamed:
            if thinking := reply.thinking:
                self._think(thinking)
            self._write(reply.text)
        self._end_reply()
        self._calls = {}
        for call in reply.calls:
            self._calls[call.id] = self.add(ToolBlock(call, spaced=not self._ends_with(ToolBlock)))

    def _end_reply(self) -> None:
        self._write("\n")
        self._streamed = False
        self._pieces = MarkdownPieces()
        self._open = None
        self._draft = []

    def _end_thinking(self) -> None:
        if self._thinking:
            self._thinking.live = False
            self._changed(self._thinking)
            self._thinking = None

    def _fold_if_a_read(self, block: ToolBlock) -> None:
        first = self._last_read
        if not block.is_a_plain_read:
            self._last_read = None
        elif first and not block.spaced:  # Nothing but other calls lies between them.
            first.followers.append(block)
            block.void = True
            self._changed(first)
        else:
            self._last_read = block

    def _update_call(self, event: ToolStarted | ToolOutput | ToolResult) -> None:
        if block := self._calls.get(event.call_id):
            block.started = True
            if isinstance(event, ToolResult):
                block.result = event
                block.output = ""
                if self._folds_reads:
                    self._fold_if_a_read(block)
            elif isinstance(event, ToolOutput):
                block.output = (block.output + event.text)[-_LIVE_OUTPUT_KEPT:]
            self._changed(block)
