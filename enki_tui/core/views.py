"""What a slash command returns for a front end to draw."""

from dataclasses import dataclass

from enki_tui.core.entries import UserMessage


@dataclass(frozen=True, slots=True)
class Said:
    """A message for the user."""

    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Printed:
    """What a program's own code wrote. Its colours are kept, and no other escape sequence."""

    text: str


@dataclass(frozen=True, slots=True)
class Listing:
    """A table of two columns."""

    title: str
    rows: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Check:
    """One line of the doctor's report."""

    name: str
    ok: bool
    finding: str
    remedy: str = ""


@dataclass(frozen=True, slots=True)
class Checkup:
    """The doctor's report."""

    checks: tuple[Check, ...]


@dataclass(frozen=True, slots=True)
class Quit:
    """The front end should end."""


@dataclass(frozen=True, slots=True)
class Send:
    """A message to send as the user's. It is never read as a command."""

    text: str


@dataclass(frozen=True, slots=True)
class Open:
    """Something that only a front end can show or do."""

    screen: str
    argument: str = ""


@dataclass(frozen=True, slots=True)
class Gauge:
    """A whole and the parts that fill it, with a mark at some point of it."""

    title: str
    whole: int
    mark: int
    parts: tuple[tuple[str, int], ...]
    rows: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Patch:
    """A diff to show."""

    title: str
    text: str  # As `git diff` writes it.


@dataclass(frozen=True, slots=True)
class Option:
    """One answer to an `Offer`."""

    key: str
    label: str
    command: str  # What choosing it runs.


@dataclass(frozen=True, slots=True)
class Offer:
    """A choice for the user. Nothing has been done yet."""

    title: str
    rows: tuple[tuple[str, str], ...]
    remark: str
    options: tuple[Option, ...]
    diff: str = ""  # What saying yes would do to files.
    is_typed: bool = False  # It is answered at the prompt, with a key and Enter. Any other line passes it over.


@dataclass(frozen=True, slots=True)
class Draft:
    """Text to put in the prompt."""

    text: str


@dataclass(frozen=True, slots=True)
class Redraw:
    """The session or its history is another now. `returned` are the user's messages to put back in the prompt."""

    text: str
    returned: tuple[UserMessage, ...] = ()
    then_send: str = ""


Shown = Said | Printed | Listing | Checkup | Gauge | Patch
View = Shown | Offer | Draft | Redraw | Quit | Send | Open | None
