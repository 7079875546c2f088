"""Small random problems, straight in the model, that use every rule, field and mode."""

from collections import Counter
from decimal import Decimal
from random import Random

from msgspec.structs import replace

from roost.model import (
    ALWAYS,
    CPU,
    MEMORY,
    NANO,
    NEVER,
    NODE,
    UNLIMITED,
    AllOf,
    AnyOf,
    Apart,
    Compare,
    Counted,
    Exists,
    Glob,
    InNetwork,
    Mode,
    Near,
    NodeInfo,
    NodeState,
    Not,
    On,
    OneOf,
    Origin,
    Port,
    Predicate,
    Problem,
    Regex,
    Request,
    Rule,
    SameText,
    Spread,
    Taint,
    TaintEffect,
    Toleration,
    TopologyKey,
    Value,
    WorkloadInfo,
    equals,
    keys,
)
from roost.model.patterns import has_re2

ZONE, RACK, DISK, CORES = (keys.NODE_LABEL + name for name in ("zone", "rack", "disk", "cores"))
APP, TIER = keys.LABEL + "app", keys.LABEL + "tier"
APPS = ("web", "db", "cache")
TOPOLOGIES = (
    *(NODE, TopologyKey(ZONE)) * 3,
    TopologyKey(ZONE, pooled=True),
    TopologyKey(RACK),
    TopologyKey(RACK, pooled=True),
)
NODE_TESTS: tuple[Predicate, ...] = (
    equals(ZONE, "a"),
    equals(DISK, "ssd"),
    equals(keys.NODE_NAME, "n0"),
    OneOf(ZONE, frozenset("bc")),
    OneOf(keys.NODE_IMAGES, frozenset({"redis"})),
    Exists(RACK),
    Exists(keys.NODE_IMAGES),
    SameText(DISK, "SSD"),
    Glob(DISK, "*D"),
    Regex(keys.NODE_NAME, "[0-2]$" if has_re2() else "^n.*1$"),
    Compare(CORES, ">=", Decimal(4)),
    Compare(CORES, "<", Decimal(8), integer=True),
    InNetwork(keys.NODE_IP, "10.0.0.0/30"),
)
WORKLOAD_TESTS: tuple[Predicate, ...] = (
    *(equals(APP, app) for app in APPS * 2),
    OneOf(APP, frozenset(APPS[:2])),
    equals(TIER, "front"),
    equals(keys.NAMESPACE, "shop"),
    equals(keys.CONTAINERS, "main"),
    Exists(TIER),
    SameText(TIER, "FRONT"),
    Glob(keys.WORKLOAD, "*/w1*"),
)
TAINTS = tuple(
    Taint(key, value, e) for key, value in (("gpu", ""), ("team", "a")) for e in TaintEffect
)
TOLERATIONS = (
    Toleration(),
    Toleration("gpu"),
    Toleration("team", "a"),
    Toleration("team", "b"),
    Toleration(effect=TaintEffect.NO_SCHEDULE),
    Toleration("gpu", "", TaintEffect.PREFER_NO_SCHEDULE),
)
PORTS = (Port(80), Port(80, "udp"), Port(80, "tcp", "10.0.0.1"), Port(80, "tcp", "::1"), Port(443))


def random_problem(seed: int, *, nodes: int = 7, workloads: int = 6, replicas: int = 6) -> Problem:
    """The keywords are upper limits."""
    return _Generator(seed, replicas).problem(nodes, workloads)


def tiny_problem(seed: int) -> Problem:
    """Small enough to try every order of every placement."""
    return random_problem(seed, nodes=3, workloads=3, replicas=3)


