"""Follows a turn's events, and prints its progress and its result in the chosen format."""

from dataclasses import replace
from typing import Any

from enki_tui.core.entries import History, Note, Prefix, Reply, SideRequest, ToolCall, ToolResult, TurnEnd, Usage
from enki_tui.core.errors import Failure
from enki_tui.core.events import (
    CHECK,
    STOP_EXPLANATIONS,
    Alert,
    Event,
    Retrying,
    SlowWork,
    SubagentThought,
    ToolStarted,
)
from enki_tui.core.final_text import FinalText
from enki_tui.core.goals import GOAL_SUMMARY, summary_in
from enki_tui.core.text import one_line
from enki_tui.core.timeline import what_happened
from enki_tui.core.wording import for_people
from enki_tui.headless import output


class Report:
    """Subscribes to the headless session. It also reports a failure that comes before there is one."""

    def __init__(self, output_format: str) -> None:
        self.format = output_format
        self.session_id: str | None = None
        self.end: TurnEnd | None = None
        self.cost_usd: float | None = None
        self.extra: dict[str, Any] = {}
        self._final = FinalText()
        self._thinking: list[str] = []
        self._last_remark = ""  # Whatever ends a turn as unmet says why just before.
        self._steps = 0
        self._usage = Usage()
        self._waiting: dict[str, ToolCall] = {}
        self._calls: list[dict[str, Any]] = []

    def on_event(self, event: Event) -> None:
        if self.format == "stream-json" and not isinstance(event, Prefix):
            output.print_json(replace(event, entries=()) if isinstance(event, History) else event)
        match event:
            case Reply():
                self._steps += 1
                self._final.add(event)
                self._thinking.append(event.thinking)
                self._usage += event.usage or Usage()
                self._waiting = {call.id: call for call in event.calls}
            case SideRequest():
                self._usage += event.usage or Usage()
            case SubagentThought():
                self._thinking.append(event.text)
            case History() if self.format == "text":
                output.print_to_stderr(f"· {what_happened(event)}")
            case ToolStarted() if self.format == "text":
                output.print_to_stderr(f"· {one_line(event.name, 64)} {one_line(event.argument, 120)}".rstrip())
            case SlowWork() if event.text and self.format == "text":
                output.print_to_stderr(f"· {event.text}…")
            case ToolResult():
                self._take_result(event)
            case Retrying():
                when = f"retry {event.count} in {event.seconds:.1f} s"
                output.print_to_stderr(f"{when}: {one_line(event.message, 300)}")
            case Note() if event.owner == CHECK and self.format == "text":
                data = event.data
                line = (
                    f"· {data['label']} {one_line(data['command'], 120)}"
                    if "command" in data
                    else f"  {data['summary']}"
                )
                output.print_to_stderr(line)
            case Note() if event.owner == GOAL_SUMMARY:
                self.extra["goal"] = summary_in(event.data)
                self._last_remark = self.extra["goal"].reason
                output.print_to_stderr(str(self.extra["goal"]))
            case Alert():
                self._last_remark = event.text
                output.print_warnings([event.text])
            case TurnEnd():
                self.end = event

    def _take_result(self, result: ToolResult) -> None:
        arguments = self._waiting.pop(result.call_id).parsed_or_none()
        self._calls.append({"name": result.name, "arguments": arguments, "ok": result.ok})
        if result.status == "denied":
            self._calls[-1]["denied"] = reason = result.display.get("reason", result.text)
            output.print_to_stderr(f"refused {one_line(result.name, 64)}: {for_people(reason)}")

    def finish_without_a_turn(self, text: str) -> int:
        self._final.text = text
        return self.finish(TurnEnd("done"))

    def finish(self, end: TurnEnd) -> int:
        """Print the result, and return the exit status."""
        if end.stop == "unmet":
            self.extra["unmet_reason"] = self._last_remark
        if end.error:
            output.print_to_stderr(f"enkiball: {end.error.message}")
        elif end.stop != "done":
            output.print_to_stderr(f"enkiball: {STOP_EXPLANATIONS[end.stop]}")
        if self.format != "text":
            output.print_json(self._result(end))
        elif "structured" in self.extra:
            if end.stop == "done":
                output.print_json(self.extra["structured"])
        elif self._final.text.strip() and not end.error:
            output.print_text(self._final.text.strip("\n"))
        if output.lost_output:
            output.print_to_stderr(f"enkiball: The output could not be written: {output.lost_output[0].strerror}.")
            return 1
        return _status(end.stop, end.error)

    def _result(self, end: TurnEnd) -> dict[str, Any]:
        return {
            "type": "result",
            "ok": end.stop == "done",
            "stop": end.stop,
            "text": self._final.text,
            "thinking": "\n\n".join(filter(None, self._thinking)),
            "session_id": self.session_id,
            "steps": self._steps,
            "tool_calls": self._calls,
            "usage": {name: getattr(self._usage, name) for name in ("input_tokens", "cached_tokens", "output_tokens")},
            "cost_usd": self.cost_usd,
            "error": end.error,
            **self.extra,
        }


def _status(stop: str, error: Failure | None) -> int:
    if error:
        return 2 if error.kind == "config" else 1
    return {"done": 0, "interrupted": 130}.get(stop, 3)
