"""The user's commands and functions at points of a session, in the protocol that Claude Code and Codex share."""

from enki_tui.features.hooks.of_tools import ToolHooks, without_a_tool
from enki_tui.features.hooks.of_turns import TurnHooks
from enki_tui.features.hooks.runner import HookRunner

__all__ = ["HookRunner", "ToolHooks", "TurnHooks", "without_a_tool"]
