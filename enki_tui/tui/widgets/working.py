"""Starts Textual workers in groups, and checks whether a group has one running."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from textual.dom import DOMNode


def start(owner: DOMNode, work: Callable[[], Awaitable[None]], group: str = "", *, alone: bool = True) -> None:
    """Run `work` in a worker. With `alone`, cancel the other workers of its group first.

    `work` is a function, since a coroutine that is cancelled before it starts causes a warning.
    """
    owner.run_worker(cast(Any, work), group=group, exclusive=alone, exit_on_error=False)


def is_at_work(owner: DOMNode, group: str) -> bool:
    return any(worker.node is owner and worker.group == group and not worker.is_finished for worker in owner.workers)
