"""The one gate that every call passes."""

from enki_tui.features.permissions.gate import Gate
from enki_tui.features.permissions.rules import Access, Rules, may_fit, needs_allowed_by, surely_fits

__all__ = ["Access", "Gate", "Rules", "may_fit", "needs_allowed_by", "surely_fits"]
