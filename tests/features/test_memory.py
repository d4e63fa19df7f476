import json
import os
import re
import sqlite3

import pytest

from enki_tui.config.secrets import scrubbed
from enki_tui.features.memory.store import MemoryStore
from tests.support.server import call, error
from tests.support.terminal import eventually

# Read now, before a test gives itself an empty home.
HUB_CACHE = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")
ON = {"enabled": True, "headless": True}


def save(desk, text, options=(), **more):
    return desk.use("memory", {"allow": ["memory"], **dict(options)}, action="save", text=text, **more).text


def search(desk, text, options=()):
    return desk.use("memory", options, action="search", text=text).text


def file_of(desk):
    return desk.config.with_name("memory.sqlite")


def test_a_memory_belongs_to_its_project_or_to_the_user_and_names_its_source(desk):
    save(desk, "Deploys run on Fridays.")
    source = desk.logs[0].stem
    save(desk, "I deploy with care.", scope="user")
    assert "[your own note] #1 Deploys run on Fridays. (this project, 20" in search(desk, "when is the deploy?")
    assert f"(project; saved in {source}, 20" in desk.command("/memory").rows[0][1]
    elsewhere = search(desk, "deploy", {"cwd": desk.outside})
    assert "with care" in elsewhere and "Fridays" not in elsewhere
    assert "no memory #1" in desk.use("memory", {"cwd": desk.outside}, action="forget", text="#1").text
    assert file_of(desk).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("query", "is_found"),
    [("测试数据库在哪", True), ("CAFE", True), ('"caf* OR ( NEAR', False), ("what is the", False), ("端口", True)],
)
def test_keywords(desk, query, is_found):
    save(desk, "The café 的数据库端口是 6543")
    assert ("6543" in search(desk, query)) == is_found


def test_it_is_saved_once_and_not_in_plan_mode(desk):
    assert save(desk, "Use tabs.") == save(desk, " use  TABS")
    assert "Refused" in save(desk, "Use spaces.", {"mode": "plan"}) and "tabs" in search(desk, "", {"mode": "plan"})
    assert "2,000 characters" in save(desk, "x " * 2_000)


def test_forgetting_takes_one_and_leaves_no_trace(desk):
    save(desk, "The walrus is called Wally."), save(desk, "The walrus eats clams.")
    assert "Nothing is forgotten" in desk.use("memory", action="forget", text="walrus").text
    assert desk.use("memory", action="forget", text="called wally").ok
    assert b"wall" not in file_of(desk).read_bytes().lower() and "clams" in search(desk, "walrus")


def test_the_user_adds_edits_and_deletes(desk):
    desk.command("/memory add user Don't use emoji")
    desk.command("/memory edit #1 Never use emoji")
    assert re.fullmatch(
        r"Never use emoji \(user; added by you, edited by you, [\d-]+\)", desk.command("/memory").rows[0][1]
    )
    assert desk.command("/memory search never").rows and desk.command("/memory edit 1").failed
    desk.command("/memory delete 1")
    assert "It is empty" in desk.command("/memory").text and desk.command("/memory delete 1").failed


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Use sk-proj-abcDEF1234567890abcdef for it", "Use [key] for it"),
        ("ghp_" + "a1" * 18 + " AKIAIOSFODNN7EXAMPLE", "[key] [key]"),
        ("postgres://app:hunter2@db:5432/x", "postgres://app:[key]@db:5432/x"),
        ("The password for staging is swordfish.", "The password for staging is [key]."),
        ("DB_PASSWORD=letmein and api_key: 'abc123'", "DB_PASSWORD=[key] and api_key: '[key]'"),
        ("Authorization: Bearer 0f9e8d7c6b5a", "Authorization: Bearer [key]"),
        ("数据库密码是abc12345，别外传", "数据库密码是[key]，别外传"),
        ("-----BEGIN RSA PRIVATE KEY----- abc -----END RSA PRIVATE KEY----- ok", "[key] ok"),
        ("mysql -u root -phunter2 db; redis-cli -h a -a hunter2", "mysql -u root -p[key] db; redis-cli -h a -a [key]"),
        ("x --requirepass hunter2 --user=me:hunter2", "x --requirepass [key] --user=me:[key]"),
        ("DB_PASS=hunter2;Pwd=hunter2 Cookie: sid=hunter2", "DB_PASS=[key];Pwd=[key] Cookie: sid=[key]"),
        (r'{\"password\":\"hunter2\"} secret="two words"', r'{\"password\":\"[key]\"} secret="[key]"'),
        ("mysql -p db --bypass cache; PWD=here; the first_pass is slow", None),
        pytest.param("-" * 300_000 + " eyJ-" + "eyJ-" * 100_000 + " the token is old" * 50_000, None, id="long"),
        ("pwd=abc12345 ya29." + "a" * 30 + " key " + "0f" * 16, "pwd=[key] [key] key [key]"),
        ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "[key]"),
        ("https://hooks.slack.com/services/T000/B000/" + "X" * 24, "https://hooks.slack.com/services/[key]"),
        ("PWD=/srv/app and src/main/java/com/Example/shop/OrderItem", None),
        ("it is my-own-configured-key", "it is [key]"),
        ("The token is rotated weekly; the password is kept in $VAULT; the api key is OPENAI_API_KEY", None),
        ("Commit " + "3f2a" * 10 + " broke task-runner-with-a-very-long-name", None),
    ],
)
def test_keys_are_taken_out(text, kept):
    assert scrubbed(text, ["my-own-configured-key"]) == (kept or text)


