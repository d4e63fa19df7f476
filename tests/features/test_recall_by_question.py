"""`recall` for questions as a model asks them, with filters, and with an embedder."""

import contextlib
import re
import sqlite3

import pytest

from enki_tui.sessions.repository import INDEX
from tests.support.server import Say, call, error
from tests.support.terminal import eventually

CODE = "".join(
    f"def handler_{n}(retry, timeout):\n    return retry * timeout  # the retry timeout\n" for n in range(300)
)


@pytest.fixture
def recall(desk):
    return lambda **arguments: desk.use("recall", {"continue_newest": True}, **arguments).text


def labels(found):
    return re.findall(r"^\[id [^:]*: ([^],]*)", found, re.MULTILINE)


def sh(command):
    return call("run_command", command=command)


def test_other_forms_of_a_word_and_the_command_find_a_result(desk, recall):
    desk.write("out", "noise\n" * 300 + "1 failed, 3 passed\n" + "noise\n" * 300)
    desk.turn(sh("cat out # tests"), sandbox=False)
    found = recall(query="what were the failing tests?")
    assert labels(found)[0] == "result of run_command cat out # tests" and "1 failed" in found


def test_a_conclusion_beats_the_file_and_copies_are_folded(desk, recall):
    desk.write("a.py", CODE)
    desk.turn(call("read_file", path="a.py"), "The timeout of retries is too short.")
    desk.write("a.py", "import os\n" + CODE)
    desk.go_on(call("read_file", path="a.py"))
    assert labels(recall(query="retry timeout"))[0] == "assistant"
    found = recall(query="handler_150")
    assert labels(found) == ["result of read_file a.py"] and "2 times]" in found


def test_an_answer_is_found_by_its_question(desk, recall):
    desk.turn("Which database shall the importer use?", prompt="start")
    desk.go_on(call("plan", steps=["a"]), "Done.", prompt="the second one")
    found = recall(query="importer database choice")
    assert re.search(r"\(after it, user, id \d+\) the second one", found) and "Found nowhere: choice" in found
    for arguments in ({"query": "importer database"}, {}):
        assert re.search(r"the second one\n  \(before it.*importer", recall(kind="user", **arguments))


def test_an_exact_string_comes_without_loose_matches(desk, recall):
    desk.turn("It says assert 2 == 0.", prompt="assert that 2 of them are 0")
    assert labels(recall(query="assert 2 == 0")) == ["assistant"]


def test_kind_and_turn_filter_or_list(desk, recall):
    desk.turn(Say("a walrus remark", [("run_command", {"command": "echo walrus"})]), prompt="walrus one", sandbox=False)
    desk.go_on("no more", prompt="walrus two")
    assert labels(recall(query="walrus", kind="result")) == ["result of run_command echo walrus"]
    assert labels(recall(query="walrus", kind="Tool_Call")) == ["call of run_command echo walrus"]
    assert labels(recall(query="walrus", turn=2)) == ["user"] and "no kind and turn" in recall(query="echo", turn=2)
    assert labels(recall(turn=1))[:4] == [
        "user",
        "assistant",
        "call of run_command echo walrus",
        "result of run_command echo walrus",
    ]
    assert "turn 6" in recall(turn=-2) and "no turn 99" in recall(turn=99)


def test_a_long_listing_goes_on_where_it_stopped(desk, recall):
    for number in range(12):
        desk.go_on(prompt=f"rule-{number} " + "word " * 230)
    first = recall(kind="user")
    second = recall(kind="user", offset=int(re.search(r"Go on with offset=(\d+)", first)[1]))
    assert re.findall(r"rule-(\d+)", first + second) == [str(number) for number in range(12)]


def test_the_conversation_around_an_id(desk, recall):
    for number in range(5):
        desk.go_on(f"reply-{number}", prompt=f"prompt-{number}")
    middle = re.match(r"\[id (\d+)", recall(query="prompt-2"))[1]
    assert re.findall(r"\w+-\d", recall(id=middle, around=2)) == [
        "prompt-1",
        "reply-1",
        "prompt-2",
        "reply-2",
        "prompt-3",
    ]
    assert re.findall(r"\w+-(\d)", recall(id=middle, around=True, kind="user")) == list("01234")
    assert "Nothing is stored" in recall(id="9999", around=1)


def test_what_was_taken_back_is_marked(desk, recall):
    desk.turn("Use the walrus.")
    desk.command("/revert files")
    assert "taken back or cleared: assistant" in recall(query="walrus")


def test_an_index_of_the_first_release_is_rebuilt(desk, recall):
    desk.turn("The tests were failing.")
    old = desk.write(desk.config.parent / "sessions/index-1.sqlite", "the text of a session")
    assert "failing" in recall(query="failed test") and not old.exists()


def test_a_half_typed_word_lists_every_session_that_has_it(desk):
    desk.turn(prompt="it is running")
    desk.turn(prompt="a runner")
    assert len(desk.run("--list-sessions", "runn").stdout.splitlines()) == 2
    desk.turn(prompt="it runs")
    assert len(desk.run("--list-sessions", "running").stdout.splitlines()) == 1


def test_an_embedder_joins_in_beside_the_steps_and_its_failure_leaves_the_words(desk, server, recall, monkeypatch):
    monkeypatch.setattr("enki_tui.features.recall.feature._INDEXING_DELAY_SECONDS", 0)
    desk.configure(roles={"embedding": "test/e"})
    asked = []

    def embed(request):
        asked.extend(request.body["input"])
        vectors = [[3, 0] if re.search("car|drive", text) else [0, 3] for text in request.body["input"]]
        return {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]}

    def has_vectors():
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(index)) as db:
            return db.execute("SELECT count(vector) FROM vectors").fetchone()[0]

    server.services["/v1/embeddings"] = embed
    index = desk.config.parent / "sessions" / INDEX
    desk.write("dump.txt", "a file's content")
    desk.turn(call("read_file", path="dump.txt"), "The car is red, with sk-" + "a1B2" * 10)
    assert not asked
    desk.command("/compact")
    desk.go_on(lambda request: str(eventually(lambda: index.exists() and has_vectors())))
    assert "The car is red" in recall(query="what do I drive").split("\n")[1]
    assert not re.search("content|a1B2", " ".join(asked))
    server.services["/v1/embeddings"] = lambda request: error(401, "Bad key")
    assert "The car is red" in recall(query="red things") and "by keyword alone" in desk.warnings[0]


@pytest.mark.parametrize("query", ["test_upload KeyError", "init cache", "initializ cache"])
def test_the_one_passage_with_all_the_words_leads(desk, recall, query):
    desk.turn("noise " * 500 + "FAILED test_upload - KeyError, in the initialization of the cache")
    for number in range(12):
        desk.go_on(f"The cache and test_upload, part {number}.", prompt=f"Is KeyError number {number} gone")
    assert "FAILED test_upload" in recall(query=query).split("\n[id")[0]


def test_outputs_that_differ_by_a_leading_number_are_no_copies(desk, recall):
    desk.turn(sh("printf '48211\\tbuild'"), sh("printf '312\\tbuild'"), sandbox=False)
    assert len(labels(recall(query="build", kind="result"))) == 2
    assert "needs a query" in recall(kind="user", all_sessions=True)
