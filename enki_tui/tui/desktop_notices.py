"""Has the terminal show a notice on the desktop."""

import os

from enki_tui.core.text import one_line

_LONGEST = 200


def notice_sequence(text: str) -> str:
    """Only one of the two kinds, since some terminals would show both."""
    text = one_line(text, _LONGEST)
    takes_777 = os.environ.get("TERM", "").startswith(("foot", "rxvt")) or "VTE_VERSION" in os.environ
    sequence = f"\x1b]777;notify;Enkiball;{text}\x07" if takes_777 else f"\x1b]9;Enkiball: {text}\x07"
    return f"\x1bPtmux;\x1b{sequence}\x1b\\" if os.environ.get("TMUX") else sequence
