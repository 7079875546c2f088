"""How few nodes `pack` finds among kinds of node that suit the work unequally.

The peer is a linear programme that may cut replicas and nodes into fractions, which no plan beats.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from math import ceil, inf
from random import Random

from msgspec.structs import replace

from roost import engine
from roost.engine.program import Program, combined, total
from roost.model import CPU, MEMORY, Mode, NodeInfo, Problem, Request, Strategy, WorkloadInfo, keys

KINDS = [(cpus, cpus * ratio) for cpus in (4, 8, 16, 32) for ratio in (2, 4, 8)]
"""CPUs, and GiB of memory."""
AGENT = WorkloadInfo(name="agent", mode=Mode.DAEMON, requests=(Request(CPU, 100),))
SECONDS = 10


def mixed_cluster(size: int, seed: int) -> Problem:
    """Two to five kinds of node, and work for 15 to 45% of them. Memory is in MiB."""
    dice = Random(seed)
    kinds = dice.choices(dice.sample(KINDS, dice.randint(2, 5)), k=size)
    nodes = tuple(
        NodeInfo(f"n{at}", {keys.NODE_NAME: f"n{at}"}, {CPU: cpus * 1000, MEMORY: gib * 1024})
        for at, (cpus, gib) in enumerate(kinds)
    )
    ratios = dice.sample((1, 2, 4, 8), dice.randint(1, 3))
    cpus = dice.choices((250, 500, 750, 1000), k=size // 5)
    shapes = [{CPU: each, MEMORY: each * dice.choice(ratios)} for each in cpus]
    scale = dice.uniform(0.15, 0.45) * min(
        sum(node.capacity[name] for node in nodes) / sum(shape[name] for shape in shapes)
        for name in (CPU, MEMORY)
    )
    workloads = (
        WorkloadInfo(
            name=f"w{at}",
            replicas=ceil(scale * dice.uniform(0.5, 1.5)),
            requests=tuple(Request(*each) for each in shape.items()),
        )
        for at, shape in enumerate(shapes)
    )
    return Problem(nodes, (AGENT, *workloads))


def fractional_bound(problem: Problem) -> int:
    program, shapes = Program(), Counter[tuple[int, ...]]()
    for workload in problem.workloads[1:]:
        shapes[tuple(each.amount for each in workload.requests)] += workload.replicas
    agent = AGENT.requests[0].amount
    kinds = Counter((n.capacity[CPU] - agent, n.capacity[MEMORY]) for n in problem.nodes)
    used = {kind: program.variable(count, whole=False) for kind, count in kinds.items()}
    held = {(s, k): program.variable(shapes[s], whole=False) for s in shapes for k in kinds}
    for shape, count in shapes.items():
        program.at_most(combined(*((-1, held[shape, kind]) for kind in kinds)), -count)
    for kind in kinds:
        for at, room in enumerate(kind):
            shares = ((shape[at] / room, held[shape, kind]) for shape in shapes)
            program.at_most(combined(*shares, (-1, used[kind])), 0)
    found = program.minimise(total(used.values()), {}, seconds=inf, nodes=1, gap=0)
    return ceil(total(used.values()).value_in(found.values) - 1e-6)


def spread_out(problem: Problem) -> Problem:
    pairs = zip(problem.workloads, engine.plan(problem, time_limit=0).outcomes, strict=True)
    return replace(problem, workloads=tuple(replace(w, running=o.nodes) for w, o in pairs))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.node_kinds", description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print(f"Percent above the bound, at the mean and at worst, with {SECONDS} s")
    for size in (60, 600):
        problems = [mixed_cluster(size, seed) for seed in seeds]
        bounds = list(map(fractional_bound, problems))
        for name, command, inputs, seconds in (
            ("first pass", engine.plan, problems, 0),
            ("plan", engine.plan, problems, SECONDS),
            ("rebalance", engine.rebalance, map(spread_out, problems), SECONDS),
        ):
            above, slowest = [], 0.0
            for problem, bound in zip(inputs, bounds, strict=True):
                started = time.perf_counter()
                result = command(problem, Strategy.PACK, time_limit=seconds)
                slowest = max(slowest, time.perf_counter() - started)
                assert not any(outcome.unplaced for outcome in result.outcomes)
                above.append(100 * (result.nodes_used.count / bound - 1))
            figures = f"{statistics.mean(above):>7.1f}{max(above):>7.1f}"
            print(f"{size:>5} nodes  {name:<12}{figures}  in up to {slowest:.1f} s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
