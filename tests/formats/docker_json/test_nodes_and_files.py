import json

import msgspec
import pytest

from roost.formats.docker_json import (
    Service,
    SwarmNode,
    Task,
    is_docker_json,
    read_docker,
    read_swarm,
)
from roost.formats.reading import ReadOptions
from roost.model import UNLIMITED, InputError, NodeState, Taint, TaintEffect
from tests.formats.docker_json.sample import documents, node, read, service, task


def test_a_nodes_attributes_and_capacity():
    generic = [
        {"NamedResourceSpec": {"Kind": "gpu", "Value": "a"}},
        {"NamedResourceSpec": {"Kind": "gpu", "Value": "b"}},
        {"DiscreteResourceSpec": {"Kind": "ssd", "Value": 3}},
    ]
    description = {
        "Resources": {"NanoCPUs": 10**9, "MemoryBytes": 512, "GenericResources": generic},
        "Engine": {"Labels": {"a": "b"}, "Plugins": [{"Type": "Volume", "Name": "local"}]},
    }
    written = node("pi", spec={"Labels": {"Zone": "east"}}, description=description)
    (pi,) = read({**written, "ManagerStatus": {"Leader": True}}).nodes
    assert pi.attributes == {
        "node.name": "pi",
        "node.hostname": "pi",
        "node.id": "id-pi",
        "node.role": "manager",
        "node.ip": "10.0.0.1",
        "node.platform.os": "linux",
        "node.platform.arch": "x86_64",
        "node.plugins": ("Volume/local",),
        "node.labels.Zone": "east",
        "engine.labels.a": "b",
    }
    unlimited = {"pods": UNLIMITED, "ephemeral-storage": UNLIMITED}
    assert pi.capacity == {"cpu": 10**9, "memory": 512, "gpu": 2, "ssd": 3, **unlimited}


@pytest.mark.parametrize(
    ("state", "availability", "expected"),
    [
        ("ready", "active", NodeState.READY),
        ("ready", "pause", NodeState.PAUSE),
        ("ready", "drain", NodeState.DRAIN),
        ("down", "drain", NodeState.DOWN),
        ("unknown", "active", NodeState.PAUSE),
    ],
)
def test_states(state, availability, expected):
    reading = read(node("a", state=state, spec={"Availability": availability}))
    assert reading.nodes[0].state is expected
    assert bool(reading.warnings) == (state == "unknown")


@pytest.mark.parametrize(
    ("other_state", "names"), [("down", ["a", "a@222222"]), ("ready", ["a@111111", "a@222222"])]
)
def test_nodes_that_share_a_hostname(other_state, names):
    nodes = read(node("a", ID="1" * 25), node("a", ID="2" * 25, state=other_state)).nodes
    assert [each.name for each in nodes] == names
    assert {each.attributes["node.hostname"] for each in nodes} == {"a"}


def test_taints_and_a_misspelt_one_still_closes_the_node():
    labels = {"roost.taint.gpu": "", "roost.taint.a": "b:NoExecute", "roost.taint.c": "d:Nope"}
    reading = read(node("a", spec={"Labels": labels}))
    expected = (Taint("gpu"), Taint("a", "b", TaintEffect.NO_EXECUTE), Taint("c", "d"))
    assert reading.nodes[0].taints == expected
    assert [warning.origin.text for warning in reading.warnings] == ["roost.taint.c=d:Nope"]


def test_files_in_any_order_and_the_api_lists_agree():
    nodes, services, tasks = [node("b"), node("a")], [service("api")], [task("api", "a")]
    text = "\n".join(map(json.dumps, [tasks, nodes[0], [], [*services, nodes[1]]]))
    assert all(map(is_docker_json, documents(text)))
    from_files = read_docker(documents(text), ReadOptions())
    live = read_swarm(
        msgspec.convert(nodes, list[SwarmNode]),
        msgspec.convert(services, list[Service]),
        msgspec.convert(tasks, list[Task]),
    )
    assert from_files == live
    assert [(w.name, w.running) for w in live.workloads] == [("shop/api", {"a": 1})]


def test_the_later_version_of_an_object_counts():
    newer, older = node("a", state="down", Version={"Index": 9}), node("a", Version={"Index": 8})
    assert [each.state for each in read(newer, older).nodes] == [NodeState.DOWN]


def test_the_same_objects_as_yaml():
    found = documents("- ID: x\n  Spec: {Availability: drain}\n  Description: {Hostname: pi}\n")
    assert is_docker_json(found[0])
    assert [each.name for each in read_docker(found, ReadOptions()).nodes] == ["pi"]


@pytest.mark.parametrize(
    "text", ['{"apiVersion": "v1", "items": []}', '{"nodes": []}', "nodes: []", "[[1]]", "3"]
)
def test_other_documents_are_not_dockers(text):
    assert not is_docker_json(documents(text)[0])


@pytest.mark.parametrize(
    ("printed", "command"),
    [
        ({"ID": "x", "Availability": "Active", "Hostname": "a"}, "docker node inspect"),
        ({"ID": "x", "Mode": "replicated", "Replicas": "1/1"}, "docker service inspect"),
        ({"ID": "x", "DesiredState": "Running", "CurrentState": "Running"}, "service ps -q"),
        ([{"Id": "x", "HostConfig": {}}], "not a Swarm's node"),
    ],
)
def test_output_that_lacks_too_much_names_the_command_to_run(printed, command):
    found = documents(json.dumps(printed))
    assert is_docker_json(found[0])
    with pytest.raises(InputError, match=f"^swarm.json:1: .*{command}"):
        read_docker(found, ReadOptions())


def test_a_wrong_type_is_refused_at_its_line():
    objects = [node("a"), service("api", Mode={"Replicated": {"Replicas": "many"}})]
    lines = json.dumps(objects, indent=2).splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "many" in text)
    with pytest.raises(InputError, match=f"^swarm.json:{line}: `Spec.Mode.Replicated.Replicas`"):
        read(*objects)
