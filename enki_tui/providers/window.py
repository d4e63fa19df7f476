"""Learns how large a model's context window really is, and notices a server that quietly cuts the prompt."""

import asyncio
import math
import time
from typing import Any

from enki_tui.config.endpoints import Endpoint
from enki_tui.config.presets import quirks_of
from enki_tui.core.entries import Usage
from enki_tui.core.sizes import SMALLEST_INPUT_TIER
from enki_tui.providers import catalogue
from enki_tui.providers.discovery import ServedWindow, served_window
from enki_tui.providers.transport import Transport

ASSUMED_TOKENS = 32_000
_HOUR = 3600
_SMALLEST_BELIEVABLE_CUT = 1_000
_OLLAMA_ADVICE = (
    "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more (or set num_ctx in a Modelfile); its /v1 endpoint cannot be "
    "asked for a larger window."
)


class Window:
    """The size of one model's context window, from the settings, the server, its errors or the catalogue."""

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._served: ServedWindow | None = None
        preset = endpoint.preset
        self.input_tier = quirks_of(preset, endpoint.model).input_tier
        self._knows_tier = self.input_tier is not None
        self._usual = preset.window if preset else None
        self._listed = self._usual if preset and preset.model == endpoint.model else None
        self._stated: int | None = None
        self._guessed: int | None = None
        self._earlier: int | None = None
        self._has_asked = False
        self._detection: asyncio.Task[None] | None = None
        self._warned_about: set[str] = set()

    @property
    def tokens(self) -> int:
        return self._best()[0]

    @property
    def source(self) -> str:
        return self._best()[1]

    @property
    def is_detected(self) -> bool:
        return self._detection is not None and self._detection.done()

    @property
    def assumed(self) -> bool:
        configured = self._endpoint.model_settings.context_window
        return not any((configured, self._served, self._earlier, self._stated, self._guessed, self._listed))

    def _best(self) -> tuple[int, str]:
        """The smallest known size, and where it comes from."""
        known = [(self._endpoint.model_settings.context_window, "configured")]
        known.append((self._served.tokens, "as the server says") if self._served else (self._earlier, "as seen before"))
        known += ((self._stated, "as an error said"), (self._guessed, "guessed from an error"))
        fallback = (self._listed, "from the catalogue") if self._listed else (ASSUMED_TOKENS, "assumed")
        return min(((tokens, source) for tokens, source in known if tokens), default=fallback)

    def start_detection(self) -> asyncio.Task[None]:
        """Start asking the server for the window.

        Call this once a reply has begun: the first request is then not delayed, and Ollama has loaded the model.
        """
        self._detection = self._detection or asyncio.create_task(self._detect())
        return self._detection

    async def settle(self) -> None:
        """Wait until the server has been asked for the window, and the catalogue for a price tier."""
        if not self._knows_tier:
            tiers = await asyncio.to_thread(catalogue.input_tiers, self._endpoint)
            self.input_tier = min((tier for tier in tiers if tier >= SMALLEST_INPUT_TIER), default=None)
            self._knows_tier = True
        if self._detection:
            await asyncio.shield(self._detection)
        elif not self._has_asked:  # The first reply asks again, since only then has Ollama loaded the model.
            await self._transport.ready()
            await self._detect()
            self._has_asked = True

    def overflowed(self, tokens: int | None, *, stated: bool) -> None:
        if stated:
            self._stated = tokens
        else:
            self._guessed = tokens

    def findings(self) -> dict[str, Any] | None:
        """What to store in the session, so that the window is known after a resume."""
        if self._stated:  # This expires, since we would not notice that the server was given a larger window.
            return {"tokens": self._stated, "of": self._subject(), "until": (time.time() // _HOUR + 2) * _HOUR}
        return {"tokens": self._served.tokens, "of": self._subject()} if self._served else None

    def recall(self, findings: dict[str, Any]) -> None:
        """Restore stored `findings`, unless they are out of date."""
        is_valid = findings.get("of") == self._subject() and findings.get("until", math.inf) > time.time()
        tokens = findings.get("tokens")
        self._earlier = tokens if is_valid and isinstance(tokens, int) else None

    def _subject(self) -> list[Any]:
        """What the findings apply to. They are no longer valid once the user has configured another size."""
        return [self._endpoint.name, self._endpoint.model_settings.context_window]

    async def _detect(self) -> None:
        self._served = await served_window(self._endpoint, self._transport)
        if not (self._served or self._listed or self._endpoint.model_settings.context_window):
            self._listed = await asyncio.to_thread(catalogue.window, self._endpoint) or self._usual

    async def close(self) -> None:
        if self._detection and self._detection.cancel():
            await asyncio.wait([self._detection])
            self._detection = None

    async def after_reply(self, estimated_tokens: int, usage: Usage | None) -> list[str]:
        """Warnings about an unknown window or a truncated prompt. Each is returned only once."""
        await asyncio.shield(self.start_detection())
        name = self._endpoint.name
        warnings = {}
        if self.assumed:
            warnings["assumed"] = (
                f"The context window of {name} is not known, so {ASSUMED_TOKENS:,} tokens are assumed. "
                "Set its context_window in enki.json."
            )
        if size := self._cut_to(estimated_tokens, usage.input_tokens if usage else 0):
            warnings["cut"] = (
                f"{name} seems to have been given only {size:,} tokens of about {estimated_tokens:,}: Ollama drops the "
                f"oldest messages without an error. {_OLLAMA_ADVICE}"
            )
        new_warnings = [text for topic, text in warnings.items() if topic not in self._warned_about]
        self._warned_about |= warnings.keys()
        return new_warnings

    def _cut_to(self, estimated: int, counted: int) -> int | None:
        """The size to which the server seems to have truncated the prompt, if it did."""
        if self._served:
            over = estimated > self._served.tokens and counted < estimated * 0.9
            return self._served.tokens if self._served.cuts_silently and over else None
        # An older Ollama does not report its window, so the token count is the only sign.
        suspect = self._endpoint.self_hosted and not (self._endpoint.preset and self._endpoint.preset.hosted)
        return counted if suspect and _SMALLEST_BELIEVABLE_CUT < counted < estimated / 2 else None
