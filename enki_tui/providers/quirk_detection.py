"""Works out from a provider's error how to change a rejected request, and caches the changes that worked."""

import contextlib
import hashlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from enki_tui.config.endpoints import Endpoint
from enki_tui.config.files import write_json
from enki_tui.config.presets import Quirks
from enki_tui.core.entries import Message, Reply
from enki_tui.core.errors import EnkiballError
from enki_tui.providers.anthropic.request import AnthropicEncoder
from enki_tui.providers.encoder import Encoder, images_of, omission_key
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.responses.request import ResponsesEncoder

_KEPT_SECONDS = 30 * 24 * 3600  # Quirks expire, since servers get upgraded.
_LEAST_OUTPUT = 2_000
_NO_RESPONSES = (
    r"not implemented|no such route|(unknown|unsupported|invalid) (url|endpoint|path)|not support.{0,30}responses"
)
_NO_SUCH_ENDPOINT = (404, 405, 501)
# What an error says, and the quirk that it reveals.
_REVEALED: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"use .?max_completion_tokens", {"limit_field": "max_completion_tokens"}),
    (r"max_completion_tokens", {"limit_field": "max_tokens"}),
    (
        r"reasoning_content.{0,80}(passed back|missing|required)|missing.{0,5}reasoning_content",
        {"reasoning_with_calls": True},
    ),
    (r"to stream this model|stream(ing)?.? (is )?not supported", {"streams": False}),
    (r"thought.signature", {"signature_with_calls": True}),
    (r"length of 9|length 9", {"short_ids": True}),
    (r"role .{1,2}user.{1,2} after role .{1,2}tool", {"no_user_after_tool": True}),
    (r"roles must alternate|successive user", {"alternating_roles": True}),
)
_MESSAGE_FIELDS = ("reasoning_content", "reasoning_details", "reasoning", "extra_content", "cache_control", "phase")
_STALE_THINKING = (
    r"bound to a different|invalid.{1,3}signature|encrypted.content.{0,200}(verif|decrypt)"
    r"|item.{0,90}(not found|without its required)|blocks.{0,60}cannot be modified"
)
_ABOUT_IMAGES = r"image|\bvision|multi.?modal|mmproj"
_NO_VISION = (
    r"mmproj|not (a )?multi.?modal|(not|n't) support (image|vision)(?! ?/| format| type)|support image input"
    r"|image(s| inputs?|_url) (is|are) (not|only) supported|unknown variant .image"
)
_TOO_MANY_IMAGES = r"too many images|(at most|up to|maximum of) \d+ image|request.too.large"


@dataclass(frozen=True)
class Workaround:
    """A changed set of quirks with which to resend a rejected request."""

    quirks: Quirks
    warning: str = ""  # Shown to the user if the workaround loses something, such as an image.
    persistent: bool = True  # False if the cause may be this conversation rather than the server.


