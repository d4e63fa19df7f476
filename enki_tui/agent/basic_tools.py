"""The tools that act on files and run commands."""

from typing import Any

from enki_tui.core.tool import Tool
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.edit import Edit
from enki_tui.tools.grep import Grep
from enki_tui.tools.list_dir import ListDir
from enki_tui.tools.read_file import ReadFile
from enki_tui.tools.read_image import ReadImage
from enki_tui.tools.run_command import RunCommand
from enki_tui.tools.write_file import WriteFile


def basic_tools(sandbox: Sandbox) -> list[Tool[Any]]:
    on_files = (ReadFile, ReadImage, ListDir, Grep, WriteFile, Edit)
    return [*(kind(sandbox.permissions.paths) for kind in on_files), RunCommand(sandbox)]
