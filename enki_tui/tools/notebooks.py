"""A Jupyter notebook as the model reads and changes it: cell by cell."""

import contextlib
import io
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, plain, without_middle
from enki_tui.tools.replacement import NoMatch, replaced, usual_line_end

Cell = dict[str, Any]
_OUTPUT_BYTES = 4_000
# Decimals are kept as marked strings, since Python would write 1e-7 back as 1e-07.
_KEPT_DECIMAL = re.compile(r'(?<!\\)"\\u0000(-?\d+[.eE][\d.eE+-]*)"')
_HOW_TO_EDIT = (
    "edit finds old_text in the cells. For a whole cell, give it cell=NUMBER and new_text; with "
    'cell_action="insert" (after that cell) and cell_type, or "delete".'
)


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


@dataclass
class Notebook:
    original: str
    data: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "Notebook | None":
        """None if it is no notebook of format 4, as after a merge conflict."""
        with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
            data = json.loads(text, parse_float=lambda written: f"\0{written}")
            if isinstance(data["cells"], list) and all(isinstance(cell, dict) for cell in data["cells"]):
                return cls(text, data)
        return None

    @property
    def cells(self) -> list[Cell]:
        cells: list[Cell] = self.data["cells"]
        return cells

    def as_text(self) -> str:
        lines = [f"[A notebook of {counted(len(self.cells), 'cell')}. {_HOW_TO_EDIT}]"]
        for number, cell in enumerate(self.cells):
            name = f", id {cell['id']}" if cell.get("id") else ""
            lines.append(f"[Cell {number}: {cell.get('cell_type')}{name}]")
            lines.append(_joined(cell.get("source")).removesuffix("\n"))
            if output := "\n".join(_outputs_of(cell)):
                lines += (f"[Output of cell {number}]", without_middle(output, _OUTPUT_BYTES))
        return "\n".join(lines) + "\n"

    def as_json(self) -> str:
        """In the style that it was saved in, so that git shows only the changed lines."""
        original = self.original
        indent = re.match(r"\s*\{\r?\n([ \t]*)", original)
        text = json.dumps(
            self.data,
            indent=indent[1] if indent else None,
            separators=(",", ":") if not indent and '"cells":[' in original else None,
            ensure_ascii=original.isascii() and bool(re.search(r"\\u(?!00[0-7])", original)),
        )
        text = _KEPT_DECIMAL.sub(r"\1", text)
        return text.replace("\n", usual_line_end(original)) + original[len(original.rstrip()) :]

    def replace_text(self, old: str, new: str, *, everywhere: bool, cell: str | None) -> int:
        """Replace text in one cell, or in whichever has it. Returns how often, which is 0 if no cell has it."""
        numbers = range(len(self.cells)) if cell is None else [self._number_of(cell)]
        changes = {}
        for number in numbers:
            with contextlib.suppress(NoMatch) if cell is None else contextlib.nullcontext():
                changes[number] = replaced(_joined(self.cells[number].get("source")), old, new, everywhere=everywhere)
        if len(changes) > 1 and not everywhere:
            found = ", ".join(map(str, list(changes)[:8]))
            raise ToolError(f"old_text is in several cells ({found}). Add cell=NUMBER, or set replace_all.")
        for number, (source, _) in changes.items():
            _set_source(self.cells[number], source)
        return sum(count for _, count in changes.values())

    def change_cell(self, action: str, cell: str | None, source: str, kind: str | None) -> str:
        """Returns what was done."""
        if action == "insert":
            number = 0 if cell is None else self._number_of(cell) + 1
            has_ids = self.data.get("nbformat_minor") not in range(5)  # Older formats forbid them.
            new: Cell = {"cell_type": ""} | ({"id": secrets.token_hex(4)} if has_ids else {})
            new |= {"metadata": {}, "source": []}
            _set_kind(new, kind or "code")
            _set_source(new, source)
            self.cells.insert(number, dict(sorted(new.items())))
            return f"Inserted cell {number}"
        if cell is None:
            raise ToolError("Say which cell: cell=NUMBER.")
        number = self._number_of(cell)
        if action == "delete":
            del self.cells[number]
            return f"Deleted cell {number}"
        _set_source(self.cells[number], source)
        if kind:
            _set_kind(self.cells[number], kind)
        return f"Replaced cell {number}{' (but not its old output)' if self.cells[number].get('outputs') else ''}"

    def _number_of(self, name: str) -> int:
        """By its id or its number. Claude Code writes the number as cell-3."""
        for number, cell in enumerate(self.cells):
            if cell.get("id") == name:
                return number
        if (digits := re.fullmatch(r"(?:cell-)?(\d{1,9})", name)) and int(digits[1]) < len(self.cells):
            return int(digits[1])
        raise ToolError(f"There is no cell {name[:80]!r}. The notebook has {len(self.cells)}, numbered from 0.")


def _joined(text: Any) -> str:
    """A notebook stores text as a string or as a list of lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text or "")


def _set_source(cell: Cell, source: str) -> None:
    is_one_string = isinstance(cell.get("source"), str)
    cell["source"] = source if is_one_string else io.StringIO(source, newline="\n").readlines()


def _set_kind(cell: Cell, kind: str) -> None:
    cell["cell_type"] = kind
    if kind == "code":
        cell.setdefault("execution_count", None)
        cell.setdefault("outputs", [])
        cell.pop("attachments", None)
    else:
        cell.pop("execution_count", None)
        cell.pop("outputs", None)


def _outputs_of(cell: Cell) -> Iterator[str]:
    outputs = cell.get("outputs")
    for output in outputs if isinstance(outputs, list) else ():
        if not isinstance(output, dict):
            continue
        data = output["data"] if isinstance(output.get("data"), dict) else {}
        if isinstance(traceback := output.get("traceback"), list):
            yield plain("\n".join(map(str, traceback)) or f"{output.get('ename')}: {output.get('evalue')}")
        elif text := _joined(output.get("text") or data.get("text/plain") or data.get("text/markdown")):
            yield plain(text).removesuffix("\n")
        if others := [kind for kind in data if kind not in ("text/plain", "text/markdown")]:
            yield f"[Not shown: {', '.join(others)}]"
