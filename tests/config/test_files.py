import json

import pytest

from enki_tui.config.files import load_settings, load_state, save_state
from enki_tui.config.settings import State
from enki_tui.core.errors import ConfigError

CLEAN = '{\n  "mode": "plan",\n  "providers": {"p": {"api_key": "123", "models": {"模型": {}}}}\n}\n'


def load(tmp_path, content, warn=pytest.fail):
    path = tmp_path / "enki.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(path, warn, create=True)


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("plan", "Plan"),
        CLEAN.replace('"123"', "123"),
        CLEAN.replace("{}", "null").replace('"模型": null', '"模型": {"temperature": null}'),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, variant):
    assert load(tmp_path, variant).model_dump() == load(tmp_path, CLEAN).model_dump()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{\n"a": 1,\n"b": oops\n}', 'line 3, column 6, near key "b"'),
        ('{\n"mode": "plan",\n}', "no comma after the last item"),
        ('{\n// mine\n"mode": "plan"}', "line 2, column 1: JSON allows no comments"),
        ('{"theme": "}\\"",\n"mode": "fast"}', "line 2, key mode: Input should be 'auto', 'plan' or 'ask'"),
        (
            '{"providers": {"a": {"max_tokens": 1},\n"b": {"models": {"m": {\n"max_tokens": "x"}}}}}',
            "line 3, key providers.b.models.m.max_tokens",
        ),
        ('{"sandbox": {"env": ["A",\n{}]}}', "line 2, key sandbox.env.1"),
        ("[]", "line 1: Input should be an object"),
        (b'{\n"theme": "caf\xe9"}', "line 2: this is not UTF-8"),
        pytest.param("[" * 100_000, "nested over 64 levels", id="deep"),
    ],
)
def test_a_broken_file_is_placed_exactly(tmp_path, content, said):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, content)
    assert str(tmp_path / "enki.json") in str(caught.value) and said in str(caught.value)


def test_unknown_keys_warn(tmp_path):
    warnings = []
    load(tmp_path, '{"colour": 1,\n"providers": {"p": {\n"apikey": "x"}}}', warnings.append)
    assert "line 1, key colour" in warnings[0] and "line 3, key providers.p.apikey" in warnings[1]


def test_the_stock_prompt_of_the_old_release_counts_as_unset(tmp_path):
    old = {
        "system_prompt": "You are Enkiball, a practical assistant for long-context tasks.",
        "auto_compact": {"enabled": False, "threshold_ratio": 0.7},
        "mcp": {"servers": {}},
    }
    assert load(tmp_path, json.dumps(old)).own_system_prompt is None


def test_a_first_run_creates_a_private_file(tmp_path):
    path = tmp_path / "new/enki.json"
    assert load_settings(path, pytest.fail, create=True) == load_settings(path, pytest.fail, create=False)
    assert path.stat().st_mode & 0o777 == 0o600 and list(path.parent.iterdir()) == [path]


def test_the_state_is_written_through_a_link_and_keeps_unknown_keys(tmp_path):
    target, link = tmp_path / "real.json", tmp_path / "state.json"
    target.write_text('{"active_model": "a", "later": 1}')
    link.symlink_to(target)
    save_state(link, load_state(link, pytest.fail).model_copy(update={"active_model": "b"}))
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert json.loads(target.read_text()).items() >= {"active_model": "b", "later": 1}.items()


def test_a_broken_state_only_warns(tmp_path):
    warnings = []
    (tmp_path / "state.json").write_text("{")
    assert load_state(tmp_path / "state.json", warnings.append) == State() and "state.json" in warnings[0]
