"""Keeps a turn going until its goal is met."""

from enki_tui.features.goals.feature import Goals

__all__ = ["Goals"]
