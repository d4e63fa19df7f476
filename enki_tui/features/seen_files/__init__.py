"""Keeps write_file from wiping what changed in a file after the model last saw it."""

from enki_tui.features.seen_files.feature import SeenFiles

__all__ = ["SeenFiles"]
