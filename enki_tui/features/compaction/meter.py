"""How full the window is, and how much of it a compaction may leave filled."""

from collections.abc import Sequence
from dataclasses import dataclass

from enki_tui.config.settings import AutoCompact
from enki_tui.core.entries import Message, Reply, ToolSpec
from enki_tui.core.ports import Model, Request
from enki_tui.core.sizes import BYTES_A_TOKEN, message_tokens, text_tokens
from enki_tui.core.text import to_json
from enki_tui.providers import token_counts

# Bounds on the ratio of the provider's count to our estimate. Ollama, for one, does not count what it truncated.
_LEAST_SCALE = 0.75
_MOST_SCALE = 4
_USUAL_REPLY_TOKENS = 16_000
_LEAST_ROOM = 400
_LARGEST_BUDGET = 100_000
TIER_SHARE = 0.9  # The newest messages are only estimated, and one token too many doubles the price of all.


@dataclass(frozen=True)
class Room:
    """Size limits for the messages, in estimated tokens."""

    limit: int  # Beyond this a request would not fit.
    threshold: int  # Beyond this they are compacted.
    budget: int  # The target size of a summary together with all that is kept beside it.


def limit_of(model: Model) -> int:
    """The tokens that a request may take if there is to be room for its reply."""
    window = model.window
    return window - max(min(model.output_limit or 0, window // 2), min(window // 10, _USUAL_REPLY_TOKENS))


def threshold_of(model: Model, settings: AutoCompact) -> int:
    threshold = min(limit_of(model), round(model.window * (settings.threshold_ratio if settings.enabled else 1)))
    tier = model.context.input_tier if settings.enabled and settings.price_tiers else None
    return min(threshold, round(tier * TIER_SHARE)) if tier else threshold


class Meter:
    """Trusts the provider's last count and estimates what came after, so each reading costs only the new messages."""

    def __init__(self) -> None:
        self.scale = 1.0  # The provider's tokens for one estimated token.
        self.tool_tokens = 0
        self.fixed = 0  # The estimated tokens of the system prompt and the tools.
        self._tools: Sequence[ToolSpec] | None = None
        self._start_over(())

    def _start_over(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._seen = 0
        self.estimated = 0
        self._counted: tuple[int, int] | None = None  # The provider's count, and the messages' estimate at that time.

    def read(self, request: Request) -> int:
        if request.tools is not self._tools:
            self._tools = request.tools
            self.tool_tokens = len(to_json(request.tools)) // BYTES_A_TOKEN
        self.fixed = self.tool_tokens + text_tokens(request.system)
        if request.messages is not self._messages:
            self._start_over(request.messages)
        for message in request.messages[self._seen :]:
            usage = message.usage if isinstance(message, Reply) else None
            if usage and usage.input_tokens and (not usage.estimated or token_counts.is_ready()):
                self._counted = usage.input_tokens, self.estimated
                self.scale = min(max(usage.input_tokens / (self.fixed + self.estimated), _LEAST_SCALE), _MOST_SCALE)
            self.estimated += message_tokens(message)
        self._seen = len(request.messages)
        scaled = self.scaled(self.fixed + self.estimated)
        if self._counted is None:
            return scaled
        counted, estimated_then = self._counted
        return max(counted + round((self.estimated - estimated_then) * max(self.scale, 1)), scaled)

    def scaled(self, estimated: int) -> int:
        return round(estimated * self.scale)

    def room(self, model: Model, settings: AutoCompact) -> Room:
        def for_messages(tokens: int) -> int:
            return max(round(tokens / self.scale) - self.fixed, _LEAST_ROOM)

        threshold = for_messages(threshold_of(model, settings))
        # The budget is at most half the threshold, so that the next compaction is far off.
        budget = min(for_messages(model.window) // 3, threshold // 2, _LARGEST_BUDGET)
        return Room(for_messages(limit_of(model)), threshold, budget)
