"""Long-term memory: facts that are worth knowing in later sessions."""

from enki_tui.features.memory.feature import Remembering
from enki_tui.features.memory.saved_notes import SavedNotes

__all__ = ["Remembering", "SavedNotes"]
