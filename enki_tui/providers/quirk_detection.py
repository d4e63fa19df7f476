"""Reads from a refused request what to send differently, and remembers what then worked."""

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
from enki_tui.providers.encoder import Encoder, images_of, refusal_of
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.responses.request import ResponsesEncoder

_KEPT_SECONDS = 30 * 24 * 3600  # Servers are upgraded.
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
_BLIND = (
    r"mmproj|not (a )?multi.?modal|(not|n't) support (image|vision)(?! ?/| format| type)|support image input"
    r"|image(s| inputs?|_url) (is|are) (not|only) supported|unknown variant .image"
)
_TOO_MANY_IMAGES = r"too many images|(at most|up to|maximum of) \d+ image|request.too.large"


@dataclass(frozen=True)
class Lesson:
    quirks: Quirks
    warning: str = ""  # For the user, where the lesson costs them something.
    lasting: bool = True  # False where the cause may lie in this conversation, not in the server.


def lessons(error: ProviderError, encoder: Encoder) -> Iterator[Lesson]:
    """What might cure the refusal, the likeliest first. The caller passes over any that changes nothing."""
    quirks, name = encoder.quirks, encoder.endpoint.name

    def says(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, error.said, re.IGNORECASE | re.DOTALL)

    may_fall_back = isinstance(encoder, ResponsesEncoder) and encoder.endpoint.api == "auto"
    refused = error.status is not None and error.kind == "bad_request"
    images = _image_names(encoder.messages)
    if images and error.status and (says(_TOO_MANY_IMAGES) or (error.status == 413 and error.kind != "rate_limit")):
        shown = [image for image in images if image not in quirks.rejected_images]
        yield _without(
            shown[: (len(shown) + 1) // 2], quirks, f"{name} takes no more images, so the older are left out."
        )
    if images and error.status and says(_BLIND):
        yield Lesson(replace(quirks, image_types=()), f"{name} cannot see images, so they are left out.", lasting=False)
    # After a resume, an image that was left out looks accepted; so next comes the newest, and then all.
    unproven = _image_names(_since_last_reply(encoder.messages, name)) or images[-1:]
    rejected = f"{name} rejected an image, so it is left out."
    if (
        images
        and error.status
        and error.kind in ("bad_request", "content_filter", "overloaded")
        and says(_ABOUT_IMAGES)
    ):
        yield from (_without(these, quirks, rejected) for these in (unproven, images))
    if error.status in (400, 404) and says(_STALE_THINKING):
        yield Lesson(
            replace(quirks, stale_thinking_through=max(message.id for message in encoder.messages)), lasting=False
        )
    if refused:
        yield from (Lesson(replace(quirks, **change)) for pattern, change in _REVEALED if says(pattern))
        if most := says(r"max_tokens: \d+ > (\d+)|max_tokens.{0,30}\[1, (\d+)\]"):
            yield Lesson(replace(quirks, most_output=int(most[1] or most[2])))
        if isinstance(encoder, AnthropicEncoder) and says("adaptive|budget_tokens") and quirks.thinking_budget is None:
            yield Lesson(replace(quirks, thinking_budget=not encoder.uses_budget))
        yield from _dropped_fields(error.said, encoder)
    limit = encoder.sent_options.get("max_tokens", 0) if isinstance(encoder, AnthropicEncoder) else 0
    if error.status and limit > _LEAST_OUTPUT and says(r"max_(completion_)?tokens|output tokens|in the completion"):
        yield Lesson(replace(quirks, most_output=max(limit // 4, _LEAST_OUTPUT)), lasting=False)
    no_such_endpoint = error.status in _NO_SUCH_ENDPOINT or bool(error.status and says(_NO_RESPONSES))
    if may_fall_back and (refused or no_such_endpoint):
        yield Lesson(replace(quirks, has_responses=False), lasting=no_such_endpoint)
    if refused:
        yield _without(unproven, quirks, rejected)


def _dropped_fields(said: str, encoder: Encoder) -> Iterator[Lesson]:
    quirks = encoder.quirks
    lasting = not re.search(r"messages[.\[]\d|input\[\d", said)
    words = set(re.findall(r"\w+", said.lower()))
    if "not support thinking" in said:
        words.add("reasoning_effort")
    options = dict(encoder.sent_options)
    if isinstance(encoder, AnthropicEncoder):
        options.pop("max_tokens", None)
    by_leaf = [key for key, value in options.items() if words & {key.rpartition(".")[2], *_inner_keys(value)}]
    by_root = [key for key in options if key.partition(".")[0] in words]
    for key in (*by_leaf, *by_root):
        # With its value: another effort or temperature may well be accepted.
        yield Lesson(replace(quirks, omitted=(*quirks.omitted, refusal_of(key, options[key]))), lasting=lasting)
    yield from (
        Lesson(replace(quirks, omitted=(*quirks.omitted, field))) for field in _MESSAGE_FIELDS if field in words
    )


def _inner_keys(value: Any) -> list[str]:
    return [key for key in value if key != "type"] if isinstance(value, dict) else []


def _image_names(messages: Sequence[Message]) -> list[str]:
    return list(dict.fromkeys(image.blob for message in messages for image in images_of(message)))


def _since_last_reply(messages: Sequence[Message], model: str) -> Sequence[Message]:
    replies = (n for n in reversed(range(len(messages))) if isinstance(m := messages[n], Reply) and m.model == model)
    return messages[next(replies, 0) :]


def _without(images: Sequence[str], quirks: Quirks, warning: str) -> Lesson:
    return Lesson(
        replace(quirks, rejected_images=tuple(dict.fromkeys((*quirks.rejected_images, *images)))),
        warning,
        lasting=False,
    )


class QuirkCache:
    """One small file for each address and model, in the cache folder. Losing it costs a refused request."""

    def __init__(self, folder: Path | None, endpoint: Endpoint) -> None:
        subject = f"{endpoint.provider_settings.local or endpoint.base_url} {endpoint.model} {endpoint.api}"
        self._file = (
            folder / f"{hashlib.sha256(subject.encode(errors='replace')).hexdigest()[:16]}.json" if folder else None
        )
        self._preset = endpoint.preset.quirks if endpoint.preset else Quirks()

    def recall(self) -> Quirks:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if self._file and self._file.stat().st_mtime > time.time() - _KEPT_SECONDS:
                return TypeAdapter(Quirks).validate_python(asdict(self._preset) | json.loads(self._file.read_bytes()))
        return self._preset

    def keep(self, before: Quirks, after: Quirks) -> None:
        """Add what one lesson changed."""
        kept, old = self.recall(), asdict(before)
        learnt = asdict(kept) | {name: value for name, value in asdict(after).items() if value != old[name]}
        learnt["omitted"] = (*kept.omitted, *(name for name in after.omitted if name not in before.omitted))
        usual = asdict(self._preset)
        with contextlib.suppress(EnkiballError):
            if self._file:
                write_json(self._file, {name: value for name, value in learnt.items() if value != usual[name]})
