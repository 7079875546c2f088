"""The model's docstrings, read as literally and as slowly as possible, to judge the verifier.

A state is a list of replicas, each a workload's index and a node's.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import combinations

from roost.model import (
    NOWHERE,
    Apart,
    Counted,
    Mode,
    Near,
    NodeState,
    On,
    Outcome,
    PlanResult,
    Predicate,
    Problem,
    Rule,
    RuleReason,
    Spread,
    Step,
    TaintEffect,
    TopologyKey,
    holds,
)

Replica = tuple[int, int]
State = list[Replica]


def replicas_of(steps: Iterable[Step]) -> State:
    return [(step.workload, node) for step in steps for node in step.nodes]


def without(state: State, gone: Iterable[Replica]) -> State:
    return list((Counter(state) - Counter(gone)).elements())


class Naive:
    def __init__(self, problem: Problem) -> None:
        self.nodes, self.workloads = problem.nodes, problem.workloads
        self.everywhere = range(len(self.nodes))
        self.staying = [w for w, spec in enumerate(self.workloads) if not spec.terminating]
        self.start = [
            (w, n)
            for w, spec in enumerate(self.workloads)
            for n, node in enumerate(self.nodes)
            for _ in range(spec.running.get(node.name, 0) if node.state.is_live else 0)
        ]

    def picks(self, selector: Predicate, w: int) -> bool:
        return holds(selector, self.workloads[w].attributes)

    def hard(self, w: int) -> list[Rule]:
        return [rule for rule in self.workloads[w].rules if rule.weight is None]

    def domain(self, n: int, *topologies: TopologyKey) -> tuple[Hashable, ...] | None:
        attributes = self.nodes[n].attributes
        if all(topology.pooled or topology.key in attributes for topology in topologies):
            return tuple(attributes.get(topology.key) for topology in topologies)
        return None

    def beside(self, state: State, n: int, selector: Predicate, topology: TopologyKey) -> int:
        here = self.domain(n, topology)
        return sum(
            here is not None and self.domain(m, topology) == here and self.picks(selector, v)
            for v, m in state
        )

    def tainted(self, w: int, n: int, *, soft: bool = False) -> bool:
        return any(
            (taint.effect is TaintEffect.PREFER_NO_SCHEDULE) == soft
            and not any(toleration.covers(taint) for toleration in self.workloads[w].tolerations)
            for taint in self.nodes[n].taints
        )

    def is_open(self, w: int, n: int) -> bool:
        node, paused = self.nodes[n], self.nodes[n].state is NodeState.PAUSE
        return (
            (node.state is NodeState.READY or (paused and self.workloads[w].ignores_pause))
            and not self.tainted(w, n)
            and all(holds(r.predicate, node.attributes) for r in self.hard(w) if isinstance(r, On))
        )

    def has_room(self, state: State, w: int, n: int) -> bool:
        spec, here = self.workloads[w], [self.workloads[v] for v, m in state if m == n]
        return all(
            sum(r.amount for o in (*here, spec) for r in o.requests if r.resource == mine.resource)
            <= self.nodes[n].capacity.get(mine.resource, 0)
            for mine in spec.requests
        ) and not any(
            (a.number, a.protocol) == (b.number, b.protocol)
            and (a.address == b.address or "" in (a.address, b.address))
            for a in spec.ports
            for other in here
            for b in other.ports
        )

    def is_near(self, others: State, w: int, n: int, rule: Near) -> bool:
        if any(self.domain(n, topology) is None for topology in rule.topologies):
            return False
        first = not any(
            self.picks(rule.selector, v) and self.domain(m, topology) is not None
            for v, m in others
            for topology in rule.topologies
        )
        return (first and rule.may_start and self.picks(rule.selector, w)) or all(
            self.beside(others, n, rule.selector, topology) for topology in rule.topologies
        )

    def neighbours_allow(self, state: State, w: int, n: int) -> bool:
        for rule in self.hard(w):
            if isinstance(rule, Near) and not self.is_near(state, w, n, rule):
                return False
            if isinstance(rule, Apart) and (
                self.beside(state, n, rule.selector, rule.topology) > rule.at_most
            ):
                return False
        return not any(
            self.beside([(w, n)], m, rule.selector, rule.topology)
            and self.beside(without(state, [(v, m)]), m, rule.selector, rule.topology)
            >= rule.at_most
            for v, m in state
            for rule in self.hard(v)
            if isinstance(rule, Apart)
        )

    def counted(self, w: int, rule: Spread) -> list[int]:
        path = (*rule.within, rule.topology)
        usable = {self.domain(n, *path) for n in self.everywhere if self.is_open(w, n)}
        return [
            n
            for n, node in enumerate(self.nodes)
            if self.domain(n, *path) is not None
            and holds(rule.among, node.attributes)
            and {
                Counted.ALL: True,
                Counted.TOLERATED: node.state.is_live and not self.tainted(w, n),
                Counted.USABLE: self.domain(n, *path) in usable,
            }[rule.counted]
        ]

    def counts(self, state: State, w: int, rule: Spread) -> dict[tuple[Hashable, ...], int]:
        counts: dict[tuple[Hashable, ...], int] = {}
        for n in self.counted(w, rule):
            domain = self.domain(n, *rule.within, rule.topology) or ()
            counts[domain] = counts.get(domain, 0) + sum(
                m == n and v in self.staying and self.picks(rule.selector, v) for v, m in state
            )
        return counts

    def is_even(self, state: State, w: int, n: int, rule: Spread) -> bool:
        counts, domain = self.counts(state, w, rule), self.domain(n, rule.topology)
        least = min(counts.values(), default=0) if len(counts) >= rule.min_domains else 0
        return (
            domain is not None
            and counts.get(domain, 0) + self.picks(rule.selector, w) - least <= rule.max_skew
        )

    def namesakes(self, w: int) -> list[int]:
        """The per-node workloads that share its name."""
        return [
            v
            for v in self.staying
            if self.workloads[v].name == self.workloads[w].name
            and self.workloads[v].mode is not Mode.REPLICATED
        ]

    def has_its_one(self, state: State, w: int, n: int) -> bool:
        per_node = self.workloads[w].mode is not Mode.REPLICATED
        return per_node and any((v, n) in state for v in self.namesakes(w))

    def admits(self, state: State, w: int, n: int) -> bool:
        return (
            self.is_open(w, n)
            and not self.has_its_one(state, w, n)
            and self.has_room(state, w, n)
            and self.neighbours_allow(state, w, n)
            and all(self.is_even(state, w, n, r) for r in self.hard(w) if isinstance(r, Spread))
        )

    def missing(self, state: State, w: int) -> int:
        """Below zero for a workload that must be scaled down."""
        spec = self.workloads[w]
        if spec.terminating:
            return 0
        if spec.mode is Mode.REPLICATED:
            return spec.replicas - sum(v == w for v, _ in state)
        return sum(
            self.namesakes(w)[0] == w
            and self.is_open(w, n)
            and not self.has_its_one(state, w, n)
            and (spec.mode is Mode.DAEMON or self.neighbours_allow(state, w, n))
            for n in self.everywhere
        )

    def options(self, state: State) -> State:
        """Every replica that could be added next."""
        short = [w for w in self.staying if self.missing(state, w) > 0]
        return [(w, n) for w in short for n in self.everywhere if self.admits(state, w, n)]

    def misses(self, state: State, w: int, rule: Rule) -> int:
        mine = [n for v, n in state if v == w]
        if isinstance(rule, On):
            return sum(not holds(rule.predicate, self.nodes[n].attributes) for n in mine)
        if isinstance(rule, Near):
            return sum(not self.is_near(without(state, [(w, n)]), w, n, rule) for n in mine)
        if isinstance(rule, Apart):
            others = [(v, m) for v, m in state if v != w]
            pairs = 0
            for n in mine:
                pairs += max(self.beside(others, n, rule.selector, rule.topology) - rule.at_most, 0)
                others.append((w, n))
            return pairs
        moves = sum(self.domain(n, *rule.within, rule.topology) is None for n in mine)
        by_domain = self.counts(state, w, rule)
        for outer in {domain[:-1] for domain in by_domain}:
            counts = sorted(count for domain, count in by_domain.items() if domain[:-1] == outer)
            while counts[-1] - counts[0] > rule.max_skew:
                counts = sorted([counts[0] + 1, *counts[1:-1], counts[-1] - 1])
                moves += 1
        return moves

    def cost(self, state: State, w: int) -> int:
        mine = [n for v, n in state if v == w]
        rules = self.workloads[w].rules if mine else ()
        return sum(self.tainted(w, n, soft=True) for n in mine) + sum(
            rule.weight * self.misses(state, w, rule) for rule in rules if rule.weight is not None
        )

    def outcomes(self, state: State) -> tuple[Outcome, ...]:
        def by_node(replicas: State, group: list[int]) -> dict[str, int]:
            nodes = sorted(n for v, n in replicas if v in group)
            return dict(Counter(self.nodes[n].name for n in nodes))

        outcomes = []
        for name in dict.fromkeys(self.workloads[w].name for w in self.staying):
            group = [w for w in self.staying if self.workloads[w].name == name]
            unplaced = sum(self.missing(state, w) for w in group)
            cost = sum(self.cost(state, w) for w in group)
            outcome = Outcome(
                name=name,
                kind="service",
                given=True,
                wanted=sum(v in group for v, _ in state) + unplaced,
                nodes=by_node(state, group),
                before=by_node(self.start, group),
                unplaced=unplaced,
                proven=False,
                cost=cost,
                unmet=(RuleReason(NOWHERE, "unmet"),) if cost else (),
            )
            outcomes.append(outcome)
        return tuple(outcomes)

    def skew(self, state: State, w: int, rule: Spread) -> int:
        counts = self.counts(state, w, rule).values()
        return max(counts, default=0) - min(counts, default=0)

    def skew_grew(self, end: State) -> bool:
        """Through a scale-down that had one spread to keep, and a choice that would keep it."""
        shrinking = {w for w in self.staying if self.missing(self.start, w) < 0}
        for w in shrinking:
            binding = []
            for rule in {rule for rule in self.hard(w) if isinstance(rule, Spread)}:
                carriers = {v for v in self.staying if rule in self.hard(v)}
                picked = {v for v in self.staying if self.picks(rule.selector, v)}
                if (
                    carriers & shrinking == {w}
                    and {w} <= picked <= carriers
                    and len(self.counts([], w, rule)) >= rule.min_domains
                    and all(self.counted(v, rule) == self.counted(w, rule) for v in carriers)
                ):
                    binding.append(rule)
            if len(binding) == 1:
                rule = binding[0]
                most = max(rule.max_skew, self.skew(self.start, w, rule))
                if self.skew(end, w, rule) > most and any(
                    self.skew(without(self.start, gone), w, rule) <= most
                    for gone in self.ways_to_shrink(w)
                ):
                    return True
        return False

    def ways_to_shrink(self, w: int) -> list[tuple[Replica, ...]]:
        mine = [replica for replica in self.start if replica[0] == w]
        return sorted(set(combinations(mine, max(-self.missing(self.start, w), 0))))

    def end_of(self, plan: PlanResult) -> State:
        return without(self.start, replicas_of(plan.removals)) + replicas_of(plan.additions)

    def accepts(self, plan: PlanResult) -> bool:
        removals = replicas_of(plan.removals)
        surplus = Counter({w: -self.missing(self.start, w) for w in self.staying})
        if without(removals, self.start) or Counter(w for w, _ in removals) != +surplus:
            return False
        state = without(self.start, removals)
        for w, n in replicas_of(plan.additions):
            if self.missing(state, w) <= 0 or not self.admits(state, w, n):
                return False
            state.append((w, n))
        return (
            not self.options(state)
            and not self.skew_grew(state)
            and list(map(_facts, plan.outcomes)) == list(map(_facts, self.outcomes(state)))
        )

    def plan(self, removals: State, additions: State) -> PlanResult:
        """A plan that takes these steps, allowed or not, and tells the truth about the end."""
        return PlanResult(
            outcomes=self.outcomes(without(self.start, removals) + additions),
            removals=tuple(Step(w, [n]) for w, n in removals),
            additions=tuple(Step(w, [n]) for w, n in additions),
        )


def _facts(o: Outcome) -> tuple[object, ...]:
    return o.name, o.wanted, o.nodes, o.before, o.unplaced, o.cost, bool(o.unmet)
