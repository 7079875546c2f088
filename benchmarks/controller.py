"""What the Swarm controller costs, and how soon it acts, on real engines.

Exits 1 if a target is missed.
"""

import argparse
import gc
import os
import re
import statistics
import sys
import time
from datetime import datetime
from pathlib import Path

from benchmarks.recorded_swarm import NODES, REPLICAS, SERVICES, RecordedSwarm
from roost.backends.swarm.deciding import Circumstances, decide
from roost.backends.swarm.view import Observer
from tests.backends.swarm.live import (
    PREFERS_JETSON,
    Controller,
    create_on,
    settles,
    tasks_of,
    wait_for_state,
    wait_until_released,
)
from tests.labs import DockerLab, LabUnavailable, wait_for

SETTLE = 5
TARGETS = {"pass": 0.2, "memory": 80, "cpu": 1, "home": 5}


def time_passes(recorded: RecordedSwarm, runs: int) -> tuple[float, float]:
    """CPU seconds of the first pass, and the median of later ones, each after a task changed."""
    observer, times = Observer(None), []
    gc.freeze()  # As the controller does; it also keeps the recording itself out of the figure.
    for number in range(runs + 1):
        recorded.tasks[0] = {**recorded.tasks[0], "Version": {"Index": number}}
        raw = recorded.raw()
        started = time.process_time()
        decision = decide(observer.view_of(raw, 0), Circumstances())
        times.append(time.process_time() - started)
        if decision.moves or decision.fencing:
            raise RuntimeError(f"the recorded Swarm is not settled: {decision}")
    return times[0], statistics.median(times[1:])


def idle_cost(pid: int, seconds: float) -> tuple[float, float]:
    """Peak megabytes, and the percentage of one core."""

    def cpu_seconds() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    time.sleep(seconds)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 / 1e6, (cpu_seconds() - before) / seconds * 100


def started_at(swarm: DockerLab, name: str) -> float:
    (task,) = (each for each in tasks_of(swarm, name) if each["DesiredState"] == "running")
    return datetime.fromisoformat(task["Status"]["Timestamp"]).timestamp()


def away_and_home(swarm: DockerLab) -> tuple[float, float, float]:
    """Seconds for a stock service and a soft one to fail over, and for the soft one to return."""
    create_on(swarm, "stock", None, {"jetson-nano": 1})
    create_on(swarm, "soft", PREFERS_JETSON, {"jetson-nano": 1})
    swarm.stop("jetson-nano")
    killed = time.time()
    for name in ("stock", "soft"):
        wait_for(lambda name=name: set(swarm.running(name)) - {"jetson-nano"})
    stock, soft = (started_at(swarm, name) - killed for name in ("stock", "soft"))
    Controller(swarm, settle=SETTLE).looks_again(1)
    swarm.start("jetson-nano")
    wait_for_state(swarm, "jetson-nano", "ready")
    back = datetime.fromisoformat(swarm.api("/nodes/jetson-nano")["UpdatedAt"]).timestamp()
    settles(swarm, "soft", {"jetson-nano": 1})
    return stock, soft, started_at(swarm, "soft") - back - SETTLE


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.controller", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the median counts")
    parser.add_argument("--idle", type=float, default=60, metavar="SECONDS")
    options = parser.parse_args(arguments)
    with DockerLab(("pi", "jetson-nano", "nuc")) as swarm:
        rounds = []
        for _ in range(options.runs):
            rounds.append(away_and_home(swarm))
            swarm.reset()
        stock, soft, home = map(statistics.median, zip(*rounds, strict=True))
        for number in range(10):
            rules = [{"separate": "s0"}] if number == 1 else PREFERS_JETSON if number else None
            create_on(swarm, f"s{number}", rules, {"jetson-nano" if number > 1 else "pi": 2})
        controller = Controller(swarm)
        controller.says("moved", times=2)
        wait_until_released(swarm)
        controller.looks_again(5)
        memory, cpu = idle_cost(controller.process.pid, options.idle)
        models = swarm.api("/nodes/nuc"), swarm.api("/services/s9"), tasks_of(swarm, "s9")[0]
    first, later = time_passes(RecordedSwarm(*models), options.runs)

    print(f"failover with no controller  {soft:.2f} s; a stock service beside it {stock:.2f} s")
    print(f"home again                   {home:.2f} s after the settle time")
    print(f"idle, 3 nodes, 10 services   {memory:.0f} MB at peak, {cpu:.2f}% of a core")
    print(f"a pass over {NODES} nodes, {SERVICES} services and {SERVICES * REPLICAS:,} tasks")
    print(f"                             {later:.3f} s of CPU; the first {first:.3f} s")
    measured = {"pass": later, "memory": memory, "cpu": cpu, "home": home}
    missed = [name for name, value in measured.items() if value >= TARGETS[name]]
    for name in missed:
        print(f"MISSED {name}: {measured[name]:.3g}; the target is under {TARGETS[name]}")
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabUnavailable as lack:
        sys.exit(f"The Docker lab can't run here: {lack}")
