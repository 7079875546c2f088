"""What to attempt in one window, and when to give up.

`patience` is the number of steps that may pass with no gain. Effort is counted in steps and not by
the clock, so that the same input gives the same plan.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from math import inf
from random import Random
from typing import TypeVar

import numpy as np

from roost.engine.search.local.repair import Repair

T = TypeVar("T")

_FIRST_STEPS = 25
_MOST_IN_TURN = 6
_LEAST_PATIENCE = 100


def _keep_gaining(
    repair: Repair,
    choices: Callable[[], Sequence[T]],
    attempt: Callable[[T, int], bool],
    patience: int,
) -> int:
    """Tries a few choices briefly, then fewer for longer. Returns how many attempts gained."""
    gains, steps, most, since = 0, _FIRST_STEPS, _MOST_IN_TURN, repair.steps
    while not repair.timed_out and (left := since + patience - repair.steps) > 0:
        began = repair.steps
        if any(attempt(each, min(steps, left)) for each in choices()[:most]):
            gains, since = gains + 1, repair.steps
            steps, most = max(steps // 2, _FIRST_STEPS), min(most + 1, _MOST_IN_TURN)
        elif repair.steps == began:
            break
        else:
            steps, most = steps * 6, max(most // 2, 1)
    return gains


def place_left_out(repair: Repair, patience: int) -> int:
    window = repair.window
    sizes = (window.needs / window.unit[:, None]).sum(axis=0)

    failures: Counter[int] = Counter()
    """By the row that says which nodes a replica may have."""

    def smallest() -> list[int]:
        by_kind = {window.kinds[each]: each for each in window.held[-1]}
        ranks: dict[int, tuple[int, int, float]] = {}
        seen: Counter[int] = Counter()
        for replica in sorted(by_kind.values(), key=sizes.item):
            row = window.row_of.item(replica)
            ranks[replica] = seen[row], failures[row], sizes.item(replica)
            seen[row] += 1  # A larger one with the same nodes would hardly fare better.
        return sorted(ranks, key=ranks.__getitem__)

    def place(replica: int, steps: int) -> bool:
        is_placed = repair.place([replica], steps)
        failures[window.row_of.item(replica)] += 0 if is_placed else steps
        return is_placed

    def with_a_chance() -> list[int]:
        if not window.held[-1]:
            return []
        # With one more in, at best the largest are the ones outside.
        needs, out = np.sort(window.needs, axis=1), len(window.held[-1]) - 1
        spare = window.free[:, :-1].sum(axis=1) - window.needs[:, list(window.held[-1])].sum(axis=1)
        return (
            smallest() if (spare + needs[:, needs.shape[1] - out :].sum(axis=1) >= 0).all() else []
        )

    return _keep_gaining(repair, with_a_chance, place, patience)


def free_nodes(
    repair: Repair, candidates: Collection[int], most: int, patience: int, freed: list[list[int]]
) -> None:
    """Empties up to `most` of the candidates. `freed` gains the window's places after each."""
    window = repair.window

    def lightest() -> list[int]:
        if len(freed) >= most:
            return []
        size = window.outside + 1
        used = np.array([np.bincount(window.node_of, row, size) for row in window.needs])
        used = used.reshape(-1, size)[:, :-1]
        is_open = repair.shut[:-1] == 0
        spare = window.free[:, :-1][:, is_open].sum(axis=1, keepdims=True)
        has_room = (used + window.free[:, :-1] <= spare).all(axis=0) & is_open
        loads = (used / window.unit[:, None]).sum(axis=0).tolist()
        nodes = (node for node in candidates if has_room[node])
        return sorted(nodes, key=lambda node: (loads[node], len(window.held[node])))

    def empty(node: int, steps: int) -> bool:
        if is_empty := repair.empty(node, steps):
            freed.append(window.at[: window.count])
        return is_empty

    _keep_gaining(repair, lightest, empty, patience)


def meet_misses(repair: Repair, tier: int, dice: Random, patience: int, most: float = inf) -> None:
    """Many misses can't be helped, so it starts with little patience, and earns more by gains.

    It stops after `most` steps in all.
    """
    window, steps = repair.window, _FIRST_STEPS // 2
    began = since = repair.steps
    while misses := list(filter(repair.may_meet, window.missed[tier])):
        dice.shuffle(misses)
        cost, failed, round_began = window.costs[tier], set[object](), repair.steps
        for miss in misses:
            allowed = max(min(patience // 20 + 2 * (since - began), patience), _LEAST_PATIENCE)
            if repair.timed_out or repair.steps - since > allowed or repair.steps - began > most:
                return
            alike = miss.rule or window.kinds[miss.place]
            if miss not in window.missed[tier] or alike in failed:
                continue
            if repair.meet(miss, steps):
                since = repair.steps
            else:
                failed.add(alike)
        if repair.steps == round_began:
            return
        steps *= 2 if window.costs[tier] < cost else 4
        steps = min(steps, max(patience // 4, _FIRST_STEPS))
