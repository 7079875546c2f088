"""Times imports, each in a new interpreter, beside that of cdk8s-plus.

python -m benchmarks.importing --runs 9
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

STATEMENTS = (
    "import roost",
    "from roost import Cluster, Node, Topology, Workload",
    "from roost import Workload, to_kubernetes",
    "from roost import plan",
    "import cdk8s_plus_33",
)
_TIMED = "from time import perf_counter as now; start = now(); {}; print(now() - start)"


def seconds_for(statement: str, cache: str) -> float:
    # An installed package has its bytecode, so this one must be allowed to keep its own.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    command = [sys.executable, "-c", _TIMED.format(statement)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"`{statement}` failed:\n{done.stderr}")
    return float(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be 1 or more")
    print("| Statement | Median | Fastest | Slowest |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for statement in STATEMENTS:
            seconds_for(statement, cache)  # Compiles, and lets jsii unpack its modules.
            times = [seconds_for(statement, cache) for _ in range(runs)]
            figures = (statistics.median(times), min(times), max(times))
            cells = " | ".join(f"{each * 1000:,.1f} ms" for each in figures)
            print(f"| `{statement}` | {cells} |")


if __name__ == "__main__":
    main()
