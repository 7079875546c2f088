import msgspec
import pytest

from roost.engine.search.one_replica import choose_node
from roost.engine.state.live import LiveState
from roost.formats.docker_json.containers import (
    ContainerFacts,
    facts_of_create,
    facts_of_inspect,
    read_container,
)
from roost.formats.docker_json.engines import Declaration, read_declarations, read_engine
from roost.model import CPU, MEMORY, NANO, InputError, NodeState, Strategy, Taint, keys

INFO = {
    "ID": "AB:CD",
    "Name": "host",
    "Architecture": "aarch64",
    "OSType": "linux",
    "NCPU": 4,
    "MemTotal": 2**30,
    "Driver": "overlay2",
    "Labels": ["disk=ssd", "storagedriver=mine"],
    "Plugins": {"Volume": ["local"], "Authorization": None},
}
TASK = {
    "com.docker.swarm.task.id": "t1",
    "com.docker.swarm.service.name": "shop_db",
    "com.docker.stack.namespace": "shop",
}


def workload(name="c", **body):
    return read_container(facts_of_create(body, name), strict=True).workload


def compose(service, **more):
    return {"com.docker.compose.project": "shop", "com.docker.compose.service": service, **more}


def admitted(new, info=INFO, **held):
    """`held` has the workloads on each of the engines a, b and c."""
    state = LiveState()
    state.set_nodes([read_engine(Declaration(name=n, url=""), info, [], None) for n in "abc"])
    for name, workloads in held.items():
        for number, each in enumerate(workloads):
            state.define(f"{name}{number}", each, {name: 1})
    refused = {name: [] for name in "abc"}
    for name in refused:
        pinned = workload(Env=[f"constraint:node=={name}"]).rules
        there = msgspec.structs.replace(new, rules=new.rules + pinned)
        refused[name] = choose_node(state, there, Strategy.SPREAD).node is None
    return "".join(name for name, is_refused in refused.items() if not is_refused)


def test_keys_in_any_case_nulls_and_no_other_variable():
    body = {
        "env": ["PASSWORD=hunter2", "constraint:disk==ssd", None],
        "Labels": None,
        "HOSTCONFIG": {"memory": 5, "CpuQuota": 50000, "Links": None, "PortBindings": {"80": None}},
    }
    facts = facts_of_create(body, "/c")
    assert facts == ContainerFacts(
        name="c", rule_entries=("constraint:disk==ssd",), memory=5, nano_cpus=NANO // 2
    )
    assert msgspec.json.decode(msgspec.json.encode(facts), type=ContainerFacts) == facts


@pytest.mark.parametrize(
    "body",
    [
        [],
        {"Env": "A=b"},
        {"Labels": {"a": 1}},
        {"HostConfig": []},
        {"HostConfig": {"Memory": "1g"}},
        {"HostConfig": {"Mounts": [7]}},
        {"HostConfig": {"PortBindings": {"80/tcp": [{"HostPort": "99999"}]}}},
        {"NetworkingConfig": {"EndpointsConfig": {"net": 3}}},
    ],
)
def test_a_body_of_the_wrong_shape(body):
    with pytest.raises(InputError):
        facts_of_create(body, "c")


def test_services_are_selected_as_in_compose_files():
    web = workload(Labels=compose("web", **{"roost.rules": "[separate: db]"}))
    task = read_container(ContainerFacts(name="shop_db.1.t1", labels=TASK)).workload
    assert (web.name, task.name) == ("shop/web", "shop/db")
    assert admitted(web, a=[workload(Labels=compose("db"))], b=[task], c=[workload("db")]) == "c"


def test_a_task_has_no_rules_and_holds_nothing_once_it_has_ended():
    config = {"Labels": TASK, "Env": ["affinity:container!=*"]}
    running, ended = (
        read_container(
            facts_of_inspect({"Config": config, "HostConfig": {"Memory": 2**30}, "State": state})
        ).workload
        for state in ({"Status": "running"}, {"Status": "exited"})
    )
    assert admitted(workload(), a=[running], b=[ended]) == "abc"
    assert admitted(workload(HostConfig={"Memory": 1}), a=[running], b=[ended]) == "bc"


@pytest.mark.parametrize(
    ("host", "text"),
    [
        ({"Links": ["db:alias"]}, "--link db"),
        ({"VolumesFrom": ["db:ro"]}, "--volumes-from db"),
        ({"NetworkMode": "container:db"}, "--network container:db"),
        ({"PidMode": "container:db"}, "--pid container:db"),
        ({"IpcMode": "container:db"}, "--ipc container:db"),
    ],
)
def test_ties_hold_to_the_container_that_was_meant(host, text):
    facts = facts_of_create({"HostConfig": host}, "c")
    assert facts.references() == ["db"]
    tied = read_container(facts.resolved({"db": "f" * 64})).workload
    renamed = read_container(ContainerFacts(id="f" * 64, name="old")).workload
    assert tied.rules[0].origin.text == text
    assert admitted(tied, a=[workload("db")], b=[renamed]) == "b"


