"""Takes away each node or domain in turn, and places its replicas again on one compiled state."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from roost.analysis.check.autoscalers import autoscaler_of
from roost.analysis.check.end_state import settled, without
from roost.analysis.check.new_nodes import NewNodes, growth
from roost.analysis.check.unplaceable import blamed, in_words
from roost.engine.demand import lacking, most_that_fit, unplaced, waits_its_turn
from roost.engine.explanations import reasons
from roost.engine.rules import admitting
from roost.engine.rules.on import StateCheck
from roost.engine.search.greedy import Batch, GreedyPass
from roost.engine.search.planning import fill
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import (
    Apart,
    Counted,
    NodeState,
    PlanResult,
    Problem,
    RuleReason,
    Spread,
    Step,
    Strategy,
    TopologyKey,
    keys,
)
from roost.model.findings import DOMAIN_LOSS, SINGLE_DOMAIN, CheckResult
from roost.model.wording import count_of, some_of

_MOST_SECONDS_FOR_ONE_LOSS = 2.0


class _Harm(NamedTuple):
    """What the loss of one domain does to one workload."""

    domain: str
    nodes: tuple[int, ...]
    stranded: int
    pinned: bool
    """Its node rules and the taints allow it nowhere else."""
    proven: bool
    conflict: Sequence[RuleReason]


class _Cluster(State):
    """A settled cluster whose nodes can fail, and come back."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.residents: dict[int, list[CompiledWorkload]] = defaultdict(list)
        for entry in self.entries:
            for node in entry.placed.by_node:
                self.residents[node].append(entry)
        self.refuges = {entry: self._refuges(entry) for entry in self.entries}

    def _refuges(self, entry: CompiledWorkload) -> int:
        """The nodes that admit it, if it and other replicas bear on each other only by node."""
        peer_rules = [
            *entry.peer_rules,
            *(c for group in entry.groups for c in group.peer_rules.values()),
        ]
        reaches_far = any(
            peer_rule.rule.binds_picked
            and peer_rule.rule.weight is None
            and not self.table.domains(*peer_rule.rule.divisions).are_nodes
            for peer_rule in peer_rules
        )
        if reaches_far or waits_its_turn(entry) or any(group.relying for group in entry.groups):
            return 0
        return self.table.size if entry.per_node else int(admitting(self, entry).sum())

    @contextmanager
    def losing(
        self, nodes: Sequence[int], entries: Collection[CompiledWorkload]
    ) -> Iterator[list[CompiledWorkload]]:
        """Takes these workloads off the nodes, for a trial, and gives those to be placed again."""
        table = self.table
        lost: dict[CompiledWorkload, list[int]] = defaultdict(list)
        for node in nodes:
            for entry in filter(entries.__contains__, self.residents[node]):
                lost[entry] += [node] * entry.placed.by_node[node]
        steps = [Step(entry.index, held) for entry, held in lost.items()]
        before = table.nodes, table.ready, table.live
        failed = list(table.nodes)
        for node in nodes:
            failed[node] = replace(failed[node], state=NodeState.DOWN)
        table.nodes, table.ready, table.live = failed, table.ready.copy(), table.live.copy()
        table.ready[list(nodes)] = table.live[list(nodes)] = False
        self._remembered.clear()
        with self.trial():
            self.apply(steps, -1)
            yield [entry for entry in lost if not entry.per_node]
        table.nodes, table.ready, table.live = before
        self._remembered.clear()


