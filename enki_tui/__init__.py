"""Enkiball: a terminal agent for long tasks, and a library to build your own on. See docs/library.md."""

from typing import TYPE_CHECKING

from enki_tui.core.lazy import lazy_names

__version__ = "0.2.0"

if TYPE_CHECKING:
    from enki_tui.api.custom_commands import CommandContext
    from enki_tui.api.display import extract_display_images, to_display_event, to_display_messages
    from enki_tui.api.enkiball import Enkiball
    from enki_tui.api.mcp import MCPManager
    from enki_tui.api.progress import StreamEvent
    from enki_tui.api.results import ChatResult, LiveSnapshot, RetryEvent, TokenUsage
    from enki_tui.api.session_runtime import SessionBusy, SessionRuntime
    from enki_tui.api.store import SessionRecord, SessionStore
    from enki_tui.config.presets import Preset, Quirks
    from enki_tui.core.approvals import Denial, Question
    from enki_tui.core.conversation import Conversation
    from enki_tui.core.entries import History, Note, Notice, Reply, ToolCall, ToolResult, ToolSpec, TurnEnd, UserMessage
    from enki_tui.core.errors import EnkiballError, Halt, ToolError
    from enki_tui.core.events import (
        Alert,
        Discarded,
        Event,
        FileEdited,
        RequestClosed,
        Retrying,
        SubagentThought,
        Summarising,
        TextDelta,
        ThinkingDelta,
        ToolOutput,
        ToolStarted,
    )
    from enki_tui.core.feature import CallModel, CallTool, Feature, RunTurn
    from enki_tui.core.forms import Form, FormField
    from enki_tui.core.goals import GoalSummary
    from enki_tui.core.ports import Log, Request
    from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
    from enki_tui.core.turn import Turn
    from enki_tui.embedding import EnkiballCLI
    from enki_tui.features.skills import Skill, SkillRegistry
    from enki_tui.features.tasks.replicas import Consensus
    from enki_tui.plugins.context import CommandResult, PluginContext
    from enki_tui.plugins.plugin import Plugin
    from enki_tui.repl.handler import CommandHandler
    from enki_tui.runtime.history import DEFAULT_COMPACT_PROMPT
    from enki_tui.tools.typed import Arguments, TypedTool
else:
    # Each is imported on first use: the command starts here too, and needs none of them.
    __getattr__ = lazy_names(
        __name__,
        {
            "runtime.history": "DEFAULT_COMPACT_PROMPT",
            "api.display": "extract_display_images to_display_event to_display_messages",
            "api.enkiball": "Enkiball",
            "api.mcp": "MCPManager",
            "api.progress": "StreamEvent",
            "api.results": "ChatResult LiveSnapshot RetryEvent TokenUsage",
            "api.session_runtime": "SessionBusy SessionRuntime",
            "api.store": "SessionRecord SessionStore",
            "api.custom_commands": "CommandContext",
            "core.entries": "History Note Notice Reply ToolCall ToolResult ToolSpec TurnEnd UserMessage",
            "core.errors": "EnkiballError Halt ToolError",
            "core.events": "Alert Discarded Event FileEdited RequestClosed Retrying SubagentThought Summarising "
            "TextDelta ThinkingDelta ToolOutput ToolStarted",
            "core.feature": "CallModel CallTool Feature RunTurn",
            "core.forms": "Form FormField",
            "core.goals": "GoalSummary",
            "core.approvals": "Denial Question",
            "core.conversation": "Conversation",
            "core.ports": "Log Request",
            "core.tool": "CallContext Effects Outcome Tool",
            "core.turn": "Turn",
            "embedding": "EnkiballCLI",
            "features.skills": "Skill SkillRegistry",
            "features.tasks.replicas": "Consensus",
            "config.presets": "Preset Quirks",
            "plugins.context": "CommandResult PluginContext",
            "plugins.plugin": "Plugin",
            "tools.typed": "Arguments TypedTool",
            "repl.handler": "CommandHandler",
        },
    )

__all__ = [
    "DEFAULT_COMPACT_PROMPT",
    "Alert",
    "Arguments",
    "CallContext",
    "CallModel",
    "CallTool",
    "ChatResult",
    "CommandContext",
    "CommandHandler",
    "CommandResult",
    "Consensus",
    "Conversation",
    "Denial",
    "Discarded",
    "Effects",
    "Enkiball",
    "EnkiballCLI",
    "EnkiballError",
    "Event",
    "Feature",
    "FileEdited",
    "Form",
    "FormField",
    "GoalSummary",
    "Halt",
    "History",
    "LiveSnapshot",
    "Log",
    "MCPManager",
    "Note",
    "Notice",
    "Outcome",
    "Plugin",
    "PluginContext",
    "Preset",
    "Question",
    "Quirks",
    "Reply",
    "Request",
    "RequestClosed",
    "RetryEvent",
    "Retrying",
    "RunTurn",
    "SessionBusy",
    "SessionRecord",
    "SessionRuntime",
    "SessionStore",
    "Skill",
    "SkillRegistry",
    "StreamEvent",
    "SubagentThought",
    "Summarising",
    "TextDelta",
    "ThinkingDelta",
    "TokenUsage",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolOutput",
    "ToolResult",
    "ToolSpec",
    "ToolStarted",
    "Turn",
    "TurnEnd",
    "TypedTool",
    "UserMessage",
    "extract_display_images",
    "to_display_event",
    "to_display_messages",
]
