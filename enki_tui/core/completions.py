"""What a completer gives a prompt."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Completions:
    """Choices, each with a hint, to replace the text from the character `start` up to the cursor."""

    start: int = 0
    choices: tuple[tuple[str, str], ...] = ()
    hint: str = ""  # Shown where there is no choice.
    eager: bool = False  # Enter completes an unfinished word, and does not send it.
