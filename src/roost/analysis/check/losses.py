"""Tries the loss of each node or domain, and words the worst for each workload."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from roost.analysis.check.autoscalers import WITH_NEW_NODES, autoscaler_of, kinds_to_add
from roost.analysis.check.deadline import CheckDeadline, TooLate
from roost.analysis.check.failing import FailingCluster, Harm, Recovery
from roost.analysis.check.unplaceable import blamed, in_words
from roost.analysis.end_state import settled, without
from roost.analysis.growth import growth
from roost.engine.explanations import reasons
from roost.engine.explanations.results import subject_of
from roost.engine.rules.on import StateCheck
from roost.model import (
    Apart,
    Counted,
    PlanResult,
    Problem,
    RuleReason,
    Spread,
    Strategy,
    TopologyKey,
    keys,
)
from roost.model.findings import DOMAIN_LOSS, NOT_CHECKED, SINGLE_DOMAIN, CheckResult
from roost.model.volumes import is_tie, tied_after_a_loss
from roost.model.wording import count_of, some_of

_SECONDS_FOR_ONE_SEARCH = 2.0  # Or an even share of what is left, if that is more.
_SHARE_FOR_SEARCHES = 0.7  # Of the time that is left. The findings need the rest.
_ALWAYS_IN_FULL = 50  # Findings whose rules say why on which nodes, which is slow to word.


@dataclass(eq=False, slots=True)
class _Loss:
    domain: str
    nodes: tuple[int, ...]
    recovery: Recovery


class _Worst(NamedTuple):
    """Of one workload's losses."""

    loss: _Loss
    harm: Harm
    conflict: Sequence[RuleReason]
    others: list[str]
    """The other domains whose loss strands some of it."""


class Losses:
    """One quick pass for each loss, and the whole engine only where that leaves a doubt."""

    def __init__(
        self,
        problem: Problem,
        plan: PlanResult,
        survive: Sequence[TopologyKey],
        strategy: Strategy,
        deadline: CheckDeadline,
    ) -> None:
        after = settled(problem, plan, keep_wanting=False)
        workloads = tied_after_a_loss(after.nodes, after.workloads)
        self._after = Problem(after.nodes, workloads, pools=after.pools)
        self._cluster, self._autoscaler = FailingCluster(self._after), autoscaler_of(problem)
        self._strategy, self._deadline = strategy, deadline
        self._harmful: dict[TopologyKey, list[_Loss]] = {topology: [] for topology in survive}

    def try_each(self) -> None:
        # The few large domains go first, since each says more than a node does.
        for topology in sorted(self._harmful, key=lambda t: self._cluster.table.domains(t).count):
            self._try_domains(topology)

    def _try_domains(self, topology: TopologyKey) -> None:
        def lose(loss: _Loss) -> None:
            loss.recovery = self._cluster.recover(loss.nodes, self._strategy, self._deadline)
            if loss.recovery.harms:
                self._harmful[topology].append(loss)

        domains = self._cluster.table.domains(topology)
        losses = [
            (str(value), _Loss(str(value), tuple(members.tolist()), Recovery()))
            for value, members in zip(domains.values, domains.members, strict=True)
        ]
        self._deadline.try_each(losses, lose, f"{_noun(topology)} losses", "error")

    def search_doubtful(self) -> None:
        """One that is not reached keeps its harms, which are then not proven."""
        doubtful = [e for each in self._harmful.values() for e in each if e.recovery.is_doubtful]
        time_to_search = CheckDeadline(self._deadline.seconds_left * _SHARE_FOR_SEARCHES)
        for done, loss in enumerate(doubtful):
            if not time_to_search.has_time():
                break
            left = time_to_search.seconds_left
            seconds = min(left, max(_SECONDS_FOR_ONE_SEARCH, left / (len(doubtful) - done)))
            loss.recovery = self._cluster.search(loss.nodes, self._strategy, seconds)
        self._deadline.timed_out |= any(loss.recovery.is_doubtful for loss in doubtful)

    def findings(self) -> Iterator[CheckResult]:
        for workload in (each for each in self._after.workloads if each.given):
            for volume in (each for each in workload.new_volumes if each.reach is None):
                why = "the input doesn't say whether its volume could follow it after a loss"
                fix = "add the claim and its StorageClass to the files, or check against a snapshot"
                yield CheckResult(NOT_CHECKED, "warning", workload.name, volume.origin, why, fix)
        for topology, losses in self._harmful.items():
            worst = self._worst_of(losses)
            new_nodes = self._new_nodes(topology, worst) if self._autoscaler else {}
            for name, each in worst.items():
                finding = _finding(self._cluster, name, topology, each)
                if name in new_nodes:
                    fix = f"{self._autoscaler} must then add {new_nodes[name]}"
                    finding = replace(finding, severity="warning", fix=fix)
                yield finding
            in_one = _in_one_domain(self._cluster, topology)
            yield from (each for each in in_one if each.workload not in worst)

    def _worst_of(self, losses: Sequence[_Loss]) -> dict[str, _Worst]:
        by_name: dict[str, list[_Loss]] = defaultdict(list)
        for loss in losses:
            for name in loss.recovery.harms:
                by_name[name].append(loss)
        worst_for: dict[_Loss, list[str]] = defaultdict(list)
        for name, own in by_name.items():
            harms = [loss.recovery.harms[name] for loss in own]
            worst_for[own[harms.index(max(harms))]].append(name)
        found: dict[str, _Worst] = {}
        for loss, names in worst_for.items():
            with self._cluster.recovered(loss.nodes, loss.recovery):
                for name in names:
                    in_full = len(found) < _ALWAYS_IN_FULL or self._deadline.has_time()
                    conflict = _conflict(self._cluster, name, in_full=in_full)
                    others = [each.domain for each in by_name[name] if each is not loss]
                    found[name] = _Worst(loss, loss.recovery.harms[name], conflict, others)
        return found

    def _new_nodes(self, topology: TopologyKey, worst: Mapping[str, _Worst]) -> dict[str, str]:
        """What the autoscaler must add, for the workloads to which that is enough."""
        short: dict[_Loss, list[str]] = defaultdict(list)
        for name, each in worst.items():
            short[each.loss].append(name)
        found: dict[str, str] = {}
        try:
            for loss in list(short):
                rest = without(self._after, loss.nodes)
                # A lost node's group lives on, but a lost zone starts no new nodes.
                models = self._after.nodes if topology.key == keys.NODE_NAME else rest.nodes
                kinds = kinds_to_add(rest, models)
                grown = growth(rest, set(short[loss]), kinds, self._deadline.share())
                found |= dict.fromkeys(grown.fixed, str(grown))
                del short[loss]
        except TooLate:  # These stay errors, so none is missed.
            names, what = list(chain(*short.values())), f"{WITH_NEW_NODES} after a loss"
            self._deadline.leave(names, len(worst), what, "warning")
        return found


