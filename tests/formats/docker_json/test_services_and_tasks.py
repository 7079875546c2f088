import json

import pytest

from roost.model import NEVER, Mode, MovePolicy, On, Port, Request, holds
from tests.formats.docker_json.sample import host_port, node, read, reserving, service, task


def open_nodes(reading, workload):
    rules = [rule for rule in workload.rules if isinstance(rule, On) and rule.weight is None]
    return [n.name for n in reading.nodes if all(holds(r.predicate, n.attributes) for r in rules)]


def test_names():
    lone_namesake = {**service("api", stack=""), "ID": "other"}
    reading = read(
        service("api"), service("db", stack="ci"), service("ui", stack=""), lone_namesake
    )
    assert {w.name: w.attributes["workload"] for w in reading.workloads} == {
        "api": "shop/api",
        "ci/db": "ci/db",
        "ui": "ui",
        "/api": "api",
    }
    assert not any(workload.given for workload in reading.workloads)
    assert "No tasks" in reading.notes[0]


def test_rules_come_from_the_placement_the_labels_and_the_environment():
    template = {
        "Placement": {
            "Constraints": ["node.role == worker"],
            "Preferences": [{"Spread": {"SpreadDescriptor": "node.labels.zone"}}],
            "MaxReplicas": 2,
        },
        "ContainerSpec": {
            "Labels": {"com.docker.swarm.affinities": '["team!=web"]'},
            "Env": ["PASSWORD=secret", "constraint:node==~a"],
        },
    }
    written = service(
        "api", template=template, labels={"roost.rules": "[separate: db, priority: 3]"}
    )
    (api,) = read(written).workloads
    assert [rule.origin.text for rule in api.rules] == [
        "node.role == worker",
        "spread: node.labels.zone",
        "max_replicas_per_node: 2",
        "separate: db",
        "team!=web",
        "constraint:node==~a",
    ]
    assert api.priority == 3
    assert "secret" not in repr(api)
    lines = json.dumps([written], indent=2).splitlines()
    assert "node.role == worker" in lines[api.rules[0].origin.line - 1]


def test_an_unreadable_rule_stops_only_its_own_service():
    reading = read(
        node("a"), service("bad", labels={"roost.rules": "seperate: x"}), service("good")
    )
    bad, good = reading.workloads
    assert [rule.predicate for rule in bad.rules] == [NEVER]
    assert "`separate`" in bad.rules[0].why
    assert [warning.why for warning in reading.warnings] == [bad.rules[0].why]
    assert open_nodes(reading, good) == ["a"]


@pytest.mark.parametrize(
    ("platforms", "nodes"),
    [
        ([{"Architecture": "amd64", "OS": "linux"}], ["x86_64"]),
        ([{"Architecture": "arm64"}, {"Architecture": "unknown", "OS": "unknown"}], ["aarch64"]),
        ([{"OS": "linux"}], ["aarch64", "armv7l", "x86_64"]),
        ([{"OS": "windows"}], []),
    ],
)
def test_platforms(platforms, nodes):
    cluster = [
        node(arch, description={"Platform": {"Architecture": arch, "OS": "linux"}})
        for arch in ("x86_64", "aarch64", "armv7l")
    ]
    reading = read(*cluster, service("api", template={"Placement": {"Platforms": platforms}}))
    assert open_nodes(reading, reading.workloads[0]) == nodes


def volume(driver="", **options):
    config = {"DriverConfig": {"Name": driver, "Options": options}}
    return {"Type": "volume", "Source": "data", "Target": "/data", "VolumeOptions": config}


def mounting(*mounts):
    return {"ContainerSpec": {"Mounts": mounts}}


def test_plugins_bind_only_nodes_that_list_theirs():
    def having(name, *plugins):
        listed = [{"Type": kind, "Name": plugin} for kind, plugin in plugins]
        return node(name, description={"Engine": {"Plugins": listed}})

    attached = [{"Network": {"DriverState": {"Name": "weave"}}}]
    reading = read(
        having("all", ("Volume", "rex:latest"), ("Log", "loki"), ("Network", "weave")),
        having("no-logs", ("Volume", "local")),
        having("stock", ("Volume", "local"), ("Log", "syslog")),
        having("unlisted"),
        service("log", template={"LogDriver": {"Name": "loki"}}),
        service("net"),
        task("net", "all", NetworksAttachments=attached),
        service("vol", template=mounting(volume("rex"))),
    )
    assert {w.name: open_nodes(reading, w) for w in reading.workloads} == {
        "log": ["all", "no-logs", "unlisted"],
        "net": ["all", "unlisted"],
        "vol": ["all", "unlisted"],
    }


