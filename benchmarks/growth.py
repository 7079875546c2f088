"""How each command's time and memory grow with ten times the input, and whether it keeps its limit.

Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.roost_process import Usage, run_roost
from benchmarks.tenants import Tenants

TARGET_GROWTH = 20
TARGET_SECONDS, TARGET_MEGABYTES = 8, 400
_LIMIT = ("--time-limit", "2")
_PLAIN = Tenants("preferred", deployments=400, nodes=200, replicas=6)
_RUNNING = replace(_PLAIN, is_running=True)
COMMANDS = {
    "plan": _PLAIN,
    "plan --strategy pack": _PLAIN,
    "explain tenant-00001": _PLAIN,
    "check": _RUNNING,
    "check --survive node": _RUNNING,
    "rebalance": _RUNNING,
    "rebalance --strategy pack": _RUNNING,
    "drain node-00000": _RUNNING,
    "drain * --rolling": _RUNNING,
    "size": _RUNNING,
}
HARD_CASES = {
    "plan": Tenants("not-in"),
    "check --survive node": Tenants("none", nodes=2_000, replicas=45, cpu="1"),
}


def _measure(command: str, tenants: Tenants, folder: Path) -> Usage:
    cluster, workloads = tenants.write(folder)
    inputs = ["-f", workloads, "--cluster", cluster, "-o", "json", *_LIMIT]
    return run_roost([*command.split(), *inputs], folder / "answer.json")


def _shown(usage: Usage) -> str:
    return f"{usage.seconds:>8.1f} s{usage.peak_megabytes:>7,.0f} MB"


def _benchmark(folder: Path) -> Iterator[str]:
    for command, usual in COMMANDS.items():
        larger = replace(usual, deployments=10 * usual.deployments, nodes=10 * usual.nodes)
        small, large = _measure(command, usual, folder), _measure(command, larger, folder)
        print(f"{command:<28}{_shown(small)}   ten times that:{_shown(large)}", flush=True)
        if max(after / before for before, after in zip(small, large, strict=True)) > TARGET_GROWTH:
            yield f"{command} grew over {TARGET_GROWTH}-fold"
    for command, tenants in HARD_CASES.items():
        usage = _measure(command, tenants, folder)
        print(f"{command:<28}{_shown(usage)}   {tenants}", flush=True)
        if usage.seconds > TARGET_SECONDS or usage.peak_megabytes > TARGET_MEGABYTES:
            yield f"{command} took over {TARGET_SECONDS} s or {TARGET_MEGABYTES} MB"


def main() -> int:
    argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
        missed = list(_benchmark(Path(folder)))
    for shortfall in missed:
        print(f"MISSED: {shortfall}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