def _conflict(cluster: FailingCluster, name: str, *, in_full: bool) -> Sequence[RuleReason]:
    entry = subject_of(cluster, name)
    if in_full:
        return reasons.conflict(cluster, entry)
    return [RuleReason(check.origin, "") for check, _ in reasons.cover(cluster, entry)]


def _in_one_domain(cluster: FailingCluster, topology: TopologyKey) -> Iterator[CheckResult]:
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


def _counts_the_lost(cluster: FailingCluster, name: str, worst: _Worst) -> bool:
    """Whether a spread in the way keeps a domain with no node left, so that room wouldn't help."""
    lost = set(worst.loss.nodes)
    return any(
        lost.issuperset(members.tolist())
        for entry in cluster.by_name[name]
        for rule in entry.workload.rules
        if isinstance(rule, Spread) and rule.counted is Counted.ALL
        if any(rule.origin is reason.origin for reason in worst.conflict)
        for members in cluster.table.domains(rule.topology).members
    )


def _needs_more_domains(
    cluster: FailingCluster, name: str, topology: TopologyKey, worst: _Worst
) -> bool:
    """Whether a rule in the way wants more such domains than are left, whatever room they have."""
    domains = cluster.table.domains(topology)
    return any(
        isinstance(rule, Apart) or rule.min_domains >= domains.count
        for entry in cluster.by_name[name]
        for rule in entry.workload.rules
        if isinstance(rule, Apart | Spread)
        if any(rule.origin is reason.origin for reason in worst.conflict)
        if (cluster.table.domains(rule.topology).of == domains.of).all()
    )


def _finding(
    cluster: FailingCluster, name: str, topology: TopologyKey, worst: _Worst
) -> CheckResult:
    by_node = topology.key == keys.NODE_NAME
    noun = _noun(topology)
    entries = cluster.by_name[name]
    conflict = [each for each in worst.conflict if each.origin is not StateCheck.origin]
    total = count_of(sum(entry.placed.total for entry in entries), "replica")
    verdict = "there is no other place" if worst.harm.proven else "no other place was found"
    why = (
        f"if {noun} {worst.loss.domain} is lost, {verdict} for {worst.harm.stranded:,} of {total}."
    )
    if worst.harm.pinned:
        why += f" It is pinned to that {noun}."
        is_by_data = any(is_tie(each) or each.origin.text.startswith("claim ") for each in conflict)
        fix = (
            f"give it storage that another {noun} can reach"
            if is_by_data
            else f"allow it another {noun}"
        )
        fix += f"; if the pin is meant, ignore {DOMAIN_LOSS}:{name}"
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
    if others := worst.others:
        which = others[0] if len(others) == 1 else f"another ({some_of(others)})"
        why += f" Losing {which} also strands some."
    origin = blamed(conflict, entries[0].workload.origin)
    return CheckResult(DOMAIN_LOSS, "error", name, origin, why, fix)
