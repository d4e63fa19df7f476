"""Exports a session as a trajectory in Harbor's ATIF 1.8, with its subagents and without its reverted turns."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from enki_tui import __version__
from enki_tui.core.entries import (
    Entry,
    History,
    Image,
    Notice,
    Prefix,
    Reply,
    SideRequest,
    ToolCall,
    ToolResult,
    TurnEnd,
    Usage,
    UserMessage,
)
from enki_tui.core.errors import ConfigError
from enki_tui.core.timeline import on_the_line, what_happened
from enki_tui.sessions.family import children_of
from enki_tui.sessions.record import Record

Json = dict[str, Any]


def as_trajectory(record: Record) -> Json:
    if trajectory := _trajectory(record, record.id):
        return trajectory
    raise ConfigError(f"Session {record.id} has no messages, and a trajectory needs at least one step.")


def _trajectory(record: Record, trajectory_id: str) -> Json | None:
    everything = list(record.backwards())
    entries = list(on_the_line(everything, across_resets=True))[::-1]
    children = {log.stem: _trajectory(Record(log), f"{trajectory_id}/{log.stem}") for log in children_of(record.path)}
    embedded = {name: child for name, child in children.items() if child}
    steps = [{"step_id": number, **step} for number, step in enumerate(_steps(entries, embedded), 1)]
    if not steps:
        return None
    prefix = next((entry for entry in entries if isinstance(entry, Prefix)), None)
    tools = [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in (prefix.tools if prefix else ())
    ]
    agent = {"name": "enkiball", "version": __version__, "model_name": prefix and prefix.model}
    return _given(
        schema_version="ATIF-v1.8",
        session_id=trajectory_id.partition("/")[0],
        trajectory_id=trajectory_id,
        agent=_given(**agent, tool_definitions=tools),
        steps=steps,
        final_metrics=_totals(everything, len(steps)),
        subagent_trajectories=list(embedded.values()),
    )


def _steps(entries: Sequence[Entry], children: dict[str, Json]) -> list[Json]:
    steps: list[Json] = []
    asking: dict[str, Json] = {}  # The step of each call that has no result yet.
    system = None
    for entry in entries:
        match entry:
            case Prefix() if entry.system != system:
                system = entry.system
                steps.append(_step(entry, "system", entry.system))
            case UserMessage():
                steps.append(_step(entry, "user", _with_captions(entry.text, entry.images)))
            case Notice():
                steps.append(_step(entry, "system", entry.text))
            case Reply():
                steps.append(_step(entry, "agent", entry.text) | _of_a_reply(entry))
                asking = dict.fromkeys((call.id for call in entry.calls), steps[-1])
            case ToolResult() if step := asking.pop(entry.call_id, None):
                step.setdefault("observation", {"results": []})["results"].append(_result(entry, children))
            case History():
                text = "\n\n".join(filter(None, [f"{what_happened(entry)}.", str(entry.data.get("summary", ""))]))
                steps.append(_step(entry, "system", text) | {"extra": {"history": entry.reason}})
            case TurnEnd() if entry.stop != "done":
                text = f"The turn ended: {entry.error.message if entry.error else entry.stop}"
                steps.append(_step(entry, "system", text) | {"extra": {"stop": entry.stop}})
    return steps


def _step(entry: Entry, source: str, message: str) -> Json:
    step = {"source": source, "message": message}
    try:
        return {"timestamp": datetime.fromisoformat(entry.time).isoformat(), **step}
    except ValueError:  # A session of 0.1.4 has no times.
        return step


def _of_a_reply(reply: Reply) -> Json:
    metrics = reply.usage and _given(
        prompt_tokens=reply.usage.input_tokens,
        completion_tokens=reply.usage.output_tokens,
        cached_tokens=reply.usage.cached_tokens,
        cost_usd=reply.usage.cost_usd,
        extra={"estimated": True} if reply.usage.estimated else None,
    )
    calls = list(map(_call, reply.calls))
    return _given(model_name=reply.model, reasoning_content=reply.thinking, tool_calls=calls, metrics=metrics)


def _call(call: ToolCall) -> Json:
    arguments = call.parsed_or_none()
    described: Json = {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments or {}}
    return described if arguments is not None else described | {"extra": {"invalid_arguments": call.arguments}}


def _result(result: ToolResult, children: dict[str, Json]) -> Json:
    child = children.get(str(result.display.get("task")))
    return _given(
        source_call_id=result.call_id,
        subagent_trajectory_ref=child and [{"trajectory_id": child["trajectory_id"]}],
        extra=None if result.ok else {"status": result.status},
    ) | {"content": _with_captions(result.text, result.images)}


def _with_captions(text: str, images: Sequence[Image]) -> str:
    return "\n".join([text, *(f"[Image: {image.name}, {image.width}×{image.height}]" for image in images)])


def _totals(entries: Sequence[Entry], steps: int) -> Json:
    """Of every request that was paid for: also the summaries, the subagents and the reverted turns."""
    usages = list(_usages(entries))
    total = sum(usages, Usage())
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    return _given(
        total_prompt_tokens=total.input_tokens,
        total_completion_tokens=total.output_tokens,
        total_cached_tokens=total.cached_tokens,
        total_cost_usd=sum(costs) if costs and len(costs) == len(usages) else None,
        total_steps=steps,
    )


def _usages(entries: Sequence[Entry]) -> Iterator[Usage]:
    return (entry.usage for entry in entries if isinstance(entry, Reply | SideRequest) and entry.usage)


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [])}
