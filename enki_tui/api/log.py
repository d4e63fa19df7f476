"""The library's logger, which gets the warnings that a front end would show."""

import logging

from enki_tui.core.events import Alert, Event

log = logging.getLogger("enkiball")


def log_alert(event: Event | None) -> None:
    if isinstance(event, Alert):
        log.warning("%s", event.text)
