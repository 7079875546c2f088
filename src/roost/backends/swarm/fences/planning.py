"""Works out which writes to labels and constraints are safe now."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from roost.backends.swarm.fences import survey
from roost.backends.swarm.fences.allocate import Allocation, allocate, tied
from roost.backends.swarm.fences.constraints import Fence, is_swarms_own, wanted_fences
from roost.backends.swarm.fences.data import (
    Mark,
    deny_marks,
    eviction_marks,
    home_marks,
    node_writes,
)
from roost.backends.swarm.fences.strays import find_strays, is_wholly_astray, without_strays
from roost.backends.swarm.fences.writes import FenceWrite, Fencing, NodeWrite
from roost.backends.swarm.hazards import casualties
from roost.backends.swarm.view import (
    View,
    counts_by_node,
    held_volumes,
    is_damaged,
    is_steered,
    replicas_of,
)
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import FENCE_LABEL, overlay_in, squeezed
from roost.formats.docker_json.services import has_unreadable_rule
from roost.formats.docker_json.tasks import is_wanted
from roost.formats.node_labels import ALLOW_PREFIX, YES, allow_label, is_deny_constraint
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import NodeState, Problem, Volumes, holds
from roost.model.volumes import is_data_rule

_Pair = tuple[str, str]


def plan_fences(
    view: View,
    *,
    incoming: Iterable[_Pair] = (),
    evictions: Iterable[_Pair] = (),
    frozen: Collection[str] = (),
    claimed: Collection[str] = (),
    paused: Collection[str] = (),
    stays: bool = False,
    problem: Problem | None = None,
    names: Mapping[str, str] | None = None,
    carriers: Collection[str] | None = None,
    written: Mapping[str, Sequence[str]] | None = None,
) -> Fencing:
    """The writes that are safe now. Pairs are (workload name, node name).

    `incoming` is where replicas are about to go, and `evictions` whose tasks may be stopped.
    Nothing changes for the `frozen`. A service that is steered, being updated or `claimed` (by
    Docker's name) loses no node, and gains only incoming ones. The `paused` are called back only
    to their data. `stays` says that the caller will be there to reopen a node that it denies.

    A deploy gives the `problem` as it will be, and for its own workloads Docker's `names`, which
    of them are `carriers` of rules, and the constraints `written` in its files. Those workloads
    get only labels, since it writes their specs itself.
    """
    names, incoming, evictions = names or {}, list(incoming), list(evictions)
    busy = {name for name, service in view.services.items() if service.spec.name in claimed}
    strays = find_strays(view, survey.managed(view) - {*frozen, *busy, *names}, paused)
    problem = without_strays(problem or view.problem, strays)
    context = _Context(view, problem, names, carriers, written or {}, frozen, claimed, strays)
    # Fences test these labels, so they come first.
    marks = [*context.home_marks(incoming), *deny_marks(view, claimed, strays, stays=stays)]
    labelling, obstacles = _safe(view, node_writes(marks or list(eviction_marks(view, strays))))
    if labelling:
        return Fencing(tuple(labelling))
    fencing = context.round(incoming, evictions, context.loose)
    if not fencing and context.loose:
        # Those can't be fenced for now, and must not hold up everyone else's failover.
        fencing = context.round(incoming, evictions, ())
    return replace(fencing, obstacles=(*obstacles, *fencing.obstacles))


def _safe(view: View, writes: Iterable[NodeWrite]) -> tuple[list[NodeWrite], list[str]]:
    """Those that kill no task, and a sentence for each other."""
    safe, obstacles = [], []
    for write in map(partial(_sparing, view), writes):
        node_id = view.node_ids[write.node]
        labels = {**(view.nodes[node_id].spec.labels or {}), **write.labels}
        kept = {label: value for label, value in labels.items() if value is not None}
        if harm := next(casualties(view, node_id, kept, write.evicting), None):
            obstacles.append(f"a write to the node {write.node} would kill a task: {harm}")
        else:
            safe.append(write)
    return safe, obstacles


def _sparing(view: View, write: NodeWrite) -> NodeWrite:
    """Allows the services that came to the node just before their fence was put back.

    Any write without that would kill their tasks, even the one that must shut their rivals out.
    """
    node = view.nodes[view.node_ids[write.node]]
    there = {task.service_id for task in view.tasks_on(node.id) if is_wanted(task)}
    late = {
        label: YES
        for service in view.services.values()
        if service.id in there and service.id not in write.evicting
        if survey.has_allow_constraint(survey.constraints_of(service), service.spec.name)
        if (label := allow_label(service.spec.name)) not in (node.spec.labels or ())
    }
    is_live = view.model_nodes[node.id].state.is_live
    return replace(write, labels={**late, **write.labels}) if late and is_live else write


class _Context:
    def __init__(
        self,
        view: View,
        problem: Problem,
        deployed: Mapping[str, str],
        carriers: Collection[str] | None,
        written: Mapping[str, Sequence[str]],
        frozen: Collection[str],
        claimed: Collection[str],
        strays: Mapping[str, set[str]],
    ) -> None:
        self.view, self.problem, self.deployed = view, problem, deployed
        self.claimed, self.strays = claimed, strays
        self.workloads = {w.name: w for w in reversed(problem.workloads) if not w.terminating}
        self.names = {**{name: s.spec.name for name, s in view.services.items()}, **deployed}
        self.carriers = survey.carriers_in(view)
        if carriers is not None:
            self.carriers = {*(self.carriers - deployed.keys()), *carriers}
        self.carriers |= {n for n in written if self._lists_itself(n, written[n])}
        self.carriers |= {n for n in deployed if n in self.workloads and self._data_of(n)}
        self.carriers &= self.workloads.keys()
        self.tied = tied(problem, self.carriers)
        concerned = self.carriers | self.tied | view.with_rules | deployed.keys()
        self.running = {n: view.services[n] for n in sorted(concerned) if n in view.services}
        self.own = {
            name: survey.own_constraints(service)
            for name, service in self.running.items()
            if name not in deployed
        }
        constraints = {**self.own, **written}
        self.fences = wanted_fences(problem, self.names, self.carriers, constraints)
        self.lists = view.labelled(ALLOW_PREFIX)
        self.listed = self.tied | {
            name
            for name in concerned
            if self._lists_itself(name, constraints.get(name, ()))
            or self._lists_itself(name, self.fences.get(name, Fence()).constraints)
        }
        self.jobs = {n for n, w in self.workloads.items() if w.is_job}
        self.unreadable = {n for n in self.carriers - deployed.keys() if self._is_unreadable(n)}
        self.untouchable = {*frozen, *self.jobs, *self.unreadable, *self._in_doubt()}
        self.fixed = self.untouchable | {
            name
            for name, service in view.services.items()
            if name not in deployed
            and (service.is_updating or is_steered(service) or service.spec.name in claimed)
            and (name not in strays or is_steered(service))
            and not self._needs_another_limit(name)
        }
        self.stale = [name for name in self.own if name not in self.fixed and self._is_stale(name)]
        self.loose = {name for name in self.stale if name in self.listed and self._tightens(name)}

    def home_marks(self, incoming: Sequence[_Pair]) -> Iterator[Mark]:
        for name, workload in self.workloads.items():
            if workload.local_data and name not in self.untouchable - self.jobs:
                nodes = [node for each, node in incoming if each == name]
                is_deployed = name in self.deployed
                if is_deployed or self.names[name] not in self.claimed:
                    yield from home_marks(
                        self.view, workload, self.names[name], nodes, is_deployed=is_deployed
                    )

    def round(
        self, incoming: Sequence[_Pair], evictions: Sequence[_Pair], loose: Collection[str]
    ) -> Fencing:
        granted = {name: set(self.lists.get(self.names[name], ())) for name in self.listed}
        for name, node in incoming:
            if name in self.jobs and name in granted:  # It waits for no label, so rivals give way.
                granted[name].add(node)
        allocation = allocate(
            self.problem,
            granted,
            lingering=survey.lingering(self.view, self.tied),
            incoming=[pair for pair in incoming if pair[0] not in self.untouchable],
            # Without the constraint, a missing label stops nothing; adding it then would.
            evictions=[pair for pair in evictions if self._is_held_to_list(pair[0])],
            fixed=self.fixed,
            loose=loose,
            reserved={n: v.homes or () for n in self.listed if (v := self._data_of(n))},
        )
        nodes, obstacles = _safe(self.view, self._node_writes(allocation, incoming))
        obstacles[:0] = self._warnings(allocation)
        nodes.sort(key=lambda write: (any(write.labels.values()), all(write.labels.values())))
        relabelled = {label for write in nodes for label in write.labels}
        services = []
        for name in self.stale:
            if name in self.listed and allow_label(self.names[name]) in relabelled:
                continue
            if restart := self._restart_by_fence(name):
                obstacles.append(restart)
            else:
                strays = tuple(sorted(self.strays.get(name, ())))
                is_urgent = bool(strays) or self._needs_another_limit(name)
                fence = self._renewed(name)
                is_astray = bool(strays) and is_wholly_astray(self.view, name, strays)
                write = FenceWrite(name, self.names[name], fence, strays, is_urgent, is_astray)
                services.append(write)
        return Fencing(
            tuple(nodes), tuple(services), tuple(obstacles), allocation.waiting, allocation.refused
        )

    def _node_writes(self, allocation: Allocation, incoming: Sequence[_Pair]) -> list[NodeWrite]:
        marks = []
        for name, allowed in allocation.allowed.items():
            owner = self.names[name]
            label, labelled = allow_label(owner), self.lists.get(owner, set())
            if allowed == labelled or name in self.jobs:
                continue
            service = self.view.services.get(name)
            used = set(map(self.view.node_name, self._nodes_used(service)))
            for node in allowed - labelled:
                why = "is about to start there" if (name, node) in incoming else "may run there"
                why = "runs there" if node in used else why
                marks.append(Mark(node, label, YES, f"{owner} {why}"))
            for node in labelled - allowed:
                if service is None or node not in used:
                    marks.append(Mark(node, label, None, f"{owner} may no longer start there"))
                elif self._counts(name, node) or self._is_recalled_unstarted(name, node):
                    marks.append(Mark(node, label, None, f"{owner} must leave", service.id))
        for owner in self._lists_unused():
            why = f"{owner} has no fence"
            marks += [Mark(node, allow_label(owner), None, why) for node in self.lists[owner]]
        return node_writes(sorted(marks, key=lambda mark: mark.label))

    def _lists_unused(self) -> set[str]:
        unused = self.lists.keys() - {self.names.get(name) for name in self.listed | self.fixed}
        unused.difference_update(self.claimed)
        for service in self.view.services.values() if unused else ():
            unused.difference_update(survey.lists_followed(service))
        return unused

    def _warnings(self, allocation: Allocation) -> Iterator[str]:
        for name in sorted(self.jobs & (self.carriers | self.tied) - self.deployed.keys()):
            rules, service = self.workloads[name].rules, self.view.services.get(name)
            if service is not None and FENCE_LABEL in (service.spec.labels or ()):
                continue
            if name in self.tied or not all(is_data_rule(r) or is_swarms_own(r) for r in rules):
                why = "which any write would run again"
                yield f"{name} is a job, {why}, so only `roost deploy` holds it to its rules"
        for name in sorted(self.unreadable):
            yield f"{name} has a rule that can't be read, so its fence stays as it is"
        for name, node in allocation.refused:
            yield f"{name} can't be let onto {node}, since Swarm could then break a hard rule there"

    def _restart_by_fence(self, name: str) -> str | None:
        constraints = (*self.own[name], *self.fences.get(name, Fence()).constraints)
        for node_id in self._nodes_used(self.running[name]):
            node = self.view.model_nodes[node_id]
            for text in () if node.name in self.strays.get(name, ()) else constraints:
                condition = parse_stock_constraint(text)
                if condition and not holds(condition.predicate, node.attributes):
                    return f"a new fence would restart {name} on {node.name}, which fails `{text}`"
        return None

    def _nodes_used(self, service: Service | None) -> list[str]:
        nodes = self.view.model_nodes
        counts = counts_by_node(self.view.tasks_of(service) if service else ())
        return [each for each in counts if each in nodes and nodes[each].state.is_live]

    def _counts(self, name: str, node: str) -> bool:
        """Whether the engine knew of the replica, and so meant it to go."""
        return any(w.name == name and node in w.running for w in self.problem.workloads)

    def _is_recalled_unstarted(self, name: str, node: str) -> bool:
        is_stray = node in self.strays.get(name, ()) and self._is_held_to_list(name)
        return is_stray and node not in self.view.running_on(self.view.services[name])

    def _is_stale(self, name: str) -> bool:
        """Whether the service's spec says other than its fence should."""
        service, fence = self.running[name], self.fences.get(name, Fence())
        has = overlay_in(service.spec.labels, FENCE_LABEL)
        if has is None:
            return name in self.fences
        if name not in self.carriers | self.tied and not self._needless(name):
            return True
        # A write costs the service its `PreviousSpec`, so what does no harm may stay.
        wanted = set(map(squeezed, (*self.own[name], *fence.constraints)))
        present = set(map(squeezed, survey.constraints_of(service)))
        limit = fence.fields.get("MaxReplicas")
        return (
            not wanted <= present <= wanted | set(map(squeezed, self._needless(name)))
            or (limit != _limit_of(service) if limit else "MaxReplicas" in has.fields)
            or ("UpdateConfig" in has.fields and not service.is_updating)
        )

    def _needs_another_limit(self, name: str) -> bool:
        """Whether its limit on one node can't wait for the end of a user's rollout."""
        service = self.view.services[name]
        is_others = name in self.untouchable or service.spec.name in self.claimed
        if is_others or is_steered(service) or service.update_state != "updating":
            return False
        has = overlay_in(service.spec.labels, FENCE_LABEL)
        limit = self.fences.get(name, Fence()).fields.get("MaxReplicas")
        if not limit:  # An update that was made start-first can't begin under a single writer's.
            volumes = self._data_of(name)
            return bool(volumes and volumes.may_share and has and "MaxReplicas" in has.fields)
        # A stock deploy has wiped it. Swarm's own spread keeps it only with nodes to spare.
        workload, replicas = self.workloads[name], replicas_of(service)
        nodes = sum(n.state is NodeState.READY and workload.suits(n) for n in self.problem.nodes)
        surges = bool(workload.rollout and workload.rollout.pace.surge.amount)
        would_jam = surges and replicas >= limit * nodes
        is_wiped = has is None and not 0 < _limit_of(service) <= limit
        return is_wiped and replicas > limit * max(nodes - 1, 1) and not would_jam

    def _needless(self, name: str) -> list[str]:
        """What a deploy added to steer a rollout, and which closes no node that the rules open."""

        def is_needless(text: str) -> bool:
            node = self.view.model_nodes.get(squeezed(text).removeprefix("node.id!="))
            return not self.workloads[name].suits(node) if node else is_deny_constraint(text)

        added = (t for t in survey.constraints_of(self.running[name]) if t not in self.own[name])
        return list(filter(is_needless, added))

    def _renewed(self, name: str) -> Fence | None:
        """It keeps the test of the deny label, for the next rollout."""
        fence = self.fences.get(name)
        kept = filter(is_deny_constraint, self._needless(name))
        return fence and replace(
            fence, constraints=tuple(dict.fromkeys([*fence.constraints, *kept]))
        )

    def _data_of(self, name: str) -> Volumes | None:
        return held_volumes(self.workloads[name]) if name in self.workloads else None

    def _tightens(self, name: str) -> bool:
        limit = self.fences.get(name, Fence()).fields.get("MaxReplicas")
        return not self._is_held_to_list(name) or bool(
            limit and not 0 < _limit_of(self.running[name]) <= limit
        )

    def _in_doubt(self) -> Iterator[str]:
        """The damaged, and those whose fence may be there for a rule that can't be read now."""
        for name, service in self.running.items():
            is_orphan = name not in self.carriers and name not in self.tied
            if name not in self.deployed and (
                is_damaged(service) or (self.unreadable and is_orphan)
            ):
                yield name

    def _is_held_to_list(self, name: str) -> bool:
        service = self.view.services.get(name)
        return service is not None and self._lists_itself(name, survey.constraints_of(service))

    def _lists_itself(self, name: str, constraints: Sequence[str]) -> bool:
        return name in self.names and survey.has_allow_constraint(constraints, self.names[name])

    def _is_unreadable(self, name: str) -> bool:
        return has_unreadable_rule(self.workloads[name])


def _limit_of(service: Service) -> int:
    placement = service.spec.task_template.placement
    return placement.max_replicas if placement else 0
