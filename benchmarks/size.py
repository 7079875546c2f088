"""How far `roost size` is above a lower bound on real prices, beside a model of Karpenter's method.

Exits 1 if a target is missed.
"""

import argparse
import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.karpenter_model import Deployment, Machine, karpenter_price
from benchmarks.mix import HOST, ZONE, Object
from benchmarks.roost_process import run_roost
from roost.engine.search.size.needs import cheapest_mix

TARGET_PERCENTS = {300: 5, 3_000: 2, 30_000: 2}
TARGET_SECONDS, TARGET_MEGABYTES, TARGET_SECONDS_FOR_ALL_TYPES = 30, 1000, 10
ZONES = ("a", "b", "c")
MILLICPUS = (100, 250, 500, 1000, 2000)
MEBIBYTES = (128, 256, 512, 1024, 2048, 4096, 8192)
DAEMON = (100, 128, 1)
_PREFIX = "label:karpenter.k8s.aws/instance-"


def make_deployments(pods: int, seed: int) -> list[Deployment]:
    random, found = Random(seed), []
    while pods:
        pods -= (replicas := min(random.randint(1, 20), pods))
        size = random.choice(MILLICPUS), random.choice(MEBIBYTES), 1
        found.append(Deployment(size, replicas, len(found) % 3 == 0, len(found) % 3 == 1))
    return found


def _manifest(kind: str, name: str, size: tuple[int, ...], rules: Object, **more: int) -> Object:
    requests = {"cpu": f"{size[0]}m", "memory": f"{size[1]}Mi"}
    pod = {"containers": [{"name": "main", "image": "app", "resources": {"requests": requests}}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod | rules}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template, **more}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def manifests(deployments: list[Deployment]) -> Iterator[Object]:
    yield _manifest("DaemonSet", "agent", DAEMON, {})
    for number, each in enumerate(deployments):
        own, rules = {"labelSelector": {"matchLabels": {"app": f"app-{number}"}}}, {}
        if each.is_apart:
            terms = {
                "requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": HOST}]
            }
            rules = {"affinity": {"podAntiAffinity": terms}}
        elif each.is_spread:
            spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            rules = {"topologySpreadConstraints": [own | spread]}
        yield _manifest("Deployment", f"app-{number}", each.size, rules, replicas=each.replicas)


def _machine(row: dict[str, str]) -> Machine:
    size = round(float(row["cpus"]) * 1000), int(row["memory"].removesuffix("Mi")), int(row["pods"])
    return Machine(
        float(row["price"]), tuple(has - own for has, own in zip(size, DAEMON, strict=True))
    )


def _bound(machines: list[Machine], deployments: list[Deployment]) -> float:
    """The cheapest mix of fractions of nodes that holds the total demand, beside the DaemonSet."""
    demand = np.sum([np.array(each.size) * each.replicas for each in deployments], axis=0)
    shares, prices = (
        np.array([m.room for m in machines]).T / demand[:, None],
        np.array([m.price for m in machines]),
    )
    return float(cheapest_mix(shares, np.ones(3), prices).counts @ prices)


def _compare(
    rows: list[dict[str, str]], pods: int, seed: int, folder: Path, limit: list[str]
) -> tuple[float, ...]:
    types, work, output = folder / "types.csv", folder / "work.json", folder / "size.json"
    with types.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    deployments, machines = make_deployments(pods, seed), list(map(_machine, rows))
    work.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [*manifests(deployments)]})
    )
    words = ["size", "-f", work, "--types", types, "--zones", ",".join(ZONES), "-o", "json", *limit]
    usage, answer = run_roost(words, output), json.loads(output.read_bytes())
    if any(each["unplaced"] for each in answer["workloads"]):
        raise RuntimeError("replicas were left out")
    bound, model = _bound(machines, deployments), karpenter_price(machines, deployments, len(ZONES))
    above = [100 * (price / bound - 1) for price in (answer["price"], answer["bound"], model)]
    figures = "".join(f"{each:>+10.1f}%" for each in above)
    costs = f"{usage.seconds:>9.1f}{usage.peak_megabytes:>6.0f}"
    print(f"{len(rows):>6,}{pods:>8,}{seed:>6}{figures}{costs}", flush=True)
    return above[0], *usage


def _benchmark(options: argparse.Namespace, folder: Path) -> Iterator[str]:
    every = list(csv.DictReader((options.packing / "aws-us-east-1.csv").read_text().splitlines()))
    usual = [
        r
        for r in every
        if r[_PREFIX + "category"] in ("c", "m", "r") and int(r[_PREFIX + "cpu"]) <= 32
    ]
    compared = f"{'roost':>11}{'its bound':>11}{'the model':>11}"
    print(f"{'types':>6}{'pods':>8}{'seed':>6}{compared}{'seconds':>9}{'MB':>6}")
    for pods in options.pods:
        for seed in range(1, (options.seeds if pods < 30_000 else 1) + 1):
            above, seconds, megabytes = _compare(usual, pods, seed, folder, ["--time-limit", "20"])
            if (
                above > TARGET_PERCENTS[pods]
                or seconds > TARGET_SECONDS
                or megabytes > TARGET_MEGABYTES
            ):
                yield f"{pods:,} pods, seed {seed}"
    if _compare(every, 300, 1, folder, [])[1] > TARGET_SECONDS_FOR_ALL_TYPES:
        yield f"all the types took over {TARGET_SECONDS_FOR_ALL_TYPES} s"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.size", description=__doc__)
    parser.add_argument("--packing", type=Path, metavar="FOLDER", help="with aws-us-east-1.csv")
    parser.add_argument(
        "--pods", type=int, nargs="+", choices=TARGET_PERCENTS, default=[*TARGET_PERCENTS]
    )
    parser.add_argument("--seeds", type=int, default=3, help="the largest size gets only one")
    options = parser.parse_args()
    if not options.packing:
        print("Skipped: it needs --packing.")
        return 0
    with tempfile.TemporaryDirectory(prefix="roost-benchmark-") as folder:
        missed = list(_benchmark(options, Path(folder)))
    for shortfall in missed:
        print(f"MISSED: {shortfall}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
