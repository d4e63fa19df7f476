"""/stats and /metrics."""

import asyncio
from collections import Counter

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command
from enki_tui.core.entries import Usage
from enki_tui.core.text import counted, dollars
from enki_tui.core.views import Listing, Said, View
from enki_tui.sessions.metrics import Figures, Metrics


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _tokens(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens / usage.input_tokens:.0%} cached)" if usage.input_tokens else ""
    return f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"


def _with_troubles(text: str, troubles: Counter[str]) -> str:
    return ", ".join([text, *(f"{number:,} {kind}" for kind, number in troubles.most_common())])


def _row(noun: str, figures: Figures) -> str:
    parts = [_with_troubles(counted(figures.count, noun), figures.troubles)]
    if figures.seconds:
        parts.append(f"median {duration(figures.percentile(0.5))}, p95 {duration(figures.percentile(0.95))}")
    row = " · ".join(parts)
    return row if figures.usage == Usage() else f"{row}\n{_tokens(figures.usage)}"


async def _metrics(agent: Agent, arguments: list[str]) -> View:
    metrics = await asyncio.to_thread(Metrics.of, agent.record)
    rows = [(name, _row("request", figures)) for name, figures in metrics.models.items()]
    slowest_first = sorted(metrics.tools.items(), key=lambda item: -sum(item[1].seconds))
    rows += ((name, _row("call", figures)) for name, figures in slowest_first)
    return Listing("By model and by tool", tuple(rows)) if rows else Said("Nothing has been asked yet.")


async def _stats(agent: Agent, arguments: list[str]) -> View:
    metrics = await asyncio.to_thread(Metrics.of, agent.record)
    cost = (await agent.features.spending.session.total()).cost_usd

    def total(parts: list[Figures]) -> str:
        spent = duration(sum(sum(part.seconds) for part in parts))
        return _with_troubles(
            f"{sum(part.count for part in parts):,} in {spent}", sum((p.troubles for p in parts), Counter())
        )

    rows = {
        "turns": total([metrics.turns]),
        "requests": total(list(metrics.models.values())),
        "calls": total(list(metrics.tools.values())),
        "tokens": _tokens(sum((figures.usage for figures in metrics.models.values()), Usage())),
        "cost": "not known" if cost is None else dollars(cost),
        "subagents": str(metrics.subagents),
        "compactions": str(metrics.compactions),
    }
    return Listing("This session", tuple(rows.items()))


METRIC_COMMANDS = (
    Command("stats", "", "This session's totals: turns, requests, calls, tokens", _stats),
    Command("metrics", "", "Latency, tokens and errors, by model and by tool", _metrics),
)
