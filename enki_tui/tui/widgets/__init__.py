"""Enkiball's widgets, and the data that they show. They need no agent: see docs/widgets.md."""

from enki_tui.core.entries import Reply, Text, Thinking, ToolCall, ToolResult, TurnEnd, Usage, UserMessage
from enki_tui.core.events import Alert, TextDelta, ThinkingDelta, ToolOutput, ToolStarted
from enki_tui.core.views import Completions
from enki_tui.tui.widgets.activity import ActivityLine
from enki_tui.tui.widgets.choice_list import Choice, ChoiceList
from enki_tui.tui.widgets.completion_menu import CompletionMenu
from enki_tui.tui.widgets.key_hints import KeyHints
from enki_tui.tui.widgets.prompt import Prompt
from enki_tui.tui.widgets.status import Status, StatusLine
from enki_tui.tui.widgets.thumbnail import Thumbnail
from enki_tui.tui.widgets.transcript import Transcript

__all__ = [
    "ActivityLine",
    "Alert",
    "Choice",
    "ChoiceList",
    "CompletionMenu",
    "Completions",
    "KeyHints",
    "Prompt",
    "Reply",
    "Status",
    "StatusLine",
    "Text",
    "TextDelta",
    "Thinking",
    "ThinkingDelta",
    "Thumbnail",
    "ToolCall",
    "ToolOutput",
    "ToolResult",
    "ToolStarted",
    "Transcript",
    "TurnEnd",
    "Usage",
    "UserMessage",
]