class _Generator:
    def __init__(self, seed: int, most_replicas: int) -> None:
        self.random = Random(seed)
        self.most_replicas = most_replicas
        # With every obstacle likely in every problem, hardly anything would be placed.
        self.harshness = self.random.choice((0.2, 0.6, 1.0))
        self.share_running = self.random.choice((0.0, 0.4, 0.9))
        self.rules: list[Rule] = []

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def obstacle(self, probability: float) -> bool:
        return self.chance(probability * self.harshness)

    def problem(self, most_nodes: int, most_workloads: int) -> Problem:
        count = 0 if self.chance(0.01) else self.random.randint(1, most_nodes)
        nodes = tuple(map(self.node, range(count)))
        workloads: list[WorkloadInfo] = []
        for index in range(self.random.randint(1, most_workloads)):
            if workloads and self.chance(0.3):
                workload = self.relative(index, self.random.choice(workloads))
            else:
                workload = self.workload(index)
            workloads.append(replace(workload, running=self.running(workload, nodes)))
        return Problem(nodes, tuple(workloads))

    def node(self, index: int) -> NodeInfo:
        pick = self.random.choice
        attributes: dict[str, Value] = {
            keys.NODE_NAME: f"n{index}",
            keys.NODE_IP: f"10.0.0.{index}",
        }
        optional: dict[str, Value] = {
            ZONE: pick("abc"),
            RACK: pick("12"),
            DISK: pick(("ssd", "SSD", "hdd")),
            CORES: pick(("2", "4", "7.5", "16", "many")),
            keys.NODE_IMAGES: pick(((), ("redis",), ("nginx", "redis"))),
        }
        attributes |= {key: value for key, value in optional.items() if not self.obstacle(0.25)}
        capacity = {
            CPU: pick((2, 3, 4, 8)) * NANO if self.chance(0.8) else UNLIMITED,
            MEMORY: pick((4, 8, 16)) * 2**30,
        }
        if self.chance(0.5):
            capacity["gpu"] = pick((0, 1, 2))
        taints = self.random.sample(TAINTS, pick((1, 1, 2))) if self.obstacle(0.35) else ()
        state = pick(list(NodeState)) if self.obstacle(0.35) else NodeState.READY
        return NodeInfo(f"n{index}", attributes, capacity, tuple(taints), state)

    def workload(self, index: int) -> WorkloadInfo:
        pick, sample = self.random.choice, self.random.sample
        name, namespace, app = f"w{index}", pick(("shop", "shop", "ops")), pick(APPS)
        attributes: dict[str, Value] = {
            keys.WORKLOAD: f"{namespace}/{name}",
            keys.NAMESPACE: namespace,
            keys.CONTAINERS: (name, pick(("main", "side"))),
            APP: app,
        }
        if self.chance(0.6):
            attributes[TIER] = pick(("front", "Front", "back"))
        amounts = (
            (CPU, pick((NANO // 2, NANO, 2 * NANO)), 0.6),
            (MEMORY, pick((1, 2, 5)) * 2**30, 0.4),
            ("gpu", 1, 0.15 * self.harshness),
        )
        selves = (equals(APP, app), equals(keys.WORKLOAD, f"{namespace}/{name}"))
        return WorkloadInfo(
            name=name,
            attributes=attributes,
            replicas=0 if self.chance(0.05) else self.random.randint(1, self.most_replicas),
            mode=pick((Mode.GLOBAL, Mode.DAEMON)) if self.chance(0.18) else Mode.REPLICATED,
            requests=tuple(Request(what, n) for what, n, often in amounts if self.chance(often)),
            ports=tuple(sample(PORTS, pick((1, 1, 2)))) if self.obstacle(0.3) else (),
            rules=tuple(self.rule(pick(selves)) for _ in range(pick((0, 1, 1, 1, 2, 2, 3)))),
            tolerations=tuple(sample(TOLERATIONS, pick((0, 0, 1, 2)))),
            ignores_pause=self.chance(0.2),
            priority=pick((0, 0, 0, 0, 10, -5)),
            terminating=self.chance(0.07),
            given=self.chance(0.9),
        )

    def relative(self, index: int, other: WorkloadInfo) -> WorkloadInfo:
        """A bare pod like the other, its next revision, or a stranger with its name."""
        kinship = self.random.randrange(4)
        if kinship == 0:
            return replace(self.workload(index), name=other.name)
        if kinship == 1:
            replicas = self.random.randint(0, self.most_replicas)
            return replace(other, replicas=replicas, terminating=self.chance(0.2))
        return replace(other, name=f"w{index}", replicas=1)

    def running(self, workload: WorkloadInfo, nodes: tuple[NodeInfo, ...]) -> dict[str, int]:
        """With no regard for rules or room, and at times more than it wants."""
        if not nodes or not (workload.terminating or self.chance(self.share_running)):
            return {}
        count = self.random.randint(1, workload.replicas + 2)
        names = [self.random.choice(nodes).name for _ in range(count)]
        if workload.mode is not Mode.REPLICATED and self.chance(0.9):
            return dict.fromkeys(names, 1)
        return dict(Counter(names))

    def predicate(self, tests: tuple[Predicate, ...], depth: int = 2) -> Predicate:
        if not depth or self.chance(0.6):
            return self.random.choice(tests)
        first, second = self.predicate(tests, depth - 1), self.predicate(tests, depth - 1)
        compounds = (Not(first), AllOf((first, second)), AnyOf((first, second)))
        return self.random.choice((*compounds * 4, ALWAYS, NEVER))

    def rule(self, itself: Predicate) -> Rule:
        pick = self.random.choice
        if self.rules and self.chance(0.2):
            return pick(self.rules)
        weight = pick((1, 1, 7, 100)) if self.chance(0.45) else None
        origin = Origin(f"rule {len(self.rules)}", "random.yml", len(self.rules) + 1)
        selector = itself if self.chance(0.5) else self.predicate(WORKLOAD_TESTS)
        kind = self.random.randrange(4)
        rule: Rule
        if kind == 0:
            why = "the volume is elsewhere" if self.chance(0.1) else None
            rule = On(self.predicate(NODE_TESTS), weight, origin, why)
        elif kind == 1:
            topologies = tuple(dict.fromkeys(self.random.sample(TOPOLOGIES, pick((1, 1, 1, 2)))))
            rule = Near(selector, topologies, weight, origin, may_start=self.chance(0.75))
        elif kind == 2:
            rule = Apart(selector, pick(TOPOLOGIES), pick((0, 0, 0, 1, 2)), weight, origin)
        else:
            nested = weight is not None and self.chance(0.3)
            rule = Spread(
                selector,
                pick(TOPOLOGIES),
                pick((1, 1, 1, 2, 3)),
                weight,
                origin,
                min_domains=pick((2, 3, 4)) if self.chance(0.2) else 1,
                among=self.predicate(NODE_TESTS) if self.chance(0.25) else ALWAYS,
                counted=pick(list(Counted)),
                within=tuple(self.random.sample(TOPOLOGIES, pick((1, 1, 2)))) if nested else (),
            )
        self.rules.append(rule)
        return rule