def workarounds_for(error: ProviderError, encoder: Encoder) -> Iterator[Workaround]:
    """Changes that might get the request accepted, the likeliest first. The caller skips any that change nothing."""
    quirks = encoder.quirks
    name = encoder.endpoint.name

    def error_matches(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, error.provider_text, re.IGNORECASE | re.DOTALL)

    may_fall_back = isinstance(encoder, ResponsesEncoder) and encoder.endpoint.api == "auto"
    refused = error.status is not None and error.kind == "bad_request"
    images = _image_names(encoder.messages)
    if (
        images
        and error.status
        and (error_matches(_TOO_MANY_IMAGES) or (error.status == 413 and error.kind != "rate_limit"))
    ):
        shown = [image for image in images if image not in quirks.rejected_images]
        older_half = shown[: (len(shown) + 1) // 2]
        yield _without_images(older_half, quirks, f"{name} accepts no more images, so the older ones are left out.")
    if images and error.status and error_matches(_NO_VISION):
        yield Workaround(
            replace(quirks, image_types=()), f"{name} cannot see images, so they are left out.", persistent=False
        )
    # Suspect the images sent since the model last replied. After a resume, an image that was left out looks as if it
    # had been accepted, so fall back to the newest image, and then to all of them.
    unproven = _image_names(_since_last_reply(encoder.messages, name)) or images[-1:]
    rejected = f"{name} rejected an image, so it is left out."
    if (
        images
        and error.status
        and error.kind in ("bad_request", "content_filter", "overloaded")
        and error_matches(_ABOUT_IMAGES)
    ):
        yield from (_without_images(these, quirks, rejected) for these in (unproven, images))
    if error.status in (400, 404) and error_matches(_STALE_THINKING):
        yield Workaround(
            replace(quirks, stale_thinking_through=max(message.id for message in encoder.messages)), persistent=False
        )
    if refused:
        yield from (Workaround(replace(quirks, **change)) for pattern, change in _REVEALED if error_matches(pattern))
        if most := error_matches(r"max_tokens: \d+ > (\d+)|max_tokens.{0,30}\[1, (\d+)\]"):
            yield Workaround(replace(quirks, most_output=int(most[1] or most[2])))
        if (
            isinstance(encoder, AnthropicEncoder)
            and error_matches("adaptive|budget_tokens")
            and quirks.thinking_budget is None
        ):
            yield Workaround(replace(quirks, thinking_budget=not encoder.uses_budget))
        yield from _dropped_fields(error.provider_text, encoder)
    limit = encoder.sent_options.get("max_tokens", 0) if isinstance(encoder, AnthropicEncoder) else 0
    if (
        error.status
        and limit > _LEAST_OUTPUT
        and error_matches(r"max_(completion_)?tokens|output tokens|in the completion")
    ):
        yield Workaround(replace(quirks, most_output=max(limit // 4, _LEAST_OUTPUT)), persistent=False)
    no_such_endpoint = error.status in _NO_SUCH_ENDPOINT or bool(error.status and error_matches(_NO_RESPONSES))
    if may_fall_back and (refused or no_such_endpoint):
        yield Workaround(replace(quirks, has_responses=False), persistent=no_such_endpoint)
    if refused:
        yield _without_images(unproven, quirks, rejected)


def _dropped_fields(error_text: str, encoder: Encoder) -> Iterator[Workaround]:
    quirks = encoder.quirks
    persistent = not re.search(r"messages[.\[]\d|input\[\d", error_text)
    words = set(re.findall(r"\w+", error_text.lower()))
    if "not support thinking" in error_text:
        words.add("reasoning_effort")
    options = dict(encoder.sent_options)
    if isinstance(encoder, AnthropicEncoder):
        options.pop("max_tokens", None)
    by_leaf = [key for key, value in options.items() if words & {key.rpartition(".")[2], *_inner_keys(value)}]
    by_root = [key for key in options if key.partition(".")[0] in words]
    for key in (*by_leaf, *by_root):
        # Omit the option only for this value: another effort or temperature may well be accepted.
        omitted = (*quirks.omitted, omission_key(key, options[key]))
        yield Workaround(replace(quirks, omitted=omitted), persistent=persistent)
    yield from (
        Workaround(replace(quirks, omitted=(*quirks.omitted, field))) for field in _MESSAGE_FIELDS if field in words
    )


def _inner_keys(value: Any) -> list[str]:
    return [key for key in value if key != "type"] if isinstance(value, dict) else []


def _image_names(messages: Sequence[Message]) -> list[str]:
    return list(dict.fromkeys(image.blob for message in messages for image in images_of(message)))


def _since_last_reply(messages: Sequence[Message], model: str) -> Sequence[Message]:
    replies = (n for n in reversed(range(len(messages))) if isinstance(m := messages[n], Reply) and m.model == model)
    return messages[next(replies, 0) :]


def _without_images(images: Sequence[str], quirks: Quirks, warning: str) -> Workaround:
    return Workaround(
        replace(quirks, rejected_images=tuple(dict.fromkeys((*quirks.rejected_images, *images)))),
        warning,
        persistent=False,
    )


class QuirkCache:
    """Stores detected quirks in one file for each address and model. Losing it only costs a rejected request."""

    def __init__(self, folder: Path | None, endpoint: Endpoint) -> None:
        subject = f"{endpoint.provider_settings.local or endpoint.base_url} {endpoint.model} {endpoint.api}"
        self._file = (
            folder / f"{hashlib.sha256(subject.encode(errors='replace')).hexdigest()[:16]}.json" if folder else None
        )
        self._preset = endpoint.preset.quirks if endpoint.preset else Quirks()

    def load(self) -> Quirks:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if self._file and self._file.stat().st_mtime > time.time() - _KEPT_SECONDS:
                return TypeAdapter(Quirks).validate_python(asdict(self._preset) | json.loads(self._file.read_bytes()))
        return self._preset

    def save(self, before: Quirks, after: Quirks) -> None:
        """Add the changes of one workaround to the stored quirks."""
        kept = self.load()
        old = asdict(before)
        merged = asdict(kept) | {name: value for name, value in asdict(after).items() if value != old[name]}
        merged["omitted"] = (*kept.omitted, *(name for name in after.omitted if name not in before.omitted))
        usual = asdict(self._preset)
        with contextlib.suppress(EnkiballError):
            if self._file:
                write_json(self._file, {name: value for name, value in merged.items() if value != usual[name]})