def loss_findings(
    problem: Problem,
    plan: PlanResult,
    survive: Sequence[TopologyKey],
    strategy: Strategy,
    time_limit: float,
) -> Iterator[CheckResult]:
    if not survive:
        return
    after = settled(problem, plan, keep_wanting=False)
    cluster = _Cluster(after)
    search = _Search(cluster, strategy, time_limit)
    autoscaler = autoscaler_of(problem)
    for topology in survive:
        search.start_afresh()
        domains = cluster.table.domains(topology)
        harms: dict[str, list[_Harm]] = defaultdict(list)
        for value, members in zip(domains.values, domains.members, strict=True):
            for name, harm in search.harms(str(value), tuple(members.tolist())).items():
                harms[name].append(harm)
        worst = {
            name: max(each, key=lambda harm: (harm.pinned, harm.proven, harm.stranded))
            for name, each in harms.items()
        }
        growths: dict[tuple[int, ...], NewNodes] = {}
        for name, harm in worst.items():
            finding = _finding(cluster, name, topology, harms[name], harm)
            if autoscaler and harm.nodes not in growths:
                rest = without(after, harm.nodes)
                short = {other for other, each in worst.items() if each.nodes == harm.nodes}
                # A lost node's group lives on, but a lost zone starts no new nodes.
                models = after.nodes if topology.key == keys.NODE_NAME else rest.nodes
                growths[harm.nodes] = growth(rest, short, models)
            if autoscaler and name in growths[harm.nodes].fixed:
                fix = f"{autoscaler} must then add {growths[harm.nodes].nodes}"
                finding = CheckResult(
                    DOMAIN_LOSS, "warning", name, finding.origin, finding.why, fix
                )
            yield finding
        yield from (
            each for each in _in_one_domain(cluster, topology) if each.workload not in worst
        )


def _in_one_domain(cluster: _Cluster, topology: TopologyKey) -> Iterator[CheckResult]:
    domains, noun = cluster.table.domains(topology), _noun(topology)
    for name, entries in cluster.by_name.items():
        first, total = entries[0].workload, sum(entry.placed.total for entry in entries)
        if total < 2 or not first.given or first.is_job:
            continue
        used = {domains.of.item(node) for entry in entries for node in entry.placed.by_node}
        if len(used) == 1 and (domain := used.pop()) < domains.count:
            where = f"{noun} {domains.values[domain]}"
            why = f"all its {total:,} replicas are in {where}, and stop if that is lost"
            fix = f"give it a rule that spreads it by {noun}"
            yield CheckResult(SINGLE_DOMAIN, "warning", name, first.origin, why, fix)


def _noun(topology: TopologyKey) -> str:
    label = topology.key.removeprefix(keys.NODE_LABEL).rpartition("/")[2]
    return "node" if topology.key == keys.NODE_NAME else label


class _Search:
    """One quick pass for each loss, and the whole engine only where that leaves a doubt."""

    def __init__(self, cluster: _Cluster, strategy: Strategy, seconds: float) -> None:
        self._cluster, self._strategy, self._seconds = cluster, strategy, seconds
        self._worst: dict[str, tuple[bool, bool, int]] = {}

    def harms(self, domain: str, nodes: tuple[int, ...]) -> dict[str, _Harm]:
        cluster = self._cluster
        residents = {entry for node in nodes for entry in cluster.residents[node]}
        matters = any(entry.workload.given and not entry.per_node for entry in residents)
        if not matters or self._is_plainly_harmless(nodes, residents):
            return {}
        found: dict[str, _Harm] = {}
        with cluster.losing(nodes, residents) as lost:
            doubtful = self._place(lost)
            for entry in lost:
                if entry.workload.given and (stranded := unplaced(cluster, entry)):
                    name = entry.workload.name
                    stranded += found[name].stranded if name in found else 0
                    pinned = not cluster.open_to(entry.workload).any()
                    rank = (pinned, entry not in doubtful, stranded)
                    conflict: Sequence[RuleReason] = found[name].conflict if name in found else ()
                    # Only the worst loss is put in words, and wording is slow.
                    if name not in self._worst or rank > self._worst[name]:
                        self._worst[name] = rank
                        conflict = reasons.conflict(cluster, entry)
                    found[name] = _Harm(domain, nodes, stranded, *rank[:2], conflict)
        return found

    def start_afresh(self) -> None:
        self._worst.clear()

    def _is_plainly_harmless(self, nodes: Sequence[int], residents: set[CompiledWorkload]) -> bool:
        """Places only those that might run out of refuges, since a replica uses up at most one."""
        cluster = self._cluster
        replicas = sum(e.placed.by_node[node] for node in nodes for e in cluster.residents[node])
        at_risk = {entry for entry in residents if cluster.refuges[entry] < replicas + len(nodes)}
        if not at_risk or at_risk == residents:
            return not at_risk
        with cluster.losing(nodes, at_risk) as lost:
            self._quick_pass(lost)
            return not any(map(lacking, lost))

    def _quick_pass(self, lost: list[CompiledWorkload]) -> list[Step]:
        # Those with hard rules first, since the others can take any room that is left.
        lost.sort(key=lambda entry: all(rule.weight for rule in entry.workload.rules))
        construction = GreedyPass(self._cluster, self._strategy, with_soft_rules=False)
        return construction.run([Batch(entry) for entry in lost])

    def _place(self, lost: list[CompiledWorkload]) -> set[CompiledWorkload]:
        """Books the replacements. Gives those for which a better search might find more."""
        cluster = self._cluster
        with cluster.trial() as trial:
            steps = self._quick_pass(lost)
            short = {entry: entry.placed.total for entry in lost if unplaced(cluster, entry)}
            if not any(entry.workload.given for entry in short):
                trial.keep()
                return set()
        doubtful = {
            entry
            for entry, reached in short.items()
            if entry.placed.total + most_that_fit(cluster, entry) > reached
        }
        if not doubtful:
            cluster.apply(steps)
            return doubtful
        started = time.monotonic()
        allowed = min(self._seconds, _MOST_SECONDS_FOR_ONE_LOSS)
        filling = fill(cluster, self._strategy, started + allowed)
        self._seconds -= time.monotonic() - started
        return filling.unproven


