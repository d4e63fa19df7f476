"""Keeps the conversation within the model's window. docs/context.md describes what is kept."""

from enki_tui.features.compaction.feature import Compaction

__all__ = ["Compaction"]
