"""The tools that read objects of any kind."""

import re
from dataclasses import replace
from typing import Annotated, Any

import yaml
from pydantic import Field

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, without_middle
from enki_tui.providers.loose import record, string
from enki_tui.tools.k8s.condensing import at, name_of, variable_as_text
from enki_tui.tools.k8s.kubectl import InCluster, Json, Target
from enki_tui.tools.k8s.pod_secrets import PodSecrets, values_of
from enki_tui.tools.k8s.reading import MOST_ROWS, ClusterTool, Listing, Report

# Neither can start with a dash, or hold a slash, a comma or a space.
Kind = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9.-]*$", max_length=253)]
AnyName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:@-]*$", max_length=253)]
_EVENT_KINDS = ("ev", "event", "events")
_BOOKKEEPING = ("managedFields", "resourceVersion", "uid", "selfLink")
_LONGEST_ANNOTATION = 300  # A longer one is usually a copy of the whole manifest.
_LONGEST_VALUE = 4_000
_AGE = re.compile(r"(?<=  )AGE(?:  +|$)")


class OfKind(Listing):
    kind: Kind = Field(description="Such as svc, ingress, hpa, pvc, configmap, or a custom resource")


class Get(ClusterTool[OfKind]):
    """Lists any kind in the server's own columns, which hold none of a Secret's values."""

    name = "k8s_get"
    description = "List objects of any kind. The kind api-resources lists the kinds."
    arguments = OfKind

    async def act(self, args: OfKind, target: Target) -> Report:
        _refuse_events(args.kind)
        is_about_kinds = args.kind.lower() == "api-resources"
        words = (
            ["api-resources", "--verbs=list"] if is_about_kinds else ["get", args.kind, "--output=wide", *args.flags]
        )
        lines = self.kubectl.scrub((await self.kubectl.run(target, *words)).output).splitlines()
        if not lines:
            return Report("none", "There are none.")
        rows = lines[1:]
        text = "\n".join([line[:_LONGEST_VALUE] for line in lines[: MOST_ROWS + 1]])
        if len(rows) > MOST_ROWS:
            text += f"\n[{len(rows) - MOST_ROWS:,} more are left out. Give a selector.]"
        start, end = age.span() if (age := _AGE.search(lines[0])) else (0, 0)
        without_ages = (row[:start] + (row[end:] if end < len(lines[0]) else "") for row in rows[:MOST_ROWS])
        findings = {" ".join(row.split()): 1 for row in without_ages} | {"objects": len(rows)}
        return Report(counted(len(rows), "object"), text, findings=findings)


def _refuse_events(kind: str) -> None:
    """Their messages may hold a Secret, which only the tool for events removes."""
    if kind.lower().partition(".")[0] in _EVENT_KINDS:
        raise ToolError("Use k8s_events for events.")


class OfObject(InCluster):
    kind: Kind
    name: AnyName


class Describe(ClusterTool[OfObject]):
    """Shows one object as YAML, without bookkeeping and secrets, and with its events."""

    name = "k8s_describe"
    description = "One object of any kind, with its events. Of a Secret, only the keys."
    arguments = OfObject

    async def act(self, args: OfObject, target: Target) -> Report:
        _refuse_events(args.kind)
        item = await self.kubectl.get(target, f"{args.kind}/{args.name}")
        kind = string(item.get("kind"))
        if not name_of(item):
            raise ToolError(f"{args.kind}/{args.name} is not one object.")
        secrets = await self.kubectl.secrets_of(target, item)
        if kind == "Secret":  # Its events may quote it.
            secrets = replace(secrets, values=list(values_of(item)))
        shown = _cleaned(_without_values(item) if kind == "Secret" else item, secrets)
        text = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, width=_LONGEST_VALUE)
        everywhere = [] if at(item, "metadata.namespace") else ["--all-namespaces"]
        events = await self.events_of(target, kind, args.name, secrets, *everywhere)
        # In a Secret's YAML, "password: 16 bytes" would be taken for one.
        return Report(kind, text + events if kind == "Secret" else await secrets.redact(text + events))


def _without_values(secret: Json) -> Json:
    """Only the fields that are known to be harmless. Tools keep copies of a Secret in its annotations."""
    metadata = {key: at(secret, f"metadata.{key}") for key in ("name", "namespace", "creationTimestamp", "labels")}
    sizes = {
        key: f"{len(string(value).rstrip('=')) * 3 // 4} bytes" for key, value in record(secret.get("data")).items()
    }
    return {"kind": "Secret", "metadata": metadata, "type": secret.get("type"), "data": sizes}


def _cleaned(part: Any, secrets: PodSecrets, key: str = "") -> Any:
    if isinstance(part, dict) and "name" in part and (key == "env" or part.keys() == {"name", "value"}):
        return secrets.redacted(variable_as_text(secrets.redact_fields(part)))  # As one text, a password is known.
    if isinstance(part, list):
        is_a_command_line = all(isinstance(item, str) for item in part) and key in ("command", "args")
        if is_a_command_line and (line := secrets.redacted(" ".join(part))) != " ".join(part):
            return line
        return [_cleaned(item, secrets, key) for item in part]
    if isinstance(part, dict):
        kept = {name: value for name, value in part.items() if value is not None}
        if key == "metadata":
            kept = {name: value for name, value in kept.items() if name not in _BOOKKEEPING}
        if key == "annotations":
            kept = {name: value for name, value in kept.items() if not _is_a_copy(name, str(value))}
        return {name: _cleaned(value, secrets, name) for name, value in kept.items()}
    return without_middle(secrets.redacted(part), _LONGEST_VALUE) if isinstance(part, str) else part


def _is_a_copy(annotation: str, value: str) -> bool:
    return annotation.endswith("last-applied-configuration") or (len(value) > _LONGEST_ANNOTATION and value[0] == "{")
