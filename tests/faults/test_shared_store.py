"""Eight processes at once on one session store."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Say
from tests.support.sizes import small_and_full
from tests.support.terminal import eventually

PROCESSES = 8


def write_search_answer(request):
    word = [message["content"] for message in request.messages if message["role"] == "user"][-1]
    calls = [("write_file", {"path": word, "content": word}), ("recall", {"query": "word", "all_sessions": True})]
    return f"answered {word}" if request.results else Say(calls=calls)


@pytest.mark.needs("git")
@small_and_full("rounds", 1, 2)
def test_each_keeps_its_own_session_and_the_index_knows_them_all(desk, server, rounds):
    server.always(write_search_answer)

    def life(number):
        rng, resume = random.Random(number), []
        for turn in range(rounds):
            done = desk.run("-c", f"word{number}x{turn}", "--no-sandbox", "--output-format", "json", *resume)
            result = json.loads(done.stdout)
            assert result["ok"] and all(made["ok"] for made in result["tool_calls"]), done
            assert all("Another session is open" in line for line in done.stderr.splitlines()), done
            resume = ["--resume", result["session_id"]]
            if turn:
                assert desk.run(*rng.choice([("--list-sessions", "word"), ("--export", resume[1])])).returncode == 0
        return resume[1]

    with ThreadPoolExecutor(PROCESSES) as pool:
        sessions = list(pool.map(life, range(PROCESSES)))
    listed = desk.run("--list-sessions", "answered").stdout.splitlines()
    assert sorted(line.split("\t")[0] for line in listed) == sorted(sessions) == [log.stem for log in desk.logs]
    assert all(f"\t{rounds} turn" in line for line in listed)


@pytest.mark.heavy
def test_of_eight_that_resume_one_session_one_writes_and_the_rest_are_told(desk, server):
    desk.turn()
    server.always(Say("mine", then="hang"))
    processes = [desk.start("-c", f"from {number}", "--continue") for number in range(PROCESSES)]
    assert eventually(lambda: sum(process.poll() is None for process in processes) == 1, 60)
    assert all("another Enkiball" in process.stderr.read() for process in processes if process.returncode)
    assert server.hanging.wait(30) and desk.logs[0].read_text().count('"from ') == 1
