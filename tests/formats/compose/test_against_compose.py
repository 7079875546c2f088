"""roost and the real `docker compose config` read random projects alike.

ROOST_COMPOSE_PROJECTS sets how many.
"""

import os
import subprocess
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from roost.formats.compose import load_project, read_project
from roost.formats.compose.mounts import mounts_of
from roost.formats.reading import ReadOptions
from roost.formats.sources import Source, read_text
from roost.model import NANO, Apart, InputError, Spread, WorkloadInfo
from tests.formats.compose.random_projects import RandomProject, write_project

pytestmark = pytest.mark.lab

PROJECTS = int(os.environ.get("ROOST_COMPOSE_PROJECTS", "100"))
BATCH = 25
# Compose refuses a port listed twice, and `mem_limit` beside `limits` that has no `memory`.
HARMLESS = ("are equal", "distinct values on 'mem_")


def run_compose(binary: Path, project: RandomProject, home: Path) -> subprocess.CompletedProcess:
    command = [str(binary), *(f"--file={file}" for file in project.files)]
    command += [f"--profile={profile}" for profile in project.profiles]
    command += [f"--project-name={project.name}"] if project.name else []
    return subprocess.run(
        [*command, "config"],
        env={"HOME": str(home), **project.environ},
        cwd=home,
        capture_output=True,
        text=True,
        check=False,
    )


def expected_from(service: dict, run_as: str) -> dict:
    """What roost should make of a service as Compose prints it."""
    deploy = service.get("deploy", {})
    placement, resources = deploy.get("placement", {}), deploy.get("resources", {})
    reserved = resources.get("reservations", {})
    memory = reserved.get("memory")
    cpus = reserved.get("cpus", 0)
    if run_as == "engines":
        limit = service.get("mem_limit") or resources.get("limits", {}).get("memory")
        memory = limit or service.get("mem_reservation") or memory
        cpus = service.get("cpus") or resources.get("limits", {}).get("cpus") or cpus
    requests = Counter(memory=int(memory or 0), cpu=int(Decimal(str(cpus)) * NANO))
    for entry in reserved.get("generic_resources", []):
        spec = entry["discrete_resource_spec"]
        requests[spec["kind"]] += spec["value"]
    for device in reserved.get("devices", []):
        requests["gpu"] += abs(device["count"])

    ports, ranges = set(), set()
    for port in service.get("ports", []):
        published = port.get("published", "0")
        if published == "0" or (run_as == "stack" and port["mode"] != "host"):
            continue
        if "-" in published:
            first, last = map(int, published.split("-"))
            ranges.add(last - first + 1)
        else:
            address = port.get("host_ip", "").replace("0.0.0.0", "")
            ports.add((int(published), port["protocol"], address))

    environment = [f"{k}={v}" for k, v in service.get("environment", {}).items() if ":" in k]
    extension = [
        entry if isinstance(entry, str) else "separate: web, weight: 5"
        for entry in service.get("x-roost", [])
    ]
    labels = {**deploy.get("labels", {}), **service.get("labels", {})}
    return {
        "replicas": deploy.get("replicas", service.get("scale")),
        "requests": dict(+requests),
        "ports": ports,
        "caps": ranges | {placement.get("max_replicas_per_node", 0)} - {0},
        "spread": [each["spread"] for each in placement.get("preferences", [])],
        "rules": {*placement.get("constraints", []), *environment, *extension},
        "labels": {name: text.replace("$$", "$") for name, text in labels.items()},
        "order": deploy.get("update_config", {}).get("order", ""),
        "mounts": {
            (m["type"], m.get("source", ""), m["target"], m.get("read_only", False))
            for m in service.get("volumes", [])
        },
    }


def found_in(workload: WorkloadInfo, counted: bool, service, directory: str) -> dict:
    spreads = [rule for rule in workload.rules if isinstance(rule, Spread)]
    caps = [r for r in workload.rules if r.origin.text.startswith(("ports", "max_replicas"))]
    implied = [rule for rule in workload.rules if rule.origin.text.startswith("driver")]
    return {
        "replicas": workload.replicas if counted else None,
        "requests": {request.resource: request.amount for request in workload.requests},
        "ports": {(port.number, port.protocol, port.address) for port in workload.ports},
        "caps": {rule.at_most + 1 for rule in caps if isinstance(rule, Apart)},
        "spread": [rule.topology.key for rule in spreads],
        "rules": {r.origin.text for r in workload.rules if r not in (*spreads, *caps, *implied)},
        "labels": {
            key.removeprefix("labels."): text
            for key, text in workload.attributes.items()
            if key.startswith("labels.") and not key.startswith("labels.com.docker.")
        },
        "order": service.at("deploy", "update_config", "order").text,
        "mounts": {
            (
                m.kind,
                os.path.abspath(Path(directory, m.source)) if m.kind == "bind" else m.source,
                m.target,
                m.read_only,
            )
            for m in mounts_of(service)
        },
    }


def read_with_roost(project: RandomProject, run_as) -> tuple[str, dict]:
    options = ReadOptions(
        stack=project.name, run_as=run_as, profiles=project.profiles, environ=project.environ
    )
    loaded = load_project([Source(file, read_text(file)) for file in project.files], options)
    reading = read_project(loaded, options)
    return loaded.name, {
        each.name: found_in(
            each, each.name not in reading.uncounted, loaded.services[each.name], loaded.directory
        )
        for each in reading.workloads
    }


@pytest.mark.parametrize("first", range(0, PROJECTS, BATCH))
def test_random_projects_are_read_as_compose_reads_them(compose_binary, tmp_path, first):
    accepted = 0
    for seed in range(first, first + BATCH):
        folder = tmp_path / f"My.App_{seed}"
        project = write_project(seed, folder)
        result = run_compose(compose_binary, project, tmp_path)
        if result.returncode != 0:
            print(f"Compose refuses {folder}: {result.stderr}")
            if not any(words in result.stderr for words in HARMLESS):
                with pytest.raises(InputError):
                    read_with_roost(project, "engines")
            continue
        accepted += 1
        config = yaml.safe_load(result.stdout)  # Its JSON leaves out `x-roost`.
        for run_as in ("stack", "engines"):
            expected = {name: expected_from(s, run_as) for name, s in config["services"].items()}
            name, found = read_with_roost(project, run_as)
            assert name == config["name"], folder
            assert found == expected, folder
    print(f"Compose accepted {accepted} of {BATCH}")
    assert accepted > BATCH / 2
