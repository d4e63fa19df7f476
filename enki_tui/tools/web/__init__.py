"""The toolset web."""
