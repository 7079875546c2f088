"""How many replicas miss a soft rule, in nearly full clusters where none need to.

Each is made around a hidden placement that meets every rule. Exits 1 if the target is missed.
"""

import argparse
import sys
import time
from collections import Counter
from random import Random

from roost import engine
from roost.model import (
    CPU,
    MEMORY,
    Apart,
    Near,
    NodeInfo,
    On,
    Problem,
    Request,
    Rule,
    WorkloadInfo,
    equals,
    keys,
)

SIZES, FILL, SECONDS, MOST_PERCENT_MISSING = (100, 300, 1000), 0.95, 10, 0.1
_KINDS = ("plain", "disk", "zone", "rack", "colocate", "colocate", "alone", "avoiding")


def hidden_wishes(size: int, seed: int) -> Problem:
    """Amounts are in half CPUs and in GiB. `FILL` of the CPU is asked for."""
    dice = Random(seed)
    rooms = [dice.choice((16, 16, 16, 32)) for _ in range(size)]
    labels = [
        {"disk": dice.choice(("ssd", "hdd")), "zone": f"z{n % 3}", "rack": f"r{n // 10}"}
        for n in range(size)
    ]
    free, homes, workloads = [[room, room * 2] for room in rooms], [], []
    while sum(cpu for cpu, _ in free) > sum(rooms) * (1 - FILL):
        cpu, kind = dice.choice((1, 2, 2, 4, 6)), dice.choice(_KINDS if homes else _KINDS[:1])
        memory, name = cpu * dice.choice((1, 1, 2, 3)), f"w{len(homes)}"
        other, value = dice.randrange(len(homes) or 1), dice.choice(labels).get(kind)
        suiting = [
            node
            for node in (homes[other] if kind == "colocate" else range(size))
            if labels[node].get(kind) == value and (kind != "avoiding" or node not in homes[other])
        ]
        taken = []
        for _ in range(dice.choice((1, 2, 3, 5))):
            fitting = [
                node
                for node in suiting
                if free[node][0] >= cpu and free[node][1] - memory >= free[node][0] - cpu
                if kind != "alone" or node not in taken
            ]
            if fitting:
                taken.append(node := dice.choice(fitting))
                free[node] = [free[node][0] - cpu, free[node][1] - memory]
        if not taken:
            continue
        homes.append(taken)
        weight, peer = dice.choice((10, 50, 100)), name if kind == "alone" else f"w{other}"
        rules: dict[str, tuple[Rule, ...]] = {
            "plain": (),
            "colocate": (Near(equals(keys.WORKLOAD, peer), weight=weight),),
            "alone": (apart := Apart(equals(keys.WORKLOAD, peer), weight=weight),),
            "avoiding": (apart,),
        }
        workloads.append(
            WorkloadInfo(
                name=name,
                attributes={keys.WORKLOAD: name},
                replicas=len(homes[-1]),
                requests=(Request(CPU, cpu), Request(MEMORY, memory)),
                rules=rules[kind] if value is None else (On(equals(kind, value), weight),),
            )
        )
    dice.shuffle(workloads)
    nodes = (
        NodeInfo(f"n{n}", {keys.NODE_NAME: f"n{n}", **labels[n]}, {CPU: room, MEMORY: room * 2})
        for n, room in enumerate(rooms)
    )
    return Problem(tuple(nodes), tuple(workloads))


def missing(problem: Problem, seconds: float) -> Counter[str]:
    outcomes = engine.plan(problem, time_limit=seconds).outcomes
    return Counter(
        {o.name: o.unplaced + sum(each.replicas or 0 for each in o.unmet) for o in outcomes}
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soft_rules", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="clusters of each size")
    options, has_missed = parser.parse_args(), False
    print(f"{'':<18}{'replicas':>10}{'first pass':>12}{'roost':>8}{'seconds':>9}")
    for size in SIZES:
        for seed in range(1, options.seeds + 1):
            problem = hidden_wishes(size, seed)
            replicas, first = sum(w.replicas for w in problem.workloads), missing(problem, 0)
            started = time.perf_counter()
            last = missing(problem, SECONDS).total()
            is_missed = last * 100 > replicas * MOST_PERCENT_MISSING
            figures = f"{replicas:>10,}{first.total():>12,}{last:>8,}"
            seconds = f"{time.perf_counter() - started:>9.1f}"
            print(f"{f'{size:,} nodes #{seed}':<18}{figures}{seconds}{'  MISSED' * is_missed}")
            has_missed |= is_missed
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