def test_an_endpoints_links_need_one_replica_of_each_service():
    links = ["shop-db-1:db", "shop-db-2:db", "shop-mq-1:mq"]
    web = workload(NetworkingConfig={"EndpointsConfig": {"net": {"Links": links}}})
    one, two, queue = (workload(link.partition(":")[0]) for link in links)
    assert admitted(web, a=[one], b=[two, queue]) == "b"


def test_ports_by_address_protocol_range_and_host_network():
    def publishing(port, address="", protocol="tcp"):
        bindings = {f"80/{protocol}": [{"HostIp": address, "HostPort": port}]}
        return workload(HostConfig={"PortBindings": bindings})

    held = {"a": [publishing("80", "0.0.0.0")], "b": [publishing("80", "10.0.0.1")]}
    assert admitted(publishing("80"), **held) == "c"
    assert admitted(publishing("80", "10.0.0.2"), **held) == "bc"
    assert admitted(publishing("80", protocol="udp"), **held) == "abc"
    assert admitted(publishing(""), a=[publishing("")]) == "abc"
    on_host = workload(ExposedPorts={"80/tcp": {}}, HostConfig={"NetworkMode": "host"})
    assert admitted(on_host, **held) == "c"
    span = publishing("90-91")
    assert admitted(span, a=[span, span], b=[span]) == "bc"


def test_containerslots():
    info = {**INFO, "Labels": ["containerslots=2"]}
    assert admitted(workload(), info, a=[workload(), workload()], b=[workload()]) == "bc"


def test_an_unreadable_rule_is_an_error_or_else_a_warning():
    facts = ContainerFacts(name="c", rule_entries=("constraint:oops", "constraint:node==b"))
    with pytest.raises(InputError, match="needs one of"):
        read_container(facts, strict=True)
    reading = read_container(facts)
    assert [each.origin.text for each in reading.warnings] == ["constraint:oops"]
    assert admitted(reading.workload) == "b"


def declared(tmp_path, text):
    (tmp_path / "c.yml").write_text(text)
    return read_declarations(str(tmp_path / "c.yml"))


def test_only_what_the_file_states_overrides_the_engine(tmp_path):
    text = "nodes:\n- {name: e, url: 'tcp://e', memory: 2g, zone: east, state: drain}"
    (declaration,) = declared(tmp_path, text)
    info = {**INFO, "Labels": [*INFO["Labels"], "roost.taint.team=ml"]}
    node = read_engine(declaration, info, [{"Id": "sha256:ab", "RepoTags": ["r:5000/x:1"]}], None)
    assert (node.capacity[CPU], node.capacity[MEMORY]) == (4 * NANO, 2**31)
    assert (node.state, node.taints) == (NodeState.PAUSE, (Taint("team", "ml"),))
    assert {"r:5000/x:1", "r:5000/x", "sha256:ab"} <= set(node.attributes[keys.NODE_IMAGES])
    assert node.attributes.items() >= {
        (keys.NODE_NAME, "e"),
        (keys.NODE_HOSTNAME, "host"),
        (keys.NODE_ARCH, "aarch64"),
        ("node.labels.kubernetes.io/arch", "arm64"),
        ("node.labels.zone", "east"),
        ("engine.labels.storagedriver", "overlay2"),
    }


def test_an_engine_in_trouble_takes_nothing_and_keeps_what_it_has():
    assert read_engine(Declaration(name="e", url=""), {}, [], "no answer").state is NodeState.PAUSE


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("nodes:\n- name: e", "c.yml:2: `e` needs a `url`"),
        ("nodes:\n- name: e\n  url: x\n  count: 1", "c.yml:4: .* can't have `count`"),
        ("nodes:\n- name: e\n  url: x\n  running: {a: 1}", "c.yml:4: .* can't have `running`"),
        ("nodes:\n- name: e\n  url: x\n  lables: {}", "c.yml:4: .*Did you mean `labels`"),
        ("nodes:\n- e", "c.yml:2: .*must be a mapping"),
        ("", "c.yml:1: This file lists no engine"),
    ],
)
def test_faults_in_a_file_of_engines(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        declared(tmp_path, text)


def test_ranges_of_exposed_ports_are_bounded():
    exposed = {f"{first}-65535/tcp": {} for first in range(1, 1000)}
    with pytest.raises(InputError, match="at most 196,605 ports"):
        facts_of_create({"ExposedPorts": exposed, "HostConfig": {"NetworkMode": "host"}}, "c")
