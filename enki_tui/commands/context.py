"""Commands about what the model sees."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, chosen, number
from enki_tui.core.entries import Entry, History, Message, Prefix, Reply, ToolResult, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line, to_json
from enki_tui.core.timeline import describe_change, local_time, on_the_line, what_happened
from enki_tui.core.views import Gauge, Listing, Redraw, Said, View
from enki_tui.features.compaction.cuts import is_summary
from enki_tui.features.compaction.meter import threshold_of
from enki_tui.features.compaction.purge import purge
from enki_tui.features.pins import pinned, set_pins
from enki_tui.providers import token_counts

_TOKENIZER_SECONDS = 0.5  # Enough to read its table from the disk.
_COMPACTIONS_LISTED = 5
_COMPACTIONS = ("hide", "shorten", "summary", "pure")


async def _compact(agent: Agent, arguments: list[str]) -> View:
    async with agent.between_turns() as turn:
        history = await agent.features.compaction.compact(turn, "".join(arguments))
    return None if history else Said("There is nothing to compact.")


async def _autocompact(agent: Agent, arguments: list[str]) -> View:
    settings = agent.features.compaction.settings
    settings.enabled = chosen(arguments, ("on", "off"), "on" if settings.enabled else "off") == "on"
    tokens = f"{threshold_of(agent.model, settings):,} tokens"
    if settings.enabled:
        return Said(f"Early compaction is on, at {tokens}.")
    return Said(f"Early compaction is off. A request that would not fit, past {tokens}, is still compacted.")


async def _pure(agent: Agent, arguments: list[str]) -> View:
    everything = chosen(arguments, ("new", "all"), "new") == "all"
    async with agent.between_turns() as turn:
        purged = await purge(turn, everything=everything)
    if purged is None:
        return Said(
            "There is no refused text to drop. If a filter objects to an earlier message of yours, use /revert."
        )
    history, returned = purged
    if history.data["all"]:
        what = "The model now sees only your earlier messages, the plan and the list of changed files."
    else:
        what = "What came after the last accepted request is dropped. If the filter still objects, run /pure again."
    return Redraw(what, tuple(returned))


async def _pin(agent: Agent, arguments: list[str]) -> View:
    text = "".join(arguments)
    pins = pinned(agent.session.conversation)
    if text.lower() == "list":
        rows = tuple((str(place), one_line(pin, 300)) for place, pin in enumerate(pins, 1))
        return Listing("Pinned", rows) if rows else Said("Nothing is pinned.")
    if not text or text.isdigit():
        turns = await agent.turns()
        place = number(arguments, "/pin TURN", max(len(turns), 1))
        if place > len(turns):
            raise ConfigError(f"There {'is no such turn' if turns else 'is no message yet'}. /pin TEXT pins any words.")
        said = [entry for entry in turns[place - 1].entries if isinstance(entry, UserMessage)]
        text = said[0 if text else -1].text
    set_pins(agent.as_turn(), [*pins, text])
    return Said(f"Pinned, for the rest of this session: {one_line(text, 200)}")


async def _unpin(agent: Agent, arguments: list[str]) -> View:
    pins = pinned(agent.session.conversation)
    place = number(arguments, "/unpin NUMBER", len(pins) or 1)
    if place > len(pins):
        raise ConfigError("There is no such pin. /pin list shows them.")
    text = pins.pop(place - 1)
    set_pins(agent.as_turn(), pins)
    return Said(f"Unpinned: {one_line(text, 200)}")


async def _context(agent: Agent, arguments: list[str]) -> View:
    compaction = agent.features.compaction
    conversation = agent.session.conversation
    model = agent.model
    if conversation.prefix is None:
        return Said("Nothing has been sent in this session yet.")
    line = list(on_the_line(reversed(await asyncio.to_thread(agent.record.outline))))
    used = compaction.used(agent.as_turn(), model)
    has_tokenizer = await asyncio.to_thread(token_counts.is_ready, _TOKENIZER_SECONDS)
    sizes = await asyncio.to_thread(_sizes, conversation.prefix, list(conversation.messages))
    parts = tuple((name, round(size * used / sizes.total())) for name, size in sizes.items() if size)
    threshold = threshold_of(model, compaction.settings)
    rows = [("compacts at", f"{threshold:,} tokens{'' if compaction.settings.enabled else ' (only if it must)'}")]
    rows += [("window", model.context.source), *_compactions(line)]
    rows += [("from the cache", await _cache_share(agent)), ("prefix", _last_break(conversation.entries, line))]
    rows.append(("the parts", f"counted with {token_counts.ENCODING}" if has_tokenizer else "estimated from bytes"))
    title = f"{used:,} of {model.window:,} tokens ({used / model.window:.0%}), {model.name}"
    return Gauge(title, model.window, threshold, parts, tuple(rows))


def _sizes(prefix: Prefix, messages: Sequence[Message]) -> Counter[str]:
    texts = {"system prompt": prefix.system, "tools": to_json(prefix.tools).decode()}
    sizes = Counter({name: token_counts.count(text) for name, text in texts.items()})
    for message in messages:
        sizes[_kind(message)] += token_counts.count_messages([message])
    return sizes


def _kind(message: Message) -> str:
    kinds = {UserMessage: "your messages", Reply: "replies and calls", ToolResult: "tool results"}
    return "summary" if is_summary(message) else kinds.get(type(message), "notices")


def _compactions(newest_first: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    done = [entry for entry in newest_first if isinstance(entry, History) and entry.reason in _COMPACTIONS]
    yield "compacted", counted(len(done), "time") if done else "never"
    yield from (("", f"{local_time(entry.time)}  {what_happened(entry)}") for entry in done[:_COMPACTIONS_LISTED])


async def _cache_share(agent: Agent) -> str:
    total = (await agent.features.spending.session.total()).usage
    usages = (m.usage for m in reversed(agent.session.conversation.messages) if isinstance(m, Reply) and m.usage)
    if not total.cached_tokens or not total.input_tokens:
        return "nothing, or the provider does not say"
    last = next((f"{u.cached_tokens / u.input_tokens:.0%} of the last request, " for u in usages if u.input_tokens), "")
    return f"{last}{total.cached_tokens / total.input_tokens:.0%} of the session's input"


def _last_break(live: Sequence[Entry], newest_first: Sequence[Entry]) -> str:
    prefixes = [entry for entry in live if isinstance(entry, Prefix) and entry.reason != "start"]
    histories = [entry for entry in newest_first if isinstance(entry, History)]
    breaks: list[Prefix | History] = [*prefixes, *histories]
    last = max(breaks, key=lambda entry: entry.id, default=None)
    if last is None:
        return "unbroken since the start"
    cause = describe_change(last) if isinstance(last, History) else f"Changed the {last.reason}"
    return f"last broken {local_time(last.time)}: {cause}"


CONTEXT_COMMANDS = (
    Command("context", "", "What fills the window, and what was compacted", _context),
    Command("compact", "[FOCUS]", "Summarise the conversation now", _compact, free_text=True, interruptible=True),
    Command("autocompact", "[on|off]", "Show or switch early compaction", _autocompact),
    Command("pin", "[TURN|TEXT|list]", "Keep your last message, or these words, always in view", _pin, free_text=True),
    Command("unpin", "[NUMBER]", "Remove a pin", _unpin),
    Command("pure", "[all]", "Drop the text that a content filter objects to", _pure),
)
