"""The one place that decides which encoding a user's bytes are in."""

import codecs
import io
import re
from dataclasses import dataclass
from itertools import islice

SNIFFED_BYTES = 8_192
_SAMPLED_LINES = 200
_LOW_CONFIDENCE = 0.1
_NO_CONFIDENCE = 0.01
_WESTERN_WEIGHT = 3
_TEXT_BYTES_PER_CONTROL = 30  # Random bytes have a control character in every ten.
# A crash or a truncation leaves long runs of NULs in a log, so only short runs are a sign of a binary file.
_CONTROL = re.compile(rb"[\x01-\x07\x0e-\x1a\x1c-\x1f]|(?<!\0)\0{1,3}(?!\0)")


@dataclass(frozen=True)
class Encoding:
    codec: str
    name: str
    bom: bytes = b""
    is_guess: bool = False

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    def decode(self, raw: bytes) -> str:
        """For showing: no BOM, and U+FFFD for bytes that are not valid."""
        return raw.removeprefix(self.bom).decode(self.codec, "replace")


UTF_8 = Encoding("utf-8", "UTF-8")
DAMAGED_UTF_8 = Encoding("utf-8", "UTF-8 with some invalid bytes", is_guess=True)
_WITH_BOM = (
    Encoding("utf-8", "UTF-8", codecs.BOM_UTF8),
    Encoding("utf-32-le", "UTF-32LE", codecs.BOM_UTF32_LE),  # Before UTF-16, whose BOM is the start of this one.
    Encoding("utf-32-be", "UTF-32BE", codecs.BOM_UTF32_BE),
    Encoding("utf-16-le", "UTF-16LE", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", "UTF-16BE", codecs.BOM_UTF16_BE),
)
# By codec, with a name that iconv knows. Rarer encodings would win more wrong guesses than right ones.
_WIDE_NAMES = {"utf-16-le": "UTF-16LE", "utf-16-be": "UTF-16BE"}
_LEGACY_NAMES = {
    **{f"cp{number}": f"Windows-{number}" for number in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 874)},
    "koi8-r": "KOI8-R",
    "gb18030": "GB18030",
    "big5hkscs": "Big5-HKSCS",
    "cp932": "CP932",
    "euc_jis_2004": "EUC-JISX0213",
    "cp949": "CP949",
}
_USUAL_NAMES = {
    "cp1252": "Latin-1",
    "gb18030": "GBK",
    "cp932": "Shift-JIS",
    "euc_jis_2004": "EUC-JP",
    "cp949": "EUC-KR",
}


def detect_encoding(raw: bytes) -> Encoding | None:
    """None if it is no text."""
    for encoding in _WITH_BOM:
        if raw.startswith(encoding.bom):
            return encoding
    if b"\0" in raw[:SNIFFED_BYTES]:
        if wide := _guess_wide(raw[:SNIFFED_BYTES]):
            return wide
        if _is_binary(raw):
            return None
    return detect_narrow_encoding(raw)


def detect_narrow_encoding(raw: bytes) -> Encoding:
    """For what is known to be text in which ASCII stands for itself."""
    if is_utf_8(raw):
        return UTF_8
    text = raw.decode(errors="replace")
    invalid = text.count("\ufffd") - raw.count("\ufffd".encode())
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    if valid >= invalid:  # Other encodings seldom form valid UTF-8 by chance.
        return DAMAGED_UTF_8
    # Lines of plain ASCII tell nothing, and many of them would drown out the few that do.
    telling = (line for line in io.BytesIO(raw) if not line.isascii())
    return _guess(b"".join(islice(telling, _SAMPLED_LINES)).replace(b"\0", b""), _LEGACY_NAMES) or DAMAGED_UTF_8


def is_utf_8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True


def _is_binary(raw: bytes) -> bool:
    sample = raw.lstrip(b"\0")[:SNIFFED_BYTES]
    return len(_CONTROL.findall(sample)) * _TEXT_BYTES_PER_CONTROL >= len(sample) - sample.count(0)


def _guess_wide(start: bytes) -> Encoding | None:
    """Almost any bytes are valid UTF-16, so a log with a few NULs would pass for it. Its line ends give it away."""
    sample = start.partition(bytes(4))[0]
    encoding = _guess(sample, _WIDE_NAMES) if b"\0" in sample else None
    if encoding and b"\n" in sample and encoding.decode(sample).count("\n") * 2 < sample.count(b"\n"):
        return None
    return encoding


def _guess(sample: bytes, names: dict[str, str]) -> Encoding | None:
    import chardet  # It takes a tenth of a second to load, and UTF-8 never needs it.

    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=names, compat_names=False, no_match_encoding=None
    )
    scores = {str(result["encoding"]): result["confidence"] for result in results if result["encoding"] in names}
    if not scores:
        return None
    # A few accented letters fit several code pages about equally, and the Western one is by far the commonest.
    if "cp1252" in scores and max(scores.values()) < _LOW_CONFIDENCE:
        scores["cp1252"] = max(scores["cp1252"] * _WESTERN_WEIGHT, _NO_CONFIDENCE)
    codec = max(scores, key=scores.__getitem__)
    name = f"{names[codec]} ({_USUAL_NAMES[codec]})" if codec in _USUAL_NAMES else names[codec]
    return Encoding(codec, name, is_guess=True)
