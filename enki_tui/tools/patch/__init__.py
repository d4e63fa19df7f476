"""Patches in the format of OpenAI's apply_patch."""
