"""What the loop and the features need from the layers that do I/O."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

from enki_tui.core.approvals import Answer, Question
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Entry, Message, Reply, ToolSpec
from enki_tui.core.events import Emit
from enki_tui.core.forms import Form, FormAnswer

AnyEntry = TypeVar("AnyEntry", bound=Entry)


class Blobs(Protocol):
    """A session's store of images and large results, by the hash of their content."""

    def put(self, content: IO[bytes]) -> str:
        """Store the content and return its hash."""

    def open(self, hash_prefix: str) -> IO[bytes] | None: ...


class Log(Protocol):
    """A session's append-only log, with the conversation that it adds up to."""

    conversation: Conversation

    @property
    def path(self) -> Path: ...

    @property
    def blobs(self) -> Blobs: ...

    def append(self, entry: AnyEntry, parent: int | None = None) -> AnyEntry:
        """Write the entry, apply it to the conversation, and return it with its stamp."""

    def sync(self) -> None: ...


@dataclass(slots=True)
class LeftOut:
    """What one model is no longer sent of one conversation, since its provider has refused it."""

    thinking_through: int = 0  # An entry's id. Signed thinking up to there no longer verifies.
    images_through: tuple[int, int] = (0, 0)  # An entry's id, and how many of its images go with all earlier ones.


@dataclass(frozen=True, slots=True)
class Request:
    """One request to a model, as `Feature.wrap_model` gets it. Change it with `dataclasses.replace`."""

    model: Model
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    blobs: Blobs | None  # Where the messages' images are.
    retries: int | None = None  # In place of the model's own number.
    aside: bool = False  # Not part of the conversation.
    effort: str | None = None  # In place of the configured one. What the user has chosen for this run comes first.
    cache_key: str | None = None  # The same for requests that start alike.
    left_out: LeftOut | None = None  # The model updates it if this request succeeds only by leaving out more.


class ContextWindow(Protocol):
    """What is known of a model's window, which errors may correct."""

    @property
    def assumed(self) -> bool:
        """Whether nothing at all is known of its size."""

    @property
    def input_tier(self) -> int | None:
        """The input tokens past which a request costs more or is refused. It may be known only after `settle`."""

    async def settle(self) -> None:
        """Find out the size now, where that would otherwise wait for the first reply."""

    def overflowed(self, tokens: int | None, *, stated: bool) -> None:
        """An error gave away the size, or let it be guessed. None withdraws a guess."""

    def findings(self) -> dict[str, Any] | None:
        """What the server has given away, in a form for `recall` in a later run."""

    def recall(self, findings: dict[str, Any]) -> None: ...


class Model(Protocol):
    """A model at a provider."""

    @property
    def name(self) -> str:
        """PROVIDER/MODEL"""

    @property
    def window(self) -> int:
        """The context window in tokens."""

    @property
    def context(self) -> ContextWindow: ...

    @property
    def output_limit(self) -> int | None:
        """The tokens that each request asks to have left for its reply."""

    @property
    def max_retries(self) -> int: ...

    async def complete(self, request: Request, emit: Emit) -> Reply: ...


class User(Protocol):
    """Whoever answers for a session: a person at a front end, or a program's callback."""

    @property
    def is_attached(self) -> bool:
        """Whether a person can be asked at any time, also between turns."""

    @property
    def can_approve(self) -> bool: ...

    @property
    def can_fill_in(self) -> bool: ...

    @property
    def can_be_asked(self) -> bool:
        """Whether the model's own questions reach a person."""

    async def approve(self, question: Question) -> Answer: ...

    async def fill_in(self, form: Form) -> FormAnswer: ...
