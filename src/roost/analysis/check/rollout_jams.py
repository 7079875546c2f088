"""Words for an update that can go no further."""

from typing import NamedTuple

import numpy as np

from roost.analysis.check.rollout_steps import Update
from roost.engine.arrays import Bools
from roost.engine.rules import Check, fixed_checks
from roost.engine.rules.apart import ApartCheck, AvoidedCheck
from roost.engine.rules.resources import PortCheck, RequestCheck
from roost.engine.rules.spread import HardSpreadCheck
from roost.model import Origin
from roost.model.wording import count_of, some_of


class Jam(NamedTuple):
    origin: Origin
    stall: str
    obstacles: str
    needs_node: bool
    """Whether an empty node would end it."""
    fix: str


def describe_jam(update: Update) -> Jam:
    """The state is at the point where it is stuck."""
    started, stopped = update.new.placed.total, max(update.old_replicas - update.old_total, 0)
    charge = update.over_quota()
    lack = "none can be made" if charge else "no node takes a new one"
    stall = f"no old replica may stop until a new one runs, and {lack}"
    if started or stopped:
        stall = (
            f"with {count_of(stopped, 'old replica')} stopped and {started + update.done} of "
            f"{update.wanted + update.done} new ones running, "
        ) + ("the next can't be made" if charge else "no node takes the next")
    if charge:
        origin = charge.quota.origin
        return Jam(origin, stall, f"{quoted(origin)} has no room for it", False, charge.quota.fix)
    is_tied, fix = (
        update.rollout.tied_to_node,
        "make room for one more replica on a node that it may use",
    )
    nodes = update.stuck_in_place() if is_tied else update.open
    if is_tied:
        names = some_of([update.state.table.names[node] for node in nodes.nonzero()[0]])
        stall = f"on {names}, the new replica must start beside the old one, and can't"
    origin, obstacles = _obstacles(update, nodes)
    return Jam(origin, stall, obstacles, not is_tied and _fits_a_fresh_node(update), fix)


def _refused(check: Check, among: Bools) -> Bools:
    faults = check.faults()
    return np.zeros_like(among) if faults is None else among & (faults > 0)


def _obstacles(update: Update, among: Bools) -> tuple[Origin, str]:
    """The rule that closes most of these nodes, and words for those that close them all."""
    checks = update.checks
    if not among.any():
        checks, among = fixed_checks(update.state, update.new), ~among
    refusals = [(check, _refused(check, among)) for check in checks]
    origins, words, left = [], [], among.copy()
    while left.any() and refusals:
        counts = [int((nodes & left).sum()) for _, nodes in refusals]
        check, nodes = refusals.pop(counts.index(max(counts)))
        if max(counts):
            node = int((nodes & left).argmax())
            example = f"{update.state.table.names[node]}: {check.wording()(node)}"
            closed = count_of(max(counts), "node")
            words.append(f"{quoted(check.origin)} closes {closed} ({example})")
            origins.append(check.origin)
            left &= ~nodes
    located = (origin for origin in origins if origin.file or not update.new.workload.origin.file)
    return next(located, update.new.workload.origin), "; ".join(words)


def _fits_a_fresh_node(update: Update) -> bool:
    """Whether some open node refuses only because of what runs on that very node."""
    nodes = update.open.copy()
    for check in update.checks:
        is_local = isinstance(check, RequestCheck | PortCheck) or (
            isinstance(check, ApartCheck | AvoidedCheck | HardSpreadCheck)
            and check.domains.are_nodes
        )
        if not is_local:
            nodes &= ~_refused(check, nodes)
    return bool(nodes.any())


def quoted(origin: Origin) -> str:
    return f"`{origin.text}` at {origin.place}" if origin.place else f"`{origin.text}`"
