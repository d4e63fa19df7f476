"""Runs the user's commands and functions at set points of a session, using the protocol of Claude Code and Codex."""

from enki_tui.features.hooks.runner import HookRunner
from enki_tui.features.hooks.tool_hooks import ToolHooks, without_a_tool
from enki_tui.features.hooks.turn_hooks import TurnHooks

__all__ = ["HookRunner", "ToolHooks", "TurnHooks", "without_a_tool"]
