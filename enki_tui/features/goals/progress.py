"""Tells when the rounds of a goal have stopped getting anywhere."""

import re
from dataclasses import dataclass, field

_MOST_ALIKE = 3
_MOST_WITHOUT_EDITS = 12  # Whatever the output does, which may hold a random seed.
# What differs between two runs that went alike: durations, times of day, addresses and temporary names.
_NOISE = re.compile(r"\d[\d.]* ?(ms|s|sec|seconds|min)\b|\d+:\d\d[\d:.]*|\d+\.\d+|0x[0-9a-f]+|/tmp/\S+|\d{7,}")


@dataclass
class Progress:
    """A round counts as progress if the files, or the output, are as they have never been before."""

    _seen_files: set[int] = field(default_factory=set)
    _seen_outputs: set[int] = field(default_factory=set)
    _alike: int = 0
    _without_edits: int = 0

    def why_stuck(self, files: object, output: str) -> str:
        """Count a round that has failed. `files` is hashable, and stands for their state; None if unchanged."""
        files_key = hash(files)
        output_key = hash(_NOISE.sub("", output))
        has_new_files = not self._seen_outputs or (files is not None and files_key not in self._seen_files)
        has_news = has_new_files or output_key not in self._seen_outputs
        self._seen_files.add(files_key)
        self._seen_outputs.add(output_key)
        self._alike = 0 if has_news else self._alike + 1
        self._without_edits = 0 if has_new_files else self._without_edits + 1
        if self._alike >= _MOST_ALIKE:
            return f"{_MOST_ALIKE} rounds in a row changed neither a file nor the output."
        if self._without_edits >= _MOST_WITHOUT_EDITS:
            return f"{_MOST_WITHOUT_EDITS} rounds in a row changed no file."
        return ""
