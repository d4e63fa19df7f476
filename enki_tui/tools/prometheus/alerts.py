"""The tool that lists the firing alerts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from enki_tui.core.text import counted, one_line
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.providers.loose import objects, record, string
from enki_tui.tools.prometheus.queries import Query
from enki_tui.tools.prometheus.series import label_of
from enki_tui.tools.typed import Arguments

_SEVERITIES = ("critical", "page", "error", "warning")
_MOST_NAMES = 40
_MOST_OF_A_NAME = 5
_WITHOUT_ALERTMANAGER = "\n[From Prometheus, which knows of no silences. prometheus.alertmanager_url is not set.]"


@dataclass(frozen=True)
class Alert:
    name: str
    severity: str
    labels: str
    since: str
    muted: str
    text: str

    @classmethod
    def of(cls, item: dict[str, Any]) -> "Alert":
        """As Alertmanager or Prometheus gives it."""
        labels = dict(record(item.get("labels")))
        name, severity = (one_line(string(labels.pop(key, "")), 100) for key in ("alertname", "severity"))
        status, annotations = record(item.get("status")), record(item.get("annotations"))
        mutes = {"silencedBy": "silenced", "inhibitedBy": "inhibited", "mutedBy": "muted"}
        muted = next((word for key, word in mutes.items() if status.get(key)), "")
        since = re.sub(r"\.\d+", "", string(item.get("startsAt") or item.get("activeAt")))
        words = (string(annotations.get(key)) for key in ("summary", "description", "message", "runbook_url"))
        return cls(name, severity, label_of(labels), since, muted, one_line(" ".join(words), 400))

    @property
    def rank(self) -> tuple[bool, int, str]:
        severity = self.severity.lower()
        return (
            bool(self.muted),
            _SEVERITIES.index(severity) if severity in _SEVERITIES else len(_SEVERITIES),
            self.since,
        )


class AlertArguments(Arguments):
    containing: str = Field("", description="Only alerts with this text in their name or labels")


class Alerts(Query[AlertArguments]):
    """Lists the alerts by name, so that one that fires for every pod does not hide the others."""

    name = "prometheus_alerts"
    description = "The alerts that are firing, from Alertmanager: the gravest and the oldest first."
    arguments = AlertArguments

    async def run(self, args: AlertArguments, context: CallContext) -> Outcome:
        remark = ""
        if self.server.settings.alertmanager_url:
            items = await self.server.ask_alertmanager()
        else:
            data, _ = await self.server.ask("alerts", {})
            items = [item for item in objects(record(data).get("alerts")) if item.get("state") == "firing"]
            remark = _WITHOUT_ALERTMANAGER
        wanted = args.containing.lower()
        alerts = [one for one in map(Alert.of, items) if wanted in f"{one.name} {one.severity} {one.labels}".lower()]
        by_name: dict[str, list[Alert]] = {}
        for alert in sorted(alerts, key=lambda alert: (alert.rank, alert.name, alert.labels)):
            by_name.setdefault(f"{alert.name} {alert.severity}".strip(), []).append(alert)
        summary = f"{counted(len(alerts), 'alert')} firing"
        findings = {
            f"{name} {one.labels} {one.muted}".strip(): 1 for name, group in by_name.items() for one in group[:100]
        }
        text = "\n".join([summary, *_listed(by_name)]) + remark
        return Outcome(text, display={"summary": summary, "findings": {"alerts": len(alerts), **findings}})


def _listed(by_name: dict[str, list[Alert]]) -> Iterator[str]:
    for name, group in list(by_name.items())[:_MOST_NAMES]:
        yield f"{name}: {group[0].text}".removesuffix(": ")
        for alert in group[:_MOST_OF_A_NAME]:
            yield f"  since {alert.since} {alert.labels} {alert.muted}".rstrip()
        if len(group) > _MOST_OF_A_NAME:
            yield f"  [{len(group) - _MOST_OF_A_NAME:,} more]"
    if others := list(by_name)[_MOST_NAMES:]:
        yield f"[Also: {one_line(', '.join(others), 2_000)}]"
