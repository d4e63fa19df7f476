"""Runs the calls of one step: reads together, all else alone and in order. Each call gets exactly one result."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from functools import partial

from enki_tui.core.entries import ToolCall, ToolResult
from enki_tui.core.errors import EnkiballError, Halt, ToolError, failure_of
from enki_tui.core.events import ToolStarted
from enki_tui.core.feature import CallTool
from enki_tui.core.text import head, tail, well_formed
from enki_tui.core.tool import CURRENT_CALL_ID, CallContext, Effects, Outcome, Step
from enki_tui.core.turn import Turn


async def run_calls(turn: Turn, calls: Sequence[ToolCall]) -> None:
    call_tool = _wrapped(turn)
    step = Step(calls)
    runs = [_Run(CallContext(turn, call, calls_in_step=len(calls), step=step)) for call in calls]
    recorded = 0
    try:
        for batch in _batches(turn, runs):
            tasks = [run.start(call_tool) for run in batch]
            for run, task in zip(batch, tasks, strict=True):
                await asyncio.shield(task)
                recorded += 1
                turn.record(run.result())
            for task in tasks:
                if halt := task.result().halt:
                    raise halt
    finally:
        unfinished = [run.task for run in runs if run.task and run.task.cancel()]
        try:
            if unfinished:
                await asyncio.wait(unfinished)
        finally:
            for run in runs[recorded:]:
                turn.record(run.result())


async def run_unrecorded(turn: Turn, call: ToolCall) -> Outcome:
    """One call that no reply has made. It passes through the same wrappers, and the log gets no result."""
    token = CURRENT_CALL_ID.set(call.id)
    try:
        return await _wrapped(turn)(CallContext(turn, call, step=Step([call])))
    finally:
        CURRENT_CALL_ID.reset(token)


class _Run:
    def __init__(self, context: CallContext) -> None:
        self.context = context
        self.task: asyncio.Task[Outcome] | None = None
        self.seconds: float | None = None

    def start(self, call_tool: CallTool) -> asyncio.Task[Outcome]:
        self.context.turn.emit(_started_event(self.context))
        self.task = asyncio.create_task(self._timed(call_tool))
        return self.task

    async def _timed(self, call_tool: CallTool) -> Outcome:
        CURRENT_CALL_ID.set(self.context.call.id)
        started = time.monotonic()
        try:
            return await call_tool(self.context)
        finally:
            self.seconds = round(time.monotonic() - started, 3)

    def result(self) -> ToolResult:
        if self.task and self.task.done() and not self.task.cancelled():
            outcome = self.task.result()
        elif not self.context.trace.started:
            outcome = Outcome("[Not run: the turn ended first.]", "interrupted")
        else:
            output = tail(self.context.trace.output, 2_000 // self.context.calls_in_step)
            outcome = Outcome(
                f"{output}\n[Interrupted before it finished; it may have partly run.]".lstrip(), "interrupted"
            )
        call = self.context.call
        text = well_formed(outcome.text)
        return ToolResult(
            call.id, call.name, text, outcome.status, outcome.display, outcome.blob, self.seconds, outcome.images
        )


def _started_event(context: CallContext) -> ToolStarted:
    call = context.call
    try:
        effects = context.effects
    except Exception:  # The call's result reports the error.
        effects = Effects()
    return ToolStarted(
        call.id,
        call.name,
        head(call.main_argument, 1_000),
        arguments=call.parsed_or_none() or {},
        kind=effects.kind,
        paths=list(dict.fromkeys(map(str, (*effects.writes, *effects.reads)))),
    )


def _batches(turn: Turn, runs: Sequence[_Run]) -> Iterator[list[_Run]]:
    together: list[_Run] = []
    for run in runs:
        if len(runs) > 1 and _may_overlap(turn, run.context.call):
            together.append(run)
        else:
            yield together
            yield [run]
            together = []
    yield together


def _may_overlap(turn: Turn, call: ToolCall) -> bool:
    try:
        # A context of its own: earlier calls may yet change where this one's paths lead.
        effects = CallContext(turn, call).effects
    except Exception:
        return False  # Running it alone reports the error.
    return effects.level == "read" if effects.parallel is None else effects.parallel


def _wrapped(turn: Turn) -> CallTool:
    call_tool: CallTool = partial(_contained, _run_tool, None)
    for feature in reversed(turn.features_with("wrap_tool")):
        call_tool = partial(_contained, partial(feature.wrap_tool, proceed=call_tool), type(feature).__name__)
    return call_tool


async def _run_tool(context: CallContext) -> Outcome:
    context.trace.started = True
    outcome = await context.tool.run(context.args, context)
    if not isinstance(outcome, Outcome):
        raise TypeError(f"It ran, but returned {type(outcome).__name__} in place of an Outcome.")
    return outcome


async def _contained(layer: CallTool, guard: str | None, context: CallContext) -> Outcome:
    """Turn a layer's exception into a result, so that the wrappers around it always get one."""
    try:
        return await layer(context)
    except ToolError as error:
        return Outcome(str(error), "failed")
    except Halt as halt:
        return Outcome(f"[The turn ended: {halt.stop}.]", "interrupted", halt=halt)
    except EnkiballError as error:
        return Outcome(str(error), "failed", halt=Halt("error", failure_of(error)))
    except Exception as error:
        if guard:
            return Outcome(f"Refused, because {guard} failed: {error!r}", "denied")
        return Outcome(f"{context.call.name} failed: {type(error).__name__}: {error}", "failed")
