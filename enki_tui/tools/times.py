"""Parses and formats times and durations, as models and logs write them."""

import contextlib
import re
import time
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
_DAYS_BACK = {"today": 0, "yesterday": 1}
_RELATIVE_DAY = re.compile(r"(?i)(today|yesterday)?(?:[ ,T]*(?:at )?(\d\d?)(:\d\d.*))?")
_ACCEPTED_FORMS = (
    "it must be a time such as 2026-01-02T03:04:05Z, 2026-01-02 03:04 (local), 2026-01-02, today, yesterday,"
    " yesterday 14:00, 14:00, now, seconds since 1970, or 15m for 15 minutes ago (also s, h, d, w)"
)
_MAX_EPOCH_SECONDS = 10**11  # In seconds; a larger number counts milliseconds.


def seconds_of(span: Any) -> float:
    text = str(span).strip().lower()
    if re.fullmatch(r"\d{1,10}(\.\d+)?", text):
        return float(text)
    if len(text) > 40 or not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("it must be a span such as 90s, 15m or 1h30m")
    return sum(float(number) * _UNITS[unit if unit == "ms" else unit[0]] for number, unit in re.findall(_PART, text))


def moment_of(given: Any) -> float:
    """Parse a time to seconds since 1970. A duration means that long ago, and a time without a zone is local."""
    text = _with_its_date(given)
    if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
        return float(text) / (1_000 if float(text) > _MAX_EPOCH_SECONDS else 1)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(re.sub(" ?(UTC|GMT)$", "Z", text.upper())).timestamp()
    with contextlib.suppress(ValueError):
        duration = re.sub(r"(?i)^(now)?\s*-?|\s*ago$", "", text)
        moment = time.time() - seconds_of(duration or 0)
        if moment >= 0:
            return moment
    raise ValueError(_ACCEPTED_FORMS)


def end_of(given: Any) -> float:
    """As `moment_of`, but a day means its last second."""
    with contextlib.suppress(ValueError):
        text = _with_its_date(given)
        if not text.isdigit() or len(text) == 8:
            given = f"{date.fromisoformat(text)}T23:59:59"
    return moment_of(given)


def _with_its_date(given: Any) -> str:
    """Turn "yesterday", "14:00" and the like into ISO form. Other text is returned as it is."""
    text = str(given).strip()
    match = _RELATIVE_DAY.fullmatch(text)
    if not (text and match):
        return text
    day = date.today() - timedelta(_DAYS_BACK[(match[1] or "today").lower()])
    return f"{day}T{match[2]:0>2}{match[3]}" if match[2] else str(day)


def as_local(moment: float) -> str:
    try:
        return datetime.fromtimestamp(moment, UTC).astimezone().isoformat(timespec="seconds").replace("+00:00", "Z")
    except (ValueError, OverflowError, OSError):  # The year is out of range.
        return f"{moment:.0f}"


def as_utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


Moment = Annotated[float, BeforeValidator(moment_of), WithJsonSchema({"type": "string"})]
OptionalMoment = Annotated[Moment | None, BeforeValidator(lambda given: given or None)]  # Models send "" for none.
End = Annotated[float, BeforeValidator(end_of), WithJsonSchema({"type": "string"})]
OptionalEnd = Annotated[End | None, BeforeValidator(lambda given: given or None)]
Span = Annotated[float, BeforeValidator(seconds_of), WithJsonSchema({"type": "string"})]
