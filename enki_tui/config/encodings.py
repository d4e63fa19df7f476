"""The one place that decides which encoding a user's bytes are in."""

import codecs
import contextlib
import io
import re
from dataclasses import dataclass, replace
from itertools import islice

SNIFFED_BYTES = 8_192
_SAMPLED_LINES = 200
_CLEAR_LEAD = 0.05  # In chardet's confidence, over the next best encoding.
_NO_CONFIDENCE = 0.01
_WESTERN_WEIGHT = 3
_TEXT_BYTES_PER_CONTROL = 30  # Random bytes have a control character in every ten.
_CONTROLS = bytes([*range(0x01, 0x08), *range(0x0E, 0x1B), *range(0x1C, 0x20)])
# A crash or a truncation leaves long runs of NULs in a log, so only short runs are a sign of a binary file.
_FEW_NULS = re.compile(rb"(?<!\0)\0{1,3}(?!\0)")
_NOT_IN_TEXT = re.compile("[\x00-\x06\ue000-\uf8ff]")


@dataclass(frozen=True)
class Encoding:
    """A text encoding that was detected or named, and how certain it is."""

    codec: str
    name: str
    bom: bytes = b""
    is_guess: bool = False
    is_weak: bool = False  # A guess on too little evidence to write by.

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    def or_named(self, named: "Encoding | None") -> "Encoding":
        """An encoding that was asked for replaces a guess, but not what the bytes prove."""
        return named if named and self.is_guess else self

    def decode(self, raw: bytes) -> str:
        """Decode for display: drop the BOM, and replace invalid bytes with U+FFFD."""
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
_BOMS = tuple(encoding.bom for encoding in _WITH_BOM)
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
# Only in these do pairs of bytes often look like UTF-8.
_TWO_BYTE_CODECS = ("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949")
_USUAL_NAMES = {
    "cp1252": "Latin-1",
    "gb18030": "GBK",
    "cp932": "Shift-JIS",
    "euc_jis_2004": "EUC-JP",
    "cp949": "EUC-KR",
}


def detect_encoding(raw: bytes) -> Encoding | None:
    """The encoding of these bytes, or None if they are not text."""
    for encoding in _WITH_BOM:
        if raw.startswith(encoding.bom):
            return encoding
    if b"\0" in raw[:SNIFFED_BYTES]:
        if is_plainly_binary(raw):
            return None
        if wide := _guess_wide(raw[:SNIFFED_BYTES]):
            return wide
        sample = raw.lstrip(b"\0")[:SNIFFED_BYTES]
        if _are_many(_count_controls(sample) + len(_FEW_NULS.findall(sample)), sample):
            return None
    return detect_narrow_encoding(raw)


def detect_narrow_encoding(raw: bytes) -> Encoding:
    """The encoding of bytes that are known to be text in an ASCII-compatible encoding."""
    if is_utf_8(raw):
        return UTF_8
    text = raw.decode(errors="replace")
    invalid = text.count("\ufffd") - raw.count("\ufffd".encode())
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    damaged = replace(DAMAGED_UTF_8, is_weak=valid < invalid * 10)
    if valid >= invalid * 2:  # Other encodings form valid UTF-8 by chance, but seldom that much of it.
        return damaged
    # Lines of plain ASCII tell nothing, and many of them would drown out the few that do.
    non_ascii = (line for line in io.BytesIO(raw) if not line.isascii())
    guess = _guess_legacy(b"".join(islice(non_ascii, _SAMPLED_LINES)).replace(b"\0", b""))
    if guess and valid >= invalid and (guess.is_weak or guess.codec not in _TWO_BYTE_CODECS):
        return damaged
    return guess or damaged


def named_encoding(name: str) -> Encoding:
    """The encoding of this name. Raises ValueError unless it is ASCII-compatible: the others are always detected."""
    with contextlib.suppress(LookupError, ValueError):
        if "a\n".encode(name) == b"a\n" and b"a\xff".decode(name, "surrogateescape").startswith("a"):
            return Encoding(codecs.lookup(name).name, name)
    raise ValueError("this must be an encoding such as utf-8, cp1252, gbk or cp932")


def is_utf_8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_plainly_binary(raw: bytes) -> bool:
    """A check that is quick enough to run on every file in a tree. It misses some binary files."""
    if raw[257:262] == b"ustar" and b"\0" in raw[:257]:  # A tar archive is otherwise much like a log with NULs.
        return True
    sample = raw[:SNIFFED_BYTES]
    if b"\0" not in sample or sample.startswith(_BOMS) or not (controls := _count_controls(sample)):
        return False
    return _are_many(controls, sample) and not any(_reads_as_text(sample, codec) for codec in _WIDE_NAMES)


def _count_controls(sample: bytes) -> int:
    return len(sample) - len(sample.translate(None, _CONTROLS))


def _are_many(controls: int, sample: bytes) -> bool:
    return controls * _TEXT_BYTES_PER_CONTROL >= len(sample) - sample.count(0)


def _reads_as_text(sample: bytes, codec: str) -> bool:
    try:
        text = codecs.getincrementaldecoder(codec)().decode(sample)
    except UnicodeDecodeError:
        return False
    return not _NOT_IN_TEXT.search(text.partition("\0" * 8)[0])


def _guess_wide(start: bytes) -> Encoding | None:
    """Almost any bytes are valid UTF-16, so a log with a few NULs would pass for it. Its line ends give it away."""
    sample = start.partition(bytes(4))[0]
    if b"\0" not in sample or not (scores := _scores(sample, _WIDE_NAMES)):
        return None
    codec = max(scores, key=scores.__getitem__)
    if sample.decode(codec, "replace").count("\n") * 2 < sample.count(b"\n"):
        return None
    return Encoding(codec, _WIDE_NAMES[codec], is_guess=True)


def _guess_legacy(sample: bytes) -> Encoding | None:
    if not (scores := _scores(sample, _LEGACY_NAMES)):
        return None
    best, second, *_ = sorted([*scores.values(), 0], reverse=True)
    is_weak = best - second < _CLEAR_LEAD
    if is_weak:
        # A weak guess must not take ASCII for half of a character: searches and edits could then not find it.
        plain = sample.decode("ascii", "ignore").encode()
        scores = {
            c: score for c, score in scores.items() if sample.decode(c, "replace").encode("ascii", "ignore") == plain
        }
        # A few accented letters fit several code pages about equally, and the Western one is by far the commonest.
        scores["cp1252"] = max(scores.get("cp1252", 0) * _WESTERN_WEIGHT, _NO_CONFIDENCE)
    codec = max(scores, key=scores.__getitem__)
    name = f"{_LEGACY_NAMES[codec]} ({_USUAL_NAMES[codec]})" if codec in _USUAL_NAMES else _LEGACY_NAMES[codec]
    return Encoding(codec, name, is_guess=True, is_weak=is_weak)


def _scores(sample: bytes, names: dict[str, str]) -> dict[str, float]:
    import chardet  # It takes a tenth of a second to load, and UTF-8 never needs it.

    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=names, compat_names=False, no_match_encoding=None
    )
    return {str(result["encoding"]): result["confidence"] for result in results if result["encoding"] in names}
