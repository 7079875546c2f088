"""One service's way from the plan to running: the writes around the stock deploy.

Where it can, the stock deploy's write is the last, so that the rollout and its rollback are Swarm's
own. Only new tasks that Swarm would place otherwise than the plan are added by later writes.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from roost import engine
from roost.backends.swarm import history, scaling
from roost.backends.swarm.deploy.holding import has_room, minds_its_place, nodes_to_deny
from roost.backends.swarm.deploy.proposal import FIRST_PLACEMENT, Proposal
from roost.backends.swarm.deploy.specs import Extras
from roost.backends.swarm.deploy.watching import Watch
from roost.backends.swarm.fences import constraints_of, is_open
from roost.backends.swarm.fences.constraints import Fence
from roost.backends.swarm.fences.survey import labelled_homes, present_fence
from roost.backends.swarm.fences.writes import FenceWrite
from roost.backends.swarm.holding import deny_nodes, without_waiting_replicas
from roost.backends.swarm.moves.planned import PlannedMove, is_at_rest
from roost.backends.swarm.recovery import awaits_its_rollout
from roost.backends.swarm.steering import Steering, only_on, release, steer
from roost.backends.swarm.view import (
    View,
    counts_by_node,
    held_volumes,
    is_damaged,
    is_steered,
    replicas_of,
)
from roost.backends.swarm.writer import Writer
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import (
    STEERING_LABEL,
    Spec,
    essence,
    same_to_user,
    without_overlay,
)
from roost.formats.docker_json.tasks import holds_resources, is_untried, is_wanted
from roost.formats.node_labels import (
    data_constraint,
    deny_constraint,
    is_allow_constraint,
    is_data_constraint,
)
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import Mode, MovePolicy, NodeState, PlanResult, holds
from roost.model.volumes import is_data_rule


class ServiceDeployment:
    def __init__(
        self, proposal: Proposal, name: str, writer: Writer, warn: Callable[[str], None]
    ) -> None:
        self.name, self.key = name, proposal.stack.key(name)
        self.docker_name = proposal.stack.docker_name(name)
        self.workload = proposal.workloads[name]
        self.planned = Counter(proposal.outcomes[name].nodes)
        """By node name."""
        self.has_count = self.workload.mode is Mode.REPLICATED and not self.workload.is_job
        self.is_evicted = name in proposal.evicted
        self.denied: set[str] = set()
        """The nodes that are labelled to keep its rollout and its new tasks off."""
        self.may_drift = False
        """Whether a rollout may leave its tasks worse placed than the plan has them."""
        self.is_settled = False
        self.failure: str | None = None
        old = proposal.running(name)
        self.watch = Watch(proposal.view.tasks_of(old) if old else ())
        self._proposal, self._writer, self._warn = proposal, writer, warn
        self._minds = self.has_count and minds_its_place(proposal, name)
        # One that books nothing and has no rules may as well be placed by Swarm.
        self._cares = bool(
            self._minds
            or self.workload.requests
            or self.workload.ports
            or name in proposal.stack.carriers
            or (old and self.key in proposal.view.with_rules)
        )
        self._before: Spec | None = None
        self._before_that: Spec | None = None
        self._is_in_file = self._is_steered = False

    async def make_room(self, view: View, *, is_needed: bool) -> bool:
        """Notes what a rollback should bring back, and removes the plan's surplus tasks.

        `is_needed` says that other services have tasks to add. Returns whether it wrote.
        """
        service = view.services.get(self.key)
        if service is None or service.is_job or is_damaged(service):
            return False
        found = await self._writer.inspect(service.id)
        self._before = without_overlay(found["Spec"], STEERING_LABEL)
        self._before_that = await history.previous_spec(self._writer.client, found)
        is_surplus = self.has_count and 0 < self.workload.replicas < replicas_of(service)
        level = max(self.planned.values(), default=0)
        # Swarm thins out the fullest nodes.
        is_alike = {node: min(n, level) for node, n in self.placed(view).items()} == self.planned
        if is_surplus and self._cares and not service.is_updating and (is_needed or not is_alike):
            await self.scale(view, service)
            return True
        return False

    async def hold_running_spec(self, view: View) -> None:
        """So that the spec which a failed rollout goes back to stays with its data too."""
        service = view.services.get(self.key)
        volumes = held_volumes(view.workloads[self.key]) if service else None
        if (
            not (service and volumes)
            or service.is_job
            or service.is_updating
            or is_damaged(service)
        ):
            return
        homes = labelled_homes(view, self.key)
        needed = [data_constraint(self.docker_name, volume) for volume in volumes.names]
        is_held = any(map(is_data_constraint, constraints_of(service)))
        if is_held or not homes or not self.placed(view).keys() <= homes:
            return
        has = present_fence(service) or Fence()
        constraints = dict.fromkeys([*has.constraints, *needed, deny_constraint(self.docker_name)])
        write = FenceWrite(self.key, self.docker_name, replace(has, constraints=(*constraints,)))
        await self._writer.change_service(service.id, write.edited)

    def extras(self, view: View, fence: Fence | None, *, must_wait: bool) -> Extras:
        """`must_wait` says that its new tasks need something to arrive or to leave first."""
        service, wanted = view.services.get(self.key), self.workload.replicas
        self._is_in_file = True
        if not self.has_count:
            return Extras(fence=fence)
        count = replicas_of(service) if service else 0
        is_whole = self.planned.total() == wanted
        is_ready = not must_wait and not self.is_evicted and self._admits(view, fence)
        waves = scaling.waves(self.placed(view), self.additions(view))
        is_one_wave = is_whole and is_ready and len(waves) == 1 and not waves[0].rivals
        steering = None
        if service is None and wanted and is_one_wave:
            nodes = only_on(view, [view.node_ids[node] for node in self.planned])
            fields = {"MaxReplicas": waves[0].level}
            steering = Steering(why=FIRST_PLACEMENT, constraints=nodes, fields=fields)
        elif wanted > count and (service is None or (self._cares and not is_one_wave)):
            why = "adding tasks" if service else FIRST_PLACEMENT
            steering = Steering(why=why, fields={"Replicas": count})
        if held_volumes(self.workload) and not is_whole:
            placed = self.placed(view).total()
            steering = without_waiting_replicas(self.workload, placed) or steering
        is_growing = self._cares and wanted > count and steering is None
        is_free = service and wanted and not held_volumes(self.workload)
        if is_free and is_whole and (self._minds or is_growing):
            # Tasks that are added later are not part of the rollout.
            stay = self.placed(view) if steering and not self.is_evicted else self.planned
            counts = {node: n for node, n in self.planned.items() if node in stay}
            self.denied = nodes_to_deny(self._proposal, self.name, counts)
        self._is_steered = steering is not None
        fence = self._completed(view, fence, tests_deny=self._minds or is_growing)
        return Extras(replicas=wanted, fence=fence, steering=steering)

    async def note_deploy(self, earlier: View, view: View) -> None:
        old, service = earlier.services.get(self.key), view.services.get(self.key)
        if old is None or service is None or self._before is None:
            return
        spec = (await self._writer.inspect(service.id))["Spec"]
        is_changed = _restarting_parts(spec) != _restarting_parts(self._before)
        has_tasks = any(map(is_wanted, earlier.tasks_of(old))) and self.workload.replicas > 0
        if has_tasks and (is_changed or self.is_evicted or old.is_updating):
            self.watch.expect_rollout()
            self.may_drift = self._minds

    def placed(self, view: View) -> Counter[str]:
        """By node name."""
        service = view.services.get(self.key)
        counts = counts_by_node(view.tasks_of(service) if service else ())
        return Counter({view.node_name(node): count for node, count in counts.items()})

    def additions(self, view: View) -> Counter[str]:
        return self.planned - self.placed(view)

    def is_being_placed(self, view: View, service: Service) -> bool:
        """Whether Swarm has yet to make its new tasks, or to try the nodes for them."""
        if service.is_job:  # Until then, only the deploy knows which nodes to keep rivals off.
            run = service.of_latest_run(view.tasks_of(service))
            is_unplaced = not run or any(map(is_untried, run))
            return bool(self.planned) and is_unplaced and self.watch.is_early
        wanted = [task for task in view.tasks_of(service) if is_wanted(task)]
        is_short = len({task.slot for task in wanted}) < replicas_of(service)
        return self.has_count and (is_short or any(map(is_untried, wanted))) and self.watch.is_early

    def lost_node(self, view: View) -> str | None:
        for name in self.planned:
            node = view.model_nodes.get(view.node_ids.get(name, ""))
            if node is None or not node.state.is_live:
                return name
        return None

    def replan_if_overtaken(self, view: View) -> bool:
        """A node may have gone, and only the service tells which platforms its image is for.

        Says whether its new tasks must wait for another look.
        """
        live = known = view.workloads[self.key]
        if (volumes := held_volumes(self.workload)) and volumes.homes is None:
            # Its data is not there yet, whatever the labels say.
            live = replace(live, rules=tuple(r for r in live.rules if not is_data_rule(r)))
        fit = {n.name for n in view.problem.nodes if n.state is NodeState.READY and live.suits(n)}
        if self.additions(view).keys() <= fit:
            return False
        if view.has_unheard_nodes:  # They are likely to be back, and a plan would do without them.
            return True
        workloads = tuple(live if w is known else w for w in view.problem.workloads)
        plan = engine.plan(replace(view.problem, workloads=workloads))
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
            nodes = [n for n in self.additions(view).elements() if self.is_open(view, n)]
            by_id = Counter(view.node_ids[node] for node in nodes[: wanted - count + pending])
            trouble = await scaling.grow(self._writer, view, service, by_id, wanted)
        if trouble:
            self._warn(f"Swarm, not the plan, chose for some tasks of {self.name}: {trouble}")

    def is_open(self, view: View, node: str) -> bool:
        """By its fence. The pin of a first placement doesn't count."""
        return is_open(view, self.key, node, but_for_steering=True)

    async def reopen_nodes(self) -> None:
        for trouble in await deny_nodes(self._writer, {self.docker_name: ()}):
            self._warn(f"{self.name} stays shut out of a node: {trouble}")
        self.denied = set()

    async def resume_rollout(self, view: View) -> None:
        """Swarm waits for ever for a new task whose node died. Only another spec ends that."""
        service = view.services.get(self.key)
        if service is None or service.update_state != "updating":
            return
        live = {key for key, node in view.model_nodes.items() if node.state.is_live}
        new = (task for task in view.tasks_of(service) if task.id not in self.watch.earlier)
        if any(holds_resources(task) and task.node_id not in live for task in new):
            fields = {"Replicas": replicas_of(service)}
            steering = Steering(why="resuming a rollout whose node has died", fields=fields)
            await steer(self._writer, service.id, steering)
            self.watch.expect_rollout()

    async def settle(self, view: View, service: Service) -> None:
        """Leaves `roost rollback` the spec from before the last deploy that changed something."""
        if not service.is_job and not is_damaged(service):
            client, found = self._writer.client, await self._writer.inspect(service.id)
            is_same = self._before is not None and same_to_user(self._before, found["Spec"])
            target, own = (
                self._before_that if is_same else self._before,
                history.own_previous(found),
            )
            if target and not (own and same_to_user(own, target)):
                await history.save(client, service.id, target, found["Spec"])
            else:
                await history.forget(client, service.id)
            pending = {t.id for t in view.tasks_of(service) if is_wanted(t) and not t.node_id}
            if self.has_count and pending and (self._is_steered or pending & self.watch.earlier):
                await scaling.requeue_pending(self._writer, service.id)
        self.is_settled = True

    async def abandon(self, view: View) -> bool:
        """Ends the steering, leaving the rest to Swarm. False if the count is still owed."""
        service = view.services.get(self.key)
        # Until the file is made, nothing is owed: scaling down sees to its own steering.
        if service is None or not self._is_in_file:
            return True
        if self.denied:
            await self.reopen_nodes()
        is_owed = is_steered(service) and not is_damaged(service) and awaits_its_rollout(service)
        if is_owed:
            self._warn(f"{self.name} keeps its old count until its rollout is over")
        elif is_steered(service):
            await release(self._writer, service.id)
        await self.settle(view, service)
        return not is_owed or service.has_paused_update

    def _admits(self, view: View, fence: Fence | None) -> bool:
        """Whether the new fence is open on the nodes of its new tasks."""
        tests = filter(None, map(parse_stock_constraint, fence.constraints if fence else ()))
        nodes = [view.model_nodes[view.node_ids[node]] for node in self.additions(view)]
        return all(holds(test.predicate, node.attributes) for test in tests for node in nodes)

    def _completed(self, view: View, fence: Fence | None, *, tests_deny: bool) -> Fence | None:
        """With what only a deploy knows."""
        constraints, fields = (fence.constraints, dict(fence.fields)) if fence else ((), {})
        if any(map(is_allow_constraint, constraints)):
            # The list keeps a node while a task runs there, so it would start no rollout.
            shut_out = self._proposal.evicted.get(self.name, ())
            constraints += tuple(f"node.id != {view.node_ids[node]}" for node in shut_out)
        if tests_deny:
            constraints += (deny_constraint(self.docker_name),)
        if (volumes := held_volumes(self.workload)) and not volumes.may_share:
            # So that a replica waits for its own copy of the data, and doesn't join another's.
            is_whole = self.planned.total() == self.workload.replicas
            most = max(self.planned.values(), default=1)
            fields["MaxReplicas"] = most if is_whole else fields.get("MaxReplicas", most)
        return Fence(tuple(dict.fromkeys(constraints)), fields) if constraints or fields else None


