"""Replies that would end the task by mistake: a tool call written as text, or nothing at all."""

from enki_tui.features.written_calls.feature import WrittenCalls

__all__ = ["WrittenCalls"]
