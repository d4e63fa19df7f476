"""Builds request bodies in any protocol. It keeps the JSON of the messages sent, so a step encodes only what is new."""

import asyncio
import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from enki_tui.config.efforts import nearest_effort
from enki_tui.config.endpoints import Endpoint
from enki_tui.config.presets import Quirks
from enki_tui.config.settings import ModelSettings
from enki_tui.core.entries import Image, Message, Notice, Part, Reply, ToolResult, UserMessage
from enki_tui.core.ports import Blobs, Request
from enki_tui.core.text import to_json
from enki_tui.images import BadImage, fitted
from enki_tui.providers.cache_watch import CacheWatch
from enki_tui.providers.call_ids import ANY_ID, CallIds, IdRule
from enki_tui.providers.repair import repaired

Item = dict[str, Any]
CACHE_HERE = {"cache_control": {"type": "ephemeral"}}
_EFFORT_OPTIONS = ("reasoning_effort", "reasoning.effort", "output_config.effort")
# The user did not set these, so dropping them needs no warning.
OUR_OWN_OPTIONS = {"stream_options", "include", "cache_control", "prompt_cache_key", "prompt_cache_options"}


@dataclass(frozen=True, slots=True)
class Picture:
    """An image that is ready to send: within the provider's limits, and encoded."""

    media_type: str
    data: str  # In base64.

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Encoder(ABC):
    """Encodes the requests for one list of messages. It stays valid as long as that list is only appended to."""

    path: str
    from_root = False  # The path is not below the /v1 that the address may end with.

    def __init__(self, endpoint: Endpoint, quirks: Quirks, messages: Sequence[Message]) -> None:
        self.endpoint = endpoint
        self.quirks = quirks
        self.messages = messages
        self.sent_options: dict[str, Any] = {}
        self.settings_left_out: list[str] = []
        self.moved_effort: tuple[str, str] | None = None  # The level that was wanted, and the one that is sent.
        self.cache_watch = CacheWatch()
        self.image_bytes = 0
        self.history = bytearray()  # JSON array items, each with a comma before it.
        self._count = 0
        self._opening: tuple[object, bytes] = None, b""  # Its inputs, and the cached result of `opening`.
        self._pictures: dict[str, Picture] = {}
        self._ids = CallIds(endpoint.name, *self.id_rules())

    @property
    @abstractmethod
    def limit_field(self) -> str:
        """The option that limits the reply's tokens."""

    def id_rules(self) -> tuple[IdRule, IdRule]:
        """The rules for tool call ids: first for ids that this model made, then for those of other models."""
        return ANY_ID, IdRule(r"[\w-]{1,40}")

    @abstractmethod
    def options(self, settings: ModelSettings) -> Mapping[str, Any]:
        """The optional fields, which a server may reject. A dotted key is nested, and a value of None is omitted."""

    def cache_options(self, request: Request) -> Mapping[str, Any]:
        """More options. No later request extends one outside the conversation, so that is not worth caching."""
        if request.aside:
            return {"prompt_cache_options": {"mode": "explicit"}} if self.quirks.cache_surcharge else {}
        return {"prompt_cache_key": request.cache_key}

    def output_limit(self, wanted: int | None) -> int | None:
        """The limit to send, within what the model and the account allow. None leaves it to the provider."""
        quirks = self.quirks
        limit = wanted or quirks.usual_output or quirks.affordable_output
        return limit and min(filter(None, (limit, quirks.most_output, quirks.affordable_output)))

    @property
    def sent_effort(self) -> str | None:
        return next((str(self.sent_options[key]) for key in _EFFORT_OPTIONS if key in self.sent_options), None)

    @abstractmethod
    def items(self, messages: Iterable[Message]) -> Iterator[Item]: ...

    @abstractmethod
    def opening(self, request: Request, options: Item) -> bytes:
        """The body up to its history."""

    @abstractmethod
    def frame(self, opening: bytes) -> bytes:
        """The whole body, with `self.history`."""

    async def body(self, request: Request, settings: ModelSettings) -> bytes:
        new = self.messages[self._count :]
        if images := [image for message in new for image in self._recent_images(message)]:
            self._pictures = await asyncio.to_thread(self._fit, images, request.blobs)
        self.history += b"".join(b"," + to_json(item) for item in self.items(self._ids.renamed(repaired(new))))
        self._count += len(new)
        self._pictures = {}
        if not self.quirks.streams:
            settings = settings.model_copy(update={"stream": False})
        options = {
            **self._with_nearest_effort(self.options(settings)),
            **self.cache_options(request),
            **settings.extra_body,
        }
        self.sent_options = {
            key: value for key, value in options.items() if value is not None and self.sends(key, value)
        }
        left_out = {key for key, value in options.items() if value is not None} - self.sent_options.keys()
        self.settings_left_out = sorted(left_out - OUR_OWN_OPTIONS)
        inputs = (request.system, request.tools, settings.stream, self.sent_options)
        if inputs != self._opening[0]:
            fields = {"model": self.endpoint.model, "stream": settings.stream} | _nested(self.sent_options)
            self._opening = inputs, self.opening(request, fields)
        return self.frame(self._opening[1])

    def _with_nearest_effort(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        self.moved_effort = None
        for key in _EFFORT_OPTIONS:
            if (wanted := options.get(key)) in self.quirks.refused_efforts:
                self.moved_effort = wanted, nearest_effort(wanted, self.quirks.refused_efforts)
                return {**options, key: self.moved_effort[1]}
        return options

    def _recent_images(self, message: Message) -> tuple[Image, ...]:
        """The message's images, without those that are left out as the oldest of too many."""
        entry_id, count = self.quirks.old_images_through
        return () if message.id < entry_id else images_of(message)[count if message.id == entry_id else 0 :]

    def sends(self, name: str, value: Any = None) -> bool:
        omitted = self.quirks.omitted
        return not omitted or not (name in omitted or omission_key(name, value) in omitted)

    def own_data(self, reply: Reply, part: Part) -> dict[str, Any]:
        """The data that the provider attached to a part, if this model made it. Other models are not sent it."""
        return part.opaque if part.opaque and reply.model == self.endpoint.name else {}

    def content(self, message: UserMessage | Notice | ToolResult) -> tuple[str, list[Picture]]:
        """The message's text and the images that this model accepts. The text mentions any images left out."""
        if isinstance(message, Notice):
            # As user text, since many chat templates allow only one system message.
            return f"<sys-notice>{message.text}</sys-notice>", []
        kept = [image for image in self._recent_images(message) if image.blob in self._pictures]
        shown = [self._pictures[image.blob] for image in kept]
        self.image_bytes += sum(len(picture.data) for picture in shown)
        lost = (image.name for image in message.images if image not in kept)
        text = "\n".join([message.text, *(f"[The image {name} cannot be shown to you.]" for name in lost)])
        return text if text.strip() else "[empty]", shown

    def _fit(self, images: Sequence[Image], blobs: Blobs | None) -> dict[str, Picture]:
        quirks = self.quirks
        pictures = {}
        if not (blobs and self.endpoint.model_settings.vision and quirks.image_types):
            return {}
        for name in {image.blob for image in images} - set(quirks.rejected_images):
            if file := blobs.open(name):
                try:
                    media_type, content = fitted(file.read(), quirks.image_types, quirks.image_side, quirks.image_bytes)
                except BadImage:
                    continue
                finally:
                    file.close()
                pictures[name] = Picture(media_type, base64.b64encode(content).decode())
        return pictures


def images_of(message: Message) -> tuple[Image, ...]:
    return message.images if isinstance(message, UserMessage | ToolResult) else ()


def omission_key(name: str, value: Any) -> str:
    """The entry in `Quirks.omitted` that omits an option only when it has this value."""
    return f"{name}={json.dumps(value, sort_keys=True)}"


def effort_of(settings: ModelSettings) -> str | None:
    """The effort to ask for, where "none" is how reasoning is switched off."""
    if settings.thinking is False:
        return "none"
    unset = settings.reasoning_effort in (None, "none")
    return "medium" if settings.thinking and unset else settings.reasoning_effort


def thinks(settings: ModelSettings) -> bool | None:
    """Whether reasoning is wanted; None leaves it to the server."""
    effort = effort_of(settings)
    return None if effort is None else effort != "none"


def _nested(options: Mapping[str, Any]) -> Item:
    body: Item = {}
    for key, value in options.items():
        outer, _, inner = key.partition(".")
        value = {inner: value} if inner else value
        both_objects = isinstance(value, dict) and isinstance(body.get(outer), dict)
        body[outer] = body[outer] | value if both_objects else value
    return body
