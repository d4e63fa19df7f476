"""Classifies a provider's errors. The message counts before the HTTP status, which is often misleading."""

import contextlib
import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any

from enki_tui.config.secrets import without_secrets
from enki_tui.core.errors import EnkiballError, ErrorKind
from enki_tui.core.text import one_line
from enki_tui.providers.loose import objects, record, string

_OVERFLOW = (
    r"context.(length|window|size)|exceed context limit|(prompt|input) (is )?too long|model token limit"
    r"|reduce the length of the messages|max_new_tokens. must be <=|max_tokens must be at least 1, got -"
    r"|range of input length|maximum prompt length|longer than the maximum model length|too many input tokens"
    r"|(prompt|input|message size)\b.{0,60}\bexceeds?\b.{0,40}\b(limit|length|tokens)"
)
_STATED_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|model) length|context (?:size|length|window)|limit|tokens allowed|must be <=)"
    r"(?: is| of)?(?: only)?:? \(?(\d[\d,]{2,11})(?![\d,]| \+)|> (\d{3,9})|(\d{3,9}) maximum|\[1, (\d{3,9})\]",
    re.IGNORECASE,
)
# The first match wins.
_WORDINGS: tuple[tuple[ErrorKind, str], ...] = (
    ("quota", r"quotaId\W+\w*PerDay|\blimit: 0\b"),
    ("rate_limit", r"per.?min|\b[TR]PM\b|retry in \d|retryDelay|try again in \d|RESOURCE_EXHAUSTED|please wait"),
    (
        "quota",
        r"insufficient.(quota|balance|credits|funds)|(credit|account) balance|\bbilling\b|spend(ing)? limit|any credits"
        r"|usage limits?\b|exceeded.current.quota|key limit exceeded|budget.(has been.)?exceeded|arrearage|余额不足",
    ),
    ("context_overflow", _OVERFLOW),
    (
        "content_filter",
        r"content.?(filter|policy|management|exists risk|moderation)|inappropriate content|flagged"
        r"|safety (reasons|system)",
    ),
    ("auth", r"(invalid|incorrect|valid|missing|\bno).(x-)?api.?key|api.?key.{0,9}(not valid|invalid|expired)"),
    ("overloaded", r"overloaded|over.capacity|capacity.exceeded|temporarily unavailable"),
    ("auth", r"authentication|permission_error"),
    ("rate_limit", r"rate.?limit|too many requests"),
    (
        "not_found",
        r"model.not.(found|exist)|model\b.{0,120}\b(not found|does not exist)|(invalid|unknown|not a valid) model"
        r"|decommissioned|no models loaded|supported (api )?model names|model identifier is invalid"
        r"|model\b.{0,120}\b(has been (deprecated|retired|discontinued)|was retired|no longer available)",
    ),
    ("bad_request", r"--jinja|mmproj|jinja exception|must alternate|not support|more system memory|invalid_request"),
)
_NO_TOOLS = re.compile(r"not support tool|support tool use", re.IGNORECASE)
_WAIT = re.compile(
    r'(?:retryDelay": "|(?:retry|try again) (?:in|after) )((?:\d+(?:\.\d+)? ?(?:ms|s|m|h)[a-z]*)+)', re.IGNORECASE
)
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_STATUSES: dict[int, ErrorKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "not_found",
    408: "network",
    413: "context_overflow",
    429: "rate_limit",
}
_ADVICE: dict[ErrorKind, str] = {
    "auth": "Check the provider's api_key (a *_API_KEY variable overrides it), or run /login in the app.",
    "quota": "Add credit with the provider, or choose another model.",
    "rate_limit": "Wait a little and try again.",
    "overloaded": "The problem is on the provider's side; try again shortly.",
    "context_overflow": "Compaction cannot make it fit: choose a model with a larger window, or lower max_tokens.",
    "content_filter": "In the app, /pure drops the text that it objects to and keeps the session.",
    "not_found": "Check the model's name and the provider's base_url.",
    "bad_request": "Check the model's settings in enki.json.",
    "network": "Check that the server is running and that base_url is right.",
}

# By OpenSSL's words. The first match wins, and none of these passes by waiting.
_TLS_ADVICE = (
    (r"wrong_version", "The server does not speak TLS: try http:// in base_url."),
    (r"certificate is not valid for", "Use the host name that the certificate is made out to in base_url."),
    (r"certificate (has expired|is not yet valid)", "Check this machine's clock, or have the certificate renewed."),
    (
        r"certificate",
        "If your company signs it, set REQUESTS_CA_BUNDLE or SSL_CERT_FILE to a PEM file with the company's root "
        "certificate.",
    ),
)


