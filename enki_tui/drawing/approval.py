"""The keys that answer a question for approval, in the app and the REPL."""

from enki_tui.core.approvals import Answer, Question

ANSWERS: dict[str, Answer] = {"o": "once", "a": "always", "s": "save", "d": "deny"}


def keys_for(question: Question) -> dict[str, str]:
    """Each with its label. The one that is not in `ANSWERS` asks for a reason first."""
    always = ({"a": "always"} if question.always else {}) | ({"s": "save"} if question.rules else {})
    return {"o": "once", **always, "d": "deny", "r": "deny with a reason"}
