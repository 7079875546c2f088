"""The kinds of trouble, and the order that they come in. A blow returns whether it landed."""

import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from random import Random

from tests.backends.swarm.live import Tripwire, spec_of, tasks_of, wait_for_state
from tests.backends.swarm.soak.actions import comes_true
from tests.backends.swarm.soak.history import NEVER, Span
from tests.backends.swarm.soak.stack import (
    BAD,
    FIXED_REPLICAS,
    MOST_REPLICAS,
    NODES,
    PAIRS_HOME,
    REVISION,
    RULES,
    VOLUMES,
)
from tests.backends.swarm.soak.verdicts import is_moving
from tests.backends.swarm.stacks import update_state

_PATIENCE = ("--timeout", 15)
_TRIES = 4


def scale(op, dice):
    name = dice.choice(sorted(MOST_REPLICAS))
    others = set(range(1, MOST_REPLICAS[name] + 1)) - {op.stack.replicas[name]}
    op.stack.replicas[name] = dice.choice(sorted(others))
    op.say(f"  {name}={op.stack.replicas[name]}")
    op.deploy(*_PATIENCE)
    return True


def redeploy(op, dice):
    _revise(op, dice.choice(sorted(RULES)))
    op.deploy(*_PATIENCE)
    return True


def kill_deploy(op, dice):
    _revise(op, *dice.sample(sorted(RULES), 2))
    with closing(Tripwire(op.swarm, dice.randint(1, 4), lambda: process.kill())) as wire:
        process = op.spawn_deploy("-H", wire.url, "--force", *_PATIENCE)
        is_killed = process.wait(360) < 0
    if is_killed:
        op.note_dead_holder()
    return is_killed


def stock_redeploy(op, dice):
    _revise(op, dice.choice(sorted(VOLUMES)), dice.choice(sorted(RULES)))
    span, text = Span(), op.stack.text(is_stock=True)
    op.history.stock_deploys.append(span)
    removals = _removals_by_roost(op)
    added, before = _added(spec_of(op.swarm, "s_api")), _api_slots(op)
    op.write("stack", "deploy", "--resolve-image=never", "-c", "-", "s", input=text)
    span.close()
    replaced = _added(op.swarm.api("/services/s_api").get("PreviousSpec"))
    if added or replaced:
        comes_true(lambda: len(_api_slots(op)) <= FIXED_REPLICAS["api"], 10)
        gone = before.keys() - _api_slots(op).keys()
        if len(gone) <= max(added, replaced) and removals == _removals_by_roost(op):
            op.history.surplus.update(*(before[slot] for slot in gone))
    return True


def _removals_by_roost(op):
    said = "".join(process.output() for process in op.processes)
    return said.count("event=moved service=s_api ") + said.count("event=unpin service=s_api ")


def _api_slots(op):
    slots = defaultdict(set)
    for task in tasks_of(op.swarm, "s_api"):
        if task["DesiredState"] in ("ready", "running"):
            slots[task["Slot"]].add(task["ID"])
    return slots


def _added(spec):
    return max(spec["Mode"]["Replicated"]["Replicas"] - FIXED_REPLICAS["api"], 0) if spec else 0


def bad_release_that_rolls_back(op, dice):
    name = _release_badly(op, dice, "rollback")
    return name and _recovers(op, name, "failure_action: rollback")


def bad_release_and_roost_rollback(op, dice):
    if name := _release_until_paused(op, dice):
        done = op.swarm.roost("rollback", f"s_{name}", check=False)
        op.say(f"  roost rollback exited {done.returncode}: {done.stdout}{done.stderr}".strip())
    return name and _recovers(op, name, "roost rollback")


def bad_release_and_stock_rollback(op, dice):
    if name := _release_until_paused(op, dice):
        op.write("service", "rollback", "-d", f"s_{name}")
    return name and _recovers(op, name, "docker service rollback")


def crash(op, dice):
    victims = []
    for name in ("api", dice.choice(sorted(VOLUMES)), dice.choice(sorted(RULES))):
        for life in dice.sample(alive := op.history.alive(name), min(len(alive), 1)):
            op.history.crashed.add(life.id)
            with suppress(RuntimeError):  # It has just stopped anyway.
                op.swarm.api(f"/containers/{life.id}/kill", node=life.node, method="POST")
                victims.append(life)
    op.say("  crashed", *(f"{life.service}.{life.slot}@{life.node}" for life in victims))
    return any(life.service in VOLUMES for life in victims)


def write_labels(op, dice):
    """Swarm checks each task of a node against its constraints at any write to the node."""
    busy = Counter(life.node for life in op.history.alive("api"))
    for node in sorted(NODES, key=lambda node: -busy[node]):
        op.write("node", "update", f"--label-add=note={dice.getrandbits(32)}", node)
    return True


def drain(op, dice):
    # The first sends the pair away, so that even a short soak sees it come home.
    is_first = not any(op.history.drained.values())
    op.drain(PAIRS_HOME if is_first else dice.choice([n for n in NODES if n not in op.drained]))
    return True


def reactivate(op, dice):
    for node in op.drained[:1]:
        op.reactivate(node)
    return True


