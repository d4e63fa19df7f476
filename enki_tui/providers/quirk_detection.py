"""Works out from a provider's error how to change a rejected request."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from enki_tui.config.efforts import EFFORTS, nearest_effort
from enki_tui.config.presets import Quirks
from enki_tui.core.entries import Message, Reply
from enki_tui.providers.anthropic.request import AnthropicEncoder
from enki_tui.providers.chat.request import ChatEncoder
from enki_tui.providers.encoder import OUR_OWN_OPTIONS, Encoder, images_of, omission_key
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.responses.request import ResponsesEncoder

_LEAST_AFFORDABLE = 100  # A shorter reply would use up the last credit for nothing.
_MOST_BLIND_EFFORTS = 3
_LEAST_OUTPUT = 2_000
_NO_RESPONSES = (
    r"not implemented|no such route|(unknown|unsupported|invalid) (url|endpoint|path)|not support.{0,30}responses"
)
_NEEDS_RESPONSES = (
    r"(use|using|only\b.{0,30}|requires?)\W{1,3}(the )?\W?(/?v1/responses|responses\W? (api|endpoint))"
    r"|tools with reasoning.effort (are|is) not supported|(migrate|switch) to (the )?responses"
    r"|not (supported|accessible|available).{0,30}chat.completions|chatCompletion operation does not work"
)
_NO_SUCH_ENDPOINT = (404, 405, 501)
_NO_REASONING = r"reasoning_content.{0,80}(passed back|missing|required)|missing.{0,5}reasoning_content"
_MOST_OUTPUT = (
    r"max_tokens: \d+ > (\d+)|max_tokens.{0,30}\[1, (\d+)\]|at most (\d+) completion tokens"
    r"|max_(?:completion_)?tokens\W* must be less than or equal to \W?(\d+)"
)
# What an error says, and the quirk that it reveals.
_REVEALED: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"use .?max_completion_tokens", {"limit_field": "max_completion_tokens"}),
    (r"max_completion_tokens", {"limit_field": "max_tokens"}),
    (_NO_REASONING, {"reasoning_with_calls": True}),
    (_NO_REASONING, {"reasoning_always": True}),
    (r"to stream this model|stream(ing)?.? (is )?not supported", {"streams": False}),
    (r"thought.signature", {"signature_with_calls": True}),
    (r"length of 9|length 9", {"short_ids": True}),
    (r"role .{1,2}user.{1,2} after role .{1,2}tool", {"no_user_after_tool": True}),
    (r"roles must alternate|successive user", {"alternating_roles": True}),
)
_MESSAGE_FIELDS = ("reasoning_content", "reasoning_details", "reasoning", "extra_content", "phase")
_STALE_THINKING = (
    r"bound to a different|invalid.{1,3}signature|encrypted.content.{0,200}(verif|decrypt)"
    r"|item.{0,90}(not found|without its required)|blocks.{0,60}cannot be modified"
)
_ABOUT_IMAGES = r"image|\bvision|multi.?modal|mmproj"
_NO_VISION = (
    r"mmproj|not (a )?multi.?modal|(not|n't) support (image|vision)(?! ?/| format| type)|support image input"
    r"|image(s| inputs?|_url) (is|are) (not|only) supported|unknown variant .image"
)
_TOO_MANY_IMAGES = (
    r"too (many images|much media)|(number of|maximum|\bmax\b)[\w ]{0,20} images|image count"
    r"|(at most|up to|more than|(maximum|limit) of) \d+ image"
)
_MOST_IMAGES = r"(?:at most|up to|more than|>|(?:max|maximum|limit)(?: \w+){0,6}?\W{1,3}) ?(\d{1,4})\b(?![.,]\d)"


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

    may_fall_back = isinstance(encoder, ResponsesEncoder) and encoder.endpoint.api != "responses"
    refused = error.status is not None and error.kind == "bad_request"
    images = _image_names(encoder.messages)
    if isinstance(encoder, ChatEncoder) and error.status and error_matches(_NEEDS_RESPONSES):
        yield Workaround(replace(quirks, chat_reasons_with_tools=False))
    if error.status:
        yield from _lower_output_limits(error, encoder)
    is_about_tokens = error.kind == "rate_limit" or error_matches(r"\btokens\b")
    is_too_large = error.status == 413 or error_matches(r"request.too.large")
    if images and error.status and (error_matches(_TOO_MANY_IMAGES) or (is_too_large and not is_about_tokens)):
        most = error_matches(_MOST_IMAGES) if error_matches(r"image|media") else None
        yield from _without_oldest_images(int(most[1]) if most else None, encoder)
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
    # A chat template that refuses the effort comes as a server error.
    if (refused and error_matches(r"effort|\blevels\b")) or (error.status == 500 and error_matches("effort")):
        yield from _other_efforts(error.provider_text, encoder)
    if refused:
        yield from (Workaround(replace(quirks, **change)) for pattern, change in _REVEALED if error_matches(pattern))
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
    if may_fall_back and no_such_endpoint:
        yield Workaround(replace(quirks, has_responses=False))
    elif may_fall_back and refused:
        yield Workaround(replace(quirks, avoids_responses=True), persistent=False)
    if isinstance(encoder, AnthropicEncoder) and encoder.endpoint.api_is_guessed and not quirks.messages_worked:
        # Some gateways answer 403 for a path that they do not have. An error that names the model has found its way.
        model = rf"(?<![\w/-]){re.escape(encoder.endpoint.model)}(?![\w/-])"
        if (no_such_endpoint or error.status == 403) and not error_matches(model):
            warning = f"{encoder.endpoint.host} does not answer in Messages, so Chat is used. Set api to choose."
            yield Workaround(replace(quirks, has_messages=False), warning, persistent=no_such_endpoint)
    if refused:
        yield _without_images(unproven, quirks, rejected)


def _lower_output_limits(error: ProviderError, encoder: Encoder) -> Iterator[Workaround]:
    """The output limits that the error names."""
    quirks = encoder.quirks
    text = error.provider_text
    if most := re.search(_MOST_OUTPUT, text, re.IGNORECASE):
        yield Workaround(replace(quirks, most_output=int(most[most.lastindex or 0])))
    affordable = 0
    sent = encoder.sent_options.get(encoder.limit_field)
    if credit := re.search(r"can only afford (\d[\d,]{0,11})", text):
        affordable = int(credit[1].replace(",", ""))
    elif isinstance(sent, int) and (rate := re.search(r"too large.*Limit (\d{1,9}), Requested (\d{1,9})", text)):
        affordable = sent - (int(rate[2]) - int(rate[1]))  # The output limit counts towards the tokens a minute.
    if affordable >= _LEAST_AFFORDABLE:
        yield Workaround(replace(quirks, affordable_output=affordable), persistent=False)


def _other_efforts(error_text: str, encoder: Encoder) -> Iterator[Workaround]:
    """Go to the nearest level that the error lists. If it lists none, try the neighbours of the one that was sent."""
    quirks = encoder.quirks
    sent = encoder.sent_effort
    named = set(re.findall(r"\w+", error_text)) & set(EFFORTS)
    if sent is None or sent not in EFFORTS:
        return
    is_about_the_level = sent in named or re.search(
        r"invalid\W+(value\W+(for\W+)?)?reasoning.effort", error_text, re.IGNORECASE
    )
    if accepted := named - {sent, *quirks.refused_efforts}:
        # An error may name only some of the levels that work, so only those on the way are ruled out.
        refused = [*quirks.refused_efforts, sent]
        while (nearest := nearest_effort(sent, refused)) not in accepted:
            refused.append(nearest)
        yield Workaround(replace(quirks, refused_efforts=tuple(refused)))
    elif is_about_the_level and len(quirks.refused_efforts) < _MOST_BLIND_EFFORTS:
        yield Workaround(replace(quirks, refused_efforts=(*quirks.refused_efforts, sent)))


def _without_oldest_images(most: int | None, encoder: Encoder) -> Iterator[Workaround]:
    """Also drop half of those that the model has seen, or each further image would cost a refusal and the cache."""
    quirks = encoder.quirks
    name = encoder.endpoint.name
    places = (
        (message.id, number)
        for message in encoder.messages
        for number, image in enumerate(images_of(message), 1)
        if image.blob not in quirks.rejected_images
    )
    shown = sorted(place for place in places if place > quirks.old_images_through)
    unseen = sum(len(images_of(message)) for message in _since_last_reply(encoder.messages, name))
    excess = len(shown) - most if most is not None and most < len(shown) else (len(shown) + 1) // 2
    if shown:
        last_dropped = shown[max(excess, (len(shown) - unseen) // 2) - 1]
        warning = f"{name} accepts no more images, so the older ones are left out."
        yield Workaround(replace(quirks, old_images_through=last_dropped), warning, persistent=False)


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
        if key != "cache_control":
            # Omit a setting only for this value: another effort or temperature may well be accepted.
            omitted = key if key in OUR_OWN_OPTIONS else omission_key(key, options[key])
            yield Workaround(replace(quirks, omitted=(*quirks.omitted, omitted)), persistent=persistent)
    yield from (
        Workaround(replace(quirks, omitted=(*quirks.omitted, field))) for field in _MESSAGE_FIELDS if field in words
    )
    if "cache_control" in words:  # Not remembered, since one bad route behind a gateway would cost a month's caching.
        warning = f"{encoder.endpoint.name} rejects cache_control, so each step may cost the full price."
        yield Workaround(replace(quirks, omitted=(*quirks.omitted, "cache_control")), warning, persistent=False)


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
