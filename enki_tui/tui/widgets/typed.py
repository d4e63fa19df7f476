"""What a key types."""

import unicodedata

from textual import events


def typed_character(event: events.Key) -> str:
    """Textual takes wide and no-break spaces, and joiners, for keys that type nothing."""
    character = event.character or ""
    is_text = len(character) == 1 and unicodedata.category(character) in ("Zs", "Cf", "Cn", "Co")
    return character if event.is_printable or is_text else ""
