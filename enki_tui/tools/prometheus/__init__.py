"""The toolset prometheus."""

from typing import Any

from enki_tui.core.tool import Tool
from enki_tui.tools.prometheus.alerts import Alerts
from enki_tui.tools.prometheus.queries import Discover, InstantQuery, RangeQuery
from enki_tui.tools.prometheus.server import Prometheus

__all__ = ["Prometheus", "prometheus_tools"]


def prometheus_tools(server: Prometheus) -> list[Tool[Any]]:
    return [kind(server) for kind in (InstantQuery, RangeQuery, Discover, Alerts)]
