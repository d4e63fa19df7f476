"""Questions from an MCP server, with a prompt for each field, and from the model."""

from collections.abc import Callable
from typing import Any

from rich.text import Text

from enki_tui.core.forms import Form, FormAnswer, FormField, ModelQuestion
from enki_tui.core.text import one_line, plain, spelled_out
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.printer import LOOK, Printer
from enki_tui.repl.questions import chosen_key, typed_line


def filled_in(form: Form, printer: Printer, keyboard: Keyboard, gives_up: Callable[[], bool]) -> FormAnswer:
    console = printer.console
    console.print(Text(f"\nThe MCP server {one_line(form.server, 60)} asks:", "bold yellow"))
    for line in (*plain(form.message).splitlines(), *spelled_out(form.url).splitlines()):
        console.print(Text.assemble(("│ ", LOOK.faint), line), soft_wrap=True)
    if (key := chosen_key({"y": form.yes_means, "n": "decline"}, "cancel", printer, keyboard, gives_up)) != "y":
        return "decline" if key == "n" else "cancel"
    values: dict[str, Any] = {}
    for field in form.fields:
        for remark in filter(None, (field.description, _how(field))):
            console.print(Text(plain(remark), LOOK.faint))
        while field.name not in values:
            if (text := typed_line(f"{one_line(field.title, 60)}{' *' if field.required else ''}: ", keyboard)) is None:
                return "cancel"
            try:
                values[field.name] = field.read(text)
            except ValueError as error:
                console.print(Text(plain(str(error)), LOOK.bad))
    return {name: value for name, value in values.items() if value is not None}


def answered(question: ModelQuestion, printer: Printer, keyboard: Keyboard) -> FormAnswer:
    console = printer.console
    console.print(Text(f"\n{plain(question.message)}", "bold"))
    numbered = {str(place): option for place, option in enumerate(question.options, 1)}
    for place, option in numbered.items():
        console.print(Text.assemble((place, LOOK.accent), f" {option}"))
    how = (
        "Numbers, or your own answer" if question.multiple else "A number, or your own answer" if numbered else "Answer"
    )
    if not (text := typed_line(f"{how} (Enter skips): ", keyboard)):
        return "cancel" if text is None else "decline"
    words = text.replace(",", " ").split()
    if all(word in numbered for word in words) and (question.multiple or len(words) == 1):
        return {"chosen": [numbered[word] for word in dict.fromkeys(words)]}
    return {"text": text}


def _how(field: FormField) -> str:
    choices = "  ".join(f"{place} {label}" for place, (_, label) in enumerate(field.choices, 1))
    default = f"Enter gives {field.shown_default}" if field.default is not None else ""
    several = "any number, with commas" if field.kind == "array" else ""
    return " · ".join(filter(None, (field.hint, choices, several, default)))
