"""Plug-ins: what an installed package may add, and what it gets. See docs/plugins.md."""
