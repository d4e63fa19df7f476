"""Tells the command that ran --detach how the session has begun."""

import asyncio

from enki_tui.core.entries import Reply, TurnEnd
from enki_tui.core.events import Event, Retrying, TextDelta, ThinkingDelta
from enki_tui.runtime.controller import Controller
from enki_tui.tui.viewers import Viewers

_FIRST_SIGN_SECONDS = 3


async def report_start(controller: Controller, viewers: Viewers, warnings: list[str]) -> None:
    """A wrong key or address shows within moments, while the user is still at the shell."""
    first_sign: asyncio.Future[Event] = asyncio.get_running_loop().create_future()

    def on_event(event: Event) -> None:
        if isinstance(event, TextDelta | ThinkingDelta | Reply | Retrying | TurnEnd) and not first_sign.done():
            first_sign.set_result(event)

    unsubscribe = controller.subscribe(on_event)
    await asyncio.wait([first_sign], timeout=_FIRST_SIGN_SECONDS)
    unsubscribe()
    sign = first_sign.result() if first_sign.done() else None
    session_id = controller.session.id
    if isinstance(sign, Retrying):
        warnings.append(f"{sign.message}. It is being retried.")
    if isinstance(sign, TurnEnd) and sign.error:
        status, words = 1, f"enkiball: {sign.error.message}"
    elif sign is None and not controller.has_work:
        status, words = 2, "enkiball: That prompt started no work, so there is nothing to detach."
    else:
        status, words = 0, f"It runs in the background. To see it: enkiball --attach {session_id}"
    viewers.tell("started", session_id=session_id, warnings=warnings, status=status, words=words)
