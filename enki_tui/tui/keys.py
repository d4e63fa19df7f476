"""The chat screen's keys, and the user's changes to them."""

import re
from collections.abc import Callable, Mapping

from textual.keys import Keys

# Each action's usual keys, and what it does.
ACTIONS = {
    "send": ("enter", "Send; during a turn, steer it"),
    "newline": ("ctrl+j,shift+enter,alt+enter", "Break the line"),
    "complete": ("tab", "Complete a /command or an @file; open a folded paste"),
    "interrupt": ("escape", "Interrupt; twice, go back to an earlier message"),
    "cancel": ("ctrl+c", "Clear the prompt, then interrupt; twice quits"),
    "quit": ("ctrl+d", "Quit, if the prompt is empty"),
    "switch_mode": ("shift+tab", "Go to the next mode: auto, plan, ask"),
    "expand": ("ctrl+o", "Expand or fold tool output and thinking"),
    "find": ("ctrl+f", "Find in the transcript"),
    "history": ("ctrl+r", "Search what you have typed before"),
    "background": ("ctrl+b", "Send the running command to the background"),
    "suspend": ("ctrl+z", "Suspend to the shell; the work goes on"),
    "editor": ("ctrl+g", "Write the message in $EDITOR"),
    "paste": ("ctrl+v", "Paste text or an image"),
    "palette": ("ctrl+p", "Open the command palette"),
    "page_up": ("pageup", "Scroll up"),
    "page_down": ("pagedown", "Scroll down"),
    "follow": ("ctrl+end", "Go to the end"),
    "help": ("f1", "Show the help"),
}
OF_THE_PROMPT = ("send", "newline", "complete")
NOT_IN_A_BROWSER = ("editor", "suspend")
_MODIFIERS = r"(?:(?:alt|ctrl|shift|super)\+)*"
_NAMED = {key.value.rpartition("+")[2] for key in Keys}
_ARROWS = {"↑": "up", "↓": "down", "←": "left", "→": "right"}
_SHOWN_AS = {"escape": "Esc", "pageup": "PgUp", "pagedown": "PgDn"}


def keymap(chosen: Mapping[str, str], warn: Callable[[str], None]) -> dict[str, str]:
    keys = {action: usual for action, (usual, _) in ACTIONS.items()}
    for name, text in chosen.items():
        wanted = [_spelt(key) for key in text.split(",")]
        if name.lower() not in ACTIONS:
            warn(f"keys.{name}: there is no such action. They are: {', '.join(ACTIONS)}.")
        elif not all(wanted):
            warn(f"keys.{name}: {text!r} is not a key that can be bound. Write it like ctrl+t, alt+enter or f2.")
        else:
            keys[name.lower()] = ",".join(wanted)
    owners: dict[str, str] = {}
    for action, key in ((action, key) for action, text in keys.items() for key in text.split(",")):
        if owners.setdefault(key, action) != action:
            warn(f"keys: {key} is bound to both {owners[key]} and {action}. Give one of them another key.")
    return keys


def label(keys: str) -> str:
    return ", ".join("+".join(_SHOWN_AS.get(p, p.capitalize()) for p in key.split("+")) for key in keys.split(","))


def key_named(shown: str) -> str:
    """Textual's name for a key that is shown as `label` writes it, or as an arrow."""
    first = shown.split(", ")[0]
    return first if len(first) == 1 and first not in _ARROWS else _ARROWS.get(first) or _spelt(first) or first.lower()


def _spelt(key: str) -> str:
    """As Textual names it; nothing if it is no key, or one that types a character."""
    *modifiers, base = "".join(key.lower().split()).split("+")
    base = {"esc": "escape", "return": "enter", "pgup": "pageup", "pgdn": "pagedown"}.get(base, base)
    spelt = "+".join([*sorted(modifiers), base])
    types = (len(base) == 1 or base == "space") and set(modifiers) <= {"shift"}
    return (
        spelt if re.fullmatch(_MODIFIERS + r"\w+", spelt) and (base in _NAMED or len(base) == 1) and not types else ""
    )
