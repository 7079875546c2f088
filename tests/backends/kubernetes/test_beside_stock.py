"""Under roost, a workload must be no less available than under kube-scheduler."""

from collections import Counter
from random import Random

import pytest

from tests.backends.kubernetes.live import (
    HOST,
    ZONE,
    Scheduler,
    deployment,
    node,
    nodes_of,
    pod,
    run,
    terminating,
)
from tests.labs import wait_for

LEVELS = (1, 10, 100, 1000)


@pytest.fixture(scope="module")
def lab(kube_lab):
    for value in (*LEVELS, 2000):
        level = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": value}
        kube_lab.api.create({**level, "metadata": {"name": f"p{value}"}})
    kube_lab.start_controllers()
    kube_lab.start_scheduler()
    with Scheduler(kube_lab, lease=30) as scheduler:
        scheduler.wait_until("ready")
        yield kube_lab


def emptied(lab):
    lab.api.delete_all("Deployment", "apps/v1", "default")
    lab.api.delete_all("ReplicaSet", "apps/v1", "default")
    wait_for(lambda: lab.api.delete_all("Pod", namespace="default") or not lab.api.items("Pod"))
    lab.api.delete_all("Node")


def soft_spread(app, *topologies):
    rule = {
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": app}},
    }
    return {"topologySpreadConstraints": [rule | {"topologyKey": key} for key in topologies]}


@pytest.mark.parametrize("seed", range(5))
def test_the_fullest_zone_holds_no_more(lab, seed):
    emptied(lab)
    random = Random(seed)
    names = [
        f"{zone}{n}" for zone in "abcd"[: random.randint(2, 4)] for n in range(random.randint(1, 4))
    ]
    lab.api.create_all(node(name, random.choice([16, 32, 64]), name[0]) for name in names)
    shapes = [
        (random.randint(2, 7), random.choice([(), (), (ZONE,), (ZONE, HOST)])) for _ in range(3)
    ]
    made = [
        deployment(
            app := f"w{number}-{turn}",
            count,
            "100m",
            schedulerName=scheduler,
            **soft_spread(app, *keys),
        )
        for number, (count, keys) in enumerate(shapes)
        for turn, scheduler in enumerate(["roost", *["default-scheduler"] * 3])
    ]
    lab.api.create_all(made)
    total = 4 * sum(count for count, _ in shapes)
    wait_for(lambda: sum(map(bool, nodes_of(lab).values())) == total, "the bindings", timeout=120)
    placed = Counter((name[:4], on[0]) for name, on in nodes_of(lab).items())
    for number in range(len(shapes)):
        ours, *stock = (
            max(placed[f"w{number}-{turn}", zone] for zone in "abcd") for turn in range(4)
        )
        assert ours <= max(stock)


@pytest.mark.parametrize("seed", range(6))
def test_no_victim_has_a_higher_priority(lab, seed):
    emptied(lab)
    random, priorities, pods = Random(seed), {}, []
    fillings = [random.choice([(4,), (2, 2), (1, 1, 2), (1, 3), (1, 1, 1, 1)]) for _ in range(4)]
    levels = [[random.choice(LEVELS) for _ in sizes] for sizes in fillings]
    pools, size = ("roost", "default-scheduler"), random.randint(2, 4)
    for pool in pools:
        for number, (sizes, values) in enumerate(zip(fillings, levels, strict=True)):
            lab.api.create(node(on := f"{pool}-{seed}-{number}", pool=pool))
            for index, (cpus, value) in enumerate(zip(sizes, values, strict=True)):
                priorities[f"{on}-{index}"] = value
                pods.append(pod(f"{on}-{index}", cpus, nodeName=on, priorityClassName=f"p{value}"))
    run(lab, *pods)
    urgent = [
        lab.api.create(
            pod(
                f"urgent-{pool}",
                size,
                schedulerName=pool,
                priorityClassName="p2000",
                nodeSelector={"pool": pool},
            )
        )
        for pool in pools
    ]
    victims = set()

    def are_bound():
        for name in terminating(lab):
            victims.add(name)
            lab.api.delete(pod(name))
        return all(lab.api.get(each)["spec"].get("nodeName") for each in urgent)

    wait_for(are_bound, "both to be bound", timeout=120)
    ours, stock = (max(priorities[v] for v in victims if v.startswith(pool)) for pool in pools)
    assert ours <= stock
