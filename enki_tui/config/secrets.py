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
# The patterns from here to _COOKIE are text, which `re` compiles at their first use: this module loads at every start.
_KEY_NAME = r"(?:secret|private|account|signing|encryption|master|license|subscription)-?key"
_NOT_OF_A_TABLE = "".join(f"(?<!{kind}_key)" for kind in ("foreign", "primary", "partition", "sort", "unique"))
_NAME = (
    rf"(?:passw(?:or)?d|passphrase|secret|token|(?:api|access)[.-]?key|[_-]pass|_pwd|_key{_NOT_OF_A_TABLE}|{_KEY_NAME})"
)
_QUOTE = r"""\\?["']"""
_SIGN = rf"(?:{_QUOTE})?\ ?(?:=>|[:=])\ ?"
_IN_QUOTES = r"""(?<=["'])(?![\s,:;+)}\]])(?:[^\n"'\\]|\\[^\n"']){1,4000}(?=\\?["'])"""
_NO_EXPRESSION = r"(?![\w.]{1,100}[(\[]|[a-z_]{1,40}\.[a-z_.]{1,100}(?![\w.]))"
_IN_A_SYNTAX = (
    # A header, however it is printed. Without a scheme, only a digit tells a key from a word.
    rf"""authorization(?:{_SIGN}|{_QUOTE},\ ?)\[?(?:{_QUOTE})?
         (?:(?:basic|token|negotiate|ntlm|api-?key|bot|splunk|ssws)\ (?!(?-i:[A-Z]?[a-z]{{1,14}})\b)
           | (?=[a-z+/_-]{{0,40}}\d)(?=[\w+/=-]{{12}})(?!AWS4-){_NO_EXPRESSION})
         (?P<value>[\w+/=.~:-]{{4,}})""",
    # A field with a string or a list of them. The second form is PHP's print_r.
    rf"{_NAME}(?:{_QUOTE})?\ ?(?:=>\ ?\[?|:\ ?\[){_QUOTE}(?P<value>{_IN_QUOTES})",
    rf"{_NAME}\]\ =>\ (?!Array\b)(?P<value>\S+)",
    # These names are common in code, where a type or a variable follows them.
    rf"""{_KEY_NAME}(?:{_SIGN}(?:{_QUOTE})?)
         (?P<value>{_IN_QUOTES}
           | (?:(?<=key=)(?![a-z_]{{1,40}}[,)])|(?=[a-z+/_-]{{0,40}}\d)(?![\w.]{{0,60}}(?:array|key)\b))
             {_NO_EXPRESSION}[\w+/-][\w+/=.-]{{3,}})""",
    # An XML element. With no closing tag, <password> is a placeholder in a usage line.
    rf"""{_NAME}(?:\ [^<>\n]{{0,200}})?>(?:<!\[CDATA\[)?
         (?P<value>[^<>\n]{{1,4000}}?)(?=(?:\]\]>)?</[\w:.-]{{0,60}}{_NAME}>)""",
    # A name and its value as two fields, as in a pod's environment. grep puts a file's name before the second line.
    rf"""\b(?:name|key)(?:{_SIGN}|>)(?:{_QUOTE})?[\w.-]{{0,80}}{_NAME}
         (?:</name>|\\n|\r?\n\S{{1,200}}+)?[\W\d]{{1,100}}+value(?:{_SIGN}|>)(?:{_QUOTE})?
         (?P<value>{_IN_QUOTES}
           | (?![\s"'|>]|\\"|[a-z_.]{{1,80}}(?:\(|\ ?[}})]|,\s)) (?:(?<!=\ )|{_NO_EXPRESSION})
             (?:(?!,\ ?\w+:|\\n|</)[^\r\n}}])+)""",
    # SQL.
    rf"""(?:(?-i:PASSWORD[\ (]|IDENTIFIED\ (?:WITH\ \w{{1,40}}\ )?BY\ ) | \b(?:with|encrypted|login)\ password[ ]
           | \b(?:create|alter)\ (?:user|role)\ \S{{1,100}}\ (?:password|identified\ by)\ )
         (?:[EN]?{_QUOTE})?(?P<value>{_IN_QUOTES} | (?<=(?-i:BY)\ )(?!PASSWORD\b|RANDOM\b|VALUES\b)\w[^\s;]*)""",
    # A URL's parameter, and a signed request.
    r"""(?:(?:[?&]|&amp;|\\u0026)(?:key|sig|signature|auth|jwt|pass|sid|session_?id)= | ;jsessionid=
          | x-(?:amz|goog)-signature= | \bsignature=(?=[0-9a-f]{32}))
        (?P<value>(?!%[sdv]\b)[\w%+/~-][\w%+/=.~:-]*)""",
)
_COOKIE_VALUE = r"""(?:\\?"[\w%+/=.:|-]+\\?"|[^\s;,"'\\\[\])]+|\[key\])"""
_COOKIE_HEADER = rf"""(?:cookies?(?:{_QUOTE})?(?:\ ?=>\ ?|:\ ?|=)|--cookie\ )
    (?:\[(?:\[key\]|[^\]\n])*
      | (?:{_QUOTE})?[\w.%-]{{1,100}}={_COOKIE_VALUE}?(?:;\ ?[\w.%-]{{1,100}}={_COOKIE_VALUE}?)*)"""
