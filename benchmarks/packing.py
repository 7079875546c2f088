"""How few nodes `pack` finds, beside the best that is known. Exits 1 if a target is missed.

The instances are those of Vectorpack/experiments_vector_paper, read from a folder that the user
names, with a `best_known.csv` that has the columns file, optimum and best_known.
"""

import argparse
import csv
import statistics
import sys
import time
from pathlib import Path

from benchmarks import traces
from roost import engine
from roost.model import NodeInfo, Problem, Request, Strategy, WorkloadInfo, keys

MOST_PERCENT_ABOVE, LEAST_SHARE_OF_OPTIMA, MOST_ON_TIANCHI = 0.5, 0.9, 5125


def read_instance(path: Path) -> Problem:
    """With a node on offer for each item."""
    (dimensions,), room, _, *items = (
        [int(word) for word in line.split()] for line in path.read_text().strip().splitlines()
    )
    resources = [f"r{number}" for number in range(dimensions)]
    workloads = tuple(
        WorkloadInfo(
            name=f"i{number}",
            replicas=count,
            requests=tuple(Request(r, n) for r, n in zip(resources, sizes, strict=True) if n),
        )
        for number, (*sizes, count) in enumerate(items)
    )
    names = (f"n{number}" for number in range(sum(each.replicas for each in workloads)))
    capacity = dict(zip(resources, room, strict=True))
    return Problem(tuple(NodeInfo(n, {keys.NODE_NAME: n}, capacity) for n in names), workloads)


def pack(name: str, problem: Problem, seconds: int, known: int) -> int:
    first = engine.plan(problem, Strategy.PACK, time_limit=0).nodes_used
    started = time.perf_counter()
    plan = engine.plan(problem, Strategy.PACK, time_limit=seconds)
    assert not any(outcome.unplaced for outcome in plan.outcomes)
    used, taken = plan.nodes_used, time.perf_counter() - started
    figures = "".join(f"{n:>11,}" for n in (first.count, used.count, known, used.bound))
    print(f"{name:<30}{figures}{taken:>9.1f}", flush=True)
    return used.count


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.packing", description=__doc__)
    parser.add_argument("--packing", type=Path, metavar="FOLDER", help="with the .vbp files")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="with Alibaba's CSV files")
    options, missed = parser.parse_args(), []
    if not options.packing and not options.traces:
        print("Skipped: it needs --packing or --traces.")
        return 0
    print(f"{'':<30}{'first pass':>11}{'roost':>11}{'best known':>11}{'bound':>11}{'seconds':>9}")
    if options.packing:
        above, optima = [], []
        for row in csv.DictReader((options.packing / "best_known.csv").read_text().splitlines()):
            known = int(row["best_known"])
            used = pack(row["file"], read_instance(options.packing / row["file"]), 10, known)
            above.append(100 * (used / known - 1))
            optima += [used == known] if row["optimum"] else []
        mean = statistics.mean(above)
        print(f"{mean:+.2f}% on average, and {sum(optima)} of {len(optima)} optima")
        missed += ["the average"] * (mean > MOST_PERCENT_ABOVE)
        missed += ["the optima"] * (statistics.mean(optima) < LEAST_SHARE_OF_OPTIMA)
    if options.traces:
        # No packing is known to reach its bound, which stands in that column.
        used = pack("Tianchi", traces.tianchi_problem(options.traces, 6000), 60, 5087)
        missed += ["Tianchi"] * (used > MOST_ON_TIANCHI)
    for each in missed:
        print(f"MISSED: {each}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
