"""Condenses Kubernetes objects to what helps diagnose a problem. Times are absolute, so they can be compared."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from enki_tui.core.text import one_line
from enki_tui.providers.loose import count, objects, record, string
from enki_tui.tools.k8s.kubectl import Json
from enki_tui.tools.tables import table

_MOST_EVENTS = 15
_HEALTHY_NODE_CONDITIONS = ("Ready", "Healthy", "IsVoter")
_PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


def at(item: Any, path: str) -> Any:
    for key in path.split("."):
        item = record(item).get(key)
    return item


def name_of(item: Json) -> str:
    return string(at(item, "metadata.name"))


def _listed_name(item: Json, with_namespace: bool) -> str:
    return f"{at(item, 'metadata.namespace')}/{name_of(item)}" if with_namespace else name_of(item)


def _statuses(pod: Json) -> list[Json]:
    return objects(at(pod, "status.initContainerStatuses")) + objects(at(pod, "status.containerStatuses"))


def restarts_of(pod: Json) -> int:
    return sum(count(status.get("restartCount")) for status in _statuses(pod))


def state_of(pod: Json) -> str:
    """As `kubectl get pods` words it."""
    if at(pod, "metadata.deletionTimestamp"):
        return "Terminating"
    if at(pod, "status.phase") == "Succeeded":  # Its sidecars were killed, whatever their exit codes.
        return "Succeeded"
    for prefix, key in (("Init:", "status.initContainerStatuses"), ("", "status.containerStatuses")):
        for status in objects(at(pod, key)):
            ended = record(at(status, "state.terminated"))
            waiting = string(at(status, "state.waiting.reason"))
            if waiting and waiting != "PodInitializing":
                return f"{prefix}{waiting}"
            if ended.get("exitCode") and ended.get("reason"):
                return f"{prefix}{ended['reason']}"
    return string(at(pod, "status.reason") or at(pod, "status.phase")) or "Unknown"


def readiness_of(pod: Json) -> tuple[int, int]:
    ready = [status for status in objects(at(pod, "status.containerStatuses")) if status.get("ready") is True]
    return len(ready), len(objects(at(pod, "spec.containers")))


def is_healthy(pod: Json) -> bool:
    ready, wanted = readiness_of(pod)
    return state_of(pod) == "Succeeded" or (state_of(pod) == "Running" and ready >= wanted)


def pods_table(pods: Sequence[Json], *, with_namespace: bool) -> str:
    def row(pod: Json) -> tuple[object, ...]:
        ends = (record(at(status, "lastState.terminated")) for status in _statuses(pod))
        # The message is the program's own last output, which may contain a Secret.
        exits = (_state({"terminated": end | {"message": ""}}) for end in ends if end)
        name = _listed_name(pod, with_namespace)
        why = next(exits, "")
        if not why and not is_healthy(pod):
            why = next(_bad_conditions(pod), "")
        ready = "{}/{}".format(*readiness_of(pod))
        return name, ready, state_of(pod), restarts_of(pod), at(pod, "spec.nodeName") or "-", one_line(why, 160)

    return table(("NAME", "READY", "STATUS", "RESTARTS", "NODE", "LAST TROUBLE"), map(row, pods))


def worst_first(pods: Sequence[Json]) -> list[Json]:
    return sorted(pods, key=lambda pod: (is_healthy(pod), -restarts_of(pod), name_of(pod)))


def _state(state: Any) -> str:
    for kind, details in record(state).items():
        details = record(details)
        exit_code = f"exit code {details['exitCode']}" if "exitCode" in details else ""
        when = f"at {details['finishedAt']}" if details.get("finishedAt") else ""
        since = f"since {details['startedAt']}" if kind == "running" and details.get("startedAt") else ""
        parts = (details.get("reason") or kind, exit_code, when or since, one_line(string(details.get("message")), 400))
        return ", ".join(filter(None, parts))
    return ""


def _condition(condition: Json) -> str:
    why = " ".join(string(condition.get(key)) for key in ("reason", "message")).strip()
    return one_line(f"{condition.get('type')}={condition.get('status')} {why}", 400)


def _bad_conditions(item: Json, *, of_a_node: bool = False) -> Iterator[str]:
    for condition in objects(at(item, "status.conditions")):
        kind = string(condition.get("type"))
        # Problem detectors give a node conditions with any name, such as KernelDeadlock.
        true_means_problem = (
            not kind.endswith(_HEALTHY_NODE_CONDITIONS) if of_a_node else kind.endswith(("Failure", "Target"))
        )
        if condition.get("status") != ("False" if true_means_problem else "True"):
            yield _condition(condition)


def _pairs(mapping: Any) -> str:
    return ", ".join(f"{key}={value}" for key, value in record(mapping).items())


def variable_as_text(variable: Json) -> str:
    sources = (
        f"<{kind.removesuffix('KeyRef')} {_pairs(where)}>" for kind, where in record(variable.get("valueFrom")).items()
    )
    return f"{variable.get('name')}={next(sources, '') or one_line(string(variable.get('value')), 100)}"


def _fields(fields: dict[str, object], indent: str = "") -> Iterator[str]:
    return (f"{indent}{key}: {value}" for key, value in fields.items() if value)


def described_pod(pod: Json) -> Iterator[str]:
    """The lines that describe a pod. Annotations are left out: they often hold a copy of the whole manifest."""
    ready, wanted = readiness_of(pod)
    yield f"Pod {name_of(pod)}: {state_of(pod)}, {ready}/{wanted} ready, {restarts_of(pod)} restarts"
    yield from _fields(
        {
            "Message": at(pod, "status.message"),
            "Conditions": "; ".join(_bad_conditions(pod)),
            "Node": at(pod, "spec.nodeName"),
            "Address": at(pod, "status.podIP"),
            "Owner": ", ".join(
                f"{o.get('kind')}/{o.get('name')}" for o in objects(at(pod, "metadata.ownerReferences"))
            ),
            "Labels": _pairs(at(pod, "metadata.labels")),
            "Volumes": ", ".join(
                f"{v.get('name')} ({' '.join(v.keys() - {'name'})})" for v in objects(at(pod, "spec.volumes"))
            ),
        }
    )
    statuses = {status.get("name"): status for status in _statuses(pod)}
    for title, key in (("Init container", "spec.initContainers"), ("Container", "spec.containers")):
        for container in objects(at(pod, key)):
            yield f"{title} {container.get('name')}: {container.get('image')}"
            yield from _fields(_container_fields(container, statuses.get(container.get("name"), {})), "  ")


def _container_fields(container: Json, status: Json) -> dict[str, object]:
    imported = (
        f"<all of {kind} {at(where, 'name')}>"
        for source in objects(container.get("envFrom"))
        for kind, where in source.items()
        if isinstance(where, dict)
    )
    return {
        "State": _state(status.get("state")),
        "Last state": _state(status.get("lastState")),
        "Restarts": status.get("restartCount"),
        "Command": one_line(
            " ".join(map(str, (*(container.get("command") or ()), *(container.get("args") or ())))), 400
        ),
        "Requests": _pairs(at(container, "resources.requests")),
        "Limits": _pairs(at(container, "resources.limits")),
        **{probe: _probe(record(container[probe])) for probe in _PROBES if probe in container},
        "Environment": ", ".join((*map(variable_as_text, objects(container.get("env"))), *imported)),
    }


def _probe(probe: Json) -> str:
    parts = {
        key: {k: v for k, v in value.items() if k != "httpHeaders"} if isinstance(value, dict) else value
        for key, value in probe.items()
    }
    return ", ".join(
        f"{key} {_pairs(value)}" if isinstance(value, dict) else f"{key}={value}" for key, value in parts.items()
    )


def time_of_event(event: Json) -> str:
    times = ("series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp")
    return next(filter(None, (string(at(event, key)) for key in times)), "")


def events_table(events: Sequence[Json], most: int = _MOST_EVENTS, about: Literal["", "name", "namespace"] = "") -> str:
    """`about` adds a column for the object, with its name or with its namespace too."""

    def row(event: Json) -> tuple[object, ...]:
        number = at(event, "series.count") or event.get("count") or 1
        keys = {"": (), "name": ("kind", "name"), "namespace": ("namespace", "kind", "name")}[about]
        subject = "/".join(filter(None, (string(at(event, f"involvedObject.{key}")) for key in keys)))
        cells = (time_of_event(event), event.get("type"), event.get("reason"), number)
        return *cells, *([subject] if about else []), event.get("message")

    recent = sorted(events, key=time_of_event, reverse=True)[:most]
    if not recent:
        return "No events."
    heading = ("LAST", "TYPE", "REASON", "COUNT", *(["OBJECT"] if about else []), "MESSAGE")
    return "Events, newest first:\n" + table(heading, map(row, recent))


def is_rolled_out(deployment: Json) -> bool:
    wanted = count(at(deployment, "spec.replicas"))
    status = record(deployment.get("status"))
    return all(count(status.get(key)) >= wanted for key in ("readyReplicas", "updatedReplicas"))


def deployments_table(deployments: Sequence[Json], *, with_namespace: bool) -> str:
    def row(deployment: Json) -> tuple[object, ...]:
        ready = f"{count(at(deployment, 'status.readyReplicas'))}/{count(at(deployment, 'spec.replicas'))}"
        images = ",".join(
            string(container.get("image")) for container in objects(at(deployment, "spec.template.spec.containers"))
        )
        name = _listed_name(deployment, with_namespace)
        return (
            name,
            ready,
            count(at(deployment, "status.updatedReplicas")),
            images,
            "; ".join(_bad_conditions(deployment)),
        )

    return table(("NAME", "READY", "UPDATED", "IMAGES", "TROUBLE"), map(row, deployments))


def node_problems(node: Json) -> str:
    problems = list(_bad_conditions(node, of_a_node=True))
    if at(node, "spec.unschedulable"):
        problems.append("cordoned")
    return "; ".join(problems)


def node_health(node: Json) -> str:
    if problems := node_problems(node):
        return problems
    return "healthy" if at(node, "status.conditions") else "it has reported nothing"


def described_node(node: Json) -> Iterator[str]:
    taints = (f"{t.get('key')}={t.get('value', '')}:{t.get('effect')}" for t in objects(at(node, "spec.taints")))
    yield f"Node {name_of(node)}: {node_health(node)}"
    yield from _fields(
        {
            "Taints": ", ".join(taints),
            "Capacity": _pairs(at(node, "status.capacity")),
            "Allocatable": _pairs(at(node, "status.allocatable")),
            "Kubelet": at(node, "status.nodeInfo.kubeletVersion"),
            "Labels": one_line(_pairs(at(node, "metadata.labels")), 600),
        }
    )
