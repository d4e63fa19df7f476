"""The current theme's colours, for what is drawn with Rich."""

from typing import Any

from rich.style import Style
from textual.app import App
from textual.color import Color

from enki_tui.drawing.look import Look


def look_of(app: App[Any]) -> Look:
    variables = app.get_css_variables()
    dark = app.current_theme.dark

    def style(name: str) -> Style:
        return Style(color=Color.parse(variables[name]).rich_color)

    # Textual's own themes give the muted colour as an opacity.
    faint = Style(dim=True) if "%" in variables["text-muted"] else style("text-muted")
    raised = Style(bgcolor=style("surface").color) if variables["surface"].startswith("#") else Style()
    code_style = variables.get("code-style", "ansi_dark" if dark else "ansi_light")
    tints: tuple[tuple[str, Style, Style], ...] = ()
    if variables["background"].startswith("#") and not app.no_color:
        background = Color.parse(variables["background"])

        def tint(name: str, share: float) -> Style:
            return Style(bgcolor=background.blend(Color.parse(variables[name]), share).rich_color)

        tints = tuple((sign, tint(name, 0.12), tint(name, 0.32)) for sign, name in (("+", "success"), ("-", "error")))
    return Look(style("primary"), faint, style("success"), style("warning"), style("error"), raised, code_style, tints)
