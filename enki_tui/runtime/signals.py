"""The signals on which every front end closes the running turn and leaves."""

from signal import SIGHUP, SIGINT, SIGTERM

STOP_SIGNALS = (SIGINT, SIGTERM, SIGHUP)


class Signalled(SystemExit):
    """Any other exception would be swallowed if it were raised in a callback of an event loop."""
