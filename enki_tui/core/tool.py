"""The first seam: something that the model can call."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from enki_tui.core.entries import Image, ToolCall, ToolSpec
from enki_tui.core.errors import Halt, ToolError
from enki_tui.core.events import ToolKind, ToolOutput

if TYPE_CHECKING:
    from enki_tui.core.turn import Turn

Args = TypeVar("Args")
# "external" is a tool whose effects Enkiball cannot see. "L1" and "L2" change systems beyond the workspace.
Level = Literal["read", "workspace", "external", "L1", "L2"]
Need = Literal["network", "git", "credentials"]
GRANTABLE_NEEDS: tuple[Need, ...] = ("network", "git")  # The user is asked each time for credentials.
# What a result shows, by name. Where its display has "findings", a recheck compares those and not its text.
# An int must stay the same, and a float, which is a measurement, within a tenth.
Findings = Mapping[str, int | float]

MAX_RESULT_BYTES = 100_000
MAX_STORED_BYTES = 32_000_000
ROOM_FOR_FOOTER = 200  # Of a result's budget, for the line that says what was cut and how to go on.
_PROGRESS_KEPT = 2_000

# The id of the tool call that the running code belongs to.
CURRENT_CALL_ID: ContextVar[str] = ContextVar("call_id", default="")


@dataclass(frozen=True, slots=True)
class Effects:
    """What a call would do: all that the gate and the scheduler know of it. Paths start at the workspace."""

    level: Level = "read"
    reads: tuple[Path, ...] = ()
    writes: tuple[Path, ...] = ()
    hosts: tuple[str, ...] = ()
    command: str | None = None
    cwd: Path | None = None  # Where the command runs.
    needs: frozenset[Need] = frozenset()
    on_host: bool = False  # The command would run outside the sandbox.
    waits: bool = False  # Repeating the call is polling, not being stuck.
    parallel: bool | None = None  # Whether it may run alongside others that may. Unset: if it only reads.
    background: bool = False  # The call returns at once, and its work goes on as a task.
    addresses: tuple[str, ...] = ()  # Private ones that a name has led to.
    names: tuple[str, ...] = ()  # What else a rule's pattern may fit, such as the role that a subagent gets.
    managed_writes: tuple[Path, ...] = ()  # Files of Enkiball's own, such as skills: rules see them, and grants do not.
    searches: bool = False  # It looks through what it reads. Only front ends care.
    also_called: tuple[str, ...] = ()  # Other tools' names, under which rules and hooks see this call too.
    terminal: bool = False  # The command gets one, to be typed into.
    is_typed: bool = False  # The command is text for a running program, which may be no shell.
    caution: str = ""  # Why the user must approve it, although its level and its paths would not say so.

    @property
    def kind(self) -> ToolKind:
        """How a front end should present the call."""
        if self.command is not None:
            return "execute"
        if self.writes or self.managed_writes:
            return "edit"
        if self.hosts:
            return "fetch"
        if self.searches:
            return "search"
        return "read" if self.reads else "other"


@dataclass(frozen=True, slots=True)
class FollowUp:
    """The call goes on with these arguments, if they are allowed too."""

    arguments: dict[str, Any]
    is_answered: bool = False  # Reuse the approval given for the previous redirect. Deny rules and hooks still apply.
    tool: Tool[Any] | None = None  # It goes on as a call of this tool, in place of the same one.


@dataclass(frozen=True, slots=True)
class Outcome:
    """What `Tool.run` returns. `text` goes to the model, and `display` to the front ends."""

    text: str
    status: Literal["ok", "failed", "denied", "interrupted"] = "ok"
    display: dict[str, Any] = field(default_factory=dict)  # Plain data for front ends: summary, diff, steps.
    whole: IO[bytes] | None = None  # A result too large for memory, of which `text` is the start and the end.
    blob: str | None = None
    images: tuple[Image, ...] = ()
    halt: Halt | None = None  # Ends the turn once this result is recorded.
    follow_up: FollowUp | None = None

    @classmethod
    def refusal(cls, reason: str, halt: Halt | None = None) -> Outcome:
        return cls(f"Refused: {reason}", "denied", {"summary": "refused", "reason": reason}, halt=halt)


class Tool(ABC, Generic[Args]):
    """Something that the model can call. For each call, `parse` and `effects` come before the gate, and `run` after."""

    name: str
    # Tools that come with this one. Any model may call them, but is told only of those that `suits_model` picks.
    companion_tools: Sequence[Tool[Any]] = ()

    def suits_model(self, model: str) -> bool:
        """Whether to tell this model, named PROVIDER/MODEL, of a companion tool."""
        return False

    @property
    @abstractmethod
    def spec(self) -> ToolSpec:
        """What the model is told of the tool. Read for each turn."""

    @abstractmethod
    def parse(self, arguments: dict[str, Any]) -> Args:
        """Check the model's arguments; raise ToolError to say what is wrong with them."""

    @abstractmethod
    def effects(self, args: Args) -> Effects:
        """Declare what the call would do, without doing any of it."""

    def expected_bytes(self, args: Args) -> int | None:
        """About how long the whole result will be, if that is cheap to tell. The step's other calls leave it room."""
        return None

    async def preview(self, args: Args) -> str | None:
        """The change that the call would make, as a diff, for the person who is asked to allow it."""
        return None

    @abstractmethod
    async def run(self, args: Args, context: CallContext) -> Outcome:
        """Carry out a call that the gate has allowed. An interrupt cancels it."""


