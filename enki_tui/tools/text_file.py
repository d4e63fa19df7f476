"""A text file that is about to be changed: it keeps its encoding, and every byte that the change does not touch."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from enki_tui.config.encodings import UTF_8, Encoding, detect_encoding, is_utf_8
from enki_tui.core.errors import ToolError
from enki_tui.tools.diffs import common_length
from enki_tui.tools.disk import open_regular

MAX_EDITED_BYTES = 32_000_000


def bytes_to_edit(path: Path, label: str) -> bytes:
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDITED_BYTES:
            raise ToolError(f"{label} is over {MAX_EDITED_BYTES:,} bytes; change it with a command such as sed.")
        return file.read()


@dataclass(frozen=True)
class TextFile:
    """A file's bytes and encoding, from which its edited form is made."""

    label: str
    encoding: Encoding = UTF_8
    body: bytes = b""  # What follows the BOM.

    @classmethod
    def read(cls, path: Path, label: str, named: Encoding | None) -> "TextFile":
        return cls.of(bytes_to_edit(path, label), label, named)

    @classmethod
    def of(cls, raw: bytes, label: str, named: Encoding | None) -> "TextFile":
        encoding = detect_encoding(raw)
        if encoding is None:
            raise ToolError(f"{label} is binary, or in an encoding that is not recognised; change it with a command.")
        encoding = named if named and raw.isascii() and b"\0" not in raw else encoding.or_named(named)
        return cls(label, encoding, raw.removeprefix(encoding.bom))

    @cached_property
    def text(self) -> str:
        """The decoded text. Invalid bytes become lone surrogates, which encode back to the same bytes."""
        try:
            return self.body.decode(self.encoding.codec, self._errors)
        except UnicodeDecodeError as error:
            raise ToolError(
                f"{self.label} is not valid in its encoding, {self.encoding.name} ({error.reason}); "
                "change it with a command."
            ) from None

    @property
    def remark(self) -> str:
        """A sentence about the encoding to append to a tool result. Empty for UTF-8."""
        if self.encoding.is_weak:
            return f" Its encoding is assumed to be {self.encoding.name}, a weak guess."
        if self.encoding.codec == UTF_8.codec:
            return ""
        return f" It keeps its encoding, {'assumed to be ' if self.encoding.is_guess else ''}{self.encoding.name}."

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding.codec, self._errors)
        except UnicodeEncodeError as error:
            character = text[error.start]
            raise ToolError(
                f"Nothing was written: {self.label} seems to be in the encoding {self.encoding.name}, which cannot "
                f"hold {character!r} (U+{ord(character):04X}). Do without that character or, if the user agrees, "
                "convert the file to UTF-8 with iconv first."
            ) from None

    def with_its_line_ends(self, text: str) -> str:
        """read_file does not show CRLF, so the model cannot keep it by itself."""
        has_only_crlf = 0 < self.text.count("\n") == self.text.count("\r\n")
        return text.replace("\n", "\r\n") if has_only_crlf and "\r" not in text else text

    def edited_to(self, text: str) -> bytes:
        """The file's new content, with its BOM."""
        if self.encoding.codec == UTF_8.codec or self.encode(self.text) == self.body:
            return self.encoding.bom + self.encode(text)
        # Shift-JIS and Big5 have two codes for some characters, so what stays must be copied and not encoded again.
        same_start = common_length(self.text, text)
        same_end = common_length(self.text[same_start:][::-1], text[same_start:][::-1])
        old = self.encode(self.text[same_start : len(self.text) - same_end])
        start = len(self.encode(text[:same_start]))
        if not self.body.startswith(old, start):
            raise ToolError(
                f"Nothing was written: in its encoding, {self.encoding.name}, {self.label} has characters between the "
                "changed places that would be stored as other bytes. Change one place at a time."
            )
        return self.body[:start] + self.encode(text[same_start : len(text) - same_end]) + self.body[start + len(old) :]

    def refuse_guesswork(self, text: str, *, in_place_of: str) -> None:
        """Refuse new non-ASCII characters if the encoding is a weak guess: a wrong guess would mix two encodings."""
        if not self.encoding.is_weak or text.isascii():
            return
        if added := next((new for new in Counter(text) - Counter(in_place_of) if not new.isascii()), None):
            raise ToolError(
                f"Nothing was written: {self.label} is not valid UTF-8, and its encoding, {self.encoding.name}, is "
                f"only a weak guess, so {added!r} could be stored wrongly. Keep to ASCII, or repeat the call with an "
                f'extra argument for the true encoding: encoding="{self.encoding.codec}" if the file reads right. '
                "read_file takes it too, to try another."
            )

    def refuse_nuls(self) -> None:
        """Refuse a file with NULs. It may be a log that a crash padded, but it may just as well be binary."""
        if "\0" in self.text and not self.encoding.is_wide:
            raise ToolError(
                f"Nothing was written: {self.label} holds NULs, so it may be binary, and an edit would corrupt it. "
                "If it is text, change it with a command such as sed."
            )

    def refuse_new_placeholders(self, text: str) -> None:
        """Refuse new U+FFFD characters. The model was shown them for invalid bytes, and would overwrite those."""
        if "\ufffd" in text and text.count("\ufffd") > self.text.count("\ufffd") and not is_utf_8(self.body):
            raise ToolError(
                f"Nothing was written: {self.label} has bytes that are not UTF-8, and \ufffd would overwrite them. "
                f"Its encoding seems to be {self.encoding.name}. Use edit on the text around them, or sed."
            )

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.encoding.is_wide else "surrogateescape"