class ProviderError(EnkiballError):
    """A failed request to a provider, with its kind, advice for the user, and whether a retry may help."""

    def __init__(self, kind: ErrorKind, what_happened: str, *, retryable: bool = True, advice: str = "") -> None:
        self.what_happened = what_happened.rstrip(". ")
        self.advice = advice or _ADVICE[kind]
        super().__init__(kind, f"{self.what_happened}. {self.advice}")
        self.retryable = retryable and kind in ("rate_limit", "overloaded", "network")
        self.retry_after: float | None = None
        self.status: int | None = None  # Set where the request was refused before any of its reply.
        self.provider_text = ""  # The provider's full message, with its error type, code and parameter.

    @property
    def stated_window(self) -> int | None:
        """The size of the context window, where the error gives it."""
        match = _STATED_WINDOW.search(self.provider_text)
        if match is None:
            return None
        return int(match[match.lastindex or 0].replace(",", "")) or None

    def without(self, secrets: Sequence[str]) -> "ProviderError":
        """Remove the secrets from this error's message, since a provider may quote the key that it rejects."""
        self.what_happened = without_secrets(self.what_happened, secrets)
        self.args = (without_secrets(str(self), secrets),)
        return self


def connection_failed(host: str, reason: str) -> ProviderError:
    advice = next((advice for words, advice in _TLS_ADVICE if re.search(words, reason, re.IGNORECASE)), "")
    return ProviderError("network", f"The connection to {host} failed: {reason}", retryable=not advice, advice=advice)


def provider_error(status: int | None, body: str, headers: Mapping[str, str] | None = None) -> ProviderError:
    """`status` is None for an error inside a stream."""
    headers = headers or {}
    error = _error_object(body)
    message = _message_in(error) or _page_title(body) or body or headers.get("location", "")
    # Not the whole body: that may echo the request, in which any word can occur.
    labels = (string(error.get(key)) for key in ("type", "code", "status", "param"))
    provider_text = " ".join((message[:4_000], *labels, json.dumps(error.get("details", ""))[:2_000]))
    codes = (str(error.get(key)) for key in ("code", "status_code"))
    code = status or next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 0)
    kind = _kind(code, provider_text)
    wait = _retry_delay(headers, provider_text)
    advice = ""
    if _NO_TOOLS.search(provider_text):
        kind = "bad_request"
        advice = "Choose a model that can call tools."
    elif kind == "rate_limit" and wait and wait >= 60:
        advice = f"Try again in {math.ceil(wait / 60)} min, or choose another model."
    # A request that is too large for the limit does not shrink by waiting.
    is_permanent = (
        code in (413, 501) or "request too large" in provider_text.lower() or headers.get("x-should-retry") == "false"
    )
    http_status = f" (HTTP {status})" if status else ""
    what = f"The provider said{http_status}: {one_line(message, 600) or 'no reason given'}"
    failure = ProviderError(kind, what, retryable=not is_permanent, advice=advice)
    failure.status = code or (400 if kind == "bad_request" else 500)
    failure.provider_text = provider_text
    failure.retry_after = wait
    if "tool_use_failed" in provider_text:  # The model wrote a malformed tool call, so a retry may succeed.
        failure.retryable = True
        failure.status = None
    return failure


def _retry_delay(headers: Mapping[str, str], provider_text: str) -> float | None:
    for text, per_second in ((headers.get("retry-after-ms", ""), 1000), (headers.get("retry-after", ""), 1)):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            seconds = parsedate_to_datetime(text).timestamp() - time.time() if text[:1].isalpha() else float(text)
            if 0 < seconds < math.inf:
                return seconds / per_second
    match = _WAIT.search(provider_text)
    if match is None:
        return None
    spans = re.findall(r"([\d.]+) ?(ms|s|m|h)", match[1].lower())
    return min(sum(float(number) * _SECONDS_IN[unit] for number, unit in spans), 1e9) or None


def _kind(status: int, evidence: str) -> ErrorKind:
    if status == 401:
        return "auth"
    worded = next((kind for kind, pattern in _WORDINGS if re.search(pattern, evidence, re.IGNORECASE)), None)
    if status == 429 and worded not in ("quota", "overloaded"):
        return "rate_limit"
    if worded and worded != "bad_request":
        return worded
    return _STATUSES.get(status) or worded or ("bad_request" if 300 <= status < 500 else "overloaded")


def _error_object(body: str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    outer = next(iter(objects(value)), record(value))
    return record(outer.get("error")) or record(outer.get("base_resp")) or outer


def _message_in(error: dict[str, Any]) -> str:
    message = next(filter(None, map(error.get, ("message", "error", "detail", "msg", "status_msg"))), "")
    upstream = string(record(error.get("metadata")).get("raw"))
    # A list of validation errors also echoes the input, so keep only each error's location and message.
    if items := objects(record(message).get("detail") or message):
        message = "; ".join(f"{item.get('loc', '')}: {item.get('msg') or item.get('message')}" for item in items)
    return f"{message if isinstance(message, str) else json.dumps(message)} {upstream}".strip()


def _page_title(body: str) -> str:
    if not body.lstrip().startswith("<"):
        return ""
    title = re.search(r"<title>([^<]{1,200})", body, re.IGNORECASE)
    return f"a web page, {title[1].strip()!r}" if title else "a web page"
