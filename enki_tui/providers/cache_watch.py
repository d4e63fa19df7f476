"""Notices a provider that should read each request's start from its cache, and does not."""

from time import monotonic

from enki_tui.core.entries import Usage

_SMALLEST_CACHED = 4_096  # Some models cache no shorter prompt.
_SHORTEST_LIFE_SECONDS = 300
_MISSES_TO_REPORT = 3


class CacheWatch:
    """Follows one run of requests, of which each extends the last."""

    def __init__(self) -> None:
        self._warm_until = 0.0
        self._misses = 0

    def keeps_missing(self, usage: Usage | None) -> bool:
        """Take a reply's counts. A miss counts only if the previous request was long and recent enough for a hit."""
        now = monotonic()
        if usage is None or usage.estimated or usage.cached_tokens:
            self._misses = 0
        elif now < self._warm_until:
            self._misses += 1
        is_cacheable = usage is not None and usage.input_tokens >= _SMALLEST_CACHED
        self._warm_until = now + _SHORTEST_LIFE_SECONDS if is_cacheable else 0
        return self._misses >= _MISSES_TO_REPORT