@pytest.mark.parametrize(
    ("mount", "move"),
    [
        ({"Type": "tmpfs", "Target": "/tmp"}, MovePolicy.START_FIRST),
        ({"Type": "bind", "Source": "/var/run/docker.sock"}, MovePolicy.START_FIRST),
        ({"Type": "bind", "Source": "/etc", "ReadOnly": True}, MovePolicy.START_FIRST),
        ({"Type": "bind", "Source": "/srv"}, MovePolicy.NEVER),
        ({"Type": "volume", "Source": "data"}, MovePolicy.NEVER),
        (volume("local", type="nfs4"), MovePolicy.STOP_FIRST),
        (volume("rexray/ebs"), MovePolicy.STOP_FIRST),
        (volume("unheard-of"), MovePolicy.NEVER),
    ],
)
def test_mounts_decide_how_a_replica_moves(mount, move):
    (api,) = read(service("api", template=mounting(mount))).workloads
    assert (api.move, api.local_data is not None) == (move, move is MovePolicy.NEVER)


def test_the_update_order_and_a_rule_decide_it_too():
    ordered, told = read(
        service("ordered", UpdateConfig={"Order": "stop-first"}),
        service("told", template=mounting(volume()), labels={"roost.rules": "move: start-first"}),
    ).workloads
    assert (ordered.move, told.move) == (MovePolicy.STOP_FIRST, MovePolicy.START_FIRST)


def test_a_task_counts_until_told_to_stop_and_books_until_it_has():
    ports = [host_port(80), {"PublishedPort": 443, "TargetPort": 443, "PublishMode": "ingress"}]
    api, stopping = read(
        node("a"),
        node("b"),
        node("dead", state="down"),
        service("api", template=reserving(100), EndpointSpec={"Ports": ports}),
        task("api", "a", memory=100, ports=[host_port(80)]),
        task("api", "a", slot=2, memory=100, state="preparing"),
        task("api", "b", slot=2, memory=70, desired="shutdown"),
        task("api", "b", slot=3, memory=100, state="failed", desired="shutdown"),
        task("api", "b", slot=3, memory=100, state="pending"),
        task("api", "dead", slot=4, memory=100, desired="shutdown"),
    ).workloads
    assert (api.replicas, api.running) == (3, {"a": 2})
    assert (api.requests, api.ports) == ((Request("memory", 100),), (Port(80),))
    assert "shop_api.1.api-a-1-running-running" in api.attributes["containers"]
    assert (stopping.terminating, stopping.running) == (True, {"b": 1})
    assert (stopping.requests, stopping.ports) == ((Request("memory", 70),), (Port(80),))
    assert (stopping.rules, stopping.attributes) == ((), {})


def test_ports_that_the_engine_picked_book_nothing():
    (api,) = read(
        node("a"),
        service("api", EndpointSpec={"Ports": [host_port(0)]}),
        task("api", "a", ports=[host_port(32768)]),
        task("api", "a", slot=2, ports=[host_port(32769)]),
    ).workloads
    assert (api.running, api.ports) == ({"a": 2}, ())


def test_an_earlier_revision_books_its_own_reservation():
    tasks = [task("api", "a", memory=500), task("api", "b", slot=2, memory=100)]
    new, old = read(node("a"), node("b"), service("api", template=reserving(500)), *tasks).workloads
    assert (new.name, new.replicas, new.running) == ("api", 2, {"a": 1})
    assert (old.name, old.replicas, old.running) == ("api", 1, {"b": 1})
    assert old.requests == (Request("memory", 100),)


def test_revisions_of_a_global_service_share_out_the_nodes():
    agent = service("agent", template=reserving(500), Mode={"Global": {}})
    reading = read(node("a"), node("b"), node("c"), agent, task("agent", "b", memory=100))
    assert [(w.mode, open_nodes(reading, w)) for w in reading.workloads] == [
        (Mode.GLOBAL, ["a", "c"]),
        (Mode.GLOBAL, ["b"]),
    ]


@pytest.mark.parametrize(("completed", "wanted"), [(0, 2), (4, 1), (5, 0)])
def test_a_job_wants_what_its_latest_run_has_left(completed, wanted):
    job = service("job", Mode={"ReplicatedJob": {"MaxConcurrent": 2, "TotalCompletions": 5}})
    job["JobStatus"] = {"JobIteration": {"Index": 7}}
    tasks = [
        task(
            "job", "a", slot=slot, state="complete", desired="complete", JobIteration={"Index": run}
        )
        for slot, run in enumerate([6, *[7] * completed])
    ]
    (workload,) = read(node("a"), job, *tasks).workloads
    assert (workload.kind, workload.replicas, workload.running) == ("job", wanted, {})


def test_a_global_job_leaves_nodes_where_it_has_finished():
    done = task("job", "a", state="complete", desired="complete")
    reading = read(node("a"), node("b"), service("job", Mode={"GlobalJob": {}}), done)
    assert open_nodes(reading, reading.workloads[0]) == ["b"]


def test_tasks_whose_service_or_node_is_missing_warn():
    reading = read(node("a"), service("api"), task("api", "gone"), task("other", "a", memory=9))
    api, holder = reading.workloads
    assert api.running == {}
    assert (holder.running, holder.requests) == ({"a": 1}, (Request("memory", 9),))
    no_service, no_node = reading.warnings
    assert "docker service inspect" in no_service.why
    assert "docker node inspect" in no_node.why
