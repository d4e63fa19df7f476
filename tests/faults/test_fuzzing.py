"""Seeded noise for the parsers that are our own. Each must give a sound value or its own kind of error."""

import asyncio
import json
import random
from itertools import pairwise

import httpx2
import pytest

from enki_tui.config.front_matter import FrontMatter
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.text import to_json
from enki_tui.mcp.client.stdio import _next_frame
from enki_tui.providers.anthropic.reply import AnthropicAssembler
from enki_tui.providers.chat.reply import ChatAssembler
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.responses.reply import ResponsesAssembler
from enki_tui.providers.sse import EventReader
from enki_tui.sessions.export import as_markdown
from enki_tui.sessions.reader import decode
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import replayed
from enki_tui.sessions.session import Session
from tests.support.protocols import anthropic_events, responses_events
from tests.support.server import Say, call, chat_chunks, delta
from tests.support.sizes import small_and_full

DEEP = json.loads("[" * 300 + "]" * 300)
ODD_VALUES = [None, True, 0, -1, 1.5, 10**400, float("nan"), float("inf"), "", "x", "\udce9", "\0", "{", "}", "null"]
ODD_VALUES += ["<think>", "</think>", [], [None], [{}], ["x"], {}, {"type": "x"}, {"text": 1}, DEEP]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key]) if value[key] != DEEP else ()


def mutated(rng, items):
    """A list of JSON objects in which a few values are odd, missing or from elsewhere."""
    items = json.loads(json.dumps(items))
    for _ in range(rng.randint(1, 3)):
        spots = [spot for item in items for spot in places(item)]
        (holder, key), (other, other_key) = rng.choice(spots), rng.choice(spots)
        match rng.randrange(6):
            case 0:
                del holder[key]
            case 1:
                holder[key] = json.loads(json.dumps(other[other_key]))
            case 2:
                items.insert(rng.randrange(len(items)), json.loads(json.dumps(rng.choice(items))))
            case _:
                holder[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))
    return items


def in_pieces(rng, whole):
    cuts = sorted(rng.choices(range(len(whole) + 1), k=rng.randrange(12)))
    return [whole[start:end] for start, end in pairwise([0, *cuts, len(whole)])]


def chat_events(say, number):
    detail = {"type": "reasoning.text", "index": 0, "text": "t", "signature": "s"}
    yield delta(reasoning_details=[detail], content=[{"thinking": [{"text": "t"}]}])
    yield from chat_chunks(say, number)
    yield delta(tool_calls=[{"extra_content": {"google": {"thought_signature": "s"}}}])
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "cost": 0.1}
    yield delta("tool_calls") | {"usage": usage | {"prompt_tokens_details": {"cached_tokens": 4}}}


PROTOCOLS = {
    "chat": (ChatAssembler, chat_events),
    "responses": (ResponsesAssembler, responses_events),
    "anthropic": (AnthropicAssembler, anthropic_events),
}


def assembled(kind, events):
    assembler = kind("m", to_json)
    for event in events:
        assembler.feed(event)
    return assembler.reply()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@small_and_full("rounds", 200, 5_000)
def test_any_stream_gives_a_reply_that_the_log_can_hold_or_a_providers_error(protocol, rounds):
    kind, build = PROTOCOLS[protocol]
    events = list(build(Say("Text 中文", [("a", {"b": 1}), ("c", {})], "Thought"), 1))
    for seed in range(rounds):
        try:
            reply = assembled(kind, mutated(random.Random(seed), events))
        except ProviderError:
            continue
        assert to_json(decode(to_json(reply))) == to_json(reply), seed
        json.loads(to_json(reply), parse_constant=pytest.fail)
        assert len({made.id for made in reply.calls} - {""}) == len(reply.calls), seed
        counts = (reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens) if reply.usage else ()
        assert all(0 <= count < 10**12 for count in counts), seed


@small_and_full("rounds", 1_000, 50_000)
def test_events_are_those_that_another_parser_finds_wherever_the_bytes_break(rounds):
    words = [b"data: ", b"data:", b"data", b"event: e", b":", b" ", b"\n", b"\n\n", b"\r", b"\r\n", b"x", b"\xff"]
    words += ["中\u2028\x85".encode(), b"\x0b\x0c\x1c", b"other: 1"]
    for seed in range(rounds):
        rng = random.Random(seed)
        stream = b"".join(rng.choices(words, k=rng.randrange(40))) + rng.choice([b"\n\n", b"x"])
        cuts = sorted({0, len(stream), *rng.choices(range(len(stream) + 1), k=rng.randrange(12))})
        reader = EventReader()
        ours = [data for start, end in pairwise(cuts) for _, data in reader.feed(stream[start:end]) if data]
        headers, request = {"content-type": "text/event-stream"}, httpx2.Request("GET", "http://localhost")
        theirs = httpx2.EventSource(httpx2.Response(200, headers=headers, content=stream, request=request))
        assert ours == [event.data for event in theirs if event.data], seed