def _counts_the_lost(cluster: _Cluster, name: str, harm: _Harm) -> bool:
    """Whether a spread in the way keeps a domain with no node left, so that room wouldn't help."""
    lost = set(harm.nodes)
    return any(
        lost.issuperset(members.tolist())
        for entry in cluster.by_name[name]
        for rule in entry.workload.rules
        if isinstance(rule, Spread) and rule.counted is Counted.ALL
        if any(rule.origin is reason.origin for reason in harm.conflict)
        for members in cluster.table.domains(rule.topology).members
    )


def _needs_more_domains(cluster: _Cluster, name: str, topology: TopologyKey, harm: _Harm) -> bool:
    """Whether a rule in the way wants more such domains than are left, whatever room they have."""
    domains = cluster.table.domains(topology)
    return any(
        isinstance(rule, Apart) or rule.min_domains >= domains.count
        for entry in cluster.by_name[name]
        for rule in entry.workload.rules
        if isinstance(rule, Apart | Spread)
        if any(rule.origin is reason.origin for reason in harm.conflict)
        if (cluster.table.domains(rule.topology).of == domains.of).all()
    )


def _finding(
    cluster: _Cluster, name: str, topology: TopologyKey, harms: Sequence[_Harm], worst: _Harm
) -> CheckResult:
    by_node = topology.key == keys.NODE_NAME
    noun = _noun(topology)
    entries = cluster.by_name[name]
    conflict = [each for each in worst.conflict if each.origin is not StateCheck.origin]
    total = count_of(sum(entry.placed.total for entry in entries), "replica")
    verdict = "there is no other place" if worst.proven else "no other place was found"
    why = f"if {noun} {worst.domain} is lost, {verdict} for {worst.stranded:,} of {total}."
    if worst.pinned:
        why += f" It is pinned to that {noun}."
        fix = f"allow it another {noun}; if the pin is meant, ignore {DOMAIN_LOSS}:{name}"
    elif _needs_more_domains(cluster, name, topology, worst):
        fix = f"add a {noun}, or relax a rule named here"
    elif _counts_the_lost(cluster, name, worst):
        why += f" Its spread goes on counting the lost {noun}, as empty."
        fix = "write `nodeTaintsPolicy: Honor` in the constraint, or make it `ScheduleAnyway`"
    else:
        fix = (
            f"add {'a node' if by_node else f'room in another {noun}'}, or relax a rule named here"
        )
    if conflict:
        why += f" {in_words(conflict)}."
    if others := [harm.domain for harm in harms if harm is not worst]:
        which = others[0] if len(others) == 1 else f"another ({some_of(others)})"
        why += f" Losing {which} also strands some."
    origin = blamed(conflict, entries[0].workload.origin)
    return CheckResult(DOMAIN_LOSS, "error", name, origin, why, fix)
