"""Our words for people, where those for the model would not do."""

import re

from enki_tui.core.events import STOP_EXPLANATIONS

_TOOLS = {
    "read_file": "Read",
    "read_image": "View",
    "list_dir": "List",
    "grep": "Search",
    "write_file": "Write",
    "edit": "Edit",
    "apply_patch": "Edit",
    "run_command": "Run",
    "plan": "Plan",
    "recall": "Recall",
    "skill": "Skill",
    "agent": "Subagent",
    "task": "Task",
    "memory": "Memory",
    "ask_user": "Ask",
}
_REWORDINGS = (
    (r" ?Do not try to get round[^.]*\.", ""),
    (r"\bThe user denied this call", "You denied this"),
    (r"\bThe user denied\b", "You denied"),
    (r"\bThe user's rule\b", "Your rule"),
    (r"\bThe user can allow it\b", "You can allow it"),
    (r", until the user approves a plan or leaves that mode", ""),
)


def tool_title(name: str) -> str:
    return _TOOLS.get(name, name)


def without_own_words(query: str) -> list[str]:
    """The words of a search, but for those that the screen may show and the log not hold."""
    own = " ".join([*_TOOLS.values(), *STOP_EXPLANATIONS.values(), "Goal met: not passes fails"]).lower()
    return [word for word in query.split() if word.lower() not in own]


def for_people(refusal: str) -> str:
    text = refusal.removeprefix("Refused: ")
    for pattern, replacement in _REWORDINGS:
        text = re.sub(pattern, replacement, text)
    return text
