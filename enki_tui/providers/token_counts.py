"""Counts tokens with tiktoken, for /context and for servers that report none.

Its table is 76 MB in memory and is downloaded once, with no time-out. So it is loaded on a thread of its own, only
once it is wanted, and until it is there, which offline is never, the estimate by bytes stands in.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

from enki_tui.core.entries import Message
from enki_tui.core.ports import Request
from enki_tui.core.sizes import message_tokens, text_tokens
from enki_tui.core.text import to_json

ENCODING = "o200k_base"
_PIECE = 2_000  # tiktoken's time grows with the square of a long word.


class _Tokenizer:
    def __init__(self) -> None:
        self.encode: Callable[[str], list[int]] | None = None
        self.loader = threading.Thread(target=self._load, name="tiktoken", daemon=True)
        self.loader.start()

    def _load(self) -> None:
        if os.environ.get("ENKIBALL_TOKENIZER") != "0":
            with contextlib.suppress(Exception):
                import tiktoken

                self.encode = tiktoken.get_encoding(ENCODING).encode_ordinary


_tokenizer = cache(_Tokenizer)


def is_ready(seconds: float = 0) -> bool:
    """The first call starts to load it. This blocks for that long at most."""
    _tokenizer().loader.join(seconds)
    return _tokenizer().encode is not None


def count(text: str) -> int:
    return _counted(text) if is_ready() else text_tokens(text)


@lru_cache(maxsize=8_192)  # A step then counts only its new messages.
def _counted(text: str) -> int:
    encode = _tokenizer().encode
    assert encode
    return sum(len(encode(text[start : start + _PIECE])) for start in range(0, len(text), _PIECE))


def count_messages(messages: Iterable[Message]) -> int:
    return sum(message_tokens(message, count) for message in messages)


def count_request(request: Request) -> int:
    return count(request.system) + count(to_json(request.tools).decode()) + count_messages(request.messages)
