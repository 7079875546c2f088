"""One service's way from the plan to running: the writes around the stock deploy."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import (
    STEERING_LABEL,
    Spec,
    essence,
    same_to_user,
    without_overlay,
)
from roost.formats.docker_json.tasks import is_wanted
from roost.model import Mode, NodeState
from roost.swarm import history, scaling
from roost.swarm.deploy.blueprint import Extras
from roost.swarm.deploy.pinning import minds_its_place, rollout_pin
from roost.swarm.deploy.proposal import FIRST_PLACEMENT, Proposal, checked_plan, suits
from roost.swarm.deploy.watching import Watch
from roost.swarm.fences import is_open
from roost.swarm.native import Fence
from roost.swarm.scaling import replicas_of
from roost.swarm.steering import Steering, release
from roost.swarm.upkeep import has_paused_update
from roost.swarm.view import View, counts_by_node, is_damaged, is_steered
from roost.swarm.writer import Writer


class Arrival:
    def __init__(
        self, proposal: Proposal, name: str, writer: Writer, warn: Callable[[str], None]
    ) -> None:
        self.name, self.key = name, proposal.stack.key(name)
        self.workload = proposal.workloads[name]
        self.planned = Counter(proposal.outcomes[name].nodes)
        """By node name."""
        self.has_count = self.workload.mode is Mode.REPLICATED and self.workload.kind != "job"
        self.is_evicted = name in proposal.evicted
        self.pin: Steering | None = None
        self.owes_writes = False
        """Whether it needs a write once its rollout is over."""
        self.may_drift = False
        """Whether a rollout may leave its tasks worse placed than the plan has them."""
        self.is_settled = False
        self.failure: str | None = None
        old = proposal.running(name)
        self.watch = Watch(proposal.view.tasks_of(old) if old else ())
        self._proposal, self._writer, self._warn = proposal, writer, warn
        self._before: Spec | None = None
        self._before_that: Spec | None = None
        self._version: int | None = None
        self._is_in_file = False

    async def make_room(self, view: View) -> None:
        """Notes what a rollback should bring back, and removes the plan's surplus tasks."""
        service = view.services.get(self.key)
        if service is None or service.is_job or is_damaged(service):
            return
        found = await self._writer.inspect(service.id)
        self._before = without_overlay(found["Spec"], STEERING_LABEL)
        self._before_that = await history.previous_spec(self._writer.client, found)
        self.owes_writes = is_steered(service)
        is_surplus = self.has_count and 0 < self.workload.replicas < replicas_of(service)
        if is_surplus and not service.is_updating:
            self.owes_writes = True
            await self.scale(view, service)

    def extras(self, view: View, fence: Fence | None) -> Extras:
        """New tasks come later, one wave at a time, so the file adds none."""
        service = view.services.get(self.key)
        self._version, self._is_in_file = service.version.index if service else None, True
        if not self.has_count:
            return Extras(fence=fence)
        count = replicas_of(service) if service and self.workload.replicas else 0
        if count and minds_its_place(self._proposal, self.name):
            self.pin = rollout_pin(self._proposal, self.name, fence)
        steering = self.pin
        if not count and self.workload.replicas:
            steering = Steering(why=FIRST_PLACEMENT)
        self.owes_writes |= steering is not None or count != self.workload.replicas
        return Extras(replicas=count, fence=fence, steering=steering)

    async def note_deploy(self, earlier: View, view: View) -> None:
        old, service = earlier.services.get(self.key), view.services.get(self.key)
        if old is None or service is None or self._before is None:
            return
        spec = (await self._writer.inspect(service.id))["Spec"]
        is_changed = _restarting_parts(spec) != _restarting_parts(self._before)
        has_tasks = any(map(is_wanted, earlier.tasks_of(old))) and self.workload.replicas > 0
        if has_tasks and (is_changed or self.is_evicted or old.is_updating):
            self.watch.expect_rollout()
            self.may_drift = self.has_count and minds_its_place(self._proposal, self.name)

    def placed(self, view: View) -> Counter[str]:
        """By node name."""
        service = view.services.get(self.key)
        counts = counts_by_node(view.tasks_of(service) if service else ())
        return Counter({view.node_name(node): count for node, count in counts.items()})

    def additions(self, view: View) -> Counter[str]:
        return self.planned - self.placed(view)

    def lost_node(self, view: View) -> str | None:
        for name in self.planned:
            node = view.model_nodes.get(view.node_ids.get(name, ""))
            if node is None or not node.state.is_live:
                return name
        return None

    def replan_if_overtaken(self, view: View) -> bool:
        """A node may have gone, and only the service tells which platforms its image is for."""
        live = view.workloads[self.key]
        fit = {n.name for n in view.problem.nodes if n.state is NodeState.READY and suits(n, live)}
        if self.additions(view).keys() <= fit:
            return False
        more = self.workload.replicas - replicas_of(view.services[self.key])
        workloads = tuple(
            replace(w, replicas=w.replicas + more) if w is live else w
            for w in view.problem.workloads
        )
        plan = checked_plan(replace(view.problem, workloads=workloads))
        outcome = next(each for each in plan.outcomes if each.name == self.key)
        unfit = ", ".join(sorted(self.additions(view).keys() - fit))
        self._warn(f"{self.name} can't start on {unfit} after all, and is planned again")
        self.planned = Counter(outcome.nodes)
        if outcome.unplaced > self._proposal.outcomes[self.name].unplaced:
            self.failure = f"{outcome.unplaced} of its replicas fit on no node"
        return True

    async def scale(self, view: View, service: Service) -> None:
        wanted, count = self.workload.replicas, replicas_of(service)
        if wanted < count:
            removals = self.placed(view) - self.planned
            by_id = {view.node_ids[n]: k for n, k in removals.items() if n in view.node_ids}
            trouble = await scaling.shrink(self._writer, view, service, by_id, wanted)
        else:
            pending = sum(is_wanted(task) and not task.node_id for task in view.tasks_of(service))
            nodes = [n for n in self.additions(view).elements() if is_open(view, self.key, n)]
            by_id = Counter(view.node_ids[node] for node in nodes[: wanted - count + pending])
            trouble = await scaling.grow(self._writer, view, service, by_id, wanted)
        if trouble:
            self._warn(f"Swarm, not the plan, chose for some tasks of {self.name}: {trouble}")

    async def unpin(self, service: Service) -> None:
        await release(self._writer, service.id)
        self.pin = None

    async def settle(self, service: Service) -> None:
        """Leaves `roost rollback` the spec from before the last deploy that changed something."""
        if not service.is_job and not is_damaged(service):
            spec = (await self._writer.inspect(service.id))["Spec"]
            is_same = self._before is not None and same_to_user(self._before, spec)
            target = self._before_that if is_same else self._before
            await scaling.set_rollback_target(self._writer, service.id, target)
            if self.has_count and self.planned.total() < self.workload.replicas:
                await scaling.requeue_pending(self._writer, service.id)
        self.is_settled = True

    async def abandon(self, view: View) -> None:
        """Ends the steering and sets the count, leaving the rest to Swarm."""
        service = view.services.get(self.key)
        # Until the file is made, nothing is owed: scaling down sees to its own steering.
        if service is None or not self._is_in_file:
            return
        state = service.update_status.state if service.update_status else ""
        is_deployed = service.version.index != self._version and not state.startswith("rollback")
        if has_paused_update(service):
            await self._unpin_paused(view, service)
        elif self.has_count and is_deployed and (is_steered(service) or not service.is_updating):
            await release(self._writer, service.id, replicas=self.workload.replicas)
        elif self.has_count and is_deployed and replicas_of(service) != self.workload.replicas:
            self._warn(f"{self.name} keeps its old count, since its rollout is not over")
        self.pin = None
        await self.settle(service)

    async def _unpin_paused(self, view: View, service: Service) -> None:
        """Any write resumes the rollout, which then stops an old task, even under start-first."""
        if not is_steered(service):
            return
        running = [
            t for t in view.tasks_of(service) if is_wanted(t) and t.status.state == "running"
        ]
        old_slots = {task.slot for task in running if task.id in self.watch.earlier}
        if not old_slots:
            await release(self._writer, service.id)
        elif len(old_slots) == replicas_of(service) and (before := self._before):
            # Every old task still runs, so going back stops none. The second write disarms.
            for _ in range(2):
                await self._writer.change_service(
                    service.id, lambda _: before, during_update=True, even_if_same=True
                )
            self._warn(f"{self.name} is back to its earlier spec, whose tasks all still run")
        else:
            name = service.spec.name
            self._warn(
                f"{self.name} stays pinned to its nodes, since any write would resume the rollout "
                f"and cost a healthy task. `roost rollback {name}` or another deploy ends that"
            )


def _restarting_parts(spec: Spec) -> tuple[Any, Any, Any]:
    plain = essence(spec)
    template = {key: value for key, value in plain["TaskTemplate"].items() if key != "Placement"}
    return template, plain.get("EndpointSpec"), spec["TaskTemplate"].get("ForceUpdate") or 0
