"""Approvals and offers, each answered with one key."""

from collections.abc import Callable, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from rich.text import Text

from enki_tui.core.approvals import Answer, Denial, Question
from enki_tui.core.text import spelled_out
from enki_tui.core.views import Listing, Offer, Patch, Said
from enki_tui.drawing.approval import ANSWERS, keys_for
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.printer import LOOK, Printer


def approval(question: Question, printer: Printer, keyboard: Keyboard, gives_up: Callable[[], bool]) -> Answer | None:
    """None is for Esc."""
    console = printer.console
    console.print(Text(f"\n{spelled_out(question.heading)}", "bold yellow"))
    subject = spelled_out(question.subject.replace("\t", "    "))
    if question.is_diff:
        printer.present(Patch(question.path, subject))
    else:
        for line in subject.splitlines():
            console.print(Text.assemble(("│ ", LOOK.faint), line))
    # These come last, where no long subject can push them out of sight.
    remarks = [*question.reasons, question.about_always] if question.always else question.reasons
    for remark in remarks:
        console.print(Text(spelled_out(remark).replace("\n", "\\n")))
    key = chosen_key(keys_for(question), "interrupt", printer, keyboard, gives_up)
    if key == "r":
        return Denial(reason) if (reason := typed_line("Why not? ", keyboard)) else "deny"
    return ANSWERS.get(key)


def chosen_command(offer: Offer, printer: Printer, keyboard: Keyboard) -> str | None:
    printer.present(Listing(offer.title, offer.rows))
    printer.present(Said(offer.remark))
    if offer.is_typed:
        printer.present(Listing("", tuple((option.key, option.label) for option in offer.options)))
        return None
    if not keyboard.is_there:
        printer.present(
            Listing("Nothing is done yet. Send one of these:", tuple((o.command, o.label) for o in offer.options))
        )
        return None
    key = chosen_key({option.key: option.label for option in offer.options}, "cancel", printer, keyboard, lambda: False)
    return next((option.command for option in offer.options if option.key == key), None)


def chosen_key(
    labels: Mapping[str, str], escape: str, printer: Printer, keyboard: Keyboard, gives_up: Callable[[], bool]
) -> str:
    hints = (Text.assemble((key, LOOK.accent), f" {label}") for key, label in (*labels.items(), ("Esc", escape)))
    key = keyboard.choose(labels, lambda: printer.console.print(Text("  ").join(hints)), gives_up)
    printer.console.print(Text(f"→ {labels.get(key, escape)}", LOOK.faint))
    return key


def typed_line(sign: str, keyboard: Keyboard, *, default: str = "", hidden: bool = False) -> str | None:
    """None is for Ctrl+C and Ctrl+D."""
    session: PromptSession[str] = PromptSession()
    typed_ahead = get_typeahead(session.input)  # That is the next message, and not the answer.
    try:
        with keyboard.listening():  # The prompt puts the terminal back as it finds it, but for the marking of pastes.
            return session.prompt(sign, default=default, is_password=hidden, in_thread=True).strip()
    except (EOFError, KeyboardInterrupt):
        return None
    finally:
        store_typeahead(session.input, typed_ahead)