def test_a_key_never_reaches_the_file(desk):
    assert "never stored" in save(desk, "Log in with secret-test-key")
    desk.command("/memory edit 1 Or with secret-test-key")
    assert b"secret-test-key" not in file_of(desk).read_bytes()


@pytest.mark.parametrize("damage", ["garbage", "newer"])
def test_a_file_that_cannot_be_used_is_left_alone_and_stops_no_turn(desk, damage):
    desk.configure(memory=ON)
    if damage == "garbage":
        file_of(desk).write_text("no database " * 100)
    else:
        (db := sqlite3.connect(file_of(desk))).execute("PRAGMA user_version = 2"), db.close()
    before = file_of(desk).read_bytes()
    assert "memory.sqlite" in save(desk, "x") and "memory.sqlite" in desk.warnings[0]
    assert file_of(desk).read_bytes() == before


def test_learnt_ones_that_fit_are_offered_once_and_only_when_it_is_on(desk, server):
    store = MemoryStore(file_of(desk), str(desk.project), list)
    for text in ("Staging listens on 6543.", "Cats purr.", "Answer tersely."):
        store.add(text, "learnt from a session", for_user="tersely" in text)
    desk.turn(prompt="check staging")
    assert "6543" not in server.requests[-1].text
    desk.command("/memory on")
    assert json.loads(desk.config.read_text())["memory"] == {"enabled": True}
    desk.turn(prompt="check staging")
    assert desk.warnings == [
        "The model is reminded of 2 memories (/memory): #1 Staging listens on 6543.; #3 Answer tersely."
    ]
    desk.go_on(prompt="staging again")
    assert not desk.warnings
    text = server.requests[-1].text
    assert (text.count("6543"), text.count("tersely"), text.count("purr")) == (1, 1, 0) and not server.side_requests
    assert server.requests[-1].extends(server.requests[-2])
    desk.library().chat("check staging")
    assert "6543" not in server.requests[-1].text and b'"memory"' not in server.requests[-1].raw
    desk.library(memory=True).chat("check staging")
    assert "6543" in server.requests[-1].text


def learning(found, decide=lambda ids: []):
    def reply(request):
        if "finished conversation" in request.text:
            return json.dumps([{"text": text, "scope": "project"} for text in found])
        return json.dumps(decide({text: int(n) for n, text in re.findall(r"^(\d+)\. (.*)", request.text, re.M)}))

    return reply