def kill_node(op, dice):
    spared = {op.swarm.manager, op.swarm.leader(), *op.down}
    if not set(op.swarm.managers).isdisjoint(op.down):
        spared |= set(op.swarm.managers)
    if not (nodes := [node for node in NODES if node not in spared]):
        return False
    op.unplug(node := dice.choice(nodes))
    if dice.random() < 0.7:  # Otherwise the next blow falls before Swarm knows.
        wait_for_state(op.swarm, node, "down")
    return True


def kill_leader(op, dice):
    if (leader := op.swarm.leader()) == op.swarm.manager:
        return False
    op.history.stalls.append(election := Span())
    op.history.leader_changes.append(election.start)
    op.unplug(leader)
    op.swarm.wait_for_leader()
    election.close()
    return True


def start_node(op, dice):
    for node in op.down[:1]:
        op.plug_in(node)
    return True


def kill_controller(op, dice):
    op.kill_controller()
    return True


def start_controller(op, dice):
    op.start_controller()
    return True


# Each with what undoes it.
KINDS = {
    scale: None,
    redeploy: None,
    kill_deploy: None,
    stock_redeploy: None,
    bad_release_that_rolls_back: None,
    bad_release_and_roost_rollback: None,
    bad_release_and_stock_rollback: None,
    crash: None,
    write_labels: None,
    drain: reactivate,
    kill_node: start_node,
    kill_leader: start_node,
    kill_controller: start_controller,
}


def play_round(op, dice, *, until=None):
    """Lands each kind of blow once, in a random order. `until` may cut the round short."""
    deck, misses = dice.sample(list(KINDS), len(KINDS)), Counter()
    while deck and not (until and time.monotonic() > until):
        # Its own dice, so that what the Swarm happens to do doesn't change the later blows.
        blow, own = deck.pop(0), Random(dice.random())
        gap = own.randint(0, 2)
        if _strike(op, blow, own):
            if undo := KINDS.get(blow):
                deck.insert(gap, undo)
        else:
            misses[blow] += 1
            assert misses[blow] < _TRIES, f"{blow.__name__} never landed"
            deck.append(blow)
    op.heal()


def _strike(op, blow, dice):
    if blow is kill_leader and op.gather_managers() == op.swarm.manager:
        op.kill_controller()  # Its manager is a worker for a moment.
        op.history.leader_changes.append(time.time())
        op.swarm.lead_elsewhere()
        op.start_controller()
    # A move's most dangerous neighbours always find one under way, if one can be had.
    if blow in (write_labels, kill_leader, kill_controller) or dice.random() < 0.5:
        _provoke_move(op, dice)
    began = time.time()
    op.say(blow.__name__, "in mid-move" * is_moving(op.history, began))
    if has_landed := blow(op, dice):
        op.history.blows.append((began, blow.__name__))
    else:
        op.say("  missed")
    return has_landed


def _provoke_move(op, dice):
    def has_just_begun():
        now, lives = time.time(), op.history.alive("api")
        return is_moving(op.history, now) and any(now - each.start < 1 for each in lives)

    dice = Random(dice.random())
    if op.controller and not has_just_begun():
        used = Counter(life.node for life in op.history.alive("api"))
        if nodes := [n for n in op.open_nodes() if n != op.fast and used[n] < used.total()]:
            op.make_fast(dice.choice(nodes))
        comes_true(has_just_begun, 12)


def _revise(op, *names):
    op.say("  new revisions of", *names)
    op.stack.revisions.update(names)


def _release_badly(op, dice, failure_action):
    """Names the service, once a bad container of it has run."""
    wanted = op.stack.replicas
    whole = [name for name in ("api", *VOLUMES) if len(op.history.alive(name)) >= wanted[name]]
    if not whole:
        return None
    name, began = dice.choice(whole), time.time()
    op.say(f"  of {name}")
    op.deploy("--force", "--detach", *_PATIENCE, bad=name, failure_action=failure_action)
    if comes_true(
        lambda: any(e.revision == BAD and e.start > began for e in op.history.of(name)), 15
    ):
        return name
    op.deploy("--force", "--detach", *_PATIENCE)
    return None


def _release_until_paused(op, dice):
    name = _release_badly(op, dice, "pause")
    if name and not comes_true(lambda: update_state(op.swarm, f"s_{name}") == "paused", 15):
        op.say("  the update is", update_state(op.swarm, f"s_{name}"))
    return name


def _recovers(op, name, means):
    def is_good():
        container = spec_of(op.swarm, f"s_{name}")["TaskTemplate"]["ContainerSpec"]
        return container["Labels"][REVISION] != BAD

    if not comes_true(is_good, 60):
        is_hung = means.startswith("failure_action") and _has_missed_an_exit(op, name)
        op.faults += [] if is_hung else [f"{means} left {name} on its bad release"]
        op.say(f"  {name} is still on its bad release", "; an engine missed its exit" * is_hung)
        op.deploy("--force", "--detach", *_PATIENCE)
    return True


def _has_missed_an_exit(op, name):
    """Then the task is `starting` for ever, and Swarm sees no failure to roll back."""
    bad = (e for e in op.history.of(name) if e.revision == BAD and e.node not in op.down)
    ended = {life.task for life in bad if life.end < NEVER}
    tasks = (e for e in tasks_of(op.swarm, f"s_{name}") if e["DesiredState"] == "running")
    return any(task["ID"] in ended and task["Status"]["State"] == "starting" for task in tasks)
