"""The three tools."""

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

_POINTS_ASKED_FOR, _MOST_POINTS_SHOWN = 5_000, 60
_MOST_SERIES, _MOST_CHARTS, _MOST_SAMPLES, _MOST_NAMES = 20, 4, 100, 300
_ROOM, _BYTES_A_SERIES, _BYTES_A_POINT = 7_000, 330, 18
_USUAL_SCRAPE_SECONDS = 60
_NOTHING = "No series matches. prometheus_discover lists the names."


class _Query(TypedTool[Parsed], Generic[Parsed]):
    def __init__(self, server: Prometheus) -> None:
        self.server = server

    def effects(self, args: Parsed) -> Effects:
        return Effects()  # The user has configured that host.


class InstantArguments(Arguments):
    query: str = Field(min_length=1, max_length=20_000)
    time: OptionalMoment = None


class InstantQuery(_Query[InstantArguments]):
    name = "prometheus_query"
    description = "Evaluate PromQL now, or at a time."
    arguments = InstantArguments

    async def run(self, args: InstantArguments, context: CallContext) -> Outcome:
        data, warnings = await self.server.ask("query", {"query": args.query, "time": args.time})
        kind, result = record(data).get("resultType"), record(data).get("result") or []
        if kind == "matrix":
            return await asyncio.to_thread(_of_series, objects(result), warnings, context.budget)
        with _in_the_usual_form():
            samples = [_sample(item) for item in objects(result)] if kind == "vector" else [("", str(result[-1]))]
        samples.sort(key=lambda sample: (-_size(sample[1]), sample[0]))
        lines = [f"{label} {value}".strip() for label, value in samples]
        if len(lines) > _MOST_SAMPLES:  # Of `up`, the smallest are what matters.
            lines[_MOST_SAMPLES // 2 : -_MOST_SAMPLES // 2] = [f"[{len(lines) - _MOST_SAMPLES:,} more in between]"]
        summary = one_line(samples[0][1], 30) if len(samples) == 1 else counted(len(samples), "series", "series")
        return Outcome(("\n".join(lines) or _NOTHING) + warnings, display={"summary": summary})


@contextlib.contextmanager
def _in_the_usual_form() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ToolError("The server's answer is not in Prometheus's form.") from None


def _sample(item: dict[str, Any]) -> tuple[str, str]:
    value = (item.get("value") or item.get("histogram") or [0, ""])[-1]
    return label_of(item.get("metric")), string(value) or f"count={value.get('count')} sum={value.get('sum')}"


def _size(value: str) -> float:
    try:
        return math.inf if math.isnan(float(value)) else abs(float(value))
    except ValueError:
        return 0


class RangeArguments(Arguments):
    query: str = Field(min_length=1, max_length=20_000)
    start: Moment = Field(description="An ISO time, or such as 1h for an hour ago")
    end: End = Field("now", validate_default=True)
    step: Span | None = None


class RangeQuery(_Query[RangeArguments]):
    name = "prometheus_query_range"
    description = "Evaluate PromQL over time. Gives statistics and the telling points; the user sees a chart."
    arguments = RangeArguments

    async def run(self, args: RangeArguments, context: CallContext) -> Outcome:
        if args.end <= args.start:
            raise ToolError("start must come before end.")
        # Prometheus only samples at each step, so a short one is what keeps a spike from being passed over.
        step = args.step or max(math.ceil((args.end - args.start) / _POINTS_ASKED_FOR), 1)
        asked = {"query": args.query, "start": math.floor(args.start), "end": math.floor(args.end), "step": f"{step:g}"}
        data, warnings = await self.server.ask("query_range", asked)
        if step > _USUAL_SCRAPE_SECONDS:
            warnings += f"\n[Sampled every {step:g} s. A shorter spike shows only with max_over_time.]"
        return await asyncio.to_thread(_of_series, objects(record(data).get("result")), warnings, context.budget)


def _of_series(items: list[dict[str, Any]], warnings: str, budget: int) -> Outcome:
    if not items:
        return Outcome(_NOTHING + warnings, display={"summary": "no series"})
    with _in_the_usual_form():
        every, room = [Series.of(item) for item in items], min(budget - ROOM_FOR_FOOTER, _ROOM)
    largest, spikiest = sorted(every, key=lambda one: -one.peak), sorted(every, key=lambda one: -one.spikiness)
    telling = {id(one): one for three in zip(largest, spikiest, largest[::-1], strict=True) for one in three}
    kept = list(telling.values())[: min(max(room // _BYTES_A_SERIES // 2, 1), _MOST_SERIES)]
    points = min((room // len(kept) - _BYTES_A_SERIES) // _BYTES_A_POINT, _MOST_POINTS_SHOWN)
    lines = [one.described(points) for one in kept]
    lines += [f"[The largest, spikiest and smallest {len(kept)} of {len(every):,} series.]"] * (len(every) > len(kept))
    display: dict[str, Any] = {"summary": counted(len(every), "series", "series")}
    if drawn := [one for one in kept if one.points][:_MOST_CHARTS]:
        start, end = min(one.points[0][0] for one in drawn), max(one.points[-1][0] for one in drawn)
        display["chart"] = {
            "from": as_utc(start),
            "to": as_utc(end),
            "series": [one.chart(start, end) for one in drawn],
        }
    return Outcome("\n".join(lines) + warnings, display=display)


class DiscoverArguments(Arguments):
    containing: str = Field("", description="Only names or values with this text")
    metric: str = Field("", description="List this metric's labels")
    label: str = Field("", pattern=r"^\w*$", description="List this label's values")


class Discover(_Query[DiscoverArguments]):
    name = "prometheus_discover"
    description = "List the metrics' names, a metric's labels, or a label's values."
    arguments = DiscoverArguments

    async def run(self, args: DiscoverArguments, context: CallContext) -> Outcome:
        path = "labels" if args.metric and not args.label else f"label/{args.label or '__name__'}/values"
        data, warnings = await self.server.ask(path, {"match[]": args.metric})
        names = [one_line(name, 200) for name in map(string, data or ()) if args.containing.lower() in name.lower()]
        more = f"\n[{_MOST_NAMES} of {len(names):,}. Narrow it with containing.]" * (len(names) > _MOST_NAMES)
        text = (" ".join(names[:_MOST_NAMES]) or "Nothing matches.") + more + warnings
        return Outcome(text, display={"summary": counted(len(names), "name")})
