"""The user's commands and functions at points of a session, in the protocol that Claude Code and Codex share."""

from enki_tui.features.hooks.feature import ToolHooks, TurnHooks
from enki_tui.features.hooks.runner import HookRunner

__all__ = ["HookRunner", "ToolHooks", "TurnHooks"]
