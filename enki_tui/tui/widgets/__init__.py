"""Enkiball's widgets, and the data that they show. They need no agent: see docs/widgets.md."""

from typing import TYPE_CHECKING

from enki_tui.core.lazy import lazy_names

if TYPE_CHECKING:
    from enki_tui.core.completions import Completions
    from enki_tui.core.entries import Reply, Text, Thinking, ToolCall, ToolResult, TurnEnd, Usage, UserMessage
    from enki_tui.core.events import Alert, TextDelta, ThinkingDelta, ToolOutput, ToolStarted
    from enki_tui.tui.widgets.activity import ActivityLine
    from enki_tui.tui.widgets.choice_list import Choice, ChoiceList
    from enki_tui.tui.widgets.completion_menu import CompletionMenu
    from enki_tui.tui.widgets.diff_view import DiffView
    from enki_tui.tui.widgets.key_hints import KeyHints
    from enki_tui.tui.widgets.prompt import Prompt
    from enki_tui.tui.widgets.status import Status, StatusLine
    from enki_tui.tui.widgets.thumbnail import Thumbnail
    from enki_tui.tui.widgets.transcript import Transcript

# Each is imported on first use, since the first frame needs few of them.
_MODULES = {
    "core.entries": "Reply Text Thinking ToolCall ToolResult TurnEnd Usage UserMessage",
    "core.events": "Alert TextDelta ThinkingDelta ToolOutput ToolStarted",
    "core.completions": "Completions",
    "tui.widgets.activity": "ActivityLine",
    "tui.widgets.choice_list": "Choice ChoiceList",
    "tui.widgets.completion_menu": "CompletionMenu",
    "tui.widgets.diff_view": "DiffView",
    "tui.widgets.key_hints": "KeyHints",
    "tui.widgets.prompt": "Prompt",
    "tui.widgets.status": "Status StatusLine",
    "tui.widgets.thumbnail": "Thumbnail",
    "tui.widgets.transcript": "Transcript",
}

__all__ = [
    "ActivityLine",
    "Alert",
    "Choice",
    "ChoiceList",
    "CompletionMenu",
    "Completions",
    "DiffView",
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

__getattr__ = lazy_names(__name__, _MODULES)
