"""The local search: it places more, meets more soft rules and frees nodes, a window at a time."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from random import Random

import numpy as np

from roost.engine.arrays import Bools, Floats
from roost.engine.demand import lacking, wanted_nodes
from roost.engine.score import Scorer
from roost.engine.search.draft import Draft
from roost.engine.search.local import goals
from roost.engine.search.local.cells import MOVES, SHAPE, SOFT
from roost.engine.search.local.repair import Repair
from roost.engine.search.local.window import NetChanges, Replica, Window
from roost.engine.search.roomiest_nodes import roomiest_nodes
from roost.engine.state.workloads import CompiledWorkload

# A window's memory follows its workloads times its nodes.
_MOST_NODES, _MOST_REPLICAS, _MOST_PAIRS = 1600, 9000, 1_500_000
_MOST_LEFT_OUT, _MOST_LEFT_OUT_ALIKE = 400, 32
_MOST_PATIENCE = 60_000
_PATIENCE_IN_A_PART = 2500
_MOST_FREED_BY_MOVES = 12  # In one window. The more moves, the less often they have a safe order.
_MOST_IDLE_WINDOWS, _PERSISTENCE = 2, 24


class LocalSearch:
    """Moves the replicas of a draft. It books each window's gain, and keeps it if `accepts` does.

    `effort` scales its patience. If the replicas `are_running`, it moves as few as it can. None is
    put on a node that is `barred` to its workload.
    """

    def __init__(
        self,
        draft: Draft,
        scorer: Scorer,
        deadline: float,
        effort: float = 1,
        *,
        accepts: Callable[[NetChanges], bool],
        are_running: bool = False,
        barred: Mapping[CompiledWorkload, Bools] = {},
    ) -> None:
        self._draft, self._state, self._scorer = draft, draft.state, scorer
        self._deadline, self._effort, self._dice = deadline, effort, Random(0)
        self._accepts, self._are_running, self._barred = accepts, are_running, barred
        self.timed_out = False

    def place(
        self,
        short: Sequence[CompiledWorkload],
        *,
        may_exchange: bool = True,
        lacks: Callable[[CompiledWorkload], int] = lacking,
    ) -> bool:
        """These have one priority. With `may_exchange`, others of it may be left out instead."""
        state, leaving = self._state, short[0].workload.priority if may_exchange else None

        def in_a_window() -> bool | None:
            if not (left_out := self._left_out(short, lacks)):
                return None
            entries = list(dict.fromkeys(each.entry for each in left_out))
            wanted = (each.only_on for each in left_out if each.only_on is not None)
            is_open = np.any([state.open_to(entry.workload) for entry in entries], axis=0)
            room = state.capacity.coverage(entries[0].workload.requests)
            ranked = self._by_luck((1 + 9 * room) ** 2 * (1 + 9 * is_open))
            repair, patience = self._window(chain(wanted, ranked), left_out, leaving=leaving)
            if not goals.place_left_out(repair, patience // 4):
                return False
            if repair.window.has_homes:
                goals.meet_misses(repair, MOVES, self._dice, patience // 10)
            return self._book(repair.window, is_sure=True)

        return self._repeat(in_a_window, until_idle=True)

    def meet_soft_rules(self) -> bool:
        """The last misses are the hardest, so a first gain earns more patience."""
        has_gained = False

        def in_a_window() -> bool | None:
            nonlocal has_gained
            nodes = self._around_misses()
            if (first := next(nodes, None)) is None:
                return None
            repair, patience = self._window(chain([first], nodes, self._by_luck()))
            patience *= _PERSISTENCE if has_gained else 1
            goals.meet_misses(repair, SOFT, self._dice, patience // 6)
            has_gained |= (gain := self._book(repair.window))
            return gain

        return self._repeat(in_a_window)

    def unstack(self, nodes: Collection[int]) -> bool:
        """Spreads again what the search has put together on these nodes."""
        repair, patience = self._window(chain(nodes, self._by_luck()), with_shape=True)
        goals.meet_misses(repair, SHAPE, self._dice, patience // 30, patience // 10)
        return self._book(repair.window)

    def free_nodes(self, bound: int) -> bool:
        """Down to `bound` in use. It begins by giving up nodes for a kind that holds more."""
        wanted = roomiest_nodes(self._state, self._draft.added)
        has_gained = wanted is not None and self._repeat(lambda: self._exchange(bound, wanted))
        return self._repeat(lambda: self._free_some(bound)) or has_gained

    def _exchange(self, bound: int, wanted: Bools) -> bool | None:
        used = self._state.capacity.occupants > 0
        if not (fresh := wanted & ~used).any() or used.sum() <= bound:
            return None
        kinds = (used & ~wanted, fresh, used & wanted)
        ranked = zip_longest(*([node for node in self._by_luck() if each[node]] for each in kinds))
        repair, patience = self._window(n for some in ranked for n in some if n is not None)
        nodes, freed = repair.window.nodes, list[list[int]]()
        most, candidates = int(used.sum() + fresh[nodes].sum()) - bound, self._may_be_freed(repair)
        unwanted = [at for at in candidates if not wanted[nodes[at]]]
        for some in (unwanted, candidates):
            goals.free_nodes(repair, some, most, patience // 10, freed)
        return self._book_freed(repair, freed, patience)

    def _free_some(self, bound: int) -> bool | None:
        used = self._state.capacity.occupants > 0
        if (most := int(used.sum()) - bound) <= 0:
            return None
        most = min(most, _MOST_FREED_BY_MOVES) if self._are_running else most
        lightest = (n for n in self._roomiest_first(used) if used[n])
        others = (node for node in self._by_luck() if used[node])
        repair, patience = self._window(chain.from_iterable(zip(lightest, others, strict=True)))
        freed = list[list[int]]()
        goals.free_nodes(repair, self._may_be_freed(repair), most, patience, freed)
        return self._book_freed(repair, freed, patience)

    def _may_be_freed(self, repair: Repair) -> list[int]:
        held, occupants = repair.window.held, self._state.capacity.occupants[repair.window.nodes]
        return [at for at, count in enumerate(occupants.tolist()) if len(held[at]) == count]

    def _book_freed(self, repair: Repair, freed: list[list[int]], patience: int) -> bool:
        """Where the whole gain is refused, it offers a part of it."""
        window = repair.window
        if freed and window.has_homes:
            most = 2 * repair.steps + 200  # Each needless move took a step to make.
            goals.meet_misses(repair, MOVES, self._dice, patience // 10, most)
            freed.append(window.at)
        while freed and not self._book(window, freed[-1]):
            del freed[len(freed) * 2 // 3 :]
        return bool(freed)

    def _repeat(self, in_a_window: Callable[[], bool | None], *, until_idle: bool = False) -> bool:
        """`None` says that nothing is left to do. A window of all the nodes needs no second."""
        has_gained, idle = False, 0
        while idle < _MOST_IDLE_WINDOWS and not self.timed_out:
            if time.monotonic() > self._deadline:
                self.timed_out = True
            elif (gain := in_a_window()) is None:
                break
            else:
                has_gained, idle = has_gained or gain, 0 if gain else idle + 1
                self.timed_out = self._repair.timed_out
                if self._is_whole and not (gain and until_idle and self._is_partial):
                    break
        return has_gained

    def _window(
        self,
        ranked: Iterable[int],
        left_out: Sequence[Replica] = (),
        *,
        leaving: int | None = None,
        with_shape: bool = False,
    ) -> tuple[Repair, int]:
        """Of as many of the first nodes as fit. It comes with the patience that it deserves."""
        nodes, replicas = dict[int, None](), list(left_out)
        entries = {each.entry for each in left_out}
        self._is_whole = True
        for node in ranked:
            if node in nodes:
                continue
            size = len(nodes)
            if (
                size >= _MOST_NODES
                or len(replicas) > _MOST_REPLICAS
                or size * len(entries) > _MOST_PAIRS
            ):
                self._is_whole = False
                break
            nodes[node] = None
            for entry, counts in self._draft.movable_on([node]).items():
                entries.add(entry)
                replicas += [Replica(entry, node, self._are_running)] * min(
                    counts[node], _MOST_REPLICAS // 4
                )
        self._dice.shuffle(replicas)
        window = Window(
            self._state,
            list(nodes),
            replicas,
            leaving=leaving,
            barred=self._barred,
            with_shape=with_shape,
        )
        self._repair = Repair(window, self._dice, self._deadline)
        self._is_partial = window.cells.has_rules or len(left_out) >= _MOST_LEFT_OUT_ALIKE
        most = _MOST_PATIENCE if self._is_whole else _PATIENCE_IN_A_PART
        unlike = len({(each.workload.requests, *each.groups) for each in entries})
        patience = min(6 * min(len(replicas), 10 * len(nodes)) * unlike, most)
        return self._repair, int(100 + patience * self._effort)

    def _left_out(
        self, short: Iterable[CompiledWorkload], lacks: Callable[[CompiledWorkload], int]
    ) -> list[Replica]:
        """The smallest."""
        state, found = self._state, list[Replica]()
        for entry in sorted(short, key=lambda e: sum(state.capacity.shares(e.workload.requests))):
            if entry.per_node:
                nodes = wanted_nodes(state, entry).nonzero()[0][:_MOST_LEFT_OUT_ALIKE].tolist()
                found += [Replica(entry, None, only_on=node) for node in nodes]
            else:
                found += [Replica(entry, None)] * min(lacks(entry), _MOST_LEFT_OUT_ALIKE)
            if len(found) > _MOST_LEFT_OUT:
                break
        return found

    def _around_misses(self) -> Iterator[int]:
        """For each missed soft rule, some nodes where it is missed, and some that would meet it."""
        missed = [check for check in self._scorer.missed if check.weight is not None]
        self._dice.shuffle(missed)
        for check in missed:
            nodes, faults = check.entry.placed.nodes(), check.faults()
            is_open = self._state.open_to(check.entry.workload)
            meeting = (is_open if faults is None else is_open & (faults <= 0)).nonzero()[0]
            if check.is_fixed and not len(meeting):
                continue
            for some in (nodes[check.relief(nodes) > 0], meeting):
                yield from some[self._dice.sample(range(len(some)), min(len(some), 12))].tolist()

    def _roomiest_first(self, used: Bools) -> list[int]:
        """In the resource of which those nodes have the least to spare."""
        entries = {entry.workload.requests: entry.workload for entry in self._draft.added}
        free, needs = self._state.capacity.matrices(list(entries.values()))
        room = np.maximum(free, 0) / np.maximum(needs.sum(axis=0, dtype=np.float64), 1)
        keys = [-room[:, room[used].sum(axis=0).argmin()]] if room.size else []
        nodes: list[int] = np.lexsort([self._state.capacity.load, *keys]).tolist()
        return nodes

    def _by_luck(self, odds: Floats | float = 1) -> list[int]:
        """The live nodes in a random order, in which those with higher odds tend to come first."""
        luck = np.random.default_rng(self._dice.getrandbits(32)).exponential(
            size=self._state.table.size
        )
        ranked = np.argsort(luck / odds, kind="stable")
        nodes: list[int] = ranked[self._state.table.live[ranked]].tolist()
        return nodes

    def _book(
        self, window: Window, at: Sequence[int] | None = None, *, is_sure: bool = False
    ) -> bool:
        """A window's soft costs are close to the score's, but the score has the last word."""
        if not (changes := window.changes(at)):
            return False
        before = self._scorer.totals()
        with self._state.trial() as trial:
            self._state.add_all(changes)
            is_gain = is_sure or self._scorer.gain_over(before).helps()
            if is_kept := is_gain and self._accepts(changes):
                trial.keep()
        return is_kept
