"""Text made safe to store, send and show."""

import contextlib
import dataclasses
import json
import math
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Any

MAX_JSON_DEPTH = 64  # The log's reader gives up at 200, and validators run out of stack before that.
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_PLAIN_ASCII = re.compile(r"[^\n -~]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which stand for undecodable bytes, with one U+FFFD each."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def joined(pieces: Iterable[str]) -> str:
    """Join streamed text. A server may split an emoji's surrogate pair between two chunks."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(text: str) -> str:
    """Text with nothing left in it that a terminal would obey."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub("\ufffd", well_formed(text))


def spelled_out(text: str) -> str:
    """Text with every invisible character written as an escape, for where the reader must miss nothing."""

    def spell(match: re.Match[str]) -> str:
        invisible = unicodedata.category(match[0])[0] in "CZ"
        return match[0].encode("unicode_escape").decode() if invisible else match[0]

    return _NOT_PLAIN_ASCII.sub(spell, text)


def inside_notice(text: str) -> str:
    """Text that cannot end the <sys-notice> around it."""
    return well_formed(text).replace("sys-notice>", "sys-notice &gt;")


def one_line(text: str, width: int) -> str:
    line = " ".join(plain(text[: width * 4]).split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def head(text: str, size: int) -> str:
    """The longest start of `text` that takes at most `size` bytes."""
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def tail(text: str, size: int) -> str:
    """The longest end of `text` that takes at most `size` bytes."""
    return text[-size:].encode(errors="replace")[-size:].decode(errors="ignore") if size > 0 else ""


def ends(text: str, size: int) -> tuple[str, str]:
    """The start and the end of `text`, in at most `size` bytes together. Whole lines, where that costs little."""
    start = head(text, size // 2)
    end = tail(text, size // 2)
    return start[: start.rfind("\n", len(start) // 2) + 1] or start, end[end.find("\n", 0, len(end) // 2) + 1 :]


def without_middle(text: str, size: int) -> str:
    return text if byte_size(text) <= size else " […] ".join(ends(text, max(size - 7, 0)))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}" if amount >= 0.0001 else "<$0.0001"


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is not a finite number")
    return value


class WrittenNumber(float):
    """A decimal that remembers how it was written. Where text was due, 1.10 must not become 1.1."""

    written: str

    @classmethod
    def of(cls, written: str) -> "WrittenNumber":
        number = cls(_finite(written))
        number.written = written
        return number


_STRICT_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)
# For what models write, which may have raw tabs and line breaks in its strings.
LENIENT_DECODER = json.JSONDecoder(strict=False, parse_constant=_finite, parse_float=WrittenNumber.of)


def strict_json(text: str, decoder: json.JSONDecoder = _STRICT_DECODER) -> Any:
    """Parse JSON that can be written out again: no NaN, no number too large for a float, and no great depth."""
    with contextlib.suppress(RecursionError):
        value = decoder.decode(text)
        if text.count("{") + text.count("[") < MAX_JSON_DEPTH or not is_too_deep(value):
            return value
    raise ValueError(f"it is nested over {MAX_JSON_DEPTH} levels deep")


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        if not (holders := [item for item in level if isinstance(item, dict | list)]):
            return False
        level = [item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)]
    return True


def to_json(value: Any) -> bytes:
    """Compact UTF-8 JSON. A dataclass becomes an object with its `type` first and without its unset fields."""
    return well_formed(_COMPACT_ENCODER.encode(value)).encode()


def _as_object(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    return {
        field.name: item
        for field in _fields_in_order(kind)
        if (item := getattr(value, field.name)) is not None and not (field.default == () == item)
    }


@cache
def _fields_in_order(kind: type) -> list[dataclasses.Field[Any]]:
    # A history's entries come last, so that a reader can learn the rest from the start of its line.
    return sorted(dataclasses.fields(kind), key=lambda field: (field.name != "type", field.name == "entries"))


_COMPACT_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_object)