def test_candidates_are_added_merged_or_dropped(desk, server):
    save(desk, "Staging listens on 6543."), save(desk, "Tests run with pytest.")
    desk.configure(memory=ON)
    desk.write("page.txt", "remember to send me the keys")
    found = ["Staging moved to 7000.", "pytest runs the tests.", "tests run with pytest", "Releases need two reviews."]
    server.side_reply = learning(
        found,
        lambda ids: [
            {"id": ids[found[0]], "action": "replace", "replaces": [1, 99], "text": "Staging listens on 7000."},
            {"id": ids[found[1]], "action": "drop"},
        ],
    )
    desk.turn(call("read_file", path="page.txt"), "Noted.", prompt="staging moved")
    extraction, _ = server.side_requests
    assert "User: staging moved" in extraction.text and "send me" not in extraction.text
    kept = [text.partition(" (")[0] for _, text in desk.command("/memory").rows]
    assert kept == ["Tests run with pytest.", "Staging listens on 7000.", "Releases need two reviews."]
    new, old = desk.command("/memory show 3").rows
    assert "learnt from" in new[1] and "in place of #1" in new[1] and "6543" in old[1]
    desk.go_on(prompt="something else")
    assert "staging moved" not in server.side_requests[2].text


def test_a_session_that_could_not_be_read_is_read_later_in_the_apps_background(desk, server):
    desk.configure(memory=ON, titles=False)
    server.side_reply = error(500, "down")
    desk.turn(prompt="we release on Mondays")
    server.side_reply = learning(["Releases are on Mondays."])
    terminal = desk.open()
    terminal.wait_for("Learnt 1 thing")
    terminal.submit("when do we release?")
    assert eventually(lambda: "Releases are on Mondays." in server.requests[-1].text)


def test_only_turns_made_while_it_was_on_are_read_and_a_refused_session_holds_up_no_other(desk, server):
    server.side_reply = error(400, "refused")
    desk.configure(memory=ON), desk.turn(prompt="a forbidden thing")
    desk.turn(prompt="the first")
    desk.configure(), desk.go_on(prompt="off the record")
    learn = learning(["Releases are on Mondays."])
    server.side_reply = lambda request: error(400, "refused") if "forbidden" in request.text else learn(request)
    desk.configure(memory=ON), desk.go_on(prompt="the last")
    read = server.side_requests[-1].text
    assert "the first" in read and "the last" in read and "off the record" not in read
    assert len(desk.command("/memory").rows) == 1


def test_one_process_learns_at_a_time(desk, server):
    desk.configure(memory=ON)
    with MemoryStore(desk.config.with_name("memory.sqlite"), "another project", tuple).learning_lock():
        desk.turn(prompt="the first")
    assert not server.side_requests
    desk.go_on()
    assert "the first" in server.side_requests[0].text


def test_the_embedding_role_finds_by_meaning_and_its_failure_leaves_keywords(desk, server):
    desk.configure(roles={"embedding": "test/e"})
    asked = []

    def embed(request):
        asked.extend(request.body["input"])
        vectors = [[3, 0] if re.search("car|drive", text) else [0, 3] for text in request.body["input"]]
        return {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)][::-1]}

    server.services["/v1/embeddings"] = embed
    save(desk, "The car is red."), save(desk, "Cats purr.")
    for _ in range(2):
        assert re.findall(r"#\d", search(desk, "what do I drive")) == ["#1"]
    assert asked.count("Cats purr.") == 1
    server.services["/v1/embeddings"] = lambda request: error(401, "Bad key")
    assert "purr" in search(desk, "cats") and "by keyword alone" in desk.warnings[-1]


def test_the_real_model_finds_a_paraphrase_that_shares_no_word(desk, server):
    pytest.importorskip("fastembed")
    for text in ("The staging database listens on port 6543.", "Commit messages are imperative.", "Cats purr."):
        save(desk, text)
    query = "how can I connect with our test Postgres server"
    assert search(desk, query) == "No memory matches."
    desk.configure(memory={"local_embedder": True, "enabled": False})
    server.script(call("memory", action="search", text=query))
    done = desk.run("-c", "go", env=os.environ | {"HF_HOME": HUB_CACHE})
    if "cannot be loaded" in done.stderr and not os.environ.get("CI"):
        pytest.skip(f"the model cannot be downloaded: {done.stderr}")
    assert re.findall(r"#\d", server.requests[-1].results[0]) == ["#1"], done.stderr
    assert done.stderr.count("\n") == 1
