"""Text that the user pinned so the model always sees it. Pins are sent as a fact, which survives every compaction."""

from collections.abc import Mapping, Sequence

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.core.errors import ConfigError
from enki_tui.core.feature import Feature
from enki_tui.core.history import OF_THE_SESSION
from enki_tui.core.sizes import text_tokens
from enki_tui.core.turn import Turn

_OWNER = f"{OF_THE_SESSION}pins"
_TOPIC = "pins"
_SHARE_OF_WINDOW = 5


def pinned(conversation: Conversation) -> list[str]:
    note = conversation.notes.get(_OWNER)
    return [str(text) for text in note.data.get("texts", ())] if note else []


def set_pins(turn: Turn, texts: Sequence[str]) -> None:
    size = sum(map(text_tokens, texts))
    limit = turn.model.window // _SHARE_OF_WINDOW
    current_size = sum(map(text_tokens, pinned(turn.log.conversation)))
    if size > limit and size > current_size:
        raise ConfigError(f"The pins would take about {size:,} tokens; the limit is {limit:,}, a fifth of the window.")
    turn.record(Note(_OWNER, {"texts": list(dict.fromkeys(texts))}))


class Pins(Feature):
    """Supplies the pinned texts as a fact."""

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if texts := pinned(turn.log.conversation):
            quoted = (f"<pinned>\n{text}\n</pinned>" for text in texts)
            return {_TOPIC: "\n".join(["The user pinned these words of theirs; they hold until unpinned:", *quoted])}
        return {_TOPIC: "The user has unpinned all that was pinned."} if _TOPIC in turn.log.conversation.told else {}
