"""What the model is offered, and how its calls meet the gate."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from enki_tui.mcp.names import tool_name
from enki_tui.mcp.schemas import portable_schema
from tests.support.mcp_servers import noted, offered, peer, serve
from tests.support.server import Say, call

TEXT = {"type": "string"}
SMALL = {"context_window": 16_000}


def test_names_are_safe_and_unique():
    servers = ["a", "a_", "a__b", "a.b", "a_b", "数据", "文件", "s" * 70, "s" * 71]
    tools = ["c", "_c", "b__c", "x.y", "x_y", "x/y", "查", "找", "", "t" * 99, "t" * 100, "c\n"]
    names = [tool_name(server, tool) for server in servers for tool in tools]
    assert len(set(names)) == len(names) and all(re.fullmatch("mcp__[A-Za-z0-9_-]{1,59}", name) for name in names)
    assert tool_name("my-server", "get_thing") == "mcp__my-server__get_thing"


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"anyOf": [TEXT, {"type": "null"}], "default": None, "title": "X"}, TEXT),
        ({"type": ["string", "null"], "enum": ["a", None]}, TEXT | {"enum": ["a"]}),
        ({"type": ["string", "integer"]}, {"anyOf": [TEXT, {"type": "integer"}]}),
        ({"const": 3}, {"type": "integer", "enum": [3]}),
        ({"type": "array", "items": [TEXT]}, {"type": "array", "items": TEXT}),
        ({"type": "array"}, {"type": "array", "items": TEXT | {"description": "(Any JSON value, as JSON text.)"}}),
        ({"type": "object"}, {"type": "object", "properties": {}, "additionalProperties": True}),
        ({"$ref": "#/$defs/a~1b", "description": "Mine"}, TEXT | {"description": "Mine"}),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, {"type": "number", "minimum": 0}),
        ({"type": "string", "pattern": r"^\p{L}+$", "required": True}, TEXT),
    ],
)
def test_a_property_is_rewritten(given, wanted):
    schema = {"properties": {"x": given}, "required": ["x", "gone"], "$defs": {"a/b": TEXT | {"description": "Its"}}}
    assert portable_schema(schema) == {"type": "object", "properties": {"x": wanted}, "required": ["x"]}


def test_choices_at_the_root_become_one_object():
    def choice(kind, other):
        return {"properties": {"kind": {"const": kind}, other: TEXT}, "required": ["kind", other]}

    properties = {"kind": TEXT | {"enum": ["a", "b"]}, "x": TEXT, "y": TEXT}
    wanted = {"type": "object", "properties": properties, "required": ["kind"]}
    assert portable_schema({"type": "object", "oneOf": [choice("a", "x"), choice("b", "y")]}) == wanted


def test_endless_and_exploding_references_are_cut():
    doubling = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcd"}} for n in range(40)}
    properties = {"tree": {"$ref": "#"}, "wide": {"$ref": "#/$defs/d0"}, "far": {"$ref": "https://example.com/x"}}
    text = json.dumps(schema := portable_schema({"properties": properties, "$defs": doubling}))
    Draft202012Validator.check_schema(schema)
    assert len(text) < 50_000 and "$ref" not in text


def test_odd_tools_are_offered_and_map_back(desk, server):
    odd = {"name": "files.read/all", "inputSchema": {"properties": {"ids[]": TEXT, "n": "int"}, "required": ["ids[]"]}}
    broken = [
        {"description": "no name"},
        {"name": "nan", "inputSchema": {"properties": {"x": {"maximum": float("nan")}}}},
    ]
    serve(desk, **{"my server": peer(f"tools={json.dumps([odd, odd, *broken])}")})

    def use_it(request):
        (tool,) = (tool for name, tool in offered(request).items() if "files_read_all" in name)
        return Say(calls=[(tool["name"], {tool["parameters"]["required"][0]: "1"})])

    desk.turn(use_it)
    assert json.loads(desk.results[0].text) == {"files.read/all": {"ids[]": "1"}}
    assert len(offered(server.requests[0])) == 9 and not re.search(rb"NaN|ids\[", server.requests[0].raw)


def test_a_resumed_session_extends_its_requests(desk, server):
    serve(desk, a=peer("instructions=Hello"), b=peer())
    desk.turn()
    desk.go_on()
    assert server.requests[1].extends(server.requests[0])


def test_only_the_chosen_tools_are_offered(desk, server):
    serve(desk, p=peer(enabled_tools=["echo", "env"], disabled_tools=["env"]))
    assert not desk.use("mcp__p__env", name="HOME").ok and list(offered(server.requests[0])) == ["mcp__p__echo"]


@pytest.mark.parametrize("many", [0, 300])
def test_plan_mode_runs_only_what_is_marked_read_only(desk, many):
    serve(desk, SMALL, p=peer(f"many={many}"))
    names = ["mcp__p__echo", "mcp__p__grow"]
    desk.turn(Say(calls=[("mcp__call", {"name": name}) if many else (name, {}) for name in names]), mode="plan")
    assert [result.status for result in desk.results] == ["ok", "denied"]


def test_many_tools_are_found_and_called(desk, server):
    serve(desk, SMALL, p=peer("many=300"))
    desk.turn(
        call("mcp__find", query="who looks after widget217x"),
        call("mcp__call", name="mcp__p__tool_217", arguments='{"a": 1}'),
        call("mcp__p__tool_3"),
        call("mcp__call", name="mcp__p__ecko"),
        call("mcp__call", name="echo", word="beside the arguments"),
        call("mcp__call", name="run_command", arguments={"command": "true"}),
        call("mcp__find", query="zebra"),
    )
    found, called, direct, misspelt, flat, foreign, nothing = (result.text for result in desk.results)
    assert list(offered(server.requests[0])) == ["mcp__find", "mcp__call"] and "307 tools" in server.requests[0].text
    assert found.startswith('mcp__p__tool_217: Looks after widget217x\n{"type": "object"')
    assert (called, direct) == ('{"tool_217": {"a": 1}}', '{"tool_3": {}}')
    assert "Did you mean mcp__p__echo?" in misspelt and "in that one object" in flat and "no MCP tool" in foreign
    assert nothing.startswith("No tool matches")


@pytest.mark.parametrize(("many", "window", "tools"), [(80, 16_000, 2), (80, 400_000, 87), (120, 400_000, 2)])
def test_both_the_size_and_the_number_count(desk, server, many, window, tools):
    serve(desk, {"context_window": window}, p=peer(f"many={many}"))
    desk.turn()
    assert len(offered(server.requests[0])) == tools


def test_rules_and_hooks_see_the_real_call(desk, server):
    serve(desk, SMALL, p=peer("many=300", notes=(notes := desk.outside / "notes")))
    agent = desk.library(deny=["mcp__p__crash"])
    seen = []
    agent.add_hook("PreToolUse", lambda call: seen.append((call["tool_name"], call["tool_input"])), "mcp__p__echo")
    server.script(call("mcp__call", name="crash"), call("mcp__call", name="mcp__p__echo", arguments={"a": 1}))
    agent.chat("go")
    assert "rule mcp__p__crash denies" in server.requests[1].results[0] and "call crash" not in noted(notes)
    assert seen == [("mcp__p__echo", {"a": 1})]


def test_list_tools_has_them(desk):
    serve(desk, p=peer(), broken={"command": "no-such-program"})
    done = desk.run("--list-tools")
    assert "mcp__p__echo" in done.stdout and "broken did not start" in done.stderr


@pytest.mark.parametrize("many", [0, 300])
@pytest.mark.parametrize(
    ("schema", "sent", "received"),
    [
        ({}, '{"depth": 80}', {"depth": 80}),
        ({}, {"depth": 80}, {"depth": 80}),
        ({}, '"80"', "80"),
        ({}, "1.10", "1.10"),
        ({"type": "object", "properties": {"n": {"type": "integer"}}}, '{"n": "3"}', {"n": 3}),
        ({"type": "array", "items": TEXT}, "[1]", ["1"]),
        ({"type": ["string", "object"]}, "{}", "{}"),
        ({"type": "integer"}, "many", "many"),
        (TEXT, '{"a": 1}', '{"a": 1}'),
    ],
)
def test_json_sent_as_text_reaches_the_hooks_and_the_server_as_its_value(desk, server, many, schema, sent, received):
    tool = {"name": "take", "inputSchema": {"properties": {"value": schema}}, "annotations": {"readOnlyHint": True}}
    serve(desk, SMALL, p=peer(f"tools={json.dumps([tool])}", f"many={many}"))
    agent = desk.library()
    seen = []
    agent.add_hook("PreToolUse", lambda call: seen.append(call["tool_input"]), "mcp__p__take")
    indirect = call("mcp__call", name="take", arguments={"value": sent})
    server.script(indirect if many else call("mcp__p__take", value=sent))
    agent.chat("go")
    assert seen == [json.loads(server.requests[1].results[0])["take"]] == [{"value": received}]
