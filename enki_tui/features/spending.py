"""Counts tokens and money, and ends a turn at the cost limit. An unknown price stays unknown; it is never zero."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace

from pydantic import TypeAdapter, ValidationError

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Reply, SideRequest, Usage
from enki_tui.core.errors import Halt
from enki_tui.core.events import Alert, Event
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.history import OF_THE_SESSION
from enki_tui.core.ports import Log, Request
from enki_tui.core.turn import Turn

_TOTALS = f"{OF_THE_SESSION}spending"
Price = Callable[[str, Usage], float | None]


@dataclass(frozen=True)
class Tally:
    """A sum of requests, tokens and cost. The cost is None if any price is unknown."""

    requests: int = 0
    usage: Usage = Usage()  # noqa: RUF009
    cost_usd: float | None = 0

    def __add__(self, other: "Tally") -> "Tally":
        cost = None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd
        return Tally(self.requests + other.requests, self.usage + other.usage, cost)


class Ledger:
    """Usage and cost by model. Requests are priced only on demand, because the price list is slow to load."""

    def __init__(self, price: Price, earlier: Mapping[str, Tally] | None = None) -> None:
        self._price = price
        self._earlier = dict(earlier or {})
        self._unpriced: list[tuple[str, Usage]] = []
        self._tallies: dict[str, Tally] = {}
        self._pricing = asyncio.Lock()

    def add(self, event: Event) -> None:
        if isinstance(event, Reply | SideRequest) and event.usage:
            self._unpriced.append((event.model, event.usage))

    async def by_model(self) -> dict[str, Tally]:
        async with self._pricing:
            while self._unpriced or self._earlier:
                requests = list(self._unpriced)
                for model, tally in await asyncio.to_thread(self._priced, requests):
                    self._tallies[model] = self._tallies.get(model, Tally()) + tally
                del self._unpriced[: len(requests)]
                self._earlier = {}
        return dict(self._tallies)

    async def total(self) -> Tally:
        return sum((await self.by_model()).values(), Tally())

    def _priced(self, requests: list[tuple[str, Usage]]) -> list[tuple[str, Tally]]:
        new = [(model, Tally(1, usage, self._price(model, usage))) for model, usage in requests]
        return [*((model, self._with_cost(model, tally)) for model, tally in self._earlier.items()), *new]

    def _with_cost(self, model: str, tally: Tally) -> Tally:
        """Price a tally whose cost was unknown, in case the user has configured a price since.

        Some prices depend on a request's size, so this prices the average request and multiplies.
        """
        if tally.cost_usd is not None or not tally.requests:
            return tally
        cost = self._price(model, Usage(*(count // tally.requests for count in astuple(tally.usage)[:4])))
        return replace(tally, cost_usd=None if cost is None else cost * tally.requests)


class Spending(Feature):
    """Counts the usage and cost of the session and of this run, and ends a turn at the cost limit."""

    def __init__(self, price: Price, limit_usd: float | None) -> None:
        self.session = Ledger(price)
        self.this_run = Ledger(price)
        self._price = price
        self._limit = limit_usd

    def beside(self) -> Feature:
        return CostLimit(self)

    def enter(self, log: Log) -> None:
        self.session = Ledger(self._price, _totals_in(log.conversation))
        for entry in log.conversation.entries:
            self.session.add(entry)

    def observe(self, event: Event) -> None:
        self.session.add(event)
        self.this_run.add(event)

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        await self.this_run.by_model()  # Otherwise unpriced requests would pile up for the life of the process.
        return [Note(_TOTALS, {model: asdict(tally) for model, tally in (await self.session.by_model()).items()})]

    async def cost_of_this_run(self) -> float | None:
        return (await self.this_run.total()).cost_usd

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        await self.enforce_limit(turn)
        return await proceed(request)

    async def enforce_limit(self, turn: Turn) -> None:
        if self._limit is not None:
            spent = await self.cost_of_this_run()
            if spent is None:
                turn.emit(Alert("A model with an unknown price has answered, so the cost limit cannot be enforced."))
            if spent is None or spent >= self._limit:
                raise Halt("max_cost")


@dataclass
class CostLimit(Feature):
    """Enforces only the cost limit, in a side turn. Its requests are already counted as side requests."""

    spending: Spending

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        return await self.spending.wrap_model(turn, request, proceed)


def _totals_in(conversation: Conversation) -> Mapping[str, Tally]:
    note = conversation.notes.get(_TOTALS)
    try:
        return TypeAdapter(dict[str, Tally]).validate_python(note.data) if note else {}
    except ValidationError:
        return {}
