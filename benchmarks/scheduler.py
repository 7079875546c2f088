"""`roost scheduler` beside the real kube-scheduler, and beside the API server's own limit.

Each gets a fresh control plane with the same nodes and pending pods. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.kube_scheduler import fill_queue, time_scheduler
from benchmarks.mix import REPLICATED, Object, add_mix_options, make_deployments, make_nodes
from roost.clients.kube import KubeClient, find_access, object_path
from tests.labs import KubeLab, wait_for

PODS = 6000
BARE_CLIENTS = (32, 64)


def time_bare_bindings(
    lab: KubeLab, pods: list[Object], nodes: list[Object], clients: int
) -> float:
    """With nothing to start, list, watch, decide or report."""
    waiting = list(enumerate(pods))

    async def bind(client: KubeClient) -> None:
        while waiting:
            number, pod = waiting.pop()
            namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
            target = {"name": nodes[number % len(nodes)]["metadata"]["name"]}
            binding = {"metadata": {"name": name}, "target": target}
            await client.send("POST", object_path("Pod", namespace, name) + "/binding", binding)

    async def bind_all() -> float:
        async with KubeClient(find_access(str(lab.kubeconfig), None, {})) as client:
            started = time.perf_counter()
            await asyncio.gather(*(bind(client) for _ in range(clients)))
            return time.perf_counter() - started

    return asyncio.run(bind_all())


@contextmanager
def running_roost(lab: KubeLab, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "roost", "scheduler", "--kubeconfig", lab.kubeconfig]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            yield process
        finally:
            process.terminate()


def time_lone_pod(lab: KubeLab, like: Object, name: str) -> float:
    """From asking for it to be created until a read shows its node."""
    pod = like | {"metadata": like["metadata"] | {"name": name}}
    started = time.perf_counter()
    lab.api.create(pod)
    wait_for(lambda: lab.api.get(pod)["spec"].get("nodeName"), longest_pause=0.005)
    return time.perf_counter() - started


def time_roost(lab: KubeLab, pods: list[Object]) -> tuple[float, list[float], int]:
    """Seconds for the queue and for some lone pods, and its peak memory in MB."""
    log, started = lab.folder / "roost.log", time.perf_counter()
    with running_roost(lab, log) as process:
        wait_for(lambda: log.read_bytes().count(b"event=bound") >= len(pods), longest_pause=0.1)
        seconds = time.perf_counter() - started
        wait_for(
            lambda: len(lab.api.items("Event", fieldSelector="reason=Scheduled")) >= len(pods),
            "the cluster to be idle",
            longest_pause=5,
        )
        samples = pods[:: len(pods) // 30]
        lone = [time_lone_pod(lab, like, f"lone-{n}") for n, like in enumerate(samples)]
        status = Path(f"/proc/{process.pid}/status").read_text()
    return seconds, lone, int(status.partition("VmHWM:")[2].split()[0]) // 1024


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scheduler", description=__doc__)
    add_mix_options(parser)
    parser.add_argument("--alone", action="store_true", help="leave kube-scheduler out")
    parser.add_argument("--runs", type=int, default=3, help="of roost, and of bare bindings")
    options = parser.parse_args()
    mix, count = REPLICATED.scaled(options.scale), round(PODS * options.scale)
    nodes, deployments = make_nodes(mix, options.seed), make_deployments(mix, options.seed)
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
        stock = None
        if not options.alone:
            stock = time_scheduler(nodes, deployments, count, Path(folder, "stock")).wall_seconds
        for each in deployments:
            each["spec"]["template"]["spec"]["schedulerName"] = "roost"
        bares: dict[int, list[float]] = {clients: [] for clients in BARE_CLIENTS}
        runs = []
        for run in range(options.runs):
            for clients, times in bares.items():
                with KubeLab(Path(folder, f"bare-{run}-{clients}")) as lab:
                    pods = fill_queue(lab, nodes, deployments, count)
                    times.append(time_bare_bindings(lab, pods, nodes, clients))
            with KubeLab(Path(folder, f"roost-{run}")) as lab:
                runs.append(time_roost(lab, fill_queue(lab, nodes, deployments, count)))
            print(f"bare, by clients: {bares}; roost: {runs[-1][0]:.2f}", file=sys.stderr)
    bare, own = min(map(statistics.median, bares.values())), statistics.median(r[0] for r in runs)
    lone, memory = [seconds for run in runs for seconds in run[1]], max(run[2] for run in runs)
    print(f"{count:,} pending pods on {len(nodes):,} nodes")
    for name, seconds in ("kube-scheduler", stock), ("bare bindings", bare), ("roost", own):
        if seconds:
            print(f"{name:<16}{seconds:>7.1f} s{count / seconds:>7.0f} pods/s")
    print(f"roost's peak memory: {memory} MB")
    print(f"A lone pod: {statistics.median(lone):.3f} s at the median, {max(lone):.3f} s at most")
    targets = [("share of the bare rate", bare / own, 0.7)]
    targets += [("times kube-scheduler's rate", stock / own, 3)] if stock else []
    for what, figure, target in targets:
        print(f"{what}: {figure:.2f}{'' if figure >= target else f'  MISSED {target}'}")
    return int(any(figure < target for _, figure, target in targets) or max(lone) > 0.2)


if __name__ == "__main__":
    sys.exit(main())
