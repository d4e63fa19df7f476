"""The `ask_user` tool, which is offered only where a person can answer."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from enki_tui.core.errors import ToolError
from enki_tui.core.feature import Feature
from enki_tui.core.forms import ModelQuestion
from enki_tui.core.ports import User
from enki_tui.core.text import one_line, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
from enki_tui.tools.typed import Arguments, AsList, TypedTool

ASK_USER = "ask_user"


class AskArguments(Arguments):
    question: str = Field(min_length=1, max_length=4_000)
    options: Annotated[list[str], AsList, Field(max_length=9)] = []
    multiple: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_a_list_of_one(cls, given: Any) -> Any:
        """Claude Code, Codex and opencode all take a list of questions."""
        questions = given.get("questions") if isinstance(given, dict) else None
        if not isinstance(questions, list):
            return given
        if len(questions) != 1 or not isinstance(only := questions[0], dict):
            raise ValueError("ask one question in each call")
        is_multiple = only.get("multiple") or only.get("multiSelect") or False
        return {"question": only.get("question"), "options": only.get("options") or [], "multiple": is_multiple}

    @field_validator("options", mode="before")
    @classmethod
    def _labels(cls, options: Any) -> Any:
        def label(option: Any) -> Any:
            if not isinstance(option, dict):
                return option
            return ": ".join(str(option[key]) for key in ("label", "description") if option.get(key)) or option

        return list(map(label, options)) if isinstance(options, list) else options


class AskUserTool(TypedTool[AskArguments]):
    name = ASK_USER
    description = "Ask the user what only they can decide."
    arguments = AskArguments

    def __init__(self, user: User) -> None:
        self._user = user

    def effects(self, args: AskArguments) -> Effects:
        return Effects(parallel=False)

    async def run(self, args: AskArguments, context: CallContext) -> Outcome:
        if context.turn.name or not self._user.can_be_asked:
            raise ToolError("Nobody can be asked here. Decide yourself, and say what you assumed.")
        options = tuple(dict.fromkeys(filter(None, (one_line(option, 500) for option in args.options))))
        question = ModelQuestion(
            "", well_formed(args.question), options=options, multiple=args.multiple and bool(options)
        )
        answer = await self._user.fill_in(question)
        if not isinstance(answer, dict):
            return Outcome(
                "The user skipped the question. Decide yourself, and say what you assumed.",
                display={"summary": "skipped"},
            )
        said = "; ".join(filter(None, (*answer.get("chosen", ()), answer.get("text")))) or "none of these"
        return Outcome(f"The user answered: {said}", display={"summary": said, "answer": said})


class AskUser(Feature):
    def __init__(self, user: User | None) -> None:
        self._user = user
        self._tool = AskUserTool(user) if user else None

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool] if self._tool and self._user and self._user.can_be_asked else []
