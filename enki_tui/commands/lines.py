"""What the app and the REPL both make of a line at the prompt."""

from collections.abc import Sequence

from enki_tui.commands.registry import Registry
from enki_tui.core.entries import UserMessage
from enki_tui.runtime.session_actions import SessionActions


def shell_command_in(line: str) -> str:
    """For `!!COMMAND`, it starts with the second `!`. The shell's own `! false` keeps a space in front."""
    return line[1:].rstrip() if line.startswith("!") else ""


def taken_back(session: SessionActions, messages: Sequence[UserMessage]) -> list[str]:
    """Attaches their images again, and gives their texts for the prompt, where Enter must not run one."""
    session.reattach_images(messages)
    texts = (message.text for message in messages)
    return [f" {text}" if text.startswith("!") or Registry.is_command(text) else text for text in texts]


def as_meant(line: str, returned: str) -> str:
    """`/redo`, typed behind the message that a revert has put back, must not send it and so end the chance."""
    before, redo, after = line.rpartition("/redo")
    return redo if returned and redo and before.strip() == returned.strip() and not after.strip() else line
