"""What is worth knowing in later sessions."""

from enki_tui.features.memory.feature import Remembering

__all__ = ["Remembering"]
