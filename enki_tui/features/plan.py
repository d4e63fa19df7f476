"""The `plan` tool: a checklist that the model keeps and the user sees."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from enki_tui.config.tool_names import STEP_KEYS, STEP_STATES, UNUSED_STEP_KEYS
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.core.feature import Feature
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
from enki_tui.tools.typed import Arguments, AsList, TypedTool

_OWNER = "plan"


class Step(Arguments):
    text: str = Field(max_length=500)
    status: Literal["todo", "doing", "done"] = "todo"

    @model_validator(mode="before")
    @classmethod
    def _normalise_step(cls, step: Any) -> Any:
        if isinstance(step, dict):
            kept = {key: value for key, value in step.items() if key not in UNUSED_STEP_KEYS}
            if kept.get("status") == "cancelled":  # A state of opencode's. No work is left, but none was done.
                kept = {key: f"Cancelled: {value}" for key, value in kept.items()} | {"status": "done"}
            return {STEP_KEYS.get(key, key): value for key, value in kept.items()}
        return {"text": step}

    @field_validator("status", mode="before")
    @classmethod
    def _normalise_status(cls, status: Any) -> Any:
        return STEP_STATES.get(status.lower(), status.lower()) if isinstance(status, str) else status


class PlanArguments(Arguments):
    steps: Annotated[list[Step], AsList, Field(max_length=50)]


class PlanTool(TypedTool[PlanArguments]):
    """Replaces the checklist, and records it in the log."""

    name = "plan"
    description = "Set the checklist that the user sees. Send all its steps each time."
    arguments = PlanArguments

    def effects(self, args: PlanArguments) -> Effects:
        return Effects()

    async def run(self, args: PlanArguments, context: CallContext) -> Outcome:
        steps = [step.model_dump() for step in args.steps]
        context.turn.record(Note(_OWNER, {"steps": steps}))
        done = [step for step in args.steps if step.status == "done"]
        progress = f"{len(done)} of {len(steps)} done"
        return Outcome(f"Plan updated: {progress}.", display={"summary": progress, "steps": steps})


class Plan(Feature):
    """Offers the plan tool, and keeps the checklist across compactions."""

    def __init__(self) -> None:
        self._tool = PlanTool()

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool]

    def open_steps(self, conversation: Conversation) -> list[str]:
        note = conversation.notes.get(_OWNER)
        return [step["text"] for step in (note.data["steps"] if note else []) if step["status"] != "done"]

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [note] if (note := conversation.notes.get(_OWNER)) else []

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        note = conversation.notes.get(_OWNER)
        steps = note.data["steps"] if note else []
        lines = [f"- [{step['status']}] {step['text']}" for step in steps]
        return ["\n".join(["Your plan so far:", *lines])] if self.open_steps(conversation) else []