@small_and_full("rounds", 300, 10_000)
def test_a_reply_is_the_same_wherever_its_chunks_break(rounds):
    words = ["<think>", "</think>", "<", "</", "\n", " ", "a", "中", "\ud83d\ude42", "{", "}", "{}", '"', "null", "\\"]
    for seed in range(rounds):
        rng = random.Random(seed)
        text, argument = ("".join(rng.choices(words, k=rng.randrange(8))) for _ in range(2))
        arguments = json.dumps({"a": argument, "b": [{}, {"c": None}]}, ensure_ascii=False)

        def parts(split, text=text, arguments=arguments):
            events = [delta(content=piece) for piece in split(text)]
            events.append(delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "n"}}]))
            events += [delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in split(arguments)]
            reply = assembled(ChatAssembler, [*events, delta("stop")])
            return reply.text, reply.thinking, reply.calls

        assert parts(lambda whole, rng=rng: in_pieces(rng, whole)) == parts(lambda whole: [whole]), seed


def damaged(rng, line):
    at = rng.randrange(len(line))
    match rng.randrange(6):
        case 0:
            return line[:at]
        case 1:
            return line[:at] + rng.randbytes(rng.randint(1, 4)) + line[at + 1 :]
        case 2:
            return rng.choice([bytes(len(line)), b"[" * 5_000, b"9" * 5_000, b"\xff\xfe{}", b""])
    return b"\n".join(json.dumps(item).encode() for item in mutated(rng, [json.loads(line)]))


@small_and_full("rounds", 25, 1_000)
def test_damage_to_a_line_of_the_log_costs_no_more_than_that_line(desk, rounds):
    desk.configure(model={"context_window": 16_000})
    desk.turn(call("write_file", path="a", content="x"), call("plan", steps=["one"]), "first", prompt="one")
    desk.commands("/pin a rule", "/session rename name", "/compact")
    desk.go_on(call("edit", path="a", old_text="x", new_text="y"), call("plan", steps=["two"]), prompt="two")
    desk.go_on("the last words", prompt="three")
    (log,) = desk.logs
    lines = log.read_bytes().splitlines()
    for seed in range(rounds):
        rng = random.Random(seed)
        at = rng.randrange(len(lines) - 3)
        log.write_bytes(b"\n".join([*lines[:at], damaged(rng, lines[at]), *lines[at + 1 :], b""]))
        try:
            record = Record(log)
            as_markdown(record), list(replayed(record)), record.outline()
            session = Session.resume(log, desk.project)
            session.close()
            assert session.conversation.messages[-1].text == "the last words"
            if seed % 3 == 0:
                end = desk.go_on()
                assert end.stop == "done", end
        except EnkiballError as error:
            assert "from a newer Enkiball" in str(error)
        except Exception as error:
            error.add_note(f"Seed {seed}")
            raise


@small_and_full("rounds", 500, 15_000)
def test_any_front_matter_is_read_or_refused(rounds):
    words = [
        *"\n\n\n\t  :：,[]{}\"'|>#&*!%@`?-\\\0\r\ufeff\x85(",
        "\n  ",
        "\n- ",
        "\n  - ",
        ": ",
        "a",
        "true",
        "中",
        "\nb: ",
    ]
    words += [
        "!!binary ",
        "!!python/name:a ",
        "&x ",
        "*x",
        "<<: ",
        "\n---\n",
        "\n...\n",
        '"\\U99999999"',
        '"\\ud800"',
        "? ",
    ]
    for seed in range(rounds):
        rng = random.Random(seed)
        matter = FrontMatter.of(f"---\nname: kept\na: {''.join(rng.choices(words, k=rng.randrange(14)))}\n---\nbody")
        assert matter.text("name") == "kept" and matter.body.endswith("body"), seed
        for read in (matter.text, matter.value, matter.word, matter.flag, matter.phrases, matter.names):
            try:
                json.dumps(read("a"), ensure_ascii=False).encode()
            except ConfigError:
                continue


async def frames_in(pieces):
    reader = asyncio.StreamReader(limit=64)

    async def feed():
        for piece in pieces:
            reader.feed_data(piece)
            await asyncio.sleep(0)
        reader.feed_eof()

    feeding, frames = asyncio.create_task(feed()), []
    while frame := await _next_frame(reader):
        frames.append(frame.strip())
    await feeding
    return frames


@small_and_full("rounds", 300, 10_000)
def test_every_mcp_message_is_found_in_either_framing_among_noise(rounds):
    def framed(rng, body):
        end, name = rng.choice([b"\r\n", b"\n"]), rng.choice([b"Content-Length: ", b"content-length:"])
        other = b"Content-Type: application/vscode-jsonrpc; charset=utf-8" + b" " * rng.choice([0, 99]) + end
        header = rng.sample([name + str(len(body)).encode() + end, other * rng.randrange(2)], 2)
        return rng.choice([body + end, b"".join(header) + end + body])

    async def check(seed):
        rng = random.Random(seed)
        texts = rng.choices(["", "中文", "Content-Length: 5\r\n\r\n", "x" * 200], k=4)
        bodies = [json.dumps({"n": n, "text": text}, ensure_ascii=False).encode() for n, text in enumerate(texts)]
        noise = [b"", b"\n", b"starting\n", b"Content-Length: -1\n", b"Content-Length: 0\r\n\r\n", b"\xff" * 99 + b"\n"]
        noise += [b"Content-Length: 17\n"]  # As in a log of an HTTP exchange.
        stream = b"".join(rng.choice(noise) + framed(rng, body) for body in bodies)
        assert [frame for frame in await frames_in(in_pieces(rng, stream)) if frame[:1] == b"{"] == bodies, seed
        await frames_in([stream[: rng.randrange(len(stream))]])

    async def check_all():
        for seed in range(rounds):
            await check(seed)

    asyncio.run(check_all())
