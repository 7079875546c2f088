"""How the time and memory of `roost plan` grow with its input, from the smallest example up.

Exits 1 if a replica is left out, or a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.mix import DENSE, REPLICATED, Mix, write_mix
from benchmarks.roost_process import RoostRun, median_run

EXAMPLE = Path(__file__).parents[1] / "examples/pi-and-jetson"
SCALES = (0.1, 1, 10)
TARGET_EXAMPLE_SECONDS = 0.4
TARGET_TIME_GROWTH = 20


def shortfalls(mix: Mix, runs: Sequence[RoostRun]) -> Iterator[str]:
    """There is a run for each of the first scales. The targets are for the first step."""
    for scale, run in zip(SCALES, runs, strict=False):
        if run.placed != (wanted := mix.scaled(scale).replicas):
            yield f"{mix.name} placed {run.placed:,} of {wanted:,}"
    if len(runs) < 2:
        return
    if (growth := runs[1].seconds / runs[0].seconds) > TARGET_TIME_GROWTH:
        yield f"{mix.name} took {growth:.0f} times as long"
    if (growth := runs[1].peak_megabytes / runs[0].peak_megabytes) > SCALES[1] / SCALES[0]:
        yield f"{mix.name} took {growth:.0f} times the memory"


def _measure(name: str, nodes: int, files: tuple[Path, Path], folder: Path, runs: int) -> RoostRun:
    run = median_run(*files, folder / "plan.json", runs)
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    figures = f"{nodes:>8,}{run.placed:>11,}{megabytes:>10.1f}{run.peak_megabytes:>9,.0f}"
    print(f"{name:<12}{figures}   {run.timing}", flush=True)
    return run


def _benchmark(options: argparse.Namespace, folder: Path) -> Iterator[str]:
    example = EXAMPLE / "cluster.yml", EXAMPLE / "compose.yml"
    smallest = _measure("example", 2, example, folder, 3 * options.runs)
    if smallest.seconds >= TARGET_EXAMPLE_SECONDS:
        yield f"the example took {smallest.seconds:.2f} s"
    for mix in (REPLICATED, DENSE):
        runs = []
        for scale in SCALES[: options.sizes]:
            sized, repeats = mix.scaled(scale), options.runs if scale <= 1 else 1
            files = write_mix(sized, options.seed, folder)
            runs.append(_measure(mix.name, sized.nodes, files, folder, repeats))
        yield from shortfalls(mix, runs)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3, help="the largest size gets only one")
    parser.add_argument(
        "--sizes", type=int, choices=(1, 2, 3), default=3, help="each has ten times the last"
    )
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    print(f"{'':<12}{'nodes':>8}{'replicas':>11}{'input MB':>10}{'peak MB':>9}")
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
        missed = list(_benchmark(options, Path(folder)))
    for shortfall in missed:
        print(f"MISSED: {shortfall}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
