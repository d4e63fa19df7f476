"""The Prometheus tools: instant queries, range queries and discovery."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from typing import Any, Generic

from pydantic import Field

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, one_line
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.providers.loose import objects, record, string
from enki_tui.tools.prometheus.series import Series, label_of
from enki_tui.tools.prometheus.server import Prometheus
from enki_tui.tools.times import End, Moment, OptionalMoment, Span, as_utc
from enki_tui.tools.typed import Arguments, Parsed, TypedTool

_POINTS_ASKED_FOR = 5_000
_MOST_POINTS_SHOWN = 60
_MOST_SERIES = 20
_MOST_CHARTS = 4
_MOST_SAMPLES = 100
_MOST_NAMES = 300
_ROOM = 7_000
_SMALL_COUNT = 1_000
_BYTES_A_SERIES = 330
_BYTES_A_POINT = 18
_USUAL_SCRAPE_SECONDS = 60
_NOTHING = "No series matches. prometheus_discover lists the names."


class Query(TypedTool[Parsed], Generic[Parsed]):
    def __init__(self, server: Prometheus) -> None:
        self.server = server

    def effects(self, args: Parsed) -> Effects:
        return Effects()  # The user has configured that host.


class InstantArguments(Arguments):
    query: str = Field(min_length=1, max_length=20_000)
    time: OptionalMoment = None


class InstantQuery(Query[InstantArguments]):
    """Runs an instant query, and lists the largest samples first."""

    name = "prometheus_query"
    description = "Evaluate PromQL now, or at a time."
    arguments = InstantArguments

    async def run(self, args: InstantArguments, context: CallContext) -> Outcome:
        data, warnings = await self.server.ask("query", {"query": args.query, "time": args.time})
        kind = record(data).get("resultType")
        result = record(data).get("result") or []
        if kind == "matrix":
            return await asyncio.to_thread(_series_outcome, objects(result), warnings, context.budget)
        with _expecting_prometheus_format():
            samples = [_sample(item) for item in objects(result)] if kind == "vector" else [("", str(result[-1]))]
        samples.sort(key=lambda sample: (-_magnitude(sample[1]), sample[0]))
        lines = [f"{label} {value}".strip() for label, value in samples]
        if len(lines) > _MOST_SAMPLES:  # Keep both ends: for a metric such as `up`, the smallest values matter.
            lines[_MOST_SAMPLES // 2 : -_MOST_SAMPLES // 2] = [f"[{len(lines) - _MOST_SAMPLES:,} more in between]"]
        summary = one_line(samples[0][1], 30) if len(samples) == 1 else counted(len(samples), "series", "series")
        findings = dict(_finding(*sample) for sample in samples[:_MOST_SAMPLES] + samples[-_MOST_SAMPLES:])
        display = {"summary": summary, "findings": {"series": len(samples), **findings}}
        return Outcome(("\n".join(lines) or _NOTHING) + warnings, display=display)


def _finding(label: str, value: str | float) -> tuple[str, int | float]:
    """A small whole number counts things, such as replicas, and must stay the same."""
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(value)):
            return label or "value", int(number) if number.is_integer() and abs(number) < _SMALL_COUNT else number
    return f"{label} {value}", 1


@contextlib.contextmanager
def _expecting_prometheus_format() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ToolError("The server's answer is not in Prometheus's form.") from None


def _sample(item: dict[str, Any]) -> tuple[str, str]:
    value = (item.get("value") or item.get("histogram") or [0, ""])[-1]
    return label_of(item.get("metric")), string(value) or f"count={value.get('count')} sum={value.get('sum')}"


def _magnitude(value: str) -> float:
    try:
        return math.inf if math.isnan(float(value)) else abs(float(value))
    except ValueError:
        return 0


class RangeArguments(Arguments):
    query: str = Field(min_length=1, max_length=20_000)
    start: Moment = Field(description="An ISO time, or such as 1h for an hour ago")
    end: End = Field("now", validate_default=True)
    step: Span | None = None


class RangeQuery(Query[RangeArguments]):
    """Runs a range query, and condenses the series."""

    name = "prometheus_query_range"
    description = "Evaluate PromQL over time. Gives statistics and the telling points; the user sees a chart."
    arguments = RangeArguments

    async def run(self, args: RangeArguments, context: CallContext) -> Outcome:
        if args.end <= args.start:
            raise ToolError("start must come before end.")
        # Prometheus samples only at each step, so the step must be short or a spike would be missed.
        step = args.step or max(math.ceil((args.end - args.start) / _POINTS_ASKED_FOR), 1)
        parameters = {
            "query": args.query,
            "start": math.floor(args.start),
            "end": math.floor(args.end),
            "step": f"{step:g}",
        }
        data, warnings = await self.server.ask("query_range", parameters)
        if step > _USUAL_SCRAPE_SECONDS:
            warnings += f"\n[Sampled every {step:g} s. A shorter spike shows only with max_over_time.]"
        return await asyncio.to_thread(_series_outcome, objects(record(data).get("result")), warnings, context.budget)


def _series_outcome(items: list[dict[str, Any]], warnings: str, budget: int) -> Outcome:
    if not items:
        return Outcome(_NOTHING + warnings, display={"summary": "no series"})
    with _expecting_prometheus_format():
        all_series = [Series.of(item) for item in items]
    room = min(budget - ROOM_FOR_FOOTER, _ROOM)
    largest = sorted(all_series, key=lambda series: -series.peak)
    spikiest = sorted(all_series, key=lambda series: -series.spikiness)
    # Take the largest, the spikiest and the smallest in turn, without duplicates.
    ranked = {id(series): series for three in zip(largest, spikiest, largest[::-1], strict=True) for series in three}
    kept = list(ranked.values())[: min(max(room // _BYTES_A_SERIES // 2, 1), _MOST_SERIES)]
    points = min((room // len(kept) - _BYTES_A_SERIES) // _BYTES_A_POINT, _MOST_POINTS_SHOWN)
    lines = [series.described(points) for series in kept]
    if len(all_series) > len(kept):
        lines.append(f"[The largest, spikiest and smallest {len(kept)} of {len(all_series):,} series.]")
    display: dict[str, Any] = {"summary": counted(len(all_series), "series", "series")}
    display["findings"] = {"series": len(all_series)} | dict(
        _finding(f"{series.label} {extreme.__name__}", extreme(value for _, value in series.points))
        for series in largest[:_MOST_SAMPLES]
        for extreme in (min, max)
        if series.points
    )
    if drawn := [series for series in kept if series.points][:_MOST_CHARTS]:
        start, end = min(series.points[0][0] for series in drawn), max(series.points[-1][0] for series in drawn)
        display["chart"] = {
            "from": as_utc(start),
            "to": as_utc(end),
            "series": [series.chart(start, end) for series in drawn],
        }
    return Outcome("\n".join(lines) + warnings, display=display)


class DiscoverArguments(Arguments):
    containing: str = Field("", description="Only names or values with this text")
    metric: str = Field("", description="List this metric's labels")
    label: str = Field("", pattern=r"^\w*$", description="List this label's values")


class Discover(Query[DiscoverArguments]):
    """Lists metric names, label names or label values."""

    name = "prometheus_discover"
    description = "List the metrics' names, a metric's labels, or a label's values."
    arguments = DiscoverArguments

    async def run(self, args: DiscoverArguments, context: CallContext) -> Outcome:
        path = "labels" if args.metric and not args.label else f"label/{args.label or '__name__'}/values"
        data, warnings = await self.server.ask(path, {"match[]": args.metric})
        names = [one_line(name, 200) for name in map(string, data or ()) if args.containing.lower() in name.lower()]
        text = " ".join(names[:_MOST_NAMES]) or "Nothing matches."
        if len(names) > _MOST_NAMES:
            text += f"\n[{_MOST_NAMES} of {len(names):,}. Narrow it with containing.]"
        return Outcome(text + warnings, display={"summary": counted(len(names), "name")})
