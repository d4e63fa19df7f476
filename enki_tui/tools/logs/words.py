"""Reduces a record to the words and the codes that tell its kind. This runs on every match, so it is kept short."""

import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from itertools import filterfalse

from enki_tui.tools.logs.fields import without_particulars
from enki_tui.tools.logs.wrapped_traces import unwrapped

Words = tuple[bytes, ...]
CodeFinder = Callable[[bytes], Words]
_COMPARED_BYTES = 4_000
_MOST_WORDS = 60
_SEPARATORS = b"=:,;()[]{}<>|\"'`/\\#*?&+!" + bytes(range(128, 256))
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_JOINERS = b"._-$"
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_INDENTED = re.compile(rb"\n[ \t][^\n]*")
_ALL_BUT_LETTERS_PAST_F = bytes(range(ord("G"))) + b"abcdef"
_END_OF_A_CODE = rb"(?!\w|\.\d)"
_LABELLED_CODE = re.compile(
    rb'((?:" |Completed )(?=\d{3}\b)|\| (?=[1-5]\d\d \|)'
    rb"|(?:[Ss]tatus|[Cc]ode|HTTP|exit|rrno|signal|level)\W{1,3})(\d{1,3})" + _END_OF_A_CODE
)
# Such as ORA-01653, SQLSTATE 53100 or code=E28. Without a label, a code cannot be told from an order's number.
_ERROR_CODE = rb"(?!\d{1,3}\b)([A-Z]{0,4}\d[\dA-Z]{1,5})" + _END_OF_A_CODE
_LABELLED_ERROR_CODE = re.compile(
    rb"(\b(?:ORA|TNS|PLS|RMAN)-|(?i:sql_?state|err(?:or)?_?code)\W{1,4}|\bcode\W{1,4}(?=[A-Z]))" + _ERROR_CODE
)
_DATES = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun AM PM"
_UNITS = b"B kB KB MB GB TB KiB MiB GiB TiB byte bytes ns us ms s sec secs second seconds min mins minute minutes"
_is_part_of_a_figure = frozenset(_DATES.split() + _UNITS.split()).__contains__


def words_of(record: bytes) -> Words:
    """A word with a digit or an @ in it is left out, as an id, a time or an address. A stack's frames are one word."""
    frames: Words = ()
    if record.find(b"\n", 0, -1) >= 0:
        record = unwrapped(record)
        frames = (_digest(b"".join(_INDENTED.findall(record)).translate(None, _ALL_BUT_LETTERS_PAST_F)),)
        record = _INDENTED.sub(b"", record)
    text = without_particulars(record)
    if len(text) > _COMPARED_BYTES:  # An exception's name comes last.
        text = b"%b\n%b" % (
            text[: _COMPARED_BYTES // 2].rpartition(b" ")[0],
            text[-_COMPARED_BYTES // 2 :].partition(b" ")[2],
        )
    words = tuple(
        filterfalse(_is_part_of_a_figure, filter(bytes.isalpha, text.translate(_TO_SPACES, _JOINERS).split()))
    )
    if not text.isascii():
        words += tuple(_NOT_ASCII.findall(text))
    if len(words) > _MOST_WORDS:
        words = (*words[:_MOST_WORDS], _digest(b" ".join(words[_MOST_WORDS:])))
    return words + frames


def _digest(text: bytes) -> bytes:
    return b"%d" % zlib.crc32(text)


def codes_of(record: bytes) -> list[bytes]:
    """Its HTTP status, exit code, errno, signal and numeric level."""
    return [code for _, code in _LABELLED_CODE.findall(record)]


def code_finder(record: bytes) -> CodeFinder | None:
    """For the records of this one's template. Looking only for its labels is several times faster."""
    labels = frozenset(label for label, _ in _LABELLED_CODE.findall(record))
    error_labels = frozenset(label for label, _ in _LABELLED_ERROR_CODE.findall(record))
    if error_labels:
        return _finder_with_error_codes(labels, error_labels)
    return _finder_for(labels) if labels else None


@lru_cache(maxsize=256)
def _finder_with_error_codes(labels: frozenset[bytes], error_labels: frozenset[bytes]) -> CodeFinder:
    find_all = re.compile(rb"(?:%b)%b" % (b"|".join(map(re.escape, error_labels)), _ERROR_CODE)).findall
    if not labels:
        return lambda record: tuple(find_all(record))
    others_in = _finder_for(labels)
    return lambda record: (*others_in(record), *find_all(record))


@lru_cache(maxsize=256)
def _finder_for(labels: frozenset[bytes]) -> CodeFinder:
    """All of 2xx and 3xx count as one."""
    find_all = re.compile(
        rb"(?:%b)(?:[23]\d\d|(\d{1,3}))%b" % (b"|".join(map(re.escape, labels)), _END_OF_A_CODE)
    ).findall
    return lambda record: tuple(find_all(record))
