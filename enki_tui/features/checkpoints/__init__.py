"""Snapshots of the workspace around each turn that may write, so that its changes can be listed and undone."""

from enki_tui.features.checkpoints.feature import AfterHooks, Checkpoints
from enki_tui.features.checkpoints.store import ShadowStore

__all__ = ["AfterHooks", "Checkpoints", "ShadowStore"]
