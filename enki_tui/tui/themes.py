"""Loads themes from TOML files: those that ship, and the user's."""

import contextlib
import json
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from textual.color import Color, ColorParseError
from textual.theme import Theme

from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, a checkout beside it.
_FOLDER = _PACKAGE / "themes" if (_PACKAGE / "themes").is_dir() else _PACKAGE.parent / "themes"
_COLOURS = ("background", "surface", "foreground", "faint", "accent", "success", "warning", "error")


def shipped_themes() -> dict[str, Theme]:
    return {path.stem: _theme(path.stem, _read(path)) for path in sorted(_FOLDER.glob("*.toml"))}


def all_themes(
    own_folders: Sequence[Path], warn: Callable[[str], None], of_plugins: Sequence[Path] = ()
) -> dict[str, Theme]:
    """A file in one of the folders replaces any other theme of its name. A plug-in's replaces none that ships."""
    themes = shipped_themes()
    paths = []
    for path in of_plugins:
        if path.stem.lower() in themes:
            warn(f"The theme {path} is left out: that name is taken.")
        else:
            paths.append(path)
    paths += (path for folder in own_folders for path in sorted(folder.glob("*.[tT][oO][mM][lL]")))
    for path in paths:
        try:
            themes[path.stem.lower()] = _theme(path.stem.lower(), _completed(_read(path)))
        except (ConfigError, ValueError, ColorParseError) as error:
            warn(f"The theme {path} is left out: {error}")
    return themes


def chosen_theme(config: Path) -> str:
    """Read ahead of the other settings, which report whatever is wrong with the file."""
    with contextlib.suppress(ConfigError, ValueError, AttributeError, RecursionError):
        return str(json.loads(read_text(config)).get("theme") or "dark").strip().lower()
    return "dark"


def _read(path: Path) -> dict[str, Any]:
    return {key.lower(): value for key, value in tomllib.loads(read_text(path)).items()}


def _completed(own: dict[str, Any]) -> dict[str, Any]:
    """What a user's file leaves out comes from the dark or the light theme."""
    from pygments.styles import get_all_styles

    usual = _read(_FOLDER / ("light.toml" if own.get("dark") is False else "dark.toml"))
    for key, value in own.items():
        if type(value) is not type(usual.get(key)):
            raise ValueError(f"{key} has the wrong type" if key in usual else f"{key} is none of {', '.join(usual)}")
    values = usual | {key: value.strip().lower() if isinstance(value, str) else value for key, value in own.items()}
    for key in _COLOURS:
        colour = Color.parse(values[key])
        values[key] = colour.hex6 if colour.ansi is None else values[key]
    if values["code"] not in ("ansi_dark", "ansi_light", *get_all_styles()):
        raise ValueError(f"code must name a Pygments style, such as {usual['code']}")
    return values


def _theme(name: str, values: dict[str, Any]) -> Theme:
    colours = {key: values[key] for key in _COLOURS}
    faint = colours.pop("faint")
    is_ansi = any(colour.startswith("ansi_") for colour in colours.values())
    variables = {"text-muted": faint, "code-style": values["code"], "text": colours["foreground"]}
    for cursor in ("input-cursor", "block-cursor", "block-cursor-blurred", "input-selection"):
        # Reversed, and not coloured, so that it shows on any background and under NO_COLOR.
        reversed_ = is_ansi or cursor == "input-cursor"
        variables[f"{cursor}-foreground"] = colours["foreground"]
        variables[f"{cursor}-background"] = colours["surface"] if reversed_ else f"{colours['accent']} 30%"
        variables[f"{cursor}-text-style"] = "reverse" if reversed_ else "none"
    thumb = "ansi_bright_black" if is_ansi else f"{colours['foreground']} 20%"
    for state in ("", "-hover", "-active"):
        variables |= {f"scrollbar{state}": thumb, f"scrollbar-background{state}": colours["background"]}
    if is_ansi:
        variables |= {"ansi-background": "ansi_default", "ansi-foreground": "ansi_default"}
        variables |= {"text-muted": f"{faint} 60%"} if faint == "ansi_default" else {}
    primary = colours["accent"]
    panel = colours["surface"]
    return Theme(name, primary, panel=panel, dark=values["dark"], ansi=is_ansi, variables=variables, **colours)
