"""Estimates tokens from bytes, which undercounts neither Chinese nor code by much and needs no tokeniser."""

from collections.abc import Callable, Iterable

from enki_tui.core.entries import Image, Message, Notice, Reply, ToolCall
from enki_tui.core.text import byte_size

SMALLEST_INPUT_TIER = 100_000  # Compacting to stay under a lower price tier would cost more than it saves.
BYTES_A_TOKEN = 4
_FRAMING = 12  # A message's role and ids, or a call's.
_PIXELS_A_TOKEN = 750
_IMAGE_TOKENS = (85, 1_600)  # Providers scale a large image down.


def text_tokens(text: str) -> int:
    return -(-byte_size(text) // BYTES_A_TOKEN)


def image_tokens(image: Image) -> int:
    least, most = _IMAGE_TOKENS
    return min(max(image.width * image.height // _PIXELS_A_TOKEN, least), most)


def message_tokens(message: Message, count: Callable[[str], int] = text_tokens) -> int:
    if isinstance(message, Reply):
        return _FRAMING + sum(
            _FRAMING + count(part.name + part.arguments) if isinstance(part, ToolCall) else count(part.text)
            for part in message.parts
        )
    images = () if isinstance(message, Notice) else message.images
    return _FRAMING + count(message.text) + sum(map(image_tokens, images))


def total_tokens(messages: Iterable[Message]) -> int:
    return sum(map(message_tokens, messages))


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The largest cap under which the sizes add up to no more than `total`."""
    ordered = sorted(sizes)
    for index, size in enumerate(ordered):
        if size * (len(ordered) - index) > total:
            return max(total // (len(ordered) - index), 0)
        total -= size
    return max(ordered, default=0)
