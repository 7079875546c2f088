"""How much roost and the real kube-scheduler place when there is no room to spare.

Exits 1 if roost misses a target.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import traces
from benchmarks.kube_scheduler import count_placed
from benchmarks.mix import Object
from benchmarks.tight_clusters import SIZES, TightCluster
from roost import engine
from roost.model import Problem


class Case(NamedTuple):
    name: str
    problem: Problem
    seconds: int
    target: int
    objects: tuple[list[Object], list[Object]] | None


def cases(options: argparse.Namespace) -> Iterator[Case]:
    for size, fill in SIZES:
        for seed in range(1, options.seeds + 1):
            tight = TightCluster(size, fill, seed)
            objects = tight.nodes, tight.deployments
            yield Case(
                f"{size} at {fill:.0%} #{seed}", tight.problem(), 30, tight.replicas, objects
            )
    if options.traces:
        for variant, target in (("default", 8130), ("gpuspec33", 7950)):
            problem = traces.gpu_problem(options.traces, variant)
            yield Case(f"GPU {variant}", problem, 30, target, traces.as_kubernetes(problem))
        yield Case(
            "Tianchi on 5,150", traces.tianchi_problem(options.traces, 5150), 60, 68224, None
        )


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.repair", description=__doc__)
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="with Alibaba's CSV files")
    parser.add_argument("--seeds", type=int, default=1, help="tight clusters of each size")
    parser.add_argument("--alone", action="store_true", help="leave kube-scheduler out")
    options, missed = parser.parse_args(), False
    print(f"{'':<20}{'wanted':>8}{'roost':>8}{'seconds':>9}{'kube-scheduler':>16}")
    for case in cases(options):
        started = time.perf_counter()
        plan = engine.plan(case.problem, time_limit=case.seconds)
        seconds = time.perf_counter() - started
        wanted = sum(outcome.wanted for outcome in plan.outcomes)
        placed, peer = wanted - sum(outcome.unplaced for outcome in plan.outcomes), "-"
        if case.objects and not options.alone:
            with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
                peer = f"{count_placed(*case.objects, Path(folder, 'lab')):,}"
        verdict = "" if placed >= case.target else f"  MISSED {case.target:,}"
        print(
            f"{case.name:<20}{wanted:>8,}{placed:>8,}{seconds:>9.1f}{peer:>16}{verdict}", flush=True
        )
        missed |= bool(verdict)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
