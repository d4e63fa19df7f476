"""The tool loop. It names no feature and no tool."""

import asyncio
from functools import partial

from enki_tui.core.entries import Notice, Reply, TurnEnd, UserMessage
from enki_tui.core.errors import Halt, failure_of
from enki_tui.core.feature import CallModel, RunTurn
from enki_tui.core.ports import Request
from enki_tui.core.scheduler import run_calls
from enki_tui.core.turn import Turn


async def run_turn(turn: Turn) -> TurnEnd:
    """Work through the inbox until the model has answered. However that ends, exactly one TurnEnd is emitted."""
    run: RunTurn = partial(_steps, turn)
    for feature in reversed(turn.features_with("wrap_turn")):
        run = partial(feature.wrap_turn, turn, run)
    try:
        await run()
    except asyncio.CancelledError:
        _close(turn, TurnEnd("interrupted"))
        raise
    except Halt as halt:
        return _close(turn, TurnEnd(halt.stop, halt.error))
    except Exception as error:
        return _close(turn, TurnEnd("error", failure_of(error)))
    return _close(turn, TurnEnd("done"))


async def _steps(turn: Turn) -> None:
    while True:
        await _record_changed_facts(turn)
        await _drain_inbox(turn)
        reply = turn.record(await _ask_model(turn))
        turn.steps += 1
        if reply.calls:
            await run_calls(turn, reply.calls)
        elif not turn.inbox:
            if reply.finish == "length":
                raise Halt("length")
            return


async def _record_changed_facts(turn: Turn) -> None:
    for feature in turn.features_with("facts"):
        for topic, text in (await feature.facts(turn)).items():
            last = turn.log.conversation.told.get(topic)
            if last is None or last.text != text:
                turn.record(Notice(text, topic))


async def _drain_inbox(turn: Turn) -> None:
    while turn.inbox:
        if isinstance(message := turn.inbox.first(), UserMessage):
            for feature in turn.features:
                await feature.admit(turn, message)
            if not turn.inbox or turn.inbox.first() is not message:  # The user has taken it back meanwhile.
                continue
        # A message leaves the inbox only once it is stored, so a full disk cannot swallow it.
        stored = turn.log.append(message)
        turn.inbox.drop_first()
        turn.emit(stored)
        if isinstance(stored, UserMessage):
            for feature in turn.features_with("received"):
                await feature.received(turn, stored)


async def _ask_model(turn: Turn) -> Reply:
    async def complete(request: Request) -> Reply:
        return await request.model.complete(request, turn.emit)

    ask: CallModel = complete
    for feature in reversed(turn.features_with("wrap_model")):
        ask = partial(feature.wrap_model, turn, proceed=ask)
    try:
        return await ask(turn.request())
    except BaseException:
        if reply := turn.partial_reply():
            turn.record(reply)
        raise


def _close(turn: Turn, end: TurnEnd) -> TurnEnd:
    try:
        end = turn.log.append(end)
        turn.log.sync()
    except Exception as error:
        end = TurnEnd("error", end.error or failure_of(error))
    turn.emit(end)
    return end
