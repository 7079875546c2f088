"""Records the state of a lab's Swarm, and builds it again on another."""

import base64
import copy
import hashlib
import json
import re
import socket
import time
from collections import Counter
from pathlib import Path

from tests.labs import wait_for

SAMPLES = Path(__file__).parent / "samples"
NODES = ("pi", "jetson-nano", "nuc")
_STATE, _PREVIOUS = "roost.board", "roost.previous"


def record(lab):
    return {
        "time": round(time.time()),
        "nodes": {
            node["Description"]["Hostname"]: {"ID": node["ID"], "Spec": node["Spec"]}
            for node in lab.api("/nodes")
        },
        "networks": [
            {key: network[key] for key in ("Id", "Name", "Driver", "Labels")}
            for network in lab.api("/networks")
            if network["Scope"] == "swarm" and not network["Ingress"]
        ],
        "services": {
            service["Spec"]["Name"]: {
                **{key: service[key] for key in ("ID", "Spec", "PreviousSpec") if key in service},
                "running": lab.running(service["ID"]),
            }
            for service in lab.api("/services")
        },
        "configs": [_opened(config["Spec"]) for config in lab.api("/configs")],
    }


def rebuild(lab, sample):
    """On a clean Swarm of `NODES`. Returns the sample, with that Swarm's IDs."""
    old = json.loads((SAMPLES / sample).read_text())
    ids = {node["ID"]: lab.api(f"/nodes/{name}")["ID"] for name, node in old["nodes"].items()}
    for network in old["networks"]:
        body = {key: value for key, value in network.items() if key != "Id"}
        ids[network["Id"]] = lab.api("/networks/create", method="POST", body=body)["Id"]
    for service in _mapped(old, ids)["services"].values():
        if "PreviousSpec" in service:
            ids[service["ID"]] = _create(lab, _confined(service["PreviousSpec"], {}))
            continue
        # A second write would give it a `PreviousSpec`, so pauses have to place its tasks.
        _open_only(lab, _mapped(old["nodes"], ids), service["running"])
        made = ids[service["ID"]] = _create(lab, service["Spec"])
        wait_for(lambda made=made, ran=service["running"]: lab.running(made) == ran, "its tasks")
    new = _mapped(old, ids)
    services = [service for service in new["services"].values() if "PreviousSpec" in service]

    _open_only(lab, new["nodes"], NODES)
    _place_tasks(lab, services)
    for service in services:
        _write(lab, "services", service["ID"], service["PreviousSpec"])
    # In the release's order: it held a node first, and then steered.
    for node in new["nodes"].values():
        _write(lab, "nodes", node["ID"], node["Spec"])
    for service in services:
        _write(lab, "services", service["ID"], service["Spec"])

    for name, service in old["services"].items():
        spec = lab.api(f"/services/{name}")["Spec"]
        ids |= dict(zip(_digests(service["Spec"]), _digests(spec), strict=True))
    for config in old["configs"]:
        body = _closed(_mapped(config, ids), time.time() - old["time"])
        lab.api("/configs/create", method="POST", body=body)
    return new


def let_in(lab):
    """Makes each container of moving.yml healthy."""
    for node in lab.names:
        for container in lab.api("/containers/json", node=node):
            if "starting" in container["Status"]:
                lab.docker("exec", container["Id"], "touch", "/tmp/let-in", node=node, check=False)


def _create(lab, spec):
    return lab.api("/services/create", method="POST", body=spec)["ID"]


def _open_only(lab, nodes, names):
    for name, node in nodes.items():
        availability = "active" if name in names else "pause"
        _write(lab, "nodes", node["ID"], node["Spec"] | {"Availability": availability})


def _place_tasks(lab, services):
    """Opens one more node at a time, fullest first, since Swarm fills the emptiest."""
    for opened in range(1, max(len(service["running"]) for service in services) + 1):
        wanted = {s["ID"]: dict(Counter(s["running"]).most_common(opened)) for s in services}
        for each in services:
            _write(lab, "services", each["ID"], _confined(each["PreviousSpec"], wanted[each["ID"]]))

        def have_arrived(wanted=wanted):
            let_in(lab)
            return all(lab.running(service) == counts for service, counts in wanted.items())

        wait_for(have_arrived, "the tasks to run where they ran")


def _confined(spec, counts):
    spec = copy.deepcopy(spec)
    spec["Mode"] = {"Replicated": {"Replicas": sum(counts.values())}}
    closed = [f"node.hostname != {name}" for name in NODES if name not in counts]
    spec["TaskTemplate"]["Placement"]["Constraints"] = closed
    return spec


def _write(lab, kind, key, spec):
    def has_landed():
        path = f"/{kind}/{key}"
        try:
            version = lab.api(path)["Version"]["Index"]
            lab.api(f"{path}/update?version={version}", method="POST", body=spec)
        except RuntimeError as error:
            if "out of sequence" not in str(error):
                raise
            return False
        return True

    wait_for(has_landed, f"a write to {key}")


def _mapped(value, ids):
    """IDs also stand in names of labels, and in JSON within labels."""
    return json.loads(re.sub("|".join(ids), lambda found: ids[found[0]], json.dumps(value)))


def _opened(config):
    """With its data as text, and without the name of this machine."""
    labels = {
        key: value.replace(f" on {socket.gethostname()} ", " on somewhere ")
        for key, value in config["Labels"].items()
    }
    return config | {"Labels": labels, "Data": base64.b64decode(config["Data"]).decode()}


def _closed(config, seconds_since):
    """As if the release had written it just now."""
    labels, name = config["Labels"], config["Name"]
    if _STATE in labels:
        labels[_STATE] = re.sub(
            r'(?<="until":)[\d.]+', lambda at: str(float(at[0]) + seconds_since), labels[_STATE]
        )
    if _PREVIOUS in labels:
        name = f"roost-previous-{labels[_PREVIOUS]}-{_digest(json.loads(config['Data']))}"
    return config | {"Name": name, "Data": base64.b64encode(config["Data"].encode()).decode()}


def _digests(spec):
    """Of a spec with no fence, and of its task, as the release made them.

    They cover the network's ID, so they change with the Swarm. roost's own code must not make
    them, or a change to it would pass unseen.
    """
    spec = _pruned(spec | {"TaskTemplate": spec["TaskTemplate"] | {"ForceUpdate": None}})
    return _digest(spec), _digest(spec["TaskTemplate"])


def _digest(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _pruned(value):
    if isinstance(value, dict):
        value = {key: kept for key, each in value.items() if (kept := _pruned(each)) is not None}
    elif isinstance(value, list):
        value = [_pruned(each) for each in value]
    return value or None
