"""The limits of docs/limits.md that no test of their own feature tries: what is within works, what is past is told."""

import json

import PIL.Image
import pytest

from enki_tui.core.errors import ConfigError
from enki_tui.mcp.schemas import portable_schema
from tests.support.server import Raw, Say, call


def nested(levels, key="not"):
    return f'{{"{key}":' * (levels - 1) + "{}" + "}" * (levels - 1)


def test_a_message_that_is_too_long_is_refused_and_changes_nothing(desk):
    too_long, agent = "x" * 20_000_001, desk.library()
    for ask in (lambda: agent.chat(too_long), lambda: desk.turn(prompt=too_long)):
        with pytest.raises(ConfigError, match="over 20,000,000 characters"):
            ask()
    assert not desk.logs and not desk.server.requests
    agent.chat("short")
    assert desk.server.requests[0].messages[-1]["content"] == "short"


@pytest.mark.heavy
def test_the_most_that_may_be_piped_in_is_taken(desk):
    assert desk.result("-c", "go", piped="a line of a log\n" * 1_000_000)["ok"]


def test_an_endless_line_for_the_repl_is_refused(desk):
    with open("/dev/zero", "rb") as endless:
        done = desk.run("--cli", stdin=endless)
    assert done.returncode == 2 and "over 16,000,000 bytes" in done.stderr


def test_a_huge_file_is_read_in_pages_and_not_edited(desk):
    with desk.write("big.txt", "a line\n" * 20_000).open("ab") as file:
        file.truncate(32_000_001)
    assert desk.use("read_file", path="big.txt").ok
    assert "over 32,000,000 bytes" in desk.use("edit", path="big.txt", old_text="a", new_text="b").text


def test_a_command_that_is_too_long_is_refused(desk):
    assert desk.sh(": " + "x" * 119_998, {"sandbox": False}).ok
    assert "at most 120,000 bytes" in desk.sh(": " + "x" * 119_999).text


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (" " * 4_000_001, "larger than 4,000,000 bytes"),
        (nested(65), "over 64 levels"),
        (nested(100_000), "over 64 levels"),
    ],
    ids=["large", "deep", "very deep"],
)
def test_settings_past_a_limit_are_refused(desk, content, said):
    desk.config.write_text(content)
    with pytest.raises(ConfigError, match=said):
        desk.turn()


@pytest.mark.parametrize("levels", [65, 100_000])
def test_arguments_nested_too_deeply_go_back_to_the_model(desk, levels):
    assert desk.turn(Say(calls=[("plan", nested(levels, "steps"))])).stop == "done"
    assert "over 64 levels" in desk.results[0].text


def test_a_schema_and_its_reply_may_be_64_levels_deep(desk):
    schema = desk.write("schema.json", nested(64, "additionalProperties"))
    assert desk.turn(nested(65), nested(64), json_schema=schema).stop == "done"
    assert "over 64 levels" in desk.server.requests[1].text
    schema.write_text(nested(65))
    assert "over 64 levels" in desk.result("-c", "go", "--json-schema", schema, status=2)["error"]["message"]


def test_a_schema_that_refers_to_itself_without_end_is_bad_usage(desk):
    end = desk.turn("{}", json_schema=desk.write("schema.json", '{"$ref": "#"}'))
    assert (end.error.kind, len(desk.server.requests)) == ("config", 1)


def test_a_tools_schema_is_never_too_deep_for_the_log(desk):
    agent = desk.library()
    agent.register_tool(lambda args: "done", "deep", parameters=json.loads(nested(64)))
    with pytest.raises(ValueError, match="over 64 levels"):
        agent.register_tool(lambda args: "done", "deeper", parameters=json.loads(nested(65)))
    desk.server.script(call("deep"))
    agent.chat("go")
    assert desk.server.requests[1].results == ["done"]
    of_a_server = {"properties": {"a": {"type": "object", "default": json.loads(nested(300))}}}
    assert "default" not in portable_schema(of_a_server)["properties"]["a"]


def test_a_message_takes_twenty_images(desk):
    paths = [desk.project / f"{number}.png" for number in range(1, 22)]
    for width, path in enumerate(paths, 1):
        PIL.Image.new("RGB", (width, 1)).save(path)
    agent = desk.library()
    with pytest.raises(ConfigError, match="at most 20 images"):
        agent.chat("go", images=paths)
    assert agent.chat("go", images=paths[:20]).content == "ok"


def test_a_project_with_too_many_files_is_named(desk):
    for number in range(501):
        desk.write(f".enkiball/commands/{number}.md")
    assert "over 500 files" in desk.run("-c", "go").stderr


@pytest.mark.heavy
def test_an_event_of_a_stream_that_is_too_large_fails_the_request(desk):
    end = desk.turn(Raw(b"data: " + b"x" * 64_000_001 + b"\n\n"))
    assert end.error.kind == "network" and "64000000" in end.error.message.replace(",", ""), end.error
