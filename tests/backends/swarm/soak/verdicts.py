"""Reads a soak's history for what must never happen, and counts what did happen."""

import time
from collections import Counter
from itertools import combinations, pairwise

from tests.backends.swarm.soak.history import NEVER, Span, clock
from tests.backends.swarm.soak.stack import BAD, FIXED_REPLICAS, PAIRS_HOME, VOLUMES

# Seconds that a controller has to undo what a stock deploy began, a container's stop included.
MOMENT = 20
# Seconds from when the managers can know of something until all have acted on it.
_LAG = 3
_WANTED = FIXED_REPLICAS["api"]


def faults(history):
    checks = (broken_rules, runs_without_data, shared_volumes, costly_moves)
    return [fault for check in checks for fault in check(history)]


def broken_rules(history):
    for life in history.of("picky"):
        if life.node == "jetson-nano" and not _follows_stock_deploy(history, life):
            yield f"on a forbidden node: {life}"
    for one, other, both in _neighbours(history.of("a", "b", "web")):
        is_breach = {one.service, other.service} in ({"a", "b"}, {"web"})
        if is_breach and not _follows_stock_deploy(history, both):
            yield f"not separate: {one}, and {other}"


def runs_without_data(history):
    for life in history.of(*VOLUMES):
        if life.has_data is False and not _follows_stock_deploy(history, life):
            yield f"without its data: {life}"


def shared_volumes(history):
    """A stock deploy takes the hold off. Until roost writes again, the rollout is stock Swarm's."""
    for service in VOLUMES:
        for one, other, both in _neighbours(history.of(service)):
            if not (other.is_unheld and _upsets_a_stock_rollout(history, both.start)):
                yield f"two writers: {one}, and {other}"


def _upsets_a_stock_rollout(history, moment):
    """Whether a stock deploy came just before, and then a blow that restarts its rollout."""
    deploys = [each.start for each in history.stock_deploys]
    drains = (each.start for spans in history.drained.values() for each in spans)
    upsets = [*deploys, *drains, *history.leader_changes]
    return any(moment - MOMENT <= began < at <= moment for began in deploys for at in upsets)


def costly_moves(history):
    """Each healthy task that stops is a blow's doing, or else must leave enough behind."""
    losses = _losses(history)
    for life, cause in losses:
        moment = life.health.end
        left = {each.slot for each in history.of("api") if each.health.covers(moment)}
        # A task that has just died still runs for all that roost can tell.
        unnoticed = {
            lost.slot
            for lost, blow in losses
            if blow and lost.health.end <= moment < _noticed(history, lost) + _LAG
        }
        count = sum(each.health.covers(moment) for each in history.of("api"))
        if not cause and count + len(unnoticed - left) < _WANTED:
            yield f"a move left {count} of {_WANTED} healthy at {clock(moment)}: {life}"


def tally(history):
    """What the checks had to look at."""
    seen = Counter(f"api tasks stopped by {cause or 'a move'}" for _, cause in _losses(history))
    seen["blows in mid-move"] = sum(is_moving(history, at) for at, _ in history.blows)
    seen["starts with data"] = sum(life.has_data is True for life in history.lives)
    seen["starts without data"] = sum(life.has_data is False for life in history.lives)
    seen["second writers in a stock deploy"] = sum(life.is_unheld for life in history.lives)
    seen["bad containers"] = sum(life.revision == BAD for life in history.lives)
    nodes = [life.node for life in sorted(history.of("cache"), key=lambda life: life.start)]
    seen["homecomings of the pair"] = sum(a != b == PAIRS_HOME for a, b in pairwise(nodes))
    seen["containers"] = len(history.lives)
    return seen


def is_moving(history, moment):
    """Whether `api` has a task to spare that no rollout accounts for."""
    running = [e for e in history.of("api") if e.start <= moment < min(e.signalled_at, e.end)]
    return len(running) > _WANTED and len({each.revision for each in running}) == 1


def _neighbours(lives):
    """Those that ran on one node at one time, and when."""
    for one, other in combinations(lives, 2):
        if one.node == other.node and one.meets(other):
            yield one, other, Span(max(one.start, other.start), min(one.end, other.end))


def _follows_stock_deploy(history, span):
    began = [each.start for each in history.stock_deploys if each.start <= span.start]
    end = min(span.end, time.time())
    return bool(began) and history.controlled_seconds(max(began), end) <= MOMENT


def _losses(history):
    ended = (life for life in history.of("api") if life.healthy_at < life.health.end < NEVER)
    return [(life, _blow_that_stopped(history, life)) for life in ended]


def _blow_that_stopped(history, life):
    moment = life.health.end
    lived = Span(life.start, moment)
    if life.id in history.crashed:
        return "a crash"
    if any(outage.covers(moment) for outage in history.unplugged[life.node]):
        return "a node's death"
    if any(map(lived.meets, history.drained[life.node])):
        return "a drain"
    if any(map(lived.covers, history.declared_down[life.node])):
        return "a live node being taken for dead"
    others = [each for each in history.of("api") if each is not life]
    heirs = [each for each in others if each.slot == life.slot and lived.covers(each.start)]
    if heirs and max(heirs, key=lambda each: each.start).revision != life.revision:
        return "a rollout"
    if life.task in history.surplus:
        return "a stock deploy"
    # One that it dismissed while starting is signalled only once it has passed its health check.
    starting = Span(life.start, life.healthy_at)
    if moment < life.healthy_at + _LAG and any(map(starting.meets, history.stock_deploys)):
        return "a stock deploy"
    return None


def _noticed(history, life):
    """When the managers could know that it had stopped."""
    moment = life.health.end
    for outage in history.unplugged[life.node]:
        if outage.covers(moment):
            back = outage.end + _LAG  # Its engine must start before it can tell.
            return min([back, *filter(outage.covers, history.declared_down[life.node])])
    return moment
