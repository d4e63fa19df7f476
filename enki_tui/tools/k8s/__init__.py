"""The toolset k8s."""

from typing import Any

from enki_tui.core.tool import Tool
from enki_tui.tools.k8s.any_kind import Describe, Get
from enki_tui.tools.k8s.events import Events
from enki_tui.tools.k8s.kubectl import Kubectl
from enki_tui.tools.k8s.reading import DescribeNode, DescribePod, GetDeployments, GetLogs, GetPods
from enki_tui.tools.k8s.rollouts import RolloutHistory
from enki_tui.tools.k8s.writing import Exec, RestartPod, RolloutRestart, Scale

__all__ = ["Kubectl", "k8s_tools"]


def k8s_tools(kubectl: Kubectl) -> list[Tool[Any]]:
    reading = (GetPods, DescribePod, GetLogs, GetDeployments, DescribeNode, Get, Describe, Events, RolloutHistory)
    return [kind(kubectl) for kind in (*reading, Exec, RestartPod, RolloutRestart, Scale)]
