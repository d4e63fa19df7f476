"""The wheel installs this file as the package `enkiball`, another name for `enki_tui`."""

from typing import TYPE_CHECKING

import enki_tui

if TYPE_CHECKING:
    from enki_tui import *  # noqa: F403

    __version__ = enki_tui.__version__
else:

    def __getattr__(name: str) -> object:
        return getattr(enki_tui, name)

    def __dir__() -> list[str]:
        return list(enki_tui.__all__)
