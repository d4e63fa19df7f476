"""--list-sessions, --export and --replay. They need no model and no settings."""

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.config.secrets import Scrub, scrubbed
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted
from enki_tui.core.timeline import local_time
from enki_tui.headless import output
from enki_tui.runtime.stored_sessions import Sessions, moved_folder_hints
from enki_tui.sessions.export import as_markdown
from enki_tui.sessions.replay import replayed
from enki_tui.sessions.trajectory import as_trajectory


def list_sessions(options: Options, query: str) -> int:
    sessions = _sessions(options)
    index = sessions.index
    listed = index.listing(query)
    output.print_warnings(index.unreadable.values())
    if listed:
        fields = ((s.id, local_time(s.updated), counted(s.turns, "turn"), s.title, s.match) for s in listed)
        output.print_text("\n".join("\t".join(line).rstrip() for line in fields))
    elif query.strip():
        output.print_to_stderr("No session here holds that.")
    else:
        output.print_to_stderr("\n".join(["There is no session here.", *moved_folder_hints(sessions)]))
    return output.exit_status()


def export(options: Options, session_id: str, form: str) -> int:
    record = _sessions(options).find(session_id)
    if form == "atif":
        output.print_json(as_trajectory(record))
    elif form == "html":
        from enki_tui.sessions.html_export import as_html

        output.print_text(as_html(record, _scrub(options)))
    else:
        output.print_text(as_markdown(record))
    return output.exit_status()


def _scrub(options: Options) -> Scrub:
    from enki_tui.runtime.configuration import Configuration

    try:
        return Configuration(options).scrub
    except ConfigError as error:
        output.print_warnings([f"Your own keys are removed only if they look like keys, since: {error}"])
        return lambda text: scrubbed(text, ())


def replay(options: Options, session_id: str) -> int:
    for text in replayed(_sessions(options).find(session_id)):
        output.print_text(text)
    return output.exit_status()


def _sessions(options: Options) -> Sessions:
    return Sessions(AppPaths.find(options.config).sessions, options.workspace())
