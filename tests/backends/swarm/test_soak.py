"""Random trouble for a real Swarm, whose engines are watched all the while.

ROOST_SOAK_SEED and ROOST_SOAK_SECONDS make it another, or a longer one.
"""

import json
import os
import time
from collections import Counter
from random import Random

from tests.backends.swarm.live import steering_in
from tests.backends.swarm.soak import stack, verdicts
from tests.backends.swarm.soak.actions import Operator, comes_true
from tests.backends.swarm.soak.blows import play_round
from tests.backends.swarm.soak.history import History
from tests.backends.swarm.soak.witness import Witness

NODES = stack.NODES
MANAGERS = 3
SEED = int(os.environ.get("ROOST_SOAK_SEED", "1"))
SECONDS = float(os.environ.get("ROOST_SOAK_SECONDS", "0"))
# With less than this, the checks would have had nothing to find.
FEWEST = {
    "api tasks stopped by a move": 3,
    "blows in mid-move": 3,
    "starts with data": 2,
    "bad containers": 3,
    "homecomings of the pair": 1,
}


def shortcomings(op):
    """How the Swarm differs from its best placement, at rest."""
    swarm, replicas = op.swarm, op.stack.replicas
    running = {name: Counter(e.node for e in op.history.alive(name)) for name in stack.RULES}
    homes = {"soft": "jetson-nano", "b": "nuc", "api": op.fast}
    homes |= dict.fromkeys(("cache", "app"), stack.PAIRS_HOME)
    for name, nodes in running.items():
        is_placed = set(nodes) == {homes[name]} if name in homes else len(nodes) == nodes.total()
        if not is_placed or nodes.total() != replicas[name]:
            yield f"{name} runs on {dict(nodes)}"
    if swarm.healthy("s_api").total() != replicas["api"]:
        yield "api is not healthy"
    if steered := steering_in(swarm):
        yield f"steering is left on {steered}"
    for node in swarm.api("/nodes"):
        spec = node["Spec"]
        left = [key for key in spec["Labels"] if key.startswith(("roost.deny.", "roost.held"))]
        if left or spec["Availability"] != "active":
            yield f"{node['Description']['Hostname']} is left as {spec}"
    found = json.loads(swarm.roost("rebalance", "-o", "json", check=False).stdout)
    if found["moves"] or any(each["broken"] for each in found["workloads"]):
        yield f"rebalance finds {found}"


def lift_bars(op):
    """A task that crashes soon after its move bars that move for minutes, or until a release."""
    logs = "".join(process.output() for process in op.processes)
    crashed = {life.service for life in op.history.lives if life.id in op.history.crashed}
    op.stack.revisions.update(n for n in crashed if f"event=move-failed service=s_{n} " in logs)


def soak(op):
    op.make_fast("pi")
    op.deploy(check=True)
    op.witness.write_tokens(op.stack.replicas)
    op.start_controller()
    dice, end = Random(SEED), time.monotonic() + SECONDS
    play_round(op, dice)
    while time.monotonic() < end:
        play_round(op, dice, until=end)
    lift_bars(op)
    op.say("the last deploy")
    op.deploy(check=True)  # The one before may have been refused, or killed.
    if not comes_true(lambda: not any(shortcomings(op)), 180, longest_pause=1):
        op.faults += shortcomings(op)
    assert comes_true(op.witness.has_missed_nothing, 30)


def test_rules_data_and_healthy_tasks_are_kept_and_the_best_placement_is_reached(swarm):
    swarm.lead_elsewhere()
    history = History()
    with Witness(swarm, history) as witness:
        op = Operator(swarm, witness, history)
        try:
            soak(op)
        finally:
            faults, seen = [*op.faults, *verdicts.faults(history)], verdicts.tally(history)
            print(*history.lives, *(f"FAULT {fault}" for fault in faults), sep="\n")
            print(dict(Counter(name for _, name in history.blows)), dict(seen), sep="\n")
            print(swarm.roost("status", check=False).stdout)
    assert not faults
    assert not [each.log.name for each in op.processes if "a fault in roost" in each.output()]
    assert not {what: seen[what] for what, fewest in FEWEST.items() if seen[what] < fewest}
