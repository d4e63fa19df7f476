import pytest

from tests.support.editor import Editor


@pytest.fixture
def editor(desk):
    editor = Editor(desk)
    editor.open()
    return editor
