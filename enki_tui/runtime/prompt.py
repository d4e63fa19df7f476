"""A message with all that goes with it, for a caller who wants a turn of its own."""

from collections.abc import Iterable
from pathlib import Path

from enki_tui.agent.attachments import Attachments
from enki_tui.core.inbox import check_prompt
from enki_tui.core.text import well_formed


class Prompt:
    """Bad input is refused as it is made, before any turn starts."""

    def __init__(
        self,
        text: str,
        context: str = "",
        images: Iterable[Path] = (),
        *,
        until: str | None = None,
        goal: str | None = None,
    ) -> None:
        check_prompt(text, context)
        if any(part is not None and not part.strip() for part in (until, goal)):
            raise ValueError('until and goal cannot be empty. "off" ends a goal.')
        self.until = until
        self.goal = goal
        self.text = well_formed(text)
        self.context = context
        self.images = Attachments()
        for path in images:
            self.images.add_file(path)
