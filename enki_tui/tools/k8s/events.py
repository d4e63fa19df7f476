"""The tool that reads the events of a namespace or a cluster."""

from dataclasses import replace
from typing import Any

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted
from enki_tui.providers.loose import record, string
from enki_tui.tools.k8s.condensing import events_table, name_of, time_of_event
from enki_tui.tools.k8s.kubectl import InCluster, Json, Target
from enki_tui.tools.k8s.pod_secrets import PodSecrets
from enki_tui.tools.k8s.reading import ClusterTool, Report
from enki_tui.tools.times import OptionalMoment, as_utc

_MOST_EVENTS = 60


class EventArguments(InCluster):
    all_namespaces: bool = False
    warnings_only: bool = False
    since: OptionalMoment = None


class Events(ClusterTool[EventArguments]):
    """Lists the newest events, with the Secrets of the pods that they are about redacted."""

    name = "k8s_events"
    description = "The events of a namespace or the whole cluster, newest first."
    arguments = EventArguments

    async def act(self, args: EventArguments, target: Target) -> Report:
        flags = ["--all-namespaces"] if args.all_namespaces else []
        if args.warnings_only:
            flags.append("--field-selector=type=Warning")
        since = as_utc(args.since) if args.since else ""
        events = [
            event for event in await self.kubectl.items(target, "events", *flags) if time_of_event(event) >= since
        ]
        shown = _most_telling(events)
        secrets = await self._secrets_of_pods(target, shown)
        text = events_table(
            secrets.redact_fields(shown), len(shown), about="namespace" if args.all_namespaces else "name"
        )
        if len(events) > len(shown):
            text += f"\n[{len(events) - len(shown):,} more are left out: repeats of a reason first. Narrow the search.]"
        warnings = sum(event.get("type") == "Warning" for event in events)
        return Report(f"{counted(len(events), 'event')}, {counted(warnings, 'warning')}", await secrets.redact(text))

    async def _secrets_of_pods(self, target: Target, events: list[Json]) -> PodSecrets:
        pods: dict[str, set[str]] = {}
        for about in (record(event.get("involvedObject")) for event in events):
            if about.get("kind") == "Pod":
                pods.setdefault(string(about.get("namespace")), set()).add(string(about.get("name")))
        found = []
        for namespace, names in pods.items():
            there = replace(target, namespace=namespace or target.namespace)
            try:
                present = await self.kubectl.items(there, "pods")
                are_all_there = names <= set(map(name_of, present))  # If not, their successors have the same Secrets.
                specs = [pod.get("spec") for pod in present if name_of(pod) in names or not are_all_there]
                secrets = await self.kubectl.secrets_of(there, {"spec": specs})
                found.append(replace(secrets, are_known=secrets.are_known and are_all_there))
            except ToolError:
                found.append(PodSecrets([], False, self.kubectl.scrub))
        values = [value for secrets in found for value in secrets.values]
        return PodSecrets(values, all(secrets.are_known for secrets in found), self.kubectl.scrub)


def _most_telling(events: list[Json]) -> list[Json]:
    """The newest of each reason, then the second newest, and so on: one crash loop must not hide a failed mount."""
    seen: dict[Any, int] = {}
    ranked = []
    for event in sorted(events, key=time_of_event, reverse=True):
        reason = event.get("reason")
        seen[reason] = seen.get(reason, 0) + 1
        ranked.append((seen[reason], event.get("type") != "Warning", event))
    return [event for *_, event in sorted(ranked, key=lambda item: item[:2])[:_MOST_EVENTS]]
