"""Tries to place the replicas on a set of nodes, starting from where they were on another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.engine.demand import lacking, unplaced, waits_its_turn, wanted_nodes
from roost.engine.rules import admitting, order_dependent_checks
from roost.engine.score import Scorer
from roost.engine.search.draft import Draft, admit_in_turns, may_have_no_order
from roost.engine.search.greedy import GreedyPass, batches
from roost.engine.search.local import LocalSearch
from roost.engine.search.size.market import Market, with_per_node_work
from roost.engine.state.compiled import State
from roost.model import Mode, NodeInfo, Preempts, Problem, Stay, Step, Strategy, WorkloadInfo, keys
from roost.model.drain import Disruptions
from roost.model.sizing import SizeRequest

Site = tuple[int, int]
"""A node: the number of its offer, and one that tells it from others of that offer."""
Layout = Mapping[Site, Mapping[int, int]]
"""Nodes, with the replicas of each workload that the search has put there."""


class Packed(NamedTuple):
    layout: Layout
    short: Mapping[int, int]
    """By workload, the replicas that are left out."""


def offers_in(sites: Iterable[Site]) -> list[int]:
    return [offer for offer, _ in sites]


class Packer:
    """Replicas that may move have no node in its `problem`, and their present one in `start`."""

    def __init__(self, problem: Problem, request: SizeRequest, deadline: float) -> None:
        self._deadline, self._allowed, self.timed_out = deadline, Disruptions(problem), False
        self.is_afresh = not any(each.running for each in problem.workloads)
        index = {node.name: number for number, node in enumerate(problem.nodes)}
        self.start: dict[Site, dict[int, int]] = {(node, 0): {} for node in index.values()}
        kept = {index[n.name] for n in problem.nodes if request.keep or n.is_kept or _manages(n)}
        workloads = []
        self.loose: set[int] = set()
        """The workloads whose replicas may move."""
        for number, workload in enumerate(problem.workloads):
            held = {index[name]: count for name, count in workload.running.items() if name in index}
            is_loose = not request.keep and self._may_move(number)
            self.loose |= {number} if is_loose else set()
            for node, count in held.items() if is_loose else ():
                if problem.nodes[node].state.is_live:
                    self.start[node, 0][number] = count
            if not is_loose and self._allowed.stay(number) is not Stay.WITH_NODE:
                kept |= held.keys()
            homes = (workload.volumes and workload.volumes.homes) or ()
            kept |= {index[name] for name in homes if name in index}
            workloads.append(_plain(workload, is_loose=is_loose))
        self.problem = Problem(problem.nodes, tuple(workloads))
        self.market = Market(self.problem, request, kept, list(self.start.values()))
        self.replicas = sum(w.replicas for w in workloads if w.mode is Mode.REPLICATED)
        self._nodes: dict[Site, NodeInfo] = {(at, 0): n for at, n in enumerate(problem.nodes)}
        self._old_misses = 0 if self.is_afresh else _order_misses(State(problem))

    def _may_move(self, index: int) -> bool:
        allowed = self._allowed
        is_gentle = allowed.may_stop(index) and not allowed.is_downtime(index)
        return not allowed.stay(index) and (allowed.may_start_first(index) or is_gentle)

    def staying(self, site: Site, layout: Layout) -> int:
        """How many of the replicas that run on the node need no move."""
        return (Counter(self.start.get(site, {})) & Counter(layout[site])).total()

    def misfits(self) -> set[int]:
        """The present nodes with a replica that could not be put there afresh."""
        state, found = with_per_node_work(self.problem), set()
        state.apply(steps := steps_in(self.start))
        for step in steps:
            for node in set(step.nodes):
                with state.trial():
                    state.apply([Step(step.workload, [node])], -1)
                    if not admitting(state, state.entries[step.workload])[node]:
                        found.add(node)
        return found

    def new_sites(self, offers: Iterable[int]) -> list[Site]:
        sites = []
        for offer in offers:
            sites.append(site := (offer, 0 if offer < self.market.present else len(self._nodes)))
            if site not in self._nodes:
                self._nodes[site] = self.market.offers[offer].node.fresh_copy(f"new {site[1]}")
        return sites

    def settle_for(self, short: Mapping[int, int]) -> None:
        """No nodes on offer would take these, so no set is asked to."""
        workloads = enumerate(self.problem.workloads)
        fewer = (replace(w, replicas=w.replicas - short.get(at, 0)) for at, w in workloads)
        self.problem = replace(self.problem, workloads=tuple(fewer))
        self.market.measure(self.problem)

    def on(self, sites: Iterable[Site]) -> Problem:
        nodes = tuple(self._nodes[site] for site in sites)
        names = {node.name for node in nodes}

        def with_its_node(workload: WorkloadInfo) -> WorkloadInfo:
            if workload.stay is not Stay.WITH_NODE:
                return workload
            return replace(
                workload, replicas=sum(k for n, k in workload.running.items() if n in names)
            )

        return Problem(nodes, tuple(map(with_its_node, self.problem.workloads)))

    def as_running(self, layout: Layout) -> Problem:
        problem, running = self.on(layout), defaultdict[int, Counter[str]](Counter)
        for node, held in zip(problem.nodes, layout.values(), strict=True):
            for index, count in held.items():
                running[index][node.name] += count
        workloads = (
            replace(w, running=dict(running[at] + Counter(w.running))) if at in running else w
            for at, w in enumerate(problem.workloads)
        )
        return replace(problem, workloads=tuple(workloads))

    def pack(self, sites: Sequence[Site], earlier: Layout, effort: float) -> Packed | None:
        """`None` if it found only an end that breaks a rule."""
        state = State(self.on(sites))
        steps = steps_in({site: earlier.get(site, {}) for site in sites})
        # Where some of a spread have lost their node, the rest may be too uneven to build on.
        gone = {i for site in earlier.keys() - set(sites) for i in earlier[site]}
        shaken = {
            e: Counter(s.nodes)
            for s in steps
            if s.workload in gone and waits_its_turn(e := state.entries[s.workload])
        }
        state.apply(steps := [each for each in steps if state.entries[each.workload] not in shaken])
        steps += admit_in_turns(state, shaken)
        steps += GreedyPass(state, Strategy.SPREAD).run(batches(state))
        with state.listening() as bookings, state.listening() as unheard:
            draft = Draft(state, bookings, steps)
            short = [entry for entry in state.entries if not entry.per_node and lacking(entry)]
            if short and sites and effort:
                search = LocalSearch(
                    draft,
                    Scorer(state, unheard, Strategy.SPREAD, ()),
                    self._deadline,
                    effort,
                    accepts=lambda _: self._is_sound(draft),
                    are_running=not self.is_afresh,
                )
                search.place(short, may_exchange=False)
                self.timed_out |= search.timed_out
            if earlier and not self._is_sound(draft):
                return None
            layout: dict[Site, dict[int, int]] = {site: {} for site in sites}
            for entry, counts in draft.added.items():
                for node, count in (+counts).items():
                    layout[sites[node]][entry.index] = count
        is_new = [offer >= self.market.present for offer, _ in sites]
        left = {
            e.index: int(wanted_nodes(state, e)[is_new].sum()) if e.per_node else unplaced(state, e)
            for entries in state.by_name.values()
            for e in entries
        }
        return Packed(layout, +Counter(left))

    def _is_sound(self, draft: Draft) -> bool:
        state = draft.state
        is_kept = _order_misses(state) <= self._old_misses
        if not self.is_afresh:  # The moves will be put in order, once the nodes are chosen.
            return is_kept
        is_plain = is_kept and not any(may_have_no_order(state, entry) for entry in state.entries)
        return is_plain or draft.in_order() is not None


def steps_in(layout: Layout) -> list[Step]:
    nodes: dict[int, list[int]] = defaultdict(list)
    for node, held in enumerate(layout.values()):
        for index, count in held.items():
            nodes[index] += [node] * count
    return [Step(*each) for each in sorted(nodes.items())]


def _plain(workload: WorkloadInfo, *, is_loose: bool) -> WorkloadInfo:
    """All must be placed, so priorities and gangs make no difference. Soft rules come later."""
    return replace(
        workload,
        running={} if is_loose else workload.running,
        rules=tuple(r for r in workload.rules if r.weight is None or not r.counts_replicas),
        priority=0,
        preempts=Preempts.NEVER,
        quorum=None,
    )


def _manages(node: NodeInfo) -> bool:
    return node.attributes.get(keys.NODE_ROLE) == "manager"


def _order_misses(state: State) -> int:
    entries = (e for e in state.entries if e.placed.total and not e.workload.terminating)
    return sum(check.misses() for e in entries for check in order_dependent_checks(state, e))
