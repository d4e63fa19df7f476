"""Counts and times, computed from a session's log and its subagents'."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from enki_tui.core.entries import History, Note, Prefix, Reply, SideRequest, ToolResult, TurnEnd, Usage, UserMessage
from enki_tui.sessions.family import children_of
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import seconds_between


@dataclass
class Figures:
    """Totals for one tool, one model or the turns. `troubles` counts the failures by kind."""

    count: int = 0
    seconds: list[float] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    troubles: Counter[str] = field(default_factory=Counter)

    def percentile(self, share: float) -> float:
        return sorted(self.seconds)[math.ceil(len(self.seconds) * share) - 1]


@dataclass
class Metrics:
    """A session's statistics, including those of its subagents."""

    tools: defaultdict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    models: defaultdict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    turns: Figures = field(default_factory=Figures)
    compactions: int = 0
    subagents: int = 0

    @classmethod
    def of(cls, record: Record) -> "Metrics":
        """Read the logs (blocking) and add them up. Reverted turns count too, since their cost was real."""
        metrics = cls()
        children = children_of(record.path)
        metrics._add(record, metrics.turns)
        for child in children:
            metrics._add(Record(child), Figures())
        metrics.subagents = len(children)
        return metrics

    def _add(self, record: Record, turns: Figures) -> None:
        model = sent_at = opened_at = ""
        for entry, _ in record.forwards():
            match entry:
                case Prefix():
                    model = entry.model
                case UserMessage():
                    opened_at = opened_at or entry.time
                case Reply(usage=Usage() as usage) | SideRequest(usage=Usage() as usage):
                    if isinstance(entry, SideRequest) and entry.purpose == "agent":
                        continue  # It is counted in the subagent's own log.
                    figures = self.models[entry.model]
                    figures.count += 1
                    figures.usage += usage
                    if isinstance(entry, SideRequest):
                        continue
                    figures.seconds.append(seconds_between(sent_at, entry.time))
                case ToolResult():
                    figures = self.tools[entry.name]
                    figures.count += 1
                    if entry.seconds is not None:
                        figures.seconds.append(entry.seconds)
                    if not entry.ok:
                        figures.troubles[entry.status] += 1
                case History(reason="hide" | "shorten" | "summary"):
                    self.compactions += 1
                case TurnEnd():
                    if entry.error and entry.error.kind not in ("config", "sandbox", "hook", "storage", "internal"):
                        self.models[model].troubles[entry.error.kind] += 1
                    if opened_at:
                        turns.count += 1
                        turns.seconds.append(seconds_between(opened_at, entry.time))
                        if entry.stop != "done":
                            turns.troubles[entry.stop] += 1
                    opened_at = ""
            if not isinstance(entry, Note):  # A task's note may be recorded while a request is in flight.
                sent_at = entry.time
