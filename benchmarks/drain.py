"""How long a drain takes to plan and, with --live, how many requests it fails beside the stock one.

Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import mix as mixes
from benchmarks.roost_process import run_roost
from benchmarks.snapshot import write_snapshot
from tests.backends.kubernetes import drill as on_kubernetes
from tests.backends.swarm import drill as on_swarm
from tests.backends.swarm.live import wait_for_state
from tests.labs import DockerLab, LabUnavailable, wait_for
from tests.labs.kubelets import KubeletLab

TARGET_SECONDS_FOR_ONE = 2
TARGET_SECONDS, TARGET_MEGABYTES, TARGET_MOVES = 30, 1000, 1.2
FULL = 0.8


def one_node(folder: Path) -> Iterator[str]:
    snapshot, pods = write_snapshot(mixes.REPLICATED, 1, folder)
    output, runs = folder / "drain.json", []
    for _ in range(3):
        run_roost(["drain", "node-00000", "--cluster", snapshot, "-o", "json"], output)
        answer = json.loads(output.read_bytes())
        runs.append(sum(answer["seconds"].values()) - answer["seconds"]["read"])
    seconds, moves = sorted(runs)[1], len(answer["waves"][0]["moves"])
    print(f"One node of 5,000, with {pods:,} pods: {moves} moves, {seconds:.1f} s beyond reading")
    if seconds > TARGET_SECONDS_FOR_ONE or answer["blocked"]:
        yield f"one node is blocked, or took over {TARGET_SECONDS_FOR_ONE} s"


def _shrink_to_fit(nodes: Path, workloads: Path) -> None:
    """Scales each node's CPUs so that the work fills `FULL` of them, and takes their taints off."""
    listing = json.loads(nodes.read_bytes())
    wanted = 0.0
    for each in json.loads(workloads.read_bytes())["items"]:
        cpu = each["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]
        wanted += each["spec"]["replicas"] * int(cpu.removesuffix("m"))
    has = sum(int(n["status"]["capacity"]["cpu"]) for n in listing["items"])
    for node in listing["items"]:
        node["spec"] = {}
        for room in (node["status"]["capacity"], node["status"]["allocatable"]):
            room["cpu"] = f"{round(int(room['cpu']) * wanted / FULL / has)}m"
    nodes.write_text(json.dumps(listing))


def every_node(folder: Path) -> Iterator[str]:
    mix, output = mixes.REPLICATED.scaled(0.1), folder / "drain.json"
    nodes, workloads = mixes.write_mix(mix, 1, folder)
    _shrink_to_fit(nodes, workloads)
    words = ["drain", "*", "--rolling", "-f", workloads, "--cluster", nodes, "-o", "json"]
    usage, answer = run_roost(words, output), json.loads(output.read_bytes())
    moves = sum(len(wave["moves"]) for wave in answer["waves"]) / mix.replicas
    print(
        f"Each of {mix.nodes} nodes in turn, {FULL:.0%} full: {len(answer['waves'])} waves, "
        f"{moves:.2f} moves a replica, {usage.seconds:.1f} s, {usage.peak_megabytes:.0f} MB"
    )
    if answer["blocked"] or moves > TARGET_MOVES:
        yield f"the rolling drain is blocked, or has over {TARGET_MOVES} moves a replica"
    if usage.seconds > TARGET_SECONDS or usage.peak_megabytes > TARGET_MEGABYTES:
        yield f"the rolling drain took over {TARGET_SECONDS} s or {TARGET_MEGABYTES:,} MB"


def _report(name: str, answers: Counter[str], seconds: float) -> Iterator[str]:
    failed = answers.total() - answers["ok"]
    print(f"{name:<24}{failed:>5,} of {answers.total():,} requests failed, in {seconds:.0f} s")
    if failed and "roost" in name:
        yield f"{name} failed a request"


def _timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def _reboot(command: str, node: str) -> None:
    subprocess.run(command, shell=True, check=True, env=os.environ | {"ROOST_NODE": node})


def swarm() -> Iterator[str]:
    with DockerLab(("m", "a", "b", "c")) as lab:
        reboot = on_swarm.reboot_command(lab)

        def with_roost() -> None:
            lab.roost("drain", "[abc]", "--rolling", "--apply", "--yes", "--exec", reboot)

        def with_docker() -> None:
            """Stock Swarm can't keep a pair together, so a controller finds its next node."""
            lab.spawn_roost("controller", "--settle", "600")
            for node in "abc":
                lab.docker("node", "update", "--availability=drain", node)
                wait_for(lambda node=node: is_whole_without(node), "the tasks to move", timeout=180)
                _reboot(reboot, node)
                wait_for_state(lab, node, "ready")
                lab.docker("node", "update", "--availability=active", node)

        def is_whole_without(node: str) -> bool:
            running = {name: lab.running(f"s_{name}") for name in on_swarm.SERVICES}
            return all(
                (n.total(), n[node]) == (on_swarm.SERVICES[s], 0) for s, n in running.items()
            )

        for name, drain in (
            ("Swarm, roost drain", with_roost),
            ("Swarm, stock drain", with_docker),
        ):
            lab.reset()
            with on_swarm.serving(lab) as answers:
                seconds = _timed(drain)
            yield from _report(name, answers, seconds)


def kubernetes(folder: Path) -> Iterator[str]:
    with KubeletLab(folder, "a", "b", "c") as lab:
        reboot, access = on_kubernetes.reboot_command(lab), ["--kubeconfig", str(lab.kubeconfig)]

        def kubectl(*words: str) -> None:
            command = [lab.programs / "kubectl", *access, "--cache-dir", folder / "cache", *words]
            subprocess.run(command, check=True, capture_output=True)

        def with_roost() -> None:
            words = ["drain", "[ab]", "--rolling", "--apply", "--yes", "--exec", reboot, *access]
            subprocess.run([sys.executable, "-m", "roost", *words], check=True, capture_output=True)

        def with_kubectl() -> None:
            for node in "ab":
                kubectl("drain", node, "--ignore-daemonsets")
                kubectl("wait", "--for=condition=Ready", "pod", "--all", "--timeout=180s")
                _reboot(reboot, node)
                kubectl("uncordon", node)

        lab.start_scheduler()
        kubectl("cordon", "c")
        for name, drain in (
            ("Kubernetes, roost drain", with_roost),
            ("Kubernetes, stock drain", with_kubectl),
        ):
            wait_for(lambda: not lab.api.items("Pod"), "the last pods to go", timeout=120)
            with on_kubernetes.serving(lab, "c") as answers:
                seconds = _timed(drain)
            yield from _report(name, answers, seconds)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.drain", description=__doc__)
    parser.add_argument("--live", action="store_true", help="reboot real engines and kubelets")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-", dir="/tmp") as name:
        folder = Path(name)
        try:
            parts = (
                (swarm(), kubernetes(folder))
                if options.live
                else (every_node(folder), one_node(folder))
            )
            missed = [shortfall for part in parts for shortfall in part]
        except LabUnavailable as lack:
            print(f"Skipped: {lack}.")
            return 0
    for shortfall in missed:
        print(f"MISSED: {shortfall}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
