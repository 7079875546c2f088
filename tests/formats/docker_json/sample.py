"""Builds objects in the shape of Docker's API, and reads them as files."""

import json

from roost.formats.docker_json import read_docker
from roost.formats.documents import parse_documents
from roost.formats.reading import Reading, ReadOptions
from roost.formats.sources import Source
from roost.formats.yaml_tree import Dialect


def node(name, *, state="ready", spec=None, description=None, **fields):
    return {
        "ID": f"id-{name}",
        "Spec": {"Labels": None, "Role": "worker", "Availability": "active", **(spec or {})},
        "Description": {
            "Hostname": name,
            "Platform": {"Architecture": "x86_64", "OS": "linux"},
            "Resources": {"NanoCPUs": 4 * 10**9, "MemoryBytes": 2**33},
            **(description or {}),
        },
        "Status": {"State": state, "Addr": "10.0.0.1"},
        **fields,
    }


def service(name, *, stack="shop", labels=None, template=None, **spec):
    return {
        "ID": f"id-{name}",
        "Spec": {
            "Name": f"{stack}_{name}" if stack else name,
            "Labels": {
                **({"com.docker.stack.namespace": stack} if stack else {}),
                **(labels or {}),
            },
            "TaskTemplate": {"ContainerSpec": {"Image": "busybox"}, **(template or {})},
            "Mode": {"Replicated": {"Replicas": 3}},
            **spec,
        },
    }


def reserving(memory):
    return {"Resources": {"Reservations": {"MemoryBytes": memory}, "Limits": {"NanoCPUs": 10**9}}}


def task(of, on, *, slot=1, state="running", desired="running", memory=0, ports=(), **fields):
    return {
        "ID": f"{of}-{on}-{slot}-{state}-{desired}",
        "ServiceID": f"id-{of}",
        "NodeID": f"id-{on}" if on else "",
        "Slot": slot,
        "Spec": reserving(memory),
        "DesiredState": desired,
        "Status": {"State": state, "PortStatus": {"Ports": list(ports)}},
        **fields,
    }


def host_port(published, target=80):
    return {
        "Protocol": "tcp",
        "TargetPort": target,
        "PublishedPort": published,
        "PublishMode": "host",
    }


def documents(text):
    return parse_documents(Source("swarm.json", text), Dialect.COMPOSE)


def read(*objects, stack="shop") -> Reading:
    return read_docker(documents(json.dumps(objects, indent=2)), ReadOptions(stack=stack))
