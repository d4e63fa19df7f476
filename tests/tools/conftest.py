import shutil

import pytest

from enki_tui.sandbox.policy import PathPolicy


@pytest.fixture(params=[pytest.param("rg", marks=pytest.mark.needs("rg")), "fallback"])
def grep(request, desk, monkeypatch):
    if request.param == "fallback":
        monkeypatch.setattr(PathPolicy, "find_program", lambda self, name: None if name == "rg" else shutil.which(name))
    return lambda pattern, options=(), **arguments: desk.use("grep", options, pattern=pattern, **arguments).text
