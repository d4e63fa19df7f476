"""Keeps the scratch folders of all sessions within their cap."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature
from enki_tui.core.text import counted
from enki_tui.core.turn import Turn
from enki_tui.sandbox import scratch
from enki_tui.sandbox.sandbox import Sandbox

_TOPIC = "scratch"


@dataclass
class ScratchCap(Feature):
    """Deletes old scratch folders when they exceed the cap, and tells the model if its own is too large."""

    sandbox: Sandbox

    def beside(self) -> None:
        """A subagent shares its parent's scratch folder."""

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        own_scratch = self.sandbox.scratch
        if not own_scratch.is_due_for_measuring():
            return {}
        deleted, own_bytes = await asyncio.to_thread(own_scratch.keep_within_the_cap)
        cap = f"{scratch.MAX_BYTES / 10**9:g} GB"
        if deleted:
            sessions = counted(len(deleted), "earlier session")
            turn.emit(Alert(f"{own_scratch.folder.parent} had grown past {cap}, so the /tmp of {sessions} is deleted."))
        last_sent = turn.log.conversation.told.get(_TOPIC)
        if own_bytes <= scratch.MAX_BYTES:
            return {_TOPIC: "The sandbox's /tmp and home are within their limit again."} if last_sent else {}
        # Only the model knows which of its files it still needs.
        fact = f"The sandbox's /tmp and home hold more than their limit of {cap}. Delete what you no longer need."
        if not last_sent or last_sent.text != fact:
            turn.emit(
                Alert(f"This session's commands keep over {cap} in {own_scratch.folder}. The model is told to tidy up.")
            )
        return {_TOPIC: fact}
