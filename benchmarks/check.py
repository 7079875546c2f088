"""Times a whole `roost check --survive node` process on 500 nodes and 15,000 replicas."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.mix import REPLICATED, add_mix_options, write_mix


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.check", description=__doc__)
    add_mix_options(parser)
    parser.set_defaults(scale=0.1)
    parser.add_argument("--survive", default="node", help="node, or a label such as zone")
    options = parser.parse_args()
    mix = REPLICATED.scaled(options.scale)
    with tempfile.TemporaryDirectory() as folder:
        nodes, workloads = write_mix(mix, options.seed, Path(folder))
        roost = Path(sys.executable).with_name("roost")
        flags = ["--cluster", str(nodes), "--survive", options.survive, "-o", "json"]
        started = time.perf_counter()
        run = subprocess.run(
            [roost, "check", "-f", workloads, *flags], capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - started
    if run.returncode not in (0, 1):
        raise SystemExit(f"roost check failed:\n{run.stderr}")
    codes = Counter(each["code"] for each in json.loads(run.stdout)["findings"])
    print(f"{mix.nodes:,} nodes, {mix.replicas:,} replicas: {seconds:.1f} s; found {dict(codes)}")


if __name__ == "__main__":
    main()
