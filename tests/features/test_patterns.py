import asyncio

import pytest

from enki_tui.core.errors import EnkiballError
from enki_tui.core.views import Send
from tests.support.family import Family, agents
from tests.support.server import Say, call, error


def test_a_lead_that_hands_nothing_out_is_told_once(desk, server):
    family = Family(server, "I did it alone", agents("front", "back"), "all good", front=["f"], back=["b"])
    agent = desk.library()
    assert agent.team("go and build it").final_text == "all good"
    assert "you lead it" in family.requests["go"][0].text and [text[0] for text in family.last().results] == ["f", "b"]
    agent.chat("go on")
    assert family.last().text.count("you lead it") == 1 and family.last().text.count("handed nothing out") == 1


def test_a_handoff_gives_the_role_only_the_brief_and_its_report_stays(desk, server):
    family = Family(server, "noted", "Brief: check calc.py", You=["It is wrong."])
    agent = desk.library()
    agent.chat("go, with a private aside")
    assert asyncio.run(agent.ahandoff("reviewer", "go easy")).final_text == "It is wrong."
    seen = family.last("You").text
    assert "Brief: check calc.py" in seen and "go easy" in seen and "You review" in seen and "private" not in seen
    agent.chat("go on")
    assert "It is wrong." in family.last().text
    with pytest.raises(ValueError, match="no role 'boss'"):
        agent.handoff("boss")


@pytest.mark.parametrize(
    ("judgement", "confidence", "answer"),
    [
        ("```json\n[[1, 2], [3]]\n```", 0.6, "Port 80."),
        ("[[1, 2, 3, 3]] I am 99% sure", 0.4, "Port 80."),
        ('[["a"]]', 0.4, "Port 80."),
        (error(500, "down"), 0.4, "Port 80."),
    ],
)
def test_confidence_is_the_share_of_runs_that_agree(desk, server, judgement, confidence, answer):
    desk.configure(limits={"agents": 1})
    reports = [
        "Sure.\nANSWER: Port 80.",
        "**Answer:** port 80",
        "ANSWER: the HTTP port",
        "It is 8080",
        error(400, "no"),
    ]
    Family(server, Which=reports)
    server.side_reply = judgement
    found = desk.library().replicate("Which port?", 5)
    assert (found.confidence, found.answer, found.runs, len(found.failed)) == (confidence, answer, 5, 1)
    assert "Disagreeing: 1 of 5 (t4):\n\nIt is 8080" in found.text and "No answer from t5: failed" in found.text


@pytest.mark.parametrize("ask", [lambda agent: agent.handoff("worker"), lambda agent: agent.replicate("You there?", 2)])
def test_the_turn_fails_if_nobody_could_do_the_work(desk, server, ask):
    Family(server, You=[error(401, "Bad key")] * 2)
    with pytest.raises(EnkiballError, match="Bad key"):
        ask(desk.library())


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_requests_only_grow_through_forks_and_made_up_replies(desk, server, api):
    desk.configure(provider={"api": api})
    server.script(
        Say(thinking="hm", calls=[("agent", {"prompt": "p", "mode": "fork"})]), "forked", Say("a", thinking="hm")
    )
    agent = desk.library()
    agent.chat("go"), agent.replicate("Which?", 2), agent.handoff("reviewer"), agent.chat("go on")
    first, fork, second, replica, _, brief, _, last = server.requests
    assert fork.extends(first) and replica.extends(second) and brief.extends(second) and last.extends(brief)


def test_a_tie_has_no_answer_and_replicas_only_read(desk, server):
    desk.configure(limits={"agents": 1})
    Family(server, agents("Which", replicas=2), Which=[call("write_file", path="a", content="x"), "-1", "1"])
    desk.turn()
    assert desk.results[0].text.startswith("No answer has the most votes.\n\nConfidence 50%")
    assert not (desk.project / "a").exists()


def test_the_commands_say_what_they_lack(desk):
    assert "no earlier message" in desk.command("/replicate 3").text
    desk.turn(prompt="Which port?")
    assert desk.command("/replicate 3") == Send("Which port?") and desk.command("/team build it") == Send("build it")
    for line, cause in (
        ("/replicate 99", "2 to 20"),
        ("/handoff", "explorer"),
        ("/handoff x", "no role"),
        ("/team", "Use"),
    ):
        assert cause in desk.command(line).text
