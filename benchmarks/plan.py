"""`roost plan` beside the real kube-scheduler, on the same nodes and workloads.

Exits 1 if a replica is left out, a soft rule is unmet or, at full size, a target is missed.
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import mix as mixes
from benchmarks.kube_scheduler import SchedulerRun, time_scheduler
from benchmarks.mix import Mix
from benchmarks.roost_process import RoostRun, median_run
from tests.labs import LabUnavailable

TARGET_RATIOS = {mixes.REPLICATED.name: 500, mixes.SINGLES.name: 25}
TARGET_MEGABYTES = 600
TARGET_SCHEDULER_PODS = 5_000


def shortfalls(
    mix: Mix, roost: RoostRun, scheduler: SchedulerRun | None, *, full_size: bool
) -> Iterator[str]:
    if roost.placed != mix.replicas:
        yield f"placed {roost.placed:,} of {mix.replicas:,} replicas"
    if roost.unmet_rules:
        yield f"{roost.unmet_rules:,} soft rules are unmet"
    if roost.peak_megabytes >= TARGET_MEGABYTES and full_size:
        yield f"used {roost.peak_megabytes:.0f} MB; the target is under {TARGET_MEGABYTES}"
    if scheduler and scheduler.pods >= TARGET_SCHEDULER_PODS and full_size:
        ratio, target = roost.rate / scheduler.best_rate, TARGET_RATIOS[mix.name]
        if ratio < target:
            yield f"{ratio:.1f} times kube-scheduler's rate; the target is {target}"


def _measure_roost(mix: Mix, options: argparse.Namespace, folder: Path) -> RoostRun:
    nodes, workloads = mixes.write_mix(mix, options.seed, folder)
    median = median_run(nodes, workloads, folder / "plan.json", options.runs)
    print(f"  roost           {median.timing}")
    print(
        f"                  {median.rate:,.0f} replicas/s, {median.peak_megabytes:.0f} MB at peak"
    )
    print(f"                  {median.placed:,} placed, {median.unmet_rules:,} soft rules unmet")
    return median


def _measure_scheduler(mix: Mix, options: argparse.Namespace, folder: Path) -> SchedulerRun:
    nodes = mixes.make_nodes(mix, options.seed)
    deployments = mixes.make_deployments(mix, options.seed)
    run = time_scheduler(
        nodes, deployments, options.scheduler_pods, folder / "lab", bare=options.bare_pods
    )
    print(f"  kube-scheduler  the first {run.pods:,} pods, in {run.attempts:,} attempts")
    print(f"                  {run.algorithm_rate:,.1f} pods/s by its algorithm's own time")
    print(f"                  {run.wall_rate:,.1f} pods/s by the clock ({run.wall_seconds:.1f} s)")
    return run


def _benchmark(mix: Mix, options: argparse.Namespace, folder: Path) -> list[str]:
    print(
        f"\n{mix.name}: {mix.replicas:,} replicas in {mix.deployments:,} Deployments"
        f" on {mix.nodes:,} nodes"
    )
    roost = _measure_roost(mix, options, folder)
    scheduler = _measure_scheduler(mix, options, folder) if options.scheduler_pods else None
    if scheduler:
        print(f"  ratio           {roost.rate / scheduler.best_rate:,.1f} times its better rate")
    missed = list(shortfalls(mix, roost, scheduler, full_size=options.scale == 1))
    for shortfall in missed:
        print(f"  MISSED          {shortfall}")
    return missed


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.plan", description=__doc__)
    mixes.add_mix_options(parser)
    parser.add_argument("--mix", choices=TARGET_RATIOS, help="only this one")
    parser.add_argument("--runs", type=int, default=3, help="of roost; the median counts")
    parser.add_argument(
        "--scheduler-pods",
        type=int,
        default=TARGET_SCHEDULER_PODS,
        metavar="N",
        help="how many pods kube-scheduler is timed on; 0 leaves it out",
    )
    parser.add_argument(
        "--bare-pods", action="store_true", help="give kube-scheduler pods with no ReplicaSet"
    )
    options = parser.parse_args(arguments)
    if options.runs < 1 or options.scheduler_pods < 0:
        parser.error("--runs must be 1 or more, and --scheduler-pods 0 or more")

    print(f"{os.cpu_count()} CPUs, {platform.machine()}, Python {platform.python_version()}")
    missed = []
    for mix in mixes.MIXES:
        if options.mix in (None, mix.name):
            with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
                missed += _benchmark(mix.scaled(options.scale), options, Path(folder))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    try:
        sys.exit(main())
    except LabUnavailable as lack:
        sys.exit(f"kube-scheduler can't run here ({lack}); --scheduler-pods 0 leaves it out")
