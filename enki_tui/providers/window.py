"""Learns how large a model's context window really is, and notices a server that quietly cuts the prompt."""

import asyncio
import math
import time
from typing import Any

from enki_tui.config.endpoints import Endpoint
from enki_tui.core.entries import Usage
from enki_tui.providers import catalogue
from enki_tui.providers.discovery import Served, served_window
from enki_tui.providers.transport import Transport

ASSUMED_TOKENS = 32_000
_HOUR = 3600
_SMALLEST_BELIEVABLE_CUT = 1_000
_OLLAMA_CURE = (
    "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more (or set num_ctx in a Modelfile); its /v1 endpoint cannot be "
    "asked for a larger window."
)


class Window:
    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._served: Served | None = None
        self._listed: int | None = None
        self._stated: int | None = None
        self._guessed: int | None = None
        self._earlier: int | None = None
        self._settled = False
        self._learning: asyncio.Task[None] | None = None
        self._said: set[str] = set()

    @property
    def tokens(self) -> int:
        return self._best()[0]

    @property
    def source(self) -> str:
        return self._best()[1]

    @property
    def learnt(self) -> bool:
        return self._learning is not None and self._learning.done()

    @property
    def assumed(self) -> bool:
        return self.source == "assumed"

    def _best(self) -> tuple[int, str]:
        known = [(self._endpoint.model_settings.context_window, "configured")]
        known.append((self._served.tokens, "as the server says") if self._served else (self._earlier, "as seen before"))
        known += ((self._stated, "as an error said"), (self._guessed, "guessed from an error"))
        fallback = (self._listed, "from the catalogue") if self._listed else (ASSUMED_TOKENS, "assumed")
        return min(((tokens, source) for tokens, source in known if tokens), default=fallback)

    def start_learning(self) -> asyncio.Task[None]:
        """Called once a reply has begun: the first request is not delayed, and Ollama has loaded the model."""
        self._learning = self._learning or asyncio.create_task(self._learn())
        return self._learning

    async def settle(self) -> None:
        if self._learning:
            await asyncio.shield(self._learning)
        elif not self._settled:  # The first reply asks again, since only then has Ollama loaded the model.
            await self._transport.ready()
            await self._learn()
            self._settled = True

    def overflowed(self, tokens: int | None, *, stated: bool) -> None:
        if stated:
            self._stated = tokens
        else:
            self._guessed = tokens

    def findings(self) -> dict[str, Any] | None:
        if self._stated:  # It lapses, since nothing would tell of a server that has been given a larger window.
            return {"tokens": self._stated, "of": self._subject(), "until": (time.time() // _HOUR + 2) * _HOUR}
        return {"tokens": self._served.tokens, "of": self._subject()} if self._served else None

    def recall(self, findings: dict[str, Any]) -> None:
        holds = findings.get("of") == self._subject() and findings.get("until", math.inf) > time.time()
        self._earlier = tokens if holds and isinstance(tokens := findings.get("tokens"), int) else None

    def _subject(self) -> list[Any]:
        """A finding no longer holds once the user has named another size."""
        return [self._endpoint.name, self._endpoint.model_settings.context_window]

    async def _learn(self) -> None:
        self._served = await served_window(self._endpoint, self._transport)
        if not (self._served or self._endpoint.model_settings.context_window):
            self._listed = await asyncio.to_thread(catalogue.window, self._endpoint)

    async def close(self) -> None:
        if self._learning and self._learning.cancel():
            await asyncio.wait([self._learning])
            self._learning = None

    async def after_reply(self, estimated_tokens: int, usage: Usage | None) -> list[str]:
        """What the user should be told, each thing once."""
        await asyncio.shield(self.start_learning())
        name, warnings = self._endpoint.name, {}
        if self.assumed:
            warnings["assumed"] = (
                f"The context window of {name} is not known, so {ASSUMED_TOKENS:,} tokens are assumed. "
                "Set its context_window in enki.json."
            )
        if size := self._cut_to(estimated_tokens, usage.input_tokens if usage else 0):
            warnings["cut"] = (
                f"{name} seems to have been given only {size:,} tokens of about {estimated_tokens:,}: Ollama drops the "
                f"oldest messages without an error. {_OLLAMA_CURE}"
            )
        unsaid = [text for topic, text in warnings.items() if topic not in self._said]
        self._said |= warnings.keys()
        return unsaid

    def _cut_to(self, estimated: int, counted: int) -> int | None:
        if self._served:
            over = estimated > self._served.tokens and counted < estimated * 0.9
            return self._served.tokens if self._served.cuts_silently and over else None
        # An older Ollama does not tell its window, so the count is the only sign.
        suspect = self._endpoint.self_hosted and not (self._endpoint.preset and self._endpoint.preset.hosted)
        return counted if suspect and _SMALLEST_BELIEVABLE_CUT < counted < estimated / 2 else None
