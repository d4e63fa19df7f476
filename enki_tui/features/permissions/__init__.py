"""The one gate that every call passes."""

from enki_tui.features.permissions.gate import Gate
from enki_tui.features.permissions.rules import Rules, needs_allowed_by

__all__ = ["Gate", "Rules", "needs_allowed_by"]
