"""Takes keys and tokens out of a text."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from enki_tui.core.text import without_middle

Scrub = Callable[[str], str]
REMOVED = "[key]"
FETCHED_KEYS: list[str] = []  # What commands and cloud libraries have given this process. No setting holds them.
_SHORTEST_SECRET = 8  # A shorter one is a placeholder such as "123", and would match ordinary text.
_LONG_SECRET = 48
_LONGEST_VALUE = 2_000
_DEEPEST = 8
_SHAPES = re.compile(
    r"""-----BEGIN[A-Z ]{0,30}PRIVATE\ KEY[A-Z ]{0,30}-----.*?(?:-----END[A-Z ]*-----|\Z)
      | (?<![A-Za-z0-9])(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi|gsk|xai)[-_][\w-]{16,}
      | (?<![A-Za-z0-9])(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,})
      | \bya29\.[\w-]{20,} | (?<=hooks\.slack\.com/services/)[\w/]{20,} | (?<=\b[Kk]ey\ )[0-9a-f]{32,}
      | (?<![\w/+.-])(?=(?:[a-z0-9/+]{0,39}[A-Z]){12})(?=[A-Z0-9/+]{0,39}[a-z])[A-Za-z0-9][A-Za-z0-9/+]{39}(?![\w/+.-])
      | (?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_A_URL = re.compile(r"(://[^\s:/@]*:)[^\s/]+(?=@)")
_LABELLED = re.compile(
    r"""(?P<label>
          (?:(?P<password>passw(?:or)?d|passphrase|密码|口令)|secret|token|(?:api|access)[ -]?key|_key(?:_base)?
            | 密钥|令牌 | (?:[_-]pass|[_;]pwd|\b(?-i:pwd))(?=\\?["']?\s?[:=]))\\?["']?
          (?:\ (?:for|of|to)(?:\ [\w.-]+){1,4}?)?
          (?:\s*(?P<sign>[:=：])\s*|\s+is:?\s+|\s*[是为]\s*)\\?["'`]?
        | \bbearer\s+ | authorization:\s*(?:basic|token)\s+ | \bcookie:\s*[\w.-]{1,40}=)
        (?P<value>(?<=["'])(?![\s,:;)}\]])[^\n"'\\]{4,200}(?=\\?["']) | [!#-&(-+\--:<-_a-~]{4,})""",
    re.VERBOSE | re.IGNORECASE,
)
_AFTER_A_FLAG = re.compile(
    r"""( --(?:\w[\w-]{0,40})?(?:(?<!by)pass|password|passwd|token|secret|api-?key)\s+
        | \s(?:-u\ *|--user[\ =]+)[^\s:]{1,100}:
        | \b(?:mysql\w{0,5}|mariadb)\ [^\n|;&]{0,200}?(?<=\ )-p
        | \bsshpass\ -p\ ? | \bredis-cli\ [^\n|;&]{0,200}?(?<=\ )-a\ + )
        [^\s-]\S*""",
    re.VERBOSE,
)
_SECRET_NAME = re.compile(
    "passw|secret|token$|(api|private|access).?key|authorization|credential|cookie", re.IGNORECASE
)
_GOES_ON = re.compile(r"\s*[^\W_]")
_LONG_WORD = re.compile(r"(?<![A-Za-z0-9+/_-])[A-Za-z0-9+_-]{32,}={0,2}")


def without_secrets(text: str, secrets: Sequence[str]) -> str:
    for secret in (word for value in secrets for word in value.split() if len(word) >= _SHORTEST_SECRET):
        text = text.replace(secret, REMOVED)
        if len(secret) > _LONG_SECRET:  # An error that was cut short may end in the middle of it.
            text = re.sub(re.escape(secret[:_LONG_SECRET]) + r"[\w.+/=-]*", REMOVED, text)
    return text


def scrubbed_data(value: Any, scrub: Scrub, depth: int = _DEEPEST) -> Any:
    """Remove the secrets from JSON data, and shorten its long strings."""
    if isinstance(value, dict) and depth:
        hidden = {key: REMOVED for key, item in value.items() if _SECRET_NAME.search(key) and item not in (True, False)}
        return {scrub(key): scrubbed_data(item, scrub, depth - 1) for key, item in (value | hidden).items()}
    if isinstance(value, list) and depth:
        return [scrubbed_data(item, scrub, depth - 1) for item in value]
    if isinstance(value, str):  # Cut twice, so that a key across the last cut is still seen whole.
        return without_middle(scrub(without_middle(value, 4 * _LONGEST_VALUE)), _LONGEST_VALUE)
    return "…" if isinstance(value, dict | list) else value


def scrubbed(text: str, known: Sequence[str]) -> str:
    """Remove the `known` keys, and anything else that looks like a secret or is labelled as one."""
    text = _IN_A_URL.sub(rf"\1{REMOVED}", _SHAPES.sub(REMOVED, without_secrets(text, known)))
    text = _LABELLED.sub(_unless_prose, _AFTER_A_FLAG.sub(rf"\1{REMOVED}", text))
    return _LONG_WORD.sub(_unless_readable, text)


def _unless_prose(match: re.Match[str]) -> str:
    value = match["value"].rstrip(".)")
    is_a_reference = value.startswith(("$", "~/", "./", "/", REMOVED)) or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value)
    # A sentence such as "The token is rotated weekly" holds no secret.
    is_a_word = re.fullmatch("[A-Za-z]?[a-z]{1,14}", value) and not match["sign"]
    goes_on = _GOES_ON.match(match.string, match.end()) and value == match["value"]
    if is_a_reference or (is_a_word and (goes_on or not match["password"])):
        return match[0]
    return match["label"] + REMOVED + match["value"][len(value) :]


def _unless_readable(match: re.Match[str]) -> str:
    """Remove a long word only if it mixes digits and both cases, which a commit hash or a long name does not."""
    is_mixed = all(len(re.findall(kind, match[0])) >= 3 for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    return REMOVED if is_mixed else match[0]
