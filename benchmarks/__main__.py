"""Runs every benchmark in turn, each in a process of its own. Exits 1 if any misses a target."""

import argparse
import subprocess
import sys
import time

BENCHMARKS = {
    "plan": [[], ["--mix", "replicated", "--bare-pods"]],
    "scaling": [[]],
    "growth": [[]],
    "repair": [[]],
    "packing": [[]],
    "node_kinds": [[]],
    "soft_rules": [[]],
    "check": [[]],
    "snapshot": [[]],
    "drain": [[], ["--live"]],
    "scheduler": [["--runs", "1"]],
    "controller": [["--runs", "3", "--idle", "40"]],
    "gateway": [["--rounds", "15"]],
    "decision": [["--no-peer"]],
    "size": [[]],
    "importing": [[]],
}
FOLDERS = {"repair": ["traces"], "packing": ["traces", "packing"], "size": ["packing"]}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--traces", metavar="FOLDER", help="Alibaba's CSV files")
    parser.add_argument("--packing", metavar="FOLDER", help="vector packing instances")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}")
    failed = []
    for name in options.names or BENCHMARKS:
        for flags in BENCHMARKS[name]:
            folders = [f"--{k}={v}" for k in FOLDERS.get(name, ()) if (v := getattr(options, k))]
            command = ["-m", f"benchmarks.{name}", *flags, *folders]
            print(f"\n== python {' '.join(command)}", flush=True)
            started = time.monotonic()
            if subprocess.call([sys.executable, "-u", *command]):
                failed.append(name)
            print(f"== {time.monotonic() - started:.0f} s", flush=True)
    print(f"\nMissed a target, or failed: {', '.join(dict.fromkeys(failed)) or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
