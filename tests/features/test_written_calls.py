"""Calls written as text, and empty replies."""

import pytest

from enki_tui.core.entries import Reply
from tests.support.family import Family, agents
from tests.support.server import Say, call

CALL = '{"name": "write_file", "arguments": {"path": "1", "content": "2", "append": true}}'
TAGS = "<parameter=path>\n1\n</parameter><parameter=content>2</parameter><parameter=append>true</parameter>"
TAGGED = f"<tool_call>\n<function=write_file>\n{TAGS}</function></tool_call>"


@pytest.mark.parametrize("before", ["", "First the file.\n\n", "I will write it. "])
@pytest.mark.parametrize(
    "text",
    [
        CALL,
        TAGGED,
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]write_file[ARGS]{"path": "1", "content": "2", "append": true}',
        "<|python_tag|>" + CALL.replace("arguments", "parameters"),
        CALL.replace("arguments", "args"),
        f'{{"type": "function", "function": {CALL}}}',
        CALL.replace("write_file", "Write").replace("path", "file_path"),
        '<function_calls><invoke name="write_file"><parameter name="path">1</parameter><parameter name="content">2'
        '</parameter><parameter name="append">true</parameter></invoke></function_calls>',
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="write_file">\n'
        '<｜DSML｜parameter name="path" string="true">1</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="content" string="true">2</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="append" string="false">true</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    ],
)
def test_calls_that_end_the_reply_run(desk, before, text):
    assert desk.turn(before + text * 2).stop == "done"
    assert (desk.project / "1").read_text() == "22"
    assert next(event.text for event in desk.events if isinstance(event, Reply)) == before.strip()


@pytest.mark.parametrize("before", ["", "First the file.\n"])
def test_a_list_of_calls_in_pythons_form_runs(desk, before):
    desk.turn(f"""{before}[write_file(path="1", content='2\\n'), write_file(path="1", content="3", append=True)]\n""")
    assert (desk.project / "1").read_text() == "2\n3"


def test_a_value_in_deepseeks_form_keeps_its_line_breaks(desk):
    content = '<｜DSML｜parameter name="content" string="true">1\n</｜DSML｜parameter>'
    desk.turn(f'<｜DSML｜invoke name="write_file"><parameter=path>1</parameter>{content}</｜DSML｜invoke>')
    assert (desk.project / "1").read_text() == "1\n"


def test_a_reply_that_is_only_a_call_in_a_code_block_runs(desk):
    desk.turn(f"```json\n{CALL}\n```\n")
    assert (desk.project / "1").read_text() == "2"


def test_a_patch_command_that_ends_the_reply_runs(desk):
    desk.turn("Now the file.\n\napply_patch <<'EOF'\n*** Begin Patch\n*** Add File: 1\n+a\n*** End Patch\nEOF")
    assert (desk.project / "1").read_text() == "a\n"


def test_a_written_call_may_hold_code_blocks(desk):
    content = "```sh\nmake\n```\n`a`"
    desk.turn(
        f"Now.\n<function=write_file><parameter=path>a.md</parameter><parameter=content>\n{content}\n</parameter>"
    )
    assert (desk.project / "a.md").read_text() == content


def test_a_written_call_meets_the_gate_and_goes_back_as_a_real_one(desk):
    desk.turn('{"name": "read_file", "arguments": {"path": "/etc/hostname"}}')
    assert desk.results[0].status == "denied" and desk.server.requests[1].messages[2]["content"] is None


@pytest.mark.parametrize(
    "text",
    [
        f"Send this:\n```json\n{CALL}\n```\nThat writes the file.",
        f"Qwen writes\n~~~\n{TAGGED}\n~~~\nand the server parses that.",
        f"You could send `{CALL}`",
        f"The log says:\n> {CALL}",
        "The <tool_call> tag starts a call.",
        CALL.replace("write_file", "other"),
        '{"name": "write_file"}',
        "[sorted(key=len)] is a list, and\n<order_item><id> is a tag.",
        'Launch it so:\n```json\n{"name": "bash", "args": ["-l"]}\n```',
        "[read(n=3) for _ in range(2)]",
        "42",
        "[]",
    ],
)
def test_an_answer_that_only_shows_a_call_is_the_answer(desk, text):
    assert desk.turn(text).stop == "done"
    assert len(desk.server.requests) == 1 and not desk.results


SLIPS = [
    '[write_file(path="1", content=text)]',
    '[write_file(path="1", content="2")] and then the rest',
    '[write_file(path="1", content="2", **more)]',
    '[write_file(path="1", content="2")] # is what I must not run]',
    '```tool_code\nprint(default_api.write_file(path="1", content="2"))\n```',
    'Doing it.\n<｜DSML｜function_calls>\n<｜DSML｜invoke name="write_file">\n<｜DSML｜parameter name="path">1',
    '<|tool_call>call:write_file{path:"1"}',
    "Doing it.\n<write_file>\n<path>1</path></write_file>",
    Say(""),
    Say(" \n", thinking="Hmm."),
    Say(thinking=f"A file is needed.\n{TAGGED}"),
    Say(f"{TAGGED}\nThat should do it."),
    Say(f"{CALL} comes first, and then\n{CALL}"),
    Say(f"I will run:\n```json\n{CALL}\n```"),
    Say(f"<tool_call>{CALL[:-1]}</tool_call>"),
    Say(CALL[:-1]),
    Say(f"Examples:\n1. ```json\n   {CALL}\n   ```"),
    Say(f"It looks like this: ```json\n{CALL}\n```"),
    Say(f"It looks like this:\n\n    {CALL}\n"),
    Say(f"<thinking>Maybe {TAGGED}"),
    Say('<|channel|>commentary to=functions.write_file<|message|>{"path": "1"}'),
    Say("Here goes.\n*** Begin Patch\n*** Add File: 1\n+a\n*** End Patch"),
    Say('<tool_call>{"name": "nonsense", "arguments": {}}</tool_call>'),
]


@pytest.mark.parametrize("slip", SLIPS)
def test_after_a_slip_the_model_is_asked_again_and_then_the_turn_fails(desk, slip):
    assert desk.turn(slip, slip, call("list_dir"), slip, slip, "done").stop == "done"
    assert len(desk.server.requests) == 6 and "<sys-notice>You" in desk.server.requests[1].text
    desk.server.requests.clear()
    desk.server.always(slip)
    end = desk.turn()
    assert (end.stop, end.error.kind, len(desk.server.requests)) == ("error", "no_answer", 3)
    assert not (desk.project / "1").exists()


def test_an_answer_after_thinking_about_a_call_is_questioned_once(desk):
    desk.server.always(Say("Nothing to do.", thinking=f"I could send {TAGGED}, but need not."))
    assert desk.turn().stop == "done" and len(desk.server.requests) == 2 and not desk.results


def test_a_run_without_an_answer_exits_with_an_error(desk):
    desk.server.always(Say(""))
    assert "an empty reply" in desk.result("-c", "go", status=1)["error"]["message"]


def test_a_subagent_without_an_answer_has_failed(desk, server):
    Family(server, agents("look"), look=[Say("")] * 3)
    assert desk.turn().stop == "done"
    assert desk.results[0].status == "failed" and "no answer" in desk.results[0].text
