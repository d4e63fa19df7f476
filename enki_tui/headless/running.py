"""--running and --stop. They need no model and no settings."""

from enki_tui.config.app_paths import AppPaths
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line
from enki_tui.headless import output
from enki_tui.sessions.running import Running, session_named, sessions_in


def list_running() -> int:
    listed = sessions_in(AppPaths.find().running)
    if live := [each for each in listed if each.is_live]:
        output.print_text("\n".join(map(_row, live)))
    else:
        output.print_to_stderr("No session is running.")
    if ended := [each for each in listed if not each.is_live]:
        output.print_to_stderr(
            "\n".join(["These ended with nobody watching; --attach ID opens one:", *map(_row, ended)])
        )
    return output.exit_status()


def stop_running(name: str) -> int:
    live = [each for each in sessions_in(AppPaths.find().running) if each.is_live]
    found = session_named(live, name)
    if found is None:
        raise ConfigError(f"No session {name!r} is running. --running lists those that are.")
    for each in live:  # Commands that an earlier run of it has left have the same id.
        if each.session_id == found.session_id:
            each.stop()
    output.print_to_stderr(f"Stopped {found.session_id}.")
    return 0


def _row(each: Running) -> str:
    fields = (each.session_id, each.standing, each.cost or "-", each.workspace, each.title or "-", each.last_line)
    return "\t".join(one_line(text, 4_096) for text in fields).rstrip()
