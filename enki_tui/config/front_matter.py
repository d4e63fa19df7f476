"""The keys at the top of a Markdown file. People write them as YAML, or as what only looks like it."""

import json
import re
import textwrap
from dataclasses import dataclass
from typing import Any

from enki_tui.core.errors import ConfigError
from enki_tui.core.text import joined

_BLOCK = re.compile(r"\s*-{3,}[ \t]*\n(.*?)^(?:-{3,}|\.{3})[ \t]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""^["']?(\w(?:[\w -]*[\w-])?)["']?[ \t]*[:：]""", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*)?$", re.MULTILINE)
_ITEM = re.compile(r"(?:\([^()]*\)|[^\s,;，、])+")
UNRUN_HOOKS = "the hooks in its front matter are not run, so they guard nothing; move them to the settings"
_LONGEST = 32_000
_DEEPEST = 20
_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0", "")


@dataclass(frozen=True)
class FrontMatter:
    """A Markdown file's YAML header. Each key is parsed separately, so one mistake does not affect the rest."""

    written: dict[str, str]  # What follows each key. Keys are in lower case, with - for _.
    body: str
    is_there: bool

    @classmethod
    def of(cls, text: str) -> "FrontMatter":
        text = re.sub(r"\r\n?", "\n", text)
        block = _BLOCK.match(text)
        if block is None:
            return cls({}, text.strip(), False)
        if len(block[1]) > _LONGEST:
            raise ConfigError(f"the front matter is longer than {_LONGEST:,} characters")
        _, *pieces = _KEY.split(re.sub(r"(?m)^#.*\n", "", textwrap.dedent(block[1])))
        keys = (re.sub("[ _]", "-", key.lower()) for key in pieces[::2])
        return cls(dict(zip(keys, pieces[1::2], strict=True)), text[block.end() :].strip(), True)

    def text(self, key: str) -> str:
        """The value as prose, in which a colon or a # has no special meaning."""
        written = self.written.get(key, "")
        value = _as_yaml(written) if written.lstrip()[:1] in tuple("\"'|>") else None
        return value.strip() if isinstance(value, str) else " ".join(written.split())

    def value(self, key: str) -> Any:
        """The value as text, or as lists and mappings of text. Nothing becomes a number, so version 1.10 is kept."""
        written = self.written.get(key, "")
        is_plain = written.strip()[:1] not in tuple("\"'|>[{") and not re.match(r"[ \t]*(#.*)?\n\s*\S", written)
        value = None if is_plain else _as_yaml(written)
        return " ".join(_COMMENT.sub("", written).split()) if value is None else value

    def word(self, key: str) -> str:
        value = self.value(key)
        return value.strip() if isinstance(value, str) else self.text(key)

    def flag(self, key: str) -> bool:
        if (word := self.word(key).lower()) not in _YES + _NO:
            raise ConfigError(f"{key} must be true or false, not {word[:40]!r}")
        return word in _YES

    def phrases(self, key: str) -> tuple[str, ...]:
        """A list, or text with commas."""
        value = self.value(key)
        items = re.split("[,;，、]", value.strip("[]")) if isinstance(value, str) else value
        if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
            raise ConfigError(f"{key} must be a list of words; put one that holds a colon in quotes")
        return tuple(filter(None, (item.strip(" \"'") for item in items)))

    def names(self, key: str) -> tuple[str, ...]:
        """A list, or text with spaces or commas. What is in brackets stays with the name before it."""
        value = self.value(key)
        return tuple(_ITEM.findall(value.strip("[]"))) if isinstance(value, str) else self.phrases(key)


def _as_yaml(written: str) -> Any:
    import yaml  # Most files need none of it, and they are read before the first request.

    source = "key: " + re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), written)
    try:
        depth = 0
        for event in yaml.parse(source):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _DEEPEST or isinstance(event, yaml.AliasEvent):  # A few aliases can stand for gigabytes.
                return None
        value = yaml.load(source, yaml.BaseLoader)["key"]
        # An escape can spell half of a surrogate pair, as JSON writes an emoji.
        return json.loads(joined([json.dumps(value, ensure_ascii=False)]))
    except (yaml.YAMLError, ValueError, OverflowError):
        return None
