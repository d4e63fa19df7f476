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
    count: int = 0
    seconds: list[float] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    troubles: Counter[str] = field(default_factory=Counter)

    def percentile(self, share: float) -> float:
        return sorted(self.seconds)[math.ceil(len(self.seconds) * share) - 1]


@dataclass
class Metrics:
    tools: defaultdict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    models: defaultdict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    turns: Figures = field(default_factory=Figures)
    compactions: int = 0
    subagents: int = 0

    @classmethod
    def of(cls, record: Record) -> "Metrics":
        """Blocking. Turns that were taken back count too: their cost was real."""
        metrics, children = cls(), children_of(record.path)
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
                    figures.count, figures.usage = figures.count + 1, figures.usage + usage
                    if isinstance(entry, SideRequest):
                        continue
                    figures.seconds.append(seconds_between(sent_at, entry.time))
                case ToolResult():
                    figures = self.tools[entry.name]
                    figures.count += 1
                    figures.seconds += [] if entry.seconds is None else [entry.seconds]
                    figures.troubles.update([entry.status] * (not entry.ok))
                case History():
                    self.compactions += entry.reason in ("hide", "shorten", "summary")
                case TurnEnd():
                    if entry.error and entry.error.kind not in ("config", "sandbox", "hook", "storage", "internal"):
                        self.models[model].troubles[entry.error.kind] += 1
                    if opened_at:
                        turns.count += 1
                        turns.seconds.append(seconds_between(opened_at, entry.time))
                        turns.troubles.update([entry.stop] * (entry.stop != "done"))
                    opened_at = ""
            if not isinstance(entry, Note):  # A task's note may come while a request is out.
                sent_at = entry.time
