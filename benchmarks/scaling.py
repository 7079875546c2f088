"""How the time and memory of `roost plan` grow with its input, from the smallest example up.

Exits 1 if a replica is left out, or a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.mix import DENSE, REPLICATED, Mix, add_mix_options, write_mix
from benchmarks.roost_process import RoostRun, median_run

EXAMPLE = Path(__file__).parents[1] / "examples/pi-and-jetson"
TARGET_EXAMPLE_SECONDS = 0.4
TARGET_TIME_GROWTH = 20


def _show(name: str, nodes: int, run: RoostRun) -> None:
    phases = ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in run.phases.items())
    figures = f"{nodes:>8,}{run.placed:>11,}{run.seconds:>9.2f}{run.peak_megabytes:>7.0f}"
    print(f"{name:<12}{figures}   {phases}", flush=True)


def _measure(mix: Mix, seed: int, runs: int, folder: Path) -> RoostRun:
    run = median_run(*write_mix(mix, seed, folder), folder / "plan.json", runs)
    _show(mix.name, mix.nodes, run)
    return run


def _shortfalls(options: argparse.Namespace, folder: Path) -> Iterator[str]:
    example = EXAMPLE / "cluster.yml", EXAMPLE / "compose.yml"
    smallest = median_run(*example, folder / "plan.json", 3 * options.runs)
    _show("example", 2, smallest)
    if smallest.seconds >= TARGET_EXAMPLE_SECONDS and options.scale == 1:
        yield f"the example took {smallest.seconds:.2f} s"
    for mix in (REPLICATED, DENSE):
        sizes = [mix.scaled(options.scale * factor) for factor in (0.1, 1, 10)[: options.sizes]]
        repeats = (options.runs, options.runs, 1)
        runs = [_measure(s, options.seed, n, folder) for s, n in zip(sizes, repeats, strict=False)]
        for size, run in zip(sizes, runs, strict=True):
            if run.placed != size.replicas:
                yield f"{mix.name} placed {run.placed:,} of {size.replicas:,}"
        if len(runs) > 1 and runs[1].seconds > TARGET_TIME_GROWTH * runs[0].seconds:
            yield f"{mix.name} took {runs[1].seconds / runs[0].seconds:.0f} times as long"
        if len(runs) > 1 and runs[1].peak_megabytes > 10 * runs[0].peak_megabytes:
            yield f"{mix.name}'s memory grew faster than its input"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    add_mix_options(parser)
    parser.add_argument("--runs", type=int, default=3, help="the largest size gets only one")
    parser.add_argument(
        "--sizes", type=int, choices=(1, 2, 3), default=3, help="each has ten times the last"
    )
    options = parser.parse_args(arguments)
    print(f"{'':<12}{'nodes':>8}{'replicas':>11}{'seconds':>9}{'MB':>7}")
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
        missed = list(_shortfalls(options, Path(folder)))
    for shortfall in missed:
        print(f"MISSED: {shortfall}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
