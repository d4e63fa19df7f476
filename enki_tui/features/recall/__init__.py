"""Lets the model search and read the session's whole history, including what is no longer in its context."""

from enki_tui.features.recall.feature import Recall

__all__ = ["Recall"]
