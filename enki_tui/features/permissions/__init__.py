"""The one gate that every call passes."""

from enki_tui.features.permissions.asking import Asker
from enki_tui.features.permissions.gate import Gate
from enki_tui.features.permissions.rules import Access, Rules, may_fit, needs_allowed_by, surely_fits
from enki_tui.features.permissions.weaker_backend import WeakerBackendConsent

__all__ = ["Access", "Asker", "Gate", "Rules", "WeakerBackendConsent", "may_fit", "needs_allowed_by", "surely_fits"]
