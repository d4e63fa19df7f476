"""The names by which other agents know our tools, for rules and hooks that were written for them."""

ALIASES = {"Bash": "run_command", "Read": "read_file", "Edit": "edit", "Write": "write_file", "Grep": "grep"}


def our_name(name: str) -> str:
    return ALIASES.get(name.capitalize(), name)
