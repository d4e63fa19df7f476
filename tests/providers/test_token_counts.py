"""With the real tiktoken, and a table of our own in place of the one that it would download: a token for each byte."""

import threading

import pytest
import tiktoken

from enki_tui.core.entries import Reply
from enki_tui.providers import token_counts
from tests.support.server import delta, stream_of


@pytest.fixture
def downloaded(monkeypatch):
    """Set it to end the download."""

    def get_encoding(name):
        done.wait()
        ranks = {bytes([byte]): byte for byte in range(256)}
        return tiktoken.Encoding(name, pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={"<|end|>": 256})

    done = threading.Event()
    monkeypatch.delenv("ENKIBALL_TOKENIZER")
    monkeypatch.setattr(tiktoken, "get_encoding", get_encoding)
    token_counts._tokenizer.cache_clear()
    yield done
    done.set()
    token_counts._tokenizer.cache_clear()


def usage_of_a_turn(desk):
    desk.go_on(stream_of(delta(content="<|end|>" * 100), delta("stop")))
    return next(event.usage for event in desk.events if isinstance(event, Reply))


def test_nothing_waits_for_the_download_and_it_counts_once_it_is_there(desk, downloaded):
    estimate = usage_of_a_turn(desk)
    assert estimate.output_tokens == 175 and dict(desk.command("/context").rows)["the parts"] == "estimated from bytes"
    downloaded.set()
    assert token_counts.is_ready(60)
    counted = usage_of_a_turn(desk)
    assert counted.estimated and counted.output_tokens == 712 and counted.input_tokens > 3 * estimate.input_tokens
    assert dict(desk.command("/context").rows)["the parts"] == "counted with o200k_base"


def test_a_server_that_reports_its_usage_never_loads_it(desk, downloaded):
    desk.turn()
    assert not token_counts._tokenizer.cache_info().currsize
