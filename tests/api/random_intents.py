"""Seeded random workloads, and clusters that their rules bear on."""

from datetime import timedelta

import roost
from roost import Effect, Label, Namespaces, Node, Pods, Recreate, Rolling, Topology
from tests.api.small_clusters import namespace, node, pod
from tests.oracle.dice import Dice

NODE_NAMES = tuple(f"n{index}" for index in range(8))
NODE_LABELS = {
    Topology.ZONE.key: ("a", "b", "c"),
    "rack": ("r1", "r2", ""),
    "cores": ("0", "2", "4", "08"),
}
POD_LABELS = {"app": ("web", "db"), "tier": ("front", "back")}
NAMESPACES = {"default": {}, "shop": {"team": "red"}, "data": {"team": "blue"}}
TOPOLOGIES = (Topology.HOST, Topology.ZONE, Topology.custom("rack"))
KINDS = ("Workload", "Workload", "StatefulSet", "Job", "CronJob", "DaemonSet", "Pod")


def label_test(dice, vocabulary):
    key = dice.choice(list(vocabulary))
    label, values = Label(key), dice.some(vocabulary[key])
    choices = [label.is_in(values), label.not_in(values), label.exists(), label.is_missing()]
    if key == "cores":
        choices += 2 * [label.greater_than(dice.randint(0, 4)), label.less_than(dice.randint(1, 8))]
    return dice.choice([*choices, {key: values[0]}])


def some_nodes(dice):
    def one():
        if dice.chance(0.2):
            return Node.named(dice.choice(NODE_NAMES))
        return Node.labeled(*(label_test(dice, NODE_LABELS) for _ in dice.few()))

    return Node.either(*(one() for _ in range(dice.randint(2, 3)))) if dice.chance(0.4) else one()


def some_pods(dice):
    named = Namespaces.named(*dice.some(list(NAMESPACES)))
    labeled = Namespaces.labeled(label_test(dice, {"team": ("red", "blue")}))
    where = dice.choice(
        [None, None, Namespaces.all(), named, labeled, Namespaces.either(named, labeled)]
    )
    if dice.chance(0.15):
        return Pods.all(namespaces=where)
    return Pods.labeled(*(label_test(dice, POD_LABELS) for _ in dice.few()), namespaces=where)


def some_taint(dice):
    effect = dice.choice([None, *Effect])
    is_timed = effect is Effect.NO_EXECUTE and dice.chance(0.5)
    stay = timedelta(seconds=dice.choice([0, 60])) if is_timed else None
    if dice.chance(0.2):
        return Node.tainted_with_anything(effect=effect, evict_after=stay)
    return Node.tainted("pool", dice.choice([None, "", "ml"]), effect=effect, evict_after=stay)


def bare_workload(dice, name):
    kind = dice.choice(KINDS)
    choices = {
        "namespace": list(NAMESPACES),
        "cpu": ["250m", 0.5, 3],
        "memory": ["64Mi", "1.5Gi", 10**6],
        "gpus": [1, 2],
        "limits": [{"cpu": 3}, {"memory": "2Gi", "ephemeral-storage": "1G"}],
        "host_ports": [[80], [53, "53/udp"], ["10.0.0.1:80", "[::1]:80/sctp"]],
    }
    if kind not in ("DaemonSet", "Pod"):
        choices["replicas"] = [0, 2, 5]
    if kind in ("Workload", "DaemonSet"):
        choices["update"] = [Rolling(max_surge="50%"), Rolling(max_unavailable=2)]
        choices["update"] += [Recreate()] * (kind == "Workload")
    options = {key: dice.choice(values) for key, values in choices.items() if dice.chance(0.2)}
    if kind == "CronJob":
        options["schedule"] = dice.choice(["@daily", "*/5 1-3,7 ? JAN-jun mon", "@every 1h30m"])
    return getattr(roost, kind)(name, image="app", labels=dice.labels(POD_LABELS, 0.6), **options)


def random_workload(dice: Dice, name="web"):
    workload, db = bare_workload(dice, name), bare_workload(dice, "db")
    peers = [workload, workload, db, some_pods(dice), some_pods(dice)]
    verbs = ["attract", "avoid", "tolerate", "colocate", "separate"] * 3 + ["assign"]
    verbs += ["spread"] * 5 * hasattr(workload, "spread")
    for verb in dice.choices(verbs, k=dice.randint(1, 4)):
        weight, topology = dice.choice([None, dice.randint(1, 100)]), dice.choice(TOPOLOGIES)
        options = {"weight": weight}
        if verb == "tolerate":
            subject, options = some_taint(dice), {}
        elif verb == "assign":
            subject, options = Node.named(dice.choice(NODE_NAMES)), {}
        elif verb == "spread":
            subject = topology
            options |= {"max_skew": dice.choice([1, 1, 2]), "per_revision": dice.chance(0.5)}
            options["min_domains"] = None if weight else dice.choice([None, None, 4])
        elif verb in ("attract", "avoid"):
            subject = some_nodes(dice)
        else:
            subject, options["topology"] = dice.choice(peers), topology
        try:
            getattr(workload, verb)(subject, **options)
        except ValueError as error:
            if "can never hold" not in str(error) and "can't be assigned" not in str(error):
                raise
    return workload


def random_cluster(dice: Dice):
    def taints():
        effect = dice.choice(list(Effect)).value
        taint = {"key": "pool", "value": dice.choice(["", "ml"]), "effect": effect}
        return [taint] * dice.chance(0.25)

    def running(index):
        labels = dice.labels({**POD_LABELS, "roost/workload": ("web", "web", "db")}, 0.7)
        home = dice.choice(["default", *NAMESPACES])
        return pod(f"p{index}", dice.choice(NODE_NAMES), home, labels)

    room = {"nvidia.com/gpu": "2", "ephemeral-storage": "9G"}
    return [
        *(namespace(name, labels) for name, labels in NAMESPACES.items()),
        *(node(name, dice.labels(NODE_LABELS, 0.85), taints(), **room) for name in NODE_NAMES),
        *map(running, range(dice.randint(0, 12))),
    ]
