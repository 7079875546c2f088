"""Times one whole `roost` process, from JSON in to verified JSON out."""

import compileall
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

# Linux starts a child's peak memory at its parent's size, and the benchmark holds both mixes. So a
# bare interpreter starts roost, and reports on it.
_METER = """
import json, resource, subprocess, sys, time
with open(sys.argv[1], "wb") as output:
    started = time.perf_counter()
    code = subprocess.call(sys.argv[2:], stdout=output)
    seconds = time.perf_counter() - started
print(json.dumps([code, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]))
"""
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class RoostRun:
    seconds: float
    peak_megabytes: float
    placed: int
    unmet_rules: int
    phases: dict[str, float]
    """The seconds that roost itself reports for reading, solving and verifying."""
    all_seconds: tuple[float, ...] = ()
    """Of the runs that this is the median of."""

    @property
    def rate(self) -> float:
        return self.placed / self.seconds

    @property
    def timing(self) -> str:
        every = ", ".join(f"{seconds:.2f}" for seconds in self.all_seconds)
        phases = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in self.phases.items())
        return f"{self.seconds:.2f} s (the median of {every}): {phases}"


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float


def run_roost(arguments: Sequence[str | Path], output: Path) -> Usage:
    roost = Path(sys.executable).with_name("roost")
    # Installing a wheel compiles it; an editable install may have been told never to.
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    meter = subprocess.run(
        [sys.executable, "-c", _METER, output, roost, *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    code, seconds, peak = json.loads(meter.stdout) if meter.returncode == 0 else (None, 0, 0)
    if code not in (0, 1) or not output.stat().st_size:
        raise RuntimeError(f"roost {arguments[0]} gave no answer:\n{meter.stderr}")
    return Usage(seconds, peak * _BYTES_PER_RSS_UNIT / 1e6)


def time_roost(nodes: Path, workloads: Path, output: Path) -> RoostRun:
    usage = run_roost(["plan", "-f", workloads, "--cluster", nodes, "-o", "json"], output)
    plan = json.loads(output.read_bytes())
    return RoostRun(
        seconds=usage.seconds,
        peak_megabytes=usage.peak_megabytes,
        placed=sum(sum(workload["nodes"].values()) for workload in plan["workloads"]),
        unmet_rules=sum(len(workload["unmet"]) for workload in plan["workloads"]),
        phases=plan["seconds"],
    )


def median_run(nodes: Path, workloads: Path, output: Path, runs: int) -> RoostRun:
    timed = [time_roost(nodes, workloads, output) for _ in range(runs)]
    median = sorted(timed, key=lambda run: run.seconds)[runs // 2]
    return replace(median, all_seconds=tuple(run.seconds for run in timed))
