import re
import time
from datetime import datetime, timedelta

import pytest

from enki_tui.features import environment_context


@pytest.fixture
def in_india(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


def test_the_model_is_told_the_time_and_the_zone_and_again_only_when_that_is_stale(desk, monkeypatch, in_india):
    class Clock(datetime):
        passed = timedelta()

        @classmethod
        def now(cls):
            return datetime(2026, 3, 2, 9, 15) + cls.passed

    monkeypatch.setattr(environment_context, "datetime", Clock)
    desk.turn()
    for minutes in (2, 40):
        Clock.passed = timedelta(minutes=minutes)
        desk.go_on()
    told = re.findall(r"It is (\d.*?\))", desk.server.requests[-1].text)
    assert told == ["2026-03-02 09:15 +0530 (IST, Mon)", "2026-03-02 09:55 +0530 (IST, Mon)"]
