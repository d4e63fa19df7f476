"""The fields of a record in JSON or logfmt."""

import json
import re
from itertools import groupby
from typing import Any

from pydantic_core import from_json

# A field whose name ends so says what happened. The others say to whom, and where.
_TELLING = """level levelname lvl severity msg message text log event action op operation err error exception exc_info
    stack stacktrace stack_trace traceback errors reason cause detail status state result outcome code type kind
    logger service app component method path route messagetemplate @mt @m @l @x"""
_QUOTED = rb'"(?>(?:[^"\\\n]++|\\.)*)"'
_ERROR_OBJECT = re.compile(rb'"(?:err|error|exception)": ?(\{[^{}]{0,1000})')
_BRACE = ord("{")  # A number is found several times faster than bytes are.
_OF_SERILOG = re.compile(rb'"(?:@mt?|MessageTemplate)":')
_RENDERED_MESSAGE = re.compile(rb'"(?:@m|RenderedMessage)": ?%b' % _QUOTED)
_RENDERED_STRING = re.compile(rb'\\"[^"]*\\"')
_PAIR = re.compile(rb"(?<![^\s\[(,;])([A-Za-z_@][\w.@-]{0,60})=(%b|[^\s,;\])]*)" % _QUOTED)


def _after_other_names(sign: str) -> bytes:
    """It starts with the sign, which is quick to find. A look-behind can hold only names of one length."""
    by_length = groupby(sorted(_TELLING.split(), key=len), len)
    return (sign + "".join(f"(?<!(?i:{'|'.join(names)}){sign})" for _, names in by_length)).encode()


_OTHER_JSON_VALUES = re.compile(rb"%b ?(?:%b|\[[^\[\]{}\n]*\])" % (_after_other_names('":'), _QUOTED))
_OTHER_LOGFMT_VALUES = re.compile(rb"%b(?!true|false)(?:%b|\S*)" % (_after_other_names("="), _QUOTED))


def without_particulars(record: bytes) -> bytes:
    """Without the values that do not say what happened. With no message, there is no telling which those are."""
    is_serilog = _BRACE in record and _OF_SERILOG.search(record)
    if is_serilog:  # It quotes the strings that it puts into a message, and each is a field too.
        record = _RENDERED_MESSAGE.sub(lambda message: _RENDERED_STRING.sub(b"", message[0]), record)
    if is_serilog or b'msg":' in record or b'essage":' in record or b'"event":' in record:
        errors = _ERROR_OBJECT.findall(record) if b"{" in record[1:] else ()
        return b" ".join([_OTHER_JSON_VALUES.sub(b" ", record), *errors])
    if b" msg=" in record or b" message=" in record or b" event=" in record:
        return _OTHER_LOGFMT_VALUES.sub(b" ", record)
    return record


def json_in(record: bytes) -> tuple[bytes, dict[str, Any]] | None:
    """What precedes the object that ends the record, and that object."""
    start = record.find(b'{"')
    if start < 0:
        return None
    try:
        return record[:start], from_json(record[start:])
    except ValueError:
        return None


def fields_of(record: bytes) -> dict[str, Any]:
    """Those of a nested object have names such as http.status."""
    if found := json_in(record.partition(b"\n")[0]) or json_in(record):  # A stack trace may follow it.
        return _flattened(found[1])
    return {name.decode(): value.strip(b'"').decode(errors="replace") for name, value in _PAIR.findall(record)}


def _flattened(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def value_of(record: bytes, name: str) -> str | None:
    fields = fields_of(record)
    if name not in fields:
        endings = (f".{name.lower()}",)
        name = next((other for other in fields if f".{other.lower()}".endswith(endings)), "")
    if name not in fields:
        return None
    value = fields[name]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