def _restarting_parts(spec: Spec) -> tuple[Any, Any, Any]:
    plain = essence(spec)
    template = {key: value for key, value in plain["TaskTemplate"].items() if key != "Placement"}
    return template, plain.get("EndpointSpec"), spec["TaskTemplate"].get("ForceUpdate") or 0


def way_back(
    view: View, arrivals: Iterable[ServiceDeployment], plan: PlanResult
) -> tuple[ServiceDeployment, PlannedMove] | None:
    """The next move, if the Swarm meets fewer rules than it would under the plan."""
    astray = [each for each in arrivals if each.additions(view)]
    if not astray or _badness(engine.plan(view.problem)) <= _badness(plan):
        return None
    ready = {node.name for node in view.problem.nodes if node.state is NodeState.READY}
    for arrival in astray:
        workload, placed = view.workloads[arrival.key], arrival.placed(view)
        source = next(iter(placed - arrival.planned), None)
        may_move = workload.move is not MovePolicy.NEVER and is_at_rest(
            view, view.services[arrival.key]
        )
        for target in arrival.additions(view) if may_move else ():
            if (
                source in ready
                and target in ready
                and is_open(view, arrival.key, target)
                and has_room(view.problem, workload, {target: placed[target]}, spare=True)
            ):
                return arrival, PlannedMove(arrival.key, source, target, "its rollout took it away")
    return None


def _badness(plan: PlanResult) -> tuple[int, int]:
    return sum(len(o.broken) for o in plan.outcomes), sum(o.cost for o in plan.outcomes)
