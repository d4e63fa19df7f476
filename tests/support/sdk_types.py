"""Checks JSON against the TypedDicts of a vendor's SDK. It runs in the virtualenv that has the SDKs.

Standard input is [[TYPE, BODY], …], and standard output has a list of faults for each. Pydantic would let an
unknown key pass, and would not look inside an Iterable.
"""

import collections.abc
import json
import pkgutil
import sys
import types
import typing
from functools import cache

import typing_extensions as extensions


@cache
def fields_of(kind):
    # Some SDKs add an underscore to a name that Python has too, such as format.
    hints = {name.rstrip("_"): hint for name, hint in extensions.get_type_hints(kind, include_extras=True).items()}
    marks = {name: typing.get_origin(hint) for name, hint in hints.items()}
    # With postponed annotations, __required_keys__ does not see the marks.
    unmarked = (name.rstrip("_") for name in kind.__required_keys__)
    required = {name for name in unmarked if marks[name] is not extensions.NotRequired}
    return hints, required | {name for name in hints if marks[name] is extensions.Required}


def faults(value, kind, at):
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if isinstance(kind, extensions.TypeAliasType):
        return faults(value, kind.__value__, at)
    if origin in (extensions.Required, extensions.NotRequired, typing.Annotated):
        return faults(value, arguments[0], at)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, each, at) for each in arguments), key=lambda found: (len(found) > 0, -depth(found)))
    if isinstance(origin, extensions.TypeAliasType):
        return faults(value, origin.__value__[arguments], at)
    if extensions.is_typeddict(kind) and isinstance(value, dict):
        hints, required = fields_of(kind)
        found = [f"{at}.{name} is missing" for name in required - value.keys()]
        found += [f"{at}.{name} is unknown" for name in value.keys() - hints.keys()]
        return found + [
            f for name in value.keys() & hints.keys() for f in faults(value[name], hints[name], f"{at}.{name}")
        ]
    if origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        return [f for name, item in value.items() for f in faults(item, arguments[1], f"{at}.{name}")]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        return [f for number, item in enumerate(value) for f in faults(item, arguments[0], f"{at}.{number}")]
    fits = (
        value in arguments if origin is typing.Literal else kind is type(value) or (kind, type(value)) == (float, int)
    )
    return [] if fits or kind in (object, typing.Any) else [f"{at} cannot be {json.dumps(value)[:60]}"]


def depth(found):
    """Of a union's members, the one whose first fault lies deepest is likeliest to be the one that was meant."""
    return min((fault.partition(" ")[0].count(".") for fault in found), default=0) - len(found) / 100


if __name__ == "__main__":
    print(json.dumps([faults(body, pkgutil.resolve_name(name), "body") for name, body in json.load(sys.stdin)]))
