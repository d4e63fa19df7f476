"""The keys that answer a question for approval, in the app and the REPL."""

from enki_tui.core.approvals import Answer, Question

ANSWERS: dict[str, Answer] = {"o": "once", "a": "always", "s": "save", "p": "public", "d": "deny"}


def keys_for(question: Question) -> dict[str, str]:
    """The keys that apply to this question, with their labels. `r` is not in `ANSWERS`: it asks for a reason first."""
    keys = {"o": "once"}
    if question.always:
        keys["a"] = "always"
    if question.rules:
        keys["s"] = "save"
    if question.offers_public_hosts:
        keys["p"] = "any public host"
    return keys | {"d": "deny", "r": "deny with a reason"}
