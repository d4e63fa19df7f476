import re
import threading

import pytest

from enki_tui.agent.sessions import Sessions
from enki_tui.core.entries import TurnEnd, UserMessage
from enki_tui.sessions import passages
from tests.support.server import Say, call
from tests.support.terminal import eventually

NOISE = [f"user id {number} was retried, and the request handler said so" for number in range(700)]
NOISE += [f"this deployment's import of whatever, then {n}; retry_limit_seconds" for n in range(100)]
FACTS = [
    "max_retry_count = 17",
    "see RequestHandlerFactory for it",
    "ptr->next was null",
    "if a <=> b",
    "the user.id column",
    "昨天数据库已经恢复了",
    "commit 9f8e7d6c5b4a",
    "Ärger im Büro",
    'she said "NEAR(" and 100%_done',
    "the walrus migrated north in spring",
    "deploy port is 8431",
    "the limit of retry_limit is 5",
]


@pytest.fixture
def recall(desk):
    session = Sessions(desk.config.parent / "sessions", desk.project).new()
    for text in (*FACTS, *NOISE):
        session.append(UserMessage(text))
    session.append(TurnEnd("done"))
    session.close()
    desk.command("/clear")
    return lambda **arguments: desk.use("recall", {"continue_newest": True}, **arguments).text


@pytest.mark.parametrize("name", ["2", "#2", "E2", "[E2]"])
def test_an_id_may_be_written_as_it_is_cited(recall, name):
    assert recall(id=name).startswith(FACTS[1])


def test_the_best_match_comes_first(recall):
    queries = {
        0: ["max_retry_count", "MAX_RETRY_COUNT", "retry_count"],
        1: ["RequestHandlerFactory", "HandlerFactory"],
        2: ["ptr->next", "->"],
        3: ["<=>"],
        4: ["user.id"],
        5: ["恢复", "数据库", "数据库恢复", "数据库 恢复"],
        6: ["9f8e7d"],
        7: ["ärger", "buro"],
        8: ['"NEAR("', "100%_done", "%_"],
        9: ["when did the walrus go north?", '"migrated north"', "spring walrus"],
        10: ["what is the deploy port"],
        11: ["retry_limit"],
    }
    for place, wordings in queries.items():
        for query in wordings:
            assert recall(query=query).split("\n")[1] == FACTS[place], query


@pytest.mark.parametrize("query", ["zebra", '"', "zebra OR *", "\0", "(" * 900, "zebra:x -y^"])
def test_nothing_in_a_query_is_syntax(desk, query):
    desk.turn("hello")
    assert desk.use("recall", {"continue_newest": True}, query=query).text.startswith("Nothing matches")


def test_a_search_does_not_find_itself_and_needs_something_to_go_on(recall):
    assert recall(query="walrus") == recall(query="walrus") and "Give a query" in recall()
    assert all("Nothing is stored" in recall(id=name) for name in ("0", "99999", "../x/1", "²"))


@pytest.mark.parametrize("filler", ["ok\n", "没有换行"])
def test_a_hit_in_spilled_output_gives_the_offset_to_read_on_from(desk, filler):
    desk.configure(model={"context_window": 16_000})
    desk.write("big.log", f"{filler * 99_999}FATAL shard 4471 lost, and then{filler * 99_999}")
    desk.sh("cat big.log", {"sandbox": False})
    found = desk.use("recall", {"continue_newest": True}, query="fatal shard").text
    number, offset = re.match(r"\[id (\d+), offset (\d+), turn 1: result of run_command cat big.log\]", found).groups()
    page = desk.use("recall", {"continue_newest": True}, id=number, offset=offset).text
    assert page.startswith(found.split("\n")[1]) and "4471" in page[:500]


def test_what_the_model_wrote_and_what_was_taken_back_are_found(desk):
    desk.turn(Say("", [("write_file", {"path": "a.py", "content": 'print("一\\二")\n'})], "a secret hunch"))
    desk.command("/revert files")
    assert 'print("一\\二")' in desk.use("recall", {"continue_newest": True}, query='print("一\\二")').text
    assert "secret hunch" in desk.use("recall", {"continue_newest": True}, query="hunch").text


def test_all_sessions_reaches_those_in_scope_only(desk):
    desk.turn("the walrus is called Bert")
    desk.turn("the walrus is called Zed", cwd=desk.outside)
    elsewhere = next(log.stem for log in desk.logs if b"Zed" in log.read_bytes())
    assert "Nothing matches" in desk.use("recall", query="walrus").text
    found = desk.use("recall", query="walrus", all_sessions=True).text
    assert "Bert" in found and "Zed" not in found
    assert "Bert" in desk.use("recall", id=re.match(r"\[id ([^\s,:]+)", found)[1]).text
    assert "Nothing is stored" in desk.use("recall", id=f"{elsewhere}/7").text


def test_indexing_runs_beside_the_steps(desk, monkeypatch):
    threads = []
    catch_up = passages.catch_up
    monkeypatch.setattr("enki_tui.features.recall.feature._INDEXING_DELAY_SECONDS", 0)
    monkeypatch.setattr(passages, "catch_up", lambda *a: (catch_up(*a), threads.append(threading.current_thread())))
    desk.turn(call("run_command", command="seq 99999"), lambda request: str(eventually(lambda: threads)), sandbox=False)
    assert threads and threading.main_thread() not in threads
