"""Tells from one view after another whether a deployed service has converged, or never will."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from roost.backends.swarm.view import View, replicas_of
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.tasks import holds_resources, is_wanted

_MOST_FAILURES = 3
_SECONDS_TO_BEGIN = 3  # Swarm starts a rollout a moment after the write.
_SECONDS_STEADY = 1  # A container that exits at once is seen running first.
_SECONDS_PENDING = 5
_FAILED = ("failed", "rejected")


class _Spell:
    """How long a condition has held without a break."""

    def __init__(self) -> None:
        self._since: float | None = None

    def lasts(self, holds: bool, seconds: float) -> bool:
        now = time.monotonic()
        self._since = (self._since or now) if holds else None
        return self._since is not None and now - self._since >= seconds


class Watch:
    """`earlier` are the service's tasks from before the deploy."""

    def __init__(self, earlier: Sequence[Task]) -> None:
        self.is_rolling = False
        self.is_converged = False
        self.stuck: str | None = None
        """Why a task has had no node for some time."""
        self.failure: str | None = None
        self.progress = ""
        self.earlier = {task.id for task in earlier}
        self._expected_until = self._early_until = 0.0
        self._failures: defaultdict[object, set[str]] = defaultdict(set)
        self._steady, self._pending = _Spell(), _Spell()
        self._running: set[str] = set()

    @property
    def is_early(self) -> bool:
        """Whether Swarm may not have acted on the latest write yet."""
        return time.monotonic() < self._early_until

    def begin(self) -> None:
        """After a write that gives its tasks a new chance."""
        self._early_until, self._pending = time.monotonic() + _SECONDS_TO_BEGIN, _Spell()

    def expect_rollout(self) -> None:
        self.is_rolling = True
        self._expected_until = time.monotonic() + _SECONDS_TO_BEGIN

    def look(self, view: View, service: Service, planned: Mapping[str, int]) -> None:
        """`planned` has the plan's tasks, by node name. Those left out are not waited for."""
        placed = sum(planned.values())
        tasks = service.of_latest_run(view.tasks_of(service))
        wanted = [task for task in tasks if is_wanted(task)]
        status = service.update_status
        if status and status.state:
            self._expected_until = 0
        self.is_rolling = service.is_updating or time.monotonic() < self._expected_until

        running = {task.id for task in wanted if task.status.state == "running"}
        finished = {_slot(task) for task in tasks if task.status.state == "complete"}
        done = finished | {_slot(task) for task in wanted if task.id in running}
        if service.spec.mode.replicated:
            expected = min(replicas_of(service), placed)
        else:
            expected = max(len({_slot(t) for t in wanted if t.node_id} | done), min(placed, 1))
        is_up = len(done) >= expected and not self.is_rolling
        is_steady = self._steady.lasts(is_up and running == self._running, _SECONDS_STEADY)
        self.is_converged = is_steady or (is_up and running <= self.earlier)
        self._running = running
        self.progress = f"{min(len(done), expected)}/{expected} running"
        if service.is_updating:
            self.progress += f", {len(running - self.earlier)} updated"

        # A pending task stays in its slot until one that has found a node takes over.
        served = {_slot(t) for t in wanted if holds_resources(t) and t.id not in self.earlier}
        waiting = [t for t in wanted if t.status.state == "pending" and _slot(t) not in served]
        left_out = 0 if self.is_rolling else max(replicas_of(service) - expected, 0)
        is_stuck = len(waiting) > left_out and not (
            is_up or view.has_unheard_nodes or is_clearing(view, planned)
        )
        self.stuck = None
        if self._pending.lasts(is_stuck, _SECONDS_PENDING):
            self.stuck = waiting[0].status.err or "no node takes it"
        self.failure = self._failure(view, service, tasks)

    def _failure(self, view: View, service: Service, tasks: Sequence[Task]) -> str | None:
        failed = [t for t in tasks if t.status.state in _FAILED and t.id not in self.earlier]
        failed.sort(key=lambda task: task.version.index)
        for task in failed:
            self._failures[_slot(task)].add(task.id)
        cause = ""
        if failed:
            cause = f" on {view.node_name(failed[-1].node_id)}: {failed[-1].status.err}"
        state = service.update_state
        if state == "rollback_started":
            self.progress += ", rolling back"
            return None  # Its tasks are still to be held to their nodes.
        if state == "paused":
            return f"Swarm paused the update, since a task failed{cause}"
        if state.startswith("rollback"):
            return f"Swarm rolled the update back, since a task failed{cause}"
        if any(len(each) >= _MOST_FAILURES for each in self._failures.values()):
            return f"a task has failed {_MOST_FAILURES} times, and Swarm keeps trying; last{cause}"
        alive = {_slot(t) for t in tasks if is_wanted(t) or t.status.state == "complete"}
        if not self.is_rolling and any(
            task.desired_state == "shutdown" and _slot(task) not in alive for task in failed
        ):
            return f"a task failed, and Swarm won't restart it{cause}"
        return None


def is_clearing(view: View, nodes: Collection[str]) -> bool:
    """Whether tasks are still stopping on the named nodes, whose places will soon be free."""
    return any(
        holds_resources(task) and not is_wanted(task)
        for node_id, node in view.model_nodes.items()
        if node.name in nodes and node.state.is_live
        for task in view.tasks_on(node_id)
    )


def _slot(task: Task) -> object:
    return task.slot or task.node_id
