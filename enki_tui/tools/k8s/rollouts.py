"""The tool that reads a rollout's history."""

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from enki_tui.core.text import counted, one_line
from enki_tui.providers.loose import count, objects, record, string
from enki_tui.tools.k8s.condensing import at, name_of
from enki_tui.tools.k8s.kubectl import InCluster, Json, Name, Target
from enki_tui.tools.k8s.pod_secrets import PodSecrets
from enki_tui.tools.k8s.reading import ClusterTool, Report

_MOST_REVISIONS = 10
_MOST_CHANGES = 20
_LONGEST_VALUE = 200


def _workload(given: Any) -> str:
    word = str(given).lower()
    return {"deploy": "deployment", "sts": "statefulset", "ds": "daemonset"}.get(word, word.removesuffix("s"))


class OfWorkload(InCluster):
    name: Name
    kind: Annotated[Literal["deployment", "statefulset", "daemonset"], BeforeValidator(_workload)] = "deployment"


class RolloutHistory(ClusterTool[OfWorkload]):
    """Lists a workload's revisions, each with what it changed in the pod's template."""

    name = "k8s_rollout_history"
    description = "A workload's revisions, newest first, each with its time and what it changed."
    arguments = OfWorkload

    async def act(self, args: OfWorkload, target: Target) -> Report:
        uid = at(await self.kubectl.get(target, f"{args.kind}/{args.name}"), "metadata.uid")
        listed = await self.kubectl.items(target, "replicasets" if args.kind == "deployment" else "controllerrevisions")
        owned = [
            item for item in listed if uid in (o.get("uid") for o in objects(at(item, "metadata.ownerReferences")))
        ]
        revisions = sorted(owned, key=_revision_number)
        secrets = await self.kubectl.secrets_of(target, {"spec": list(map(_template, revisions))})
        lines = []
        for earlier, revision in list(pairwise([{}, *revisions]))[::-1][:_MOST_REVISIONS]:
            lines.append(_heading(revision))
            changes = list(_changes(_template(earlier), _template(revision), secrets))
            lines += (f"  {change}" for change in changes[:_MOST_CHANGES])
            if len(changes) > _MOST_CHANGES:
                lines.append(f"  [{len(changes) - _MOST_CHANGES} more changes]")
        if len(revisions) > _MOST_REVISIONS:
            lines.append(f"[{len(revisions) - _MOST_REVISIONS} older ones are left out.]")
        return Report(
            counted(len(revisions), "revision"), await secrets.redact("\n".join(lines) or "It has no revision.")
        )


def _annotation(item: Json, name: str) -> str:
    return string(record(at(item, "metadata.annotations")).get(name))


def _revision_number(revision: Json) -> int:
    annotated = _annotation(revision, "deployment.kubernetes.io/revision")
    return int(annotated) if annotated.isdecimal() else count(revision.get("revision"))


def _template(revision: Json) -> Json:
    return record(at(revision, "spec.template") or at(revision, "data.spec.template"))


def _heading(revision: Json) -> str:
    parts = [
        f"Revision {_revision_number(revision)}: {name_of(revision)}, made {at(revision, 'metadata.creationTimestamp')}"
    ]
    if earlier := _annotation(revision, "deployment.kubernetes.io/revision-history"):
        parts.append(f"as revision {earlier}, and rolled back to since")
    if wanted := at(revision, "spec.replicas"):
        parts.append(f"{count(at(revision, 'status.readyReplicas'))}/{wanted} ready")
    if cause := _annotation(revision, "kubernetes.io/change-cause"):
        parts.append(f"cause: {one_line(cause, 300)}")
    return ", ".join(parts)


def _changes(earlier: Json, later: Json, secrets: PodSecrets) -> Iterator[str]:
    """Of the oldest revision, its images."""

    def shown(path: str, value: str | None) -> str:
        name = path.removesuffix(".value").rpartition(".")[2]  # By which a password is known.
        return "(none)" if value is None else secrets.redacted(f"{name}={value}").partition("=")[2]

    old, new = dict(_leaves(earlier, "")), dict(_leaves(later, ""))
    for path in old | new:
        label = path.removeprefix(".spec.").removeprefix(".").removesuffix(".value")
        if not earlier and path.endswith(".image"):
            yield f"{label}: {new[path]}"
        elif earlier and old.get(path) != new.get(path) and not path.endswith("pod-template-hash"):
            values = shown(path, old.get(path)), shown(path, new.get(path))
            differs_at = next((at for at, pair in enumerate(zip_longest(*values)) if pair[0] != pair[1]), 0)
            start = max(differs_at - _LONGEST_VALUE // 2, 0)
            was, now = (one_line(f"…{value[start:]}" if start else value, _LONGEST_VALUE) for value in values)
            yield f"{label} was {was} → {now}"


def _leaves(part: Any, path: str) -> Iterator[tuple[str, str]]:
    """The items of a list go by their names, where they have any."""
    if isinstance(part, dict):
        for key, value in part.items():
            yield from _leaves(value, f"{path}.{key}")
    elif isinstance(part, list) and objects(part):
        for place, item in enumerate(objects(part)):
            rest = {key: value for key, value in item.items() if key != "name"}
            yield from _leaves(rest or "(there)", f"{path}.{item.get('name', place)}")
    else:
        yield path, " ".join(map(str, part)) if isinstance(part, list) else str(part)
