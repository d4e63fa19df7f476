"""The short cuts for long logs, many sessions and long replies give what the plain way gives."""

import random

import pytest

from enki_tui.agent.sessions import Sessions
from enki_tui.core.entries import Reply, Text, ToolCall, ToolResult, UserMessage
from enki_tui.core.timeline import on_the_line
from enki_tui.drawing.blocks import UnreadBlock
from enki_tui.drawing.markdown_pieces import MarkdownPieces
from enki_tui.sessions.record import Record
from enki_tui.sessions.stretches import stretches_of
from tests.support.pilot import Alone, drive
from tests.support.server import call


@pytest.mark.parametrize("size", [1, 700, 64_000])
def test_the_stretches_are_the_current_branch(desk, monkeypatch, size):
    monkeypatch.setattr("enki_tui.sessions.stretches._STRETCH_BYTES", size)
    for command in ("/revert chat", "/stats", "/compact", "/revert chat", "/redo", "/clear", "/stats"):
        for _ in range(2):
            desk.go_on(call("list_dir"))
        desk.command(command)
        record = Record(desk.logs[0])
        pages = [stretch.read() for stretch in stretches_of(record)]
        assert [entry for page in pages for entry in reversed(page)] == list(on_the_line(record.backwards()))
        if command == "/revert chat":
            assert next(stretches_of(record)).may_contain(["Took", "back"])
        assert not any(isinstance(page[0], ToolResult) for page in pages if page)


def test_find_passes_over_what_it_need_not_read_and_scrolling_reads_it(desk, monkeypatch):
    monkeypatch.setattr("enki_tui.sessions.stretches._STRETCH_BYTES", 2_000)
    session = Sessions(desk.config.parent / "sessions", desk.project).new()
    for number in range(1_500):
        session.append(UserMessage(f"question {number}" + ' "Walrus" 海象' * (number in (40, 700))))
    session.append(Reply((Text("x"), ToolCall("c", "grep", "{}")), "p/m"))
    session.close()
    app = Alone()

    async def scenario(pilot):
        transcript = app.transcript
        transcript.start_over(stretches_of(Record(session.path)))
        transcript.highlight = '"walrus" 海象'
        await app.lines(pilot)
        for older, number in ((True, 700), (True, 40), (False, 700), (True, 40)):
            assert await transcript.find(older=older)
            assert f'❯ question {number} "Walrus" 海象' in await app.lines(pilot)
        assert any(isinstance(block, UnreadBlock) for block in transcript._column.blocks)
        seen = set()
        while not transcript.following:
            transcript.scroll_lines(25)
            seen.update(line.split()[2] for line in await app.lines(pilot) if "question" in line)
        assert seen >= set(map(str, range(50, 1_500)))

    drive(app, scenario)


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("query", "count"), [("WALRUS", 2), ("walrus 海象", 1), ("77777", 1), ('"c:\\a b"', 1), ("role", 0)]
)
def test_sessions_that_are_not_indexed_yet_are_found_all_the_same(desk, monkeypatch, query, count):
    desk.turn(call("run_command", command="seq 100000"), "A walrus")
    desk.turn("The Walrus, or 海象, in C:\\a b")
    desk.turn("Nothing")
    with monkeypatch.context() as patch:
        patch.setattr("enki_tui.sessions.index._INDEXING_SECONDS", -1)
        for index in desk.config.parent.glob("sessions/index*"):
            index.unlink()
        read = Sessions(desk.config.parent / "sessions", desk.project).index.listing(query)
    indexed = Sessions(desk.config.parent / "sessions", desk.project).index.listing(query)
    assert [each.id for each in read] == [each.id for each in indexed] and len(read) == count
    assert all(each.match for each in read)


@pytest.mark.parametrize("opening", ["", "```py\n"])
@pytest.mark.parametrize("separator", [" ", "", "\n"])
def test_a_very_long_line_or_paragraph_is_cut_into_pieces_and_loses_nothing(opening, separator):
    chance = random.Random(0)
    text = separator.join(f"w{number}" for number in range(20_000))
    pieces, done, rest = MarkdownPieces(), [], opening + text
    while rest:
        size = chance.choice([7, 900, 30_000])
        done += pieces.feed(rest[:size])
        rest = rest[size:]
    texts = ["".join(piece.lines) for piece in (*done, pieces.open)]
    assert "".join(texts) == text.replace("\n", "") and max(map(len, texts)) <= 8_000
