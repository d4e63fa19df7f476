import json
import pickle

import pytest

from enki_tui import EnkiballError, Note, SessionRecord, SessionStore
from enki_tui.sessions import loading
from tests.providers.test_images import picture
from tests.sessions.test_old_format import old_session
from tests.support.server import Say, call


def said(messages):
    return [message["content"] for message in messages if message["role"] == "user"]


def user(text):
    return [{"role": "user", "content": text}, {"role": "assistant", "content": "yes"}]


def files_under(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_messages_survive_json_and_another_agent(desk, server):
    picture(desk, "a.png")
    server.script(Say("Looking", [("read_image", {"path": "a.png"})], "hmm"), call("list_dir"), "Red")
    agent, other = desk.library(system_prompt="You are Marvin."), desk.library()
    agent.chat("what?", ["a.png"], system_context="It is Tuesday.")
    agent.compact()
    agent.chat("and?")
    other.load_messages(json.loads(json.dumps(agent.messages)))
    assert other.messages == agent.messages and other.user_turn_count() == 2
    assert [(m["role"], "tool_calls" in m) for m in agent.history()] == [
        (role, False) for role in ("user", "assistant", "assistant", "user", "assistant")
    ]
    other.chat("go on")
    text = server.requests[-1].text
    assert text.startswith("You are Marvin.") and "A short summary" in text and "Looking" not in text
    other.reset()
    assert other.messages == [{"role": "system", "content": desk.library().system_prompt}]


def test_adding_a_message_keeps_the_cached_prefix(desk, server):
    agent = desk.library()
    agent.chat("one")
    agent.compact()
    agent.chat("two")
    agent.load_messages([*agent.messages, {"role": "system", "content": "Active target: db"}])
    agent.chat("three")
    assert server.requests[-1].extends(server.requests[-2]) and "Active target" in server.requests[-1].text
    assert agent.revert() == 1 and agent.messages[-1]["content"] == "Active target: db"


def test_a_turns_context_goes_with_it(desk, server):
    agent = desk.library()
    for day in ("Monday", "Tuesday"):
        agent.chat("go", system_context=day)
    assert [m["content"] for m in agent.fork_at_turn(1)[1:]] == ["Monday", "go", "ok"]
    assert agent.fork_at_turn(0) == agent.fork_at_turn(3) == []
    assert (agent.revert(0), agent.revert(), agent.last_reply()) == (0, 1, "ok")
    agent.chat("again")
    assert "Tuesday" not in server.requests[-1].text
    assert (agent.revert(9), agent.revert(), agent.last_reply(), len(agent.messages)) == (2, 0, "", 1)


@pytest.mark.parametrize("bad", ["text", {"content": "x"}, {"role": "robot"}, {"role": "assistant", "tool_calls": [1]}])
def test_a_bad_message_is_named_and_nothing_is_lost(desk, bad):
    agent = desk.library()
    agent.chat("keep me")
    with pytest.raises(ValueError, match=r"messages\[2\]"):
        agent.load_messages([*user("new"), bad])
    assert said(agent.messages) == ["keep me"]


def test_an_unanswered_call_is_made_acceptable(desk, server):
    look = {"id": "c", "function": {"name": "list_dir", "arguments": {}}}
    agent = desk.library()
    agent.load_messages([{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [look]}])
    assert agent.chat("go").content == "ok"


def test_files_cannot_be_reverted_without_checkpoints(desk):
    agent = desk.library()
    agent.chat("go")
    with pytest.raises(EnkiballError, match="checkpoints=True"):
        agent.revert(files=True)
    assert agent.user_turn_count() == 1


@pytest.mark.needs("bwrap")
def test_nothing_is_written_until_it_is_saved_and_then_only_what_was_saved(desk, server):
    before = files_under(desk.home)
    server.script(call("run_command", command="touch made ~/made"), call("recall", query="one", all_sessions=True))
    with desk.library(checkpoints=True) as agent:
        agent.chat("one")
        assert agent.list_sessions() == []
    assert files_under(desk.home) == before
    first = agent.save_session()
    agent.chat("two")
    assert said(SessionStore().load(first.session_id).messages) == ["one"]
    assert agent.save_session("named").session_id == first.session_id
    assert [(record.name, said(record.messages)) for record in agent.list_sessions()] == [("named", ["one", "two"])]
    assert said(first.messages) == ["one"]


def test_a_save_never_takes_the_place_of_another_conversation(desk):
    agent = desk.library()
    agent.chat("one")
    agent.save_session("a")
    agent.chat("two")
    agent.save_session("b")
    agent.reset()
    agent.chat("three")
    agent.save_session()
    agent.load_messages(user("four"))
    agent.save_session()
    saved = sorted((record.name, said(record.messages)) for record in agent.list_sessions())
    assert saved == [("a", ["one"]), ("b", ["one", "two"]), ("untitled", ["four"]), ("untitled", ["three"])]


def test_of_two_programs_that_load_one_session_neither_loses_a_turn(desk, server, caplog):
    desk.turn(prompt="one")
    agents = desk.library(), desk.library()
    for agent, text in zip(agents, "ab", strict=True):
        agent.load_session(desk.logs[0].stem)
        agent.chat(text)
    assert server.requests[1].messages[0]["content"] == server.requests[0].messages[0]["content"]
    first, second = (agent.save_session() for agent in agents)
    assert (said(first.messages), said(second.messages)) == (["one", "a"], ["one", "b"])
    assert "saved as a new one" in caplog.text and len(desk.logs) == 2
    desk.turn(prompt="two", resume=first.session_id)
    assert "a" in said(server.requests[-1].messages)


def test_a_saved_session_has_its_images_and_goes_on_with_the_same_prefix(desk, server):
    with desk.library(all_skills=True, memory=True) as agent:
        agent.chat("look", [picture(desk, "a.png")])
        saved = agent.save_session()
    desk.turn(resume=saved.session_id)
    assert server.requests[-1].extends(server.requests[-2])


def test_persist_saves_each_step_and_lets_go_at_shutdown(desk, server):
    with desk.library(persist=True) as agent:
        agent.chat("one")
        assert len(desk.logs) == 1
        with pytest.raises(EnkiballError, match="open in another"):
            desk.library(persist=True).load_session(desk.logs[0].stem)
    desk.go_on(prompt="two")
    agent.chat("three")
    agent.persist = False
    agent.chat("four")
    assert said(SessionStore().load(desk.logs[0].stem).messages) == ["one", "two", "three"]
    agent.persist = True
    agent.chat("five")
    assert [said(record.messages) for record in agent.list_sessions()] == [["one", "two", "three", "four", "five"]]


def test_a_session_of_the_old_release_loads_whole_and_its_file_stays(desk, server):
    file = old_session(desk)
    before, agent = file.read_text(), desk.library()
    record = agent.load_session(file.stem)
    assert record.to_dict() == json.loads(before) and desk.logs == []
    agent.chat("more")
    assert "the old gist" in server.requests[-1].text
    assert agent.save_session().session_id == file.stem and file.read_text() == before
    assert [(record.name, said(record.messages)[-1]) for record in agent.list_sessions()] == [("旧 name", "more")]


def test_listing_reads_no_messages(desk, monkeypatch):
    store, converted = SessionStore(), []
    store.create("a", user("one"))
    monkeypatch.setattr(loading, "chat_messages", lambda entries, blobs: converted.append(entries) or ["read"])
    record = pickle.loads(pickle.dumps(store.list_sessions()[0]))
    assert "a" in repr(record) and not converted
    assert record.messages == record.messages == ["read"] and len(converted) == 1


@pytest.mark.parametrize(
    "make", [lambda d: SessionStore(), *(lambda d, p=p: d.library(persist=p).session_store for p in (False, True))]
)
def test_the_store(desk, make):
    store, prompt = make(desk), [{"role": "system", "content": "Be brief."}]
    draft = store.begin_new("draft")
    store.save_current_messages([])
    assert store.current_session_id == draft.session_id and store.current_session_name == "draft"
    store.save_current_messages(prompt + user("one"))
    store.rename_current("first")
    second = store.create("second", user("two"))
    store.save_messages(draft.session_id, prompt + user("other"))
    assert (
        store.current_session_persisted and store.resolve(" 2") == store.resolve(second.session_id) == second.session_id
    )
    assert store.resolve("3") is store.resolve("../x") is None
    record = store.load(draft.session_id)
    assert (record.name, record.messages, record.cwd) == ("first", prompt + user("other"), str(desk.project))
    store.save(SessionRecord.from_dict(record.to_dict() | {"session_id": "copy", "name": "copied"}))
    store.switch_to(store.load("copy"))
    assert (store.current_session_id, store.current_session_name) == ("copy", "copied")
    assert "other" in store.export_session("copy").read_text()
    for missing in (store.load, store.export_session, SessionStore(desk.outside).load):
        with pytest.raises(FileNotFoundError):
            missing("copy" if missing.__self__ is not store else "none")
    with pytest.raises(EnkiballError):
        store.save(SessionRecord("../escape", "", "", "", []))


def test_save_session_follows_the_stores_pointer(desk):
    agent = desk.library()
    made = agent.session_store.create("mine")
    agent.chat("one")
    assert agent.save_session().session_id == made.session_id
    assert [(record.name, said(record.messages)) for record in agent.list_sessions()] == [("mine", ["one"])]


@pytest.mark.parametrize("folder", ["kept", "."])
def test_a_session_dir_in_the_workspace_is_hidden_from_the_tools(desk, server, folder):
    agent = desk.library(session_dir=folder, persist=True)
    agent.chat("secret")
    (log,) = desk.project.rglob("*.jsonl")
    server.script(call("read_file", path=str(log)))
    agent.chat("go")
    assert server.requests[-1].results[0].startswith("Refused")
    assert agent.session_store.export_dir == (desk.project / folder).parent / "exports"


def test_settings_are_each_instances_own(desk, server):
    config = json.loads(desk.config.read_text())
    config["providers"] |= {"second": {"base_url": server.url, "models": {"n": {}}}, "keyless": {"api_key": ""}}
    desk.config.write_text(json.dumps(config))
    agent, other = desk.library(state_path=desk.outside / "state.json"), desk.library()
    agent.config["providers"].clear()
    assert not agent.switch_provider("keyless") and agent.switch_provider("second")
    agent.auto_compact_threshold_ratio, agent.system_prompt, agent.show_thinking = 0.5, "New.", True
    assert (agent.model, agent.list_models(), agent.list_models("test", remote=False)) == ("n", ["n", "m"], ["m"])
    agent.model = "test/m"
    agent.chat("go")
    assert server.requests[-1].body["model"] == "test/m" and server.requests[-1].text.startswith("New.")
    assert (other.provider, other.auto_compact_effective_threshold_tokens, other.show_thinking) == (
        "test",
        280_000,
        False,
    )
    assert desk.library().provider == "test" and desk.library(state_path=agent.state_path).provider == "second"
    assert repr(agent) == "Enkiball(provider='second', model='test/m', messages=3, tokens=1050)"


def test_a_session_that_the_store_has_touched_is_not_replaced_either(desk):
    agent, other = desk.library(), desk.library()
    agent.chat("one")
    saved = agent.save_session("a")
    agent.session_store.rename_current("kept")
    other.load_session(saved.session_id)
    other.chat("theirs")
    other.save_session()
    agent.chat("mine")
    agent.save_session()
    agent.session_store.save_current_messages(agent.messages)
    agent.reset()
    agent.chat("new")
    agent.save_session()
    late = desk.library()
    late.session_store.switch_to(saved)
    late.persist = True
    assert said(late.messages) == ["one", "theirs"]
    assert sorted(said(record.messages) for record in agent.list_sessions()) == [
        ["new"],
        ["one", "mine"],
        ["one", "theirs"],
    ]


def test_saving_after_a_shutdown_keeps_no_lock(desk):
    with desk.library(persist=True) as agent:
        agent.chat("one")
    assert desk.library(persist=True).load_session(agent.save_session("late").session_id).name == "late"


def test_a_programs_own_growing_list_is_stored_once(desk):
    agent, own = desk.library(persist=True), []
    for number in range(3):
        own += [
            {"role": "user", "content": f"said {number}"},
            {"role": "assistant", "content": "yes", "tool_calls": None},
        ]
        agent.load_messages(own)
    assert desk.logs[0].read_text().count("said 0") == 1


def test_a_saved_record_keeps_its_age(desk):
    (store := SessionStore()).save(SessionRecord("old", "a", "2020-01-01T00:00:00+00:00", "", user("one")))
    assert store.load("old").created_at == "2020-01-01T00:00:00+00:00"


def test_the_config_shows_what_was_switched_in_this_instance(desk):
    desk.configure(mcp={"servers": {"a": {"command": "true"}, "broken": 7}})
    agent, other = (desk.library(auto_start_mcp=False) for _ in range(2))
    agent.mcp_disable("a")
    agent.auto_compact_enabled = False
    assert agent.config["mcp"]["servers"] == {"a": {"command": "true", "enabled": False}, "broken": 7}
    assert agent.config["auto_compact"] == {"enabled": False, "threshold_ratio": 0.7, "price_tiers": True}
    assert other.config["mcp"]["servers"]["a"]["enabled"] and other.config["auto_compact"]["enabled"]


def test_a_turn_follows_a_command_that_wrote_to_the_log_after_a_shutdown(desk):
    with desk.library(persist=True) as agent:
        agent.chat("one")
    agent._controller.agent.session.append(Note("of a command", {}))
    assert agent.chat("two").content == "ok"
