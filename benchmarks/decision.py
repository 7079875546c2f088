"""Times the gateway's decision for one container, beside `plan` on the same state.

python -m benchmarks.decision --nodes 1000 --containers 50000
"""

import argparse
import gc
import hashlib
import statistics
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from roost import engine
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.inventory import KnownContainer
from roost.backends.gateway.placing import Placer
from roost.formats.docker_json.containers import ContainerFacts, facts_of_create, read_container
from roost.formats.docker_json.engines import Declaration, read_engine
from roost.model import NodeInfo, NodeState, Problem, Strategy

REPLICAS = 10
SERVICES = 5
"""In each project."""

Rules = Callable[[str, str], dict[str, Any]]
RULES: dict[str, Rules] = {
    "no rule": lambda project, service: {},
    "glob": lambda project, service: {"Env": [f"affinity:container!={project}_{service}_*"]},
    "regex": lambda project, service: {
        "Env": [f"affinity:container!=/{project}_{service}_[0-9]+/"]
    },
    "label": lambda project, service: {
        "Env": [f"affinity:app!=~{project}-{service}", "constraint:disk==ssd"]
    },
    "roost.rules": lambda project, service: {
        "Labels": {
            "roost.rules": f"[{{separate: {service}, topology: engine.labels.rack}},"
            " {spread: engine.labels.zone, weight: 5}]"
        }
    },
}


def make_nodes(count: int) -> list[NodeInfo]:
    nodes = []
    for number in range(count):
        disk = "ssd" if number % 4 else "hdd"
        labels = [f"zone=z{number % 3}", f"rack=r{number % 100}", f"disk={disk}"]
        info = {"NCPU": 64, "MemTotal": 256 * 2**30, "OSType": "linux", "Labels": labels}
        nodes.append(read_engine(Declaration(name=f"e{number}", url=""), info, [], None))
    return nodes


def make_facts(project: str, service: str, number: int, rules: Rules) -> ContainerFacts:
    body = rules(project, service)
    body["HostConfig"] = {"Memory": 2**28, "NanoCpus": 10**8, "NetworkMode": f"{project}_default"}
    body["Labels"] = {
        **body.get("Labels", {}),
        "app": f"{project}-{service}",
        "com.docker.compose.project": project,
        "com.docker.compose.service": service,
        "com.docker.compose.container-number": str(number),
        "com.docker.compose.oneoff": "False",
    }
    return facts_of_create(body, f"{project}_{service}_{number}")


def made(facts: ContainerFacts, node: str) -> KnownContainer:
    container_id = hashlib.sha256(facts.name.encode()).hexdigest()
    return KnownContainer(engine=node, facts=replace(facts, id=container_id), state="running")


def fill(nodes: list[NodeInfo], containers: int) -> Fleet:
    """Four in five containers have rules, and each service has a selector of its own."""
    fleet, kinds = Fleet(), list(RULES.values())
    fleet.inventory.compiled.set_nodes(nodes)
    for index in range(containers):
        service, number = divmod(index, REPLICAS)
        project, kind = divmod(service, SERVICES)
        facts = make_facts(f"p{project}", f"s{kind}", number + 1, kinds[kind])
        fleet.inventory.put(made(facts, nodes[index % len(nodes)].name))
    return fleet


def decide(fleet: Fleet, facts: ContainerFacts) -> float:
    """Milliseconds to read the rules, choose, check the choice and book it."""
    began = time.perf_counter()
    node = Placer(fleet, Strategy.SPREAD, facts, (), facts.networks).choose()
    fleet.inventory.put(made(facts, node))
    return (time.perf_counter() - began) * 1000


def plan_afresh(fleet: Fleet, nodes: list[NodeInfo], facts: ContainerFacts) -> float:
    running = [
        replace(read_container(each.facts).workload, running={each.engine: 1})
        for each in fleet.inventory.containers.values()
    ]
    problem = Problem(tuple(nodes), (*running, replace(read_container(facts).workload, given=True)))
    began = time.perf_counter()
    plan = engine.plan(problem, Strategy.SPREAD)
    assert plan.additions
    return (time.perf_counter() - began) * 1000


def show(title: str, times: list[float]) -> None:
    times = sorted(times)
    columns = statistics.median(times), times[len(times) * 99 // 100], times[-1]
    print(f"{title:<34}" + "".join(f"{each:>11,.2f}" for each in columns), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--containers", type=int, default=50_000)
    parser.add_argument("--decisions", type=int, default=200, help="for each row")
    parser.add_argument("--no-peer", action="store_true", help="leave out `plan`, which is slow")
    options = parser.parse_args()
    nodes, began = make_nodes(options.nodes), time.perf_counter()
    fleet = fill(nodes, options.containers)
    gc.freeze()  # As the gateway does once it has listed its engines.
    seconds = time.perf_counter() - began
    print(f"{options.nodes:,} nodes and {options.containers:,} containers, read in {seconds:.1f} s")
    print(f"{'milliseconds':<34}{'median':>11}{'99%':>11}{'most':>11}")
    for kind, (title, rules) in enumerate(RULES.items()):
        for number, novelty in enumerate(("new selector", "known selector"), 1):
            projects = (f"new{kind}x{each}" for each in range(options.decisions))
            times = [decide(fleet, make_facts(each, "web", number, rules)) for each in projects]
            show(f"{title}, {novelty}", times)
    changes = {"one engine pauses": [replace(nodes[0], state=NodeState.PAUSE), *nodes[1:]]}
    changes |= {"one engine leaves": nodes[1:], "one engine joins": nodes}
    for title, changed in changes.items():
        began = time.perf_counter()
        fleet.inventory.compiled.set_nodes(changed)
        show(title, [(time.perf_counter() - began) * 1000])
    if not options.no_peer:
        facts = make_facts("peer", "web", 1, RULES["glob"])
        show("engine.plan, from scratch", [plan_afresh(fleet, nodes, facts)])


if __name__ == "__main__":
    main()
