"""Long-term memory: facts that are worth knowing in later sessions."""

from enki_tui.features.memory.feature import Remembering

__all__ = ["Remembering"]
