"""Moments and spans, as models and logs write them."""

import contextlib
import re
import time
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
_DAYS_BACK = {"today": 0, "yesterday": 1}
_LATEST = 10**11  # In seconds; a larger number counts milliseconds.


def seconds_of(span: Any) -> float:
    text = str(span).strip().lower()
    if re.fullmatch(r"\d{1,10}(\.\d+)?", text):
        return float(text)
    if len(text) > 40 or not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("it must be a span such as 90s, 15m or 1h30m")
    return sum(float(number) * _UNITS[unit if unit == "ms" else unit[0]] for number, unit in re.findall(_PART, text))


def moment_of(given: Any) -> float:
    """In seconds since 1970. A span means that long ago, and a time without a zone is local."""
    text = str(given).strip()
    if text.lower() in _DAYS_BACK:
        text = str(date.today() - timedelta(_DAYS_BACK[text.lower()]))
    if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
        return float(text) / (1_000 if float(text) > _LATEST else 1)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(re.sub(" ?(UTC|GMT)$", "Z", text.upper())).timestamp()
    with contextlib.suppress(ValueError):
        if (moment := time.time() - seconds_of(re.sub(r"(?i)^(now)?\s*-?|\s*ago$", "", text) or 0)) >= 0:
            return moment
    raise ValueError("it must be a time such as 2026-01-02T03:04:05Z, now, or 15m for 15 minutes ago")


def as_utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


Moment = Annotated[float, BeforeValidator(moment_of), WithJsonSchema({"type": "string"})]
OptionalMoment = Annotated[Moment | None, BeforeValidator(lambda given: given or None)]  # Models send "" for none.
Span = Annotated[float, BeforeValidator(seconds_of), WithJsonSchema({"type": "string"})]
