"""The signals on which every front end closes the running turn and leaves."""

from signal import SIGHUP, SIGINT, SIGTERM

STOP_SIGNALS = (SIGINT, SIGTERM, SIGHUP)
