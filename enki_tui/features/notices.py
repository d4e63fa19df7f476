"""Queues notices for the model and appends them to the next tool result, so they never start or interrupt a reply."""

import contextlib
from dataclasses import replace

from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import inside_notice
from enki_tui.core.tool import CallContext, Outcome


class Notices(Feature):
    """A queue of notices that are delivered with the next tool result."""

    def __init__(self) -> None:
        self.queue: list[str] = []  # Any thread may change it.

    def beside(self) -> None:
        """Disabled in subagents and side turns, because a notice must reach the main conversation."""

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        outcome = await proceed(context)
        taken = []
        with contextlib.suppress(IndexError):  # Another thread has emptied it.
            for _ in range(len(self.queue)):
                taken.append(inside_notice(str(self.queue.pop(0))))
        notice = "\n".join(taken)
        return replace(outcome, text=f"{outcome.text}\n\n<sys-notice>{notice}</sys-notice>") if taken else outcome
