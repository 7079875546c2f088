"""What a drain needs of an orchestrator, and the mark by which a rolling one goes on."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from roost.model import Change, NodeState, Problem

_MARK = re.compile(r"(\w+)\.(closed|done)\.(ready|pause|drain)\.([0-9]{1,12})", re.ASCII)


class DrainStopped(Exception):
    """It can't go on. The message says why, with no full stop."""


class Setback(Exception):
    """A step was not made, and was undone. Planning again may help."""

    def __init__(self, why: str, blamed: tuple[str, str] | None = None) -> None:
        super().__init__(why)
        self.blamed = blamed
        """A workload, and a node that it failed to start on."""


class NodeMark(NamedTuple):
    run: str
    """Of the process that has closed it. Once it is done, the same for the same command."""
    is_done: bool
    was: NodeState
    """Before roost closed it, and so once it is back."""
    at: int

    def __str__(self) -> str:
        return f"{self.run}.{'done' if self.is_done else 'closed'}.{self.was.value}.{self.at}"


def read_mark(text: str) -> NodeMark | None:
    found = _MARK.fullmatch(text)
    return found and NodeMark(found[1], found[2] == "done", NodeState(found[3]), int(found[4]))


class Sight(NamedTuple):
    """Nodes and workloads are by name."""

    problem: Problem
    settings: Mapping[str, NodeState]
    """How each node is set, whether or not it is up."""
    marks: Mapping[str, NodeMark | None]
    short: frozenset[str]
    """The workloads with replicas that are missing or not ready."""
    why_not_now: Callable[[Change], str]
    """What a move must wait for, such as a rollout, or "" if nothing."""
    unfinished: Sequence[str] = ()
    """The workloads with a move that `recover` would wait for, or take back."""


class Orchestrator(Protocol):
    """A change's indexes are those of the last `look`. Each method is safe to repeat."""

    async def recover(self) -> None:
        """Clears up after a run that was killed."""

    async def look(self) -> Sight: ...

    async def set_node(self, name: str, state: NodeState | None, mark: NodeMark | None) -> None:
        """In one write. With no `state`, only the mark changes."""

    async def move(self, step: Sequence[Change]) -> list[str]:
        """Returns the node where each new replica runs, or "" if that isn't known."""

    async def empty(self, names: Sequence[str], stops: Sequence[Change]) -> None:
        """Stops those replicas, and waits until all that was stopped on the nodes is gone."""

    async def await_return(self, name: str) -> bool:
        """Until the node shows afresh that it is up. False if it has left the cluster."""