_COOKIE = rf"""(?<![\w.%-])(?!(?:path|domain|expires|max-age|samesite|(?:[\w-]{{0,40}}[_-])?cookies?)=)
    [\w.%-]{{1,100}}=(?P<value>{_COOKIE_VALUE})"""
_FLAGS = re.VERBOSE | re.IGNORECASE | re.ASCII
_SECRET_NAME = re.compile(
    "passw|secret|token$|(api|private|access).?key|authorization|credential|cookie", re.IGNORECASE
)
_GOES_ON = re.compile(r"\s*[^\W_]")
_PHRASE = re.compile(r"(?<= )(?:expire[sd]|kept|stored|rotate[sd]|renewed|lives|comes|valid|read|taken) \w")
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
    for pattern in _IN_A_SYNTAX:
        text = re.sub(pattern, _unless_a_placeholder, text, flags=_FLAGS)
    text = re.sub(_COOKIE_HEADER, _without_cookies, text, flags=_FLAGS)
    text = _LABELLED.sub(_unless_prose, _AFTER_A_FLAG.sub(rf"\1{REMOVED}", text))
    return _LONG_WORD.sub(_unless_readable, text)


def _without_cookies(header: re.Match[str]) -> str:
    return re.sub(_COOKIE, _unless_a_placeholder, header[0], flags=_FLAGS)


def _unless_a_placeholder(match: re.Match[str]) -> str:
    """The match ends with its value."""
    if re.match(r"\$[({]|\$\w+$|[{<]|%[sdv(]$|\[key\]$|~?\.?/[a-z/._-]*$|[A-Z]+(_[A-Z]+)+$|None$|\s*$", match["value"]):
        return match[0]
    return match[0].removesuffix(match["value"]) + REMOVED


def _unless_prose(match: re.Match[str]) -> str:
    value = match["value"].rstrip(".)")
    is_a_reference = value.startswith(("$", "~/", "./", "/", REMOVED)) or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value)
    # A sentence such as "The token is rotated weekly" holds no secret.
    is_a_word = re.fullmatch("[A-Za-z]?[a-z]{1,14}", value) and not match["sign"]
    goes_on = _GOES_ON.match(match.string, match.end()) and value == match["value"]
    # Nor does a note such as "Access token: expires after an hour".
    is_a_note = match["sign"] == ":" and _PHRASE.match(match.string, match.start("value"))
    if is_a_reference or is_a_note or (is_a_word and (goes_on or not match["password"])):
        return match[0]
    return match["label"] + REMOVED + match["value"][len(value) :]


def _unless_readable(match: re.Match[str]) -> str:
    """Remove a long word only if it mixes digits and both cases, which a commit hash or a long name does not."""
    is_mixed = all(len(re.findall(kind, match[0])) >= 3 for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    return REMOVED if is_mixed else match[0]
