"""Reads JSON in which any field may be absent, null or of another type."""

import json
from typing import Any


def record(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    return value if isinstance(value, int) else 0


def tokens(value: Any) -> int:
    """A token count. An implausible one becomes 0, since it would otherwise be summed, priced and stored."""
    return value if type(value) is int and 0 <= value < 10**10 else 0


def amount(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e9 else None


def json_text(value: Any) -> str:
    """A call's arguments, which some servers send parsed."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else string(value)
