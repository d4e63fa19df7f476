"""The blocks of tool calls."""

from dataclasses import dataclass, field
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.style import Style
from rich.text import Text

from enki_tui.core.diffs import parse_diff
from enki_tui.core.entries import ToolCall, ToolResult
from enki_tui.core.text import one_line, plain
from enki_tui.core.wording import for_people, tool_title
from enki_tui.drawing.blocks import Block, clipped
from enki_tui.drawing.diff import draw_files
from enki_tui.drawing.look import Look
from enki_tui.drawing.pictures import chart, picture

_FOLDED_DIFF_LINES = 14
_FOLDED_OUTPUT_LINES = 4
_NOT_RUN = "[Not run:"


@dataclass(eq=False)
class ToolBlock(Block):
    """A tool call, with its live output and then its result."""

    call: ToolCall
    started: bool = False
    output: str = ""  # The end of it, while the call runs.
    result: ToolResult | None = None
    followers: list["ToolBlock"] = field(default_factory=list)  # The reads after this one, which share its line.

    @property
    def is_a_plain_read(self) -> bool:
        return self.call.name == "read_file" and self.result is not None and self.result.ok

    @property
    def source(self) -> str:
        own = f"{tool_title(self.call.name)} {self.call.main_argument}\n{self._whole_details()}"
        return "\n".join([own, *(follower.source for follower in self.followers)])

    @property
    def folds(self) -> bool:
        return True

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        if not self.followers:
            return self._draw_alone(look, width, expanded)
        reads = (self, *self.followers)
        if expanded:
            return Group(*(read._draw_alone(look, width, expanded) for read in reads))
        paths = list(dict.fromkeys(read.call.main_argument for read in reads))
        title = f"Read {len(paths)} files " if len(paths) > 1 else "Read "
        return clipped(
            Text.assemble(self._mark(look), " ", (title, Style(bold=True)), one_line(", ".join(paths), width)), width
        )

    def _draw_alone(self, look: Look, width: int, expanded: bool) -> RenderableType:
        argument = self.call.main_argument
        name = one_line(tool_title(self.call.name), 64)
        if argument:
            name += " "
        line = Text.assemble(self._mark(look), " ", (name, Style(bold=True)))
        outcome = Text(f"  {one_line(self._summary(), max(width // 2, 1))}", look.faint)
        shown = clipped(Text(one_line(argument, width)), width - line.cell_len - outcome.cell_len)
        details = self._details(look, width - 2, expanded)
        if expanded and shown.plain != argument:
            details.insert(0, Text(plain(argument), look.accent))
        return Group(clipped(line + shown + outcome, width), Padding(Group(*details), (0, 0, 0, 2)))

    def _whole_details(self) -> str:
        display = self.result.display if self.result else {}
        if isinstance(steps := display.get("steps"), list):
            return "\n".join(str(step.get("text")) for step in steps if isinstance(step, dict))
        return str(display.get("diff") or (self.result.text if self.result else self.output))

    def _mark(self, look: Look) -> tuple[str, Style]:
        if self.result is None:
            return ("●", look.accent) if self.started else ("○", look.faint)
        marks = {"ok": ("✓", look.good), "failed": ("✗", look.bad), "denied": ("⊘", look.bad)}
        return marks.get(self.result.status, ("■", look.faint))

    def _summary(self) -> str:
        if self.result is None:
            return ""
        summary = str(self.result.display.get("summary", "" if self.result.ok else self.result.status))
        return "" if summary == "exit code 0" else summary

    def _details(self, look: Look, width: int, expanded: bool) -> list[RenderableType]:
        display = self.result.display if self.result else {}
        if isinstance(steps := display.get("steps"), list):
            return [_step(step, look) for step in steps if isinstance(step, dict)]
        if isinstance(rows := display.get("preview"), list):
            return [*picture(rows, width), Text(one_line(str(display.get("file")), 200), look.faint)]
        if isinstance(series := display.get("chart"), dict) and self.result:
            lines: list[RenderableType] = list(chart(series, look, width))
            if expanded:
                lines.append(Text(plain(self.result.text), look.faint))
            return lines
        if diff := display.get("diff"):
            most_lines = None if expanded else _FOLDED_DIFF_LINES
            return [draw_files(parse_diff(str(diff)), self.call.main_argument, look, most_lines)]
        text = plain(self.result.text if self.result else self.output).strip("\n")
        if expanded:
            text = text.removesuffix("[exit code 0]").rstrip("\n")
            text = for_people(text) if self.result and self.result.status == "denied" else text
            return [Text(text, look.faint)] if text else []
        if self.result and self.result.ok:
            if not display.get("shows_output"):
                return []
            text = text.partition("\n")[2]  # Its first line is about the task.
        last_lines = [line for line in text.split("\n") if line.strip() and line != f"[{self._summary()}]"]
        if self.result and self.result.status == "denied":
            return [Text(for_people(text), look.faint)]
        if text.startswith(_NOT_RUN):
            return []
        return [clipped(Text(line[: width * 2], look.faint), width) for line in last_lines[-_FOLDED_OUTPUT_LINES:]]


def _step(step: dict[str, Any], look: Look) -> Text:
    boxes = {"done": ("✓", look.faint), "doing": ("▸", look.accent)}
    box, style = boxes.get(str(step.get("status")), ("○", Style()))
    return Text(f"{box} {one_line(str(step.get('text')), 500)}", style)
