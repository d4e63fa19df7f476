"""The stored sessions of a folder, for those who need no model and no settings."""

from enki_tui.agent.sessions import Sessions

__all__ = ["Sessions", "moved_folder_hints"]


def moved_folder_hints(sessions: Sessions) -> list[str]:
    """How to go on with the sessions of a folder that is gone, and may have become this one."""
    from enki_tui.agent.adoption import adoption_hints

    return adoption_hints(sessions)
