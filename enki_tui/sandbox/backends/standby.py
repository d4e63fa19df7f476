"""Sets up the next command's sandbox while the model thinks, as that takes far longer than a short command."""

import contextlib
from collections.abc import AsyncIterator

from enki_tui.sandbox.backends.box import Blueprint, Box


class Standby:
    """Holds at most one prewarmed sandbox for the next command."""

    def __init__(self) -> None:
        self._is_wanted = False
        self._box: Box | None = None

    @contextlib.asynccontextmanager
    async def wanted(self) -> AsyncIterator[None]:
        """Allow a prepared sandbox during the block, and close it at the end."""
        self._is_wanted = True
        try:
            yield
        finally:
            self._is_wanted = False
            box = self._box
            self._box = None
            if box:
                await box.close()

    async def box_for(self, blueprint: Blueprint) -> Box:
        """The prepared sandbox if it is identical to what a new one would be, and otherwise a new one."""
        box = self._box
        self._box = None
        if box and box.blueprint == blueprint and box.is_as_built:
            return box
        if box:
            await box.close()
        box = Box(blueprint)
        await box.start()
        return box

    async def prepare(self, blueprint: Blueprint) -> None:
        if not self._has_room:
            return
        box = Box(blueprint)
        await box.start()
        if self._has_room:
            self._box = box
        else:
            await box.close()

    @property
    def _has_room(self) -> bool:
        return self._is_wanted and self._box is None