def tool_named(tools: Mapping[str, Tool[Any]], name: str) -> Tool[Any] | None:
    companions = (companion for tool in tools.values() for companion in tool.companion_tools)
    return tools.get(name) or next((tool for tool in companions if tool.name == name), None)


def specs_for(model: str, tools: Mapping[str, Tool[Any]]) -> tuple[ToolSpec, ...]:
    """What the model is told of the tools."""
    companions = (companion for tool in tools.values() for companion in tool.companion_tools)
    offered = (tool for tool in companions if tool.name not in tools and tool.suits_model(model))
    return tuple(tool.spec for tool in (*tools.values(), *offered))


class Keyboard(Protocol):
    """The input of a command that runs in a terminal."""

    unfinished_line: str  # What has been typed since the last Enter.

    def effects_of(self, text: str) -> Effects:
        """Typed text is judged as a command, with the access that the running one has."""

    def lines_with(self, keys: str) -> str:
        """The text that the keys would make, from the start of its line. Raises ToolError if they cannot be typed."""

    async def type(self, keys: str) -> None:
        """Raises ToolError if not all of them could be typed."""


@dataclass
class Trace:
    """How far a call has got, for the result of one that is interrupted."""

    started: bool = False
    output: str = ""
    judged: ToolCall | None = None  # As it reached the gate.
    decision: tuple[Literal["allowed", "denied"], str] | None = None  # With who or what made it.
    # Gets each host that the call's command reaches for, with the decision and who made it.
    on_connection: Callable[[str, str, str], None] = lambda host, decision, by: None
    free_slot: Callable[[], None] = lambda: None  # For a command that goes on in the background.
    keyboard: Keyboard | None = None  # Set once the call's command has a terminal.


@dataclass(eq=False)
class Step:
    """The calls of one reply. All their contexts share this object."""

    calls: Sequence[ToolCall] = ()


@dataclass(frozen=True)
class CallContext:
    """One call on its way through the wrappers.

    Arguments are parsed once for each context, so the tool acts on the very paths that the gate judged. A wrapper that
    changes the call passes on a new context, made with `dataclasses.replace`.
    """

    turn: Turn
    call: ToolCall
    calls_in_step: int = 1
    budget: int = MAX_RESULT_BYTES  # The bytes of result that reach the model uncut.
    trace: Trace = field(default_factory=Trace)
    advice: str = ""  # To the gate: "allow" answers its questions, but for the host's; "ask" adds one.
    advice_reason: str = ""
    withheld: list[Callable[[Path], bool]] = field(default_factory=list)  # Which files a search must skip.
    hop: int = 0  # Above 0, the arguments are a follow-up, and not the model's.
    step: Step = field(default_factory=Step)

    @property
    def tool(self) -> Tool[Any]:
        if tool := tool_named(self.turn.tools, self.call.name):
            return tool
        raise ToolError(f"There is no tool named {self.call.name[:80]!r}. The tools are: {', '.join(self.turn.tools)}.")

    @cached_property
    def args(self) -> Any:
        return self.tool.parse(self.call.parsed())

    @cached_property
    def effects(self) -> Effects:
        return self.tool.effects(self.args)

    def with_budget(self, budget: int) -> CallContext:
        """Unlike `replace`, this keeps the parsed arguments, whose paths are slow to resolve."""
        context = copy.copy(self)
        object.__setattr__(context, "budget", budget)
        return context

    def with_turn(self, turn: Turn) -> CallContext:
        """This keeps them too."""
        context = copy.copy(self)
        object.__setattr__(context, "turn", turn)
        return context

    def progress(self, text: str) -> None:
        """Show output as it comes. Its end becomes the result if the call is interrupted."""
        self.trace.output = (self.trace.output + text)[-_PROGRESS_KEPT:]
        self.turn.emit(ToolOutput(self.call.id, text))
