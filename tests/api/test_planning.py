import json
import subprocess
import sys
from enum import Enum
from pathlib import Path

import pytest

import roost
from roost import (
    Cluster,
    CronJob,
    DaemonSet,
    Job,
    Label,
    Manifests,
    Node,
    Pod,
    StatefulSet,
    Topology,
    Workload,
)
from roost.engine.search import planning
from roost.engine.verify import VerificationError
from roost.model import Step
from tests.formats.docker_json import sample

SHOP = Path(__file__).parents[2] / "examples/kubernetes-shop"
ZONES = Cluster.of([{"name": z, "zone": z, "count": 2, "cpus": 2} for z in ("a", "b", "c")])


def here():
    return __file__, sys._getframe(1).f_lineno


def places(reasons):
    return {(reason.file, reason.line) for reason in reasons}


def saved(folder, objects):
    (folder / "objects.json").write_text(json.dumps(objects, indent=1))
    return folder / "objects.json"


def test_every_kind_is_planned():
    workloads = [
        Workload("web", image="i", replicas=3),
        StatefulSet("db", image="i", replicas=2),
        DaemonSet("agent", image="i"),
        Job("job", image="i", replicas=4),
        CronJob("cron", image="i", schedule="@daily"),
        Pod("pod", image="i"),
    ]
    plan = roost.plan(iter(workloads), ZONES)
    assert [sum(plan.nodes(each).values()) for each in workloads] == [3, 2, 6, 4, 1, 1]
    assert plan.nodes("db") == plan.nodes("default/db") == plan.nodes(workloads[1])
    assert (plan.is_complete, plan.unplaced(), plan.warnings) == (True, 0, ())


def test_rules_requests_and_ports_point_at_their_python_lines():
    web, made = Workload("web", image="i", replicas=3, cpu=2, host_ports=[80]), here()
    _, required = web.attract(Node.labeled({"zone": "a"})), here()
    _, preferred = web.attract(Node.named("a-1"), weight=5), here()
    plan = roost.plan([web], ZONES)
    assert (plan.is_complete, plan.unplaced(web), plan.proven(web)) == (False, 1, True)
    assert places(plan.conflict(web)) == {made, required}
    assert [(r.file, r.line, r.replicas) for r in plan.unmet(web)] == [(*preferred, 1)]
    refused = roost.explain([web], ZONES).refused(web)
    assert {r.rule for r in refused["a-1"]} == {"requests cpu 2", "hostPort 80/TCP"}
    assert places(refused["a-1"]) == {made}
    assert str(refused["b-1"][0]).startswith(f"{__file__}:{required[1]}: attract(zone=a): ")


def test_priority_strategy_and_gpus():
    low, high = (Workload(f"p{n}", image="i", replicas=6, cpu=2, priority=n) for n in (1, 2))
    plan = roost.plan([low, high], ZONES)
    assert (plan.unplaced(low), plan.unplaced(high), plan.warnings) == (6, 0, ())
    web = Workload("web", image="i", replicas=4)
    assert len(roost.plan([web], ZONES, strategy="pack").nodes(web)) == 1
    assert len(roost.plan([web], ZONES).nodes(web)) == 4
    for resource in ("gpu", "nvidia.com/gpu"):
        cluster = Cluster.of([{"name": "a"}, {"name": "b", "resources": {resource: 2}}])
        train = Job("train", image="i", replicas=3, gpus=1)
        assert roost.plan([train], cluster).nodes(train) == {"b": 2}


def test_what_ifs_leave_the_cluster_as_it_was():
    assert ZONES.without("a-1").without(Node.named("b-2")).nodes == ("a-2", "b-1", "c-1", "c-2")
    assert ZONES.without(Node.labeled(Label("zone").is_not("c"))).nodes == ("c-1", "c-2")
    assert ZONES.without(Topology.ZONE, "b").domains(Topology.ZONE) == ("a", "c")
    assert ZONES.domains(Topology.HOST) == ZONES.nodes
    assert len(ZONES.nodes) == 6


@pytest.mark.parametrize("zone", ZONES.domains(Topology.ZONE))
def test_the_loss_of_a_zone_afresh_and_after_a_plan(zone):
    db, strict = (StatefulSet(name, image="i", replicas=3) for name in ("db", "strict"))
    db.separate(db).spread(Topology.ZONE)
    strict.separate(strict, topology=Topology.ZONE)
    today = roost.plan([db, strict], ZONES)
    for cluster in (ZONES, today.cluster):
        plan = roost.plan([db, strict], cluster.without(Topology.ZONE, zone))
        assert (plan.unplaced(db), plan.unplaced(strict)) == (0, 1)
        assert not any(node.startswith(zone) for node in plan.nodes(db))
    assert {node for node in today.nodes(db) if node[0] != zone} < plan.nodes(db).keys()


def test_an_earlier_plan_holds_its_room_and_its_rules():
    web = Workload("web", image="i", replicas=6, cpu=1)
    db = Workload("db", image="i", replicas=2, cpu=1).separate(web)
    first = roost.plan([db], ZONES)
    second = roost.plan([web], first.cluster)
    assert second.nodes(db) == first.nodes(db)
    assert second.is_complete
    assert not second.nodes(web).keys() & first.nodes(db).keys()
    web.replicas = 9
    assert roost.plan([web], second.cluster).unplaced() == 1
    web.replicas = 1
    smaller = roost.plan([web], second.cluster)
    assert roost.plan([db], smaller.cluster).nodes(web) == smaller.nodes(web)
    assert sum(smaller.nodes(web).values()) == 1


def test_rebalancing_mends_what_a_plan_leaves_broken():
    cluster = Cluster.of([{"name": "a", "running": {"web": 3}}, {"name": "b", "count": 2}])
    web = Workload("web", image="i", replicas=3)
    _, apart = web.separate(web), here()
    plan = roost.plan([web], cluster)
    assert (plan.nodes(web), places(plan.broken())) == ({"a": 3}, {apart})
    assert len(roost.rebalance([web], cluster, max_moves=1).moves) == 1
    mended = roost.rebalance([web], plan.cluster)
    assert {(m.source, m.target) for m in mended.moves} == {("a", "b-1"), ("a", "b-2")}
    assert mended.to_dict()["moves"][0]["workload"] == mended.moves[0].workload == "default/web"
    assert mended.broken() == ()
    assert roost.rebalance([web], mended.cluster).moves == ()


def test_alone_places_nothing_else():
    cache = Workload("cache", image="i").assign(Node.named("b-1"))
    web = Workload("web", image="i").colocate(cache).attract(Node.named("a-1"), weight=1)
    together = roost.explain([web, cache], ZONES)
    assert together.admitted(web) == ("b-1",)
    assert list(together.drawbacks(web)) == ["b-1"]
    assert roost.explain([web, cache], ZONES, alone=True).admitted(web) == ()
    with pytest.raises(ValueError, match="only shares the cluster"):
        roost.explain([web], roost.plan([cache], ZONES).cluster).admitted(cache)


def test_a_plan_that_breaks_a_rule_is_never_returned(monkeypatch):
    honest = planning.find_plan

    def faulty(*arguments):
        plan = honest(*arguments)
        return type(plan)(outcomes=plan.outcomes, additions=(Step(0, [5]),))

    monkeypatch.setattr(planning, "find_plan", faulty)
    with pytest.raises(VerificationError):
        roost.plan([Pod("p", image="i").assign(Node.named("a-1"))], ZONES)


@pytest.mark.parametrize("ask", [roost.plan, roost.explain, roost.rebalance])
def test_tables_name_no_flag_and_escape_what_they_show(ask):
    cluster = Cluster.of([{"name": "<b>&\x1b", "count": 300, "cpus": 1}])
    web = Workload("web", image="i", replicas=301, cpu=1).spread(Topology.ZONE, weight=1)
    result = ask([web], cluster)
    text, html = str(result), result._repr_html_()
    assert text == repr(result)
    assert "warning: " in text
    assert "to_dict()" in text
    assert not any(part in text for part in ("--", "-o json", "roost explain", "\x1b"))
    assert "&lt;b&gt;&amp;" in html
    assert "no node has the label" in html
    assert "<b>" not in html


@pytest.mark.parametrize("command", ["plan", "explain", "rebalance"])
def test_loaded_manifests_get_the_answer_that_the_command_gives(command):
    files = ["-f", SHOP / "app.yaml", "--cluster", SHOP / "cluster.yml", "-o", "json"]
    done = subprocess.run([sys.executable, "-m", "roost", command, *files], capture_output=True)
    ask = getattr(roost, command)
    result = ask(Manifests.load(SHOP / "app.yaml"), Cluster.load(SHOP / "cluster.yml"))
    assert result.to_dict() | {"seconds": 0} == json.loads(done.stdout) | {"seconds": 0}


def test_a_files_rules_keep_their_lines_beside_those_of_the_verbs():
    manifests = Manifests.load(SHOP / "app.yaml")
    cache, added = manifests["cache"].avoid(Node.named("east-1")), here()
    refused = roost.explain([cache], Cluster.load(SHOP / "cluster.yml")).refused(cache)
    assert places(refused["east-1"]) == {added}
    assert places(refused["west-1"]) == {(str(SHOP / "app.yaml"), 20)}


@pytest.mark.parametrize(("policy", "placed"), [("Honor", 6), ("Ignore", 1)])
def test_a_verb_narrows_the_nodes_that_a_files_spread_counts(policy, placed):
    objects = roost.to_kubernetes(Manifests.load(SHOP / "app.yaml"))
    (constraint,) = objects[1]["spec"]["template"]["spec"]["topologySpreadConstraints"]
    constraint["nodeAffinityPolicy"] = policy
    manifests, cluster = Manifests.of(objects), Cluster.load(SHOP / "cluster.yml")
    web = manifests["web"].attract(Node.labeled({"zone": "west"}))
    written = Manifests.of(roost.to_kubernetes([web]))
    assert roost.plan([web], cluster).nodes(web) == roost.plan(written, cluster).nodes("web")
    assert roost.plan([web], cluster).unplaced() == 6 - placed


def test_objects_beside_a_loaded_workload_bear_on_it(tmp_path):
    limit = {"type": "Container", "defaultRequest": {"cpu": "2"}}
    limits = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "default"}}
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}
    objects = roost.to_kubernetes([Workload("web", image="i", replicas=7, priority=3)])
    objects += [limits | {"spec": {"limits": [limit]}}, settings]
    manifests = Manifests.load(saved(tmp_path, objects))
    for workloads in (manifests, [manifests, Pod("other", image="i")]):
        plan = roost.plan(workloads, ZONES, namespace="shop")
        assert (plan.unplaced("shop/web"), plan.warnings) == (1, ())


def test_a_dumps_pods_are_replaced_by_their_namesake_or_else_keep_their_room(tmp_path):
    room = {"allocatable": {"cpu": "2", "pods": "9"}}
    nodes = [{"kind": "Node", "metadata": {"name": name}, "status": room} for name in "ab"]
    pod = Pod("db", image="i", cpu=2)
    (running,) = roost.to_kubernetes([pod], namespace="shop")
    running["spec"]["nodeName"] = "b"
    cluster = Cluster.load(saved(tmp_path, {"kind": "List", "items": [*nodes, running]}))
    assert roost.plan([pod], cluster, namespace="shop").nodes(pod) == {"b": 1}
    assert roost.plan([pod], cluster).nodes(pod) == {"a": 1}


@pytest.fixture
def swarm_dump(tmp_path):
    zones = {"a": "east", "b": "east", "c": "west"}
    nodes = [sample.node(name, spec={"Labels": {"zone": zone}}) for name, zone in zones.items()]
    tasks = [sample.task("db", "b", slot=slot) for slot in (1, 2, 3)]
    return Cluster.load(saved(tmp_path, [*nodes, sample.service("db"), *tasks]))


def test_nodes_can_join_a_cluster():
    web, small = (
        Workload("web", image="i", replicas=2, cpu=1),
        Cluster.of([{"name": "a", "cpus": 1}]),
    )
    today = roost.plan([web], small)
    assert today.unplaced() == 1
    grown = today.cluster.with_nodes([{"name": "b", "cpus": 1}])
    assert roost.plan([web], grown).nodes(web) == {"a": 1, "b": 1}
    with pytest.raises(ValueError, match="listed twice"):
        small.with_nodes([{"name": "a"}])


def test_an_autoscaled_workload_has_no_count_of_its_own():
    web = Workload("web", image="i", replicas=None)
    assert "replicas" not in roost.to_kubernetes([web])[0]["spec"]
    spec = {"scaleTargetRef": {"name": "web"}, "minReplicas": 2, "maxReplicas": 5}
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    both = [web, roost.Manifests.of([{**kind, "metadata": {"name": "web"}, "spec": spec}])]
    cluster = Cluster.of([{"name": "a"}])
    assert [roost.plan(both, cluster, at=at).nodes(web)["a"] for at in (None, "max")] == [2, 5]


def test_verbs_work_on_any_loaded_kind_with_a_pod_template():
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c"}]}}
    kind = {"apiVersion": "example.com/v1", "kind": "Server", "metadata": {"name": "s"}}
    loaded = roost.Manifests.of([{**kind, "spec": {"replicas": 2, "podTemplate": template}}])
    loaded["s"].assign(Node.named("b"))
    assert roost.plan(loaded, Cluster.of([{"name": "a"}, {"name": "b"}])).nodes("s") == {"b": 2}
    assert "affinity" in roost.to_kubernetes(loaded)[0]["spec"]["podTemplate"]["spec"]


def test_a_memory_of_a_few_bytes_is_refused():
    with pytest.raises(ValueError, match="that many bytes"):
        Workload("web", image="i", memory=512)


def test_on_a_swarm_topologies_are_its_own(swarm_dump):
    assert swarm_dump.domains(Topology.ZONE) == ("east", "west")
    assert swarm_dump.without(Node.labeled({Topology.ZONE.key: "east"})).nodes == ("c",)
    hosts, zones = (Workload(name, image="i", replicas=4) for name in ("hosts", "zones"))
    hosts.separate(hosts).attract(Node.labeled({"kubernetes.io/arch": "amd64"}))
    zones.spread(Topology.ZONE).attract(Node.labeled({"kubernetes.io/os": "linux"}))
    plan = roost.plan([hosts, zones], swarm_dump)
    assert plan.nodes(hosts) == {"a": 1, "b": 1, "c": 1}
    assert (plan.nodes(zones), plan.warnings) == ({"a": 1, "b": 1, "c": 2}, ())


def test_on_a_swarm_the_namespace_is_the_stack(swarm_dump):
    db = Workload("db", image="i", replicas=3)
    assert roost.plan([db], swarm_dump, namespace="shop").nodes(db) == {"b": 3}
    assert len(roost.plan([db], swarm_dump, namespace="Other_stack").nodes(db)) == 3
    web = Workload("web", image="i", replicas=2).colocate(db)
    assert roost.plan([web], swarm_dump, namespace="shop").nodes(web) == {"b": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes:\n- name: a\n  cpus: many\n", r"c\.yml:3: "),
        ("nodes: [\n", r"c\.yml:\d: "),
        ("nodes: []\n", r"c\.yml:1: The cluster has no node"),
        ("services: {a: {image: b}}\n", r"c\.yml:1: This is a Compose file, not a cluster\.$"),
        (None, r"c\.yml: There is no such file"),
    ],
)
def test_a_bad_cluster_fails_when_it_is_loaded(tmp_path, text, message):
    if text:
        (tmp_path / "c.yml").write_text(text)
    with pytest.raises(ValueError, match=message):
        Cluster.load(tmp_path / "c.yml")


def test_a_replica_whose_volume_is_lost_with_its_zone_is_left_out():
    (db,) = roost.to_kubernetes([StatefulSet("db", image="i", replicas=2)])
    db["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {}}]
    objects = [db]
    for ordinal, zone in enumerate("ca"):
        test = {"key": Topology.ZONE.key, "operator": "In", "values": [zone]}
        reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [test]}]}}
        objects += [
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
            for kind, name, spec in (
                ("PersistentVolume", zone, {"nodeAffinity": reach}),
                ("PersistentVolumeClaim", f"data-db-{ordinal}", {"volumeName": zone}),
            )
        ]
    manifests = Manifests.of(objects)
    today = roost.plan(manifests, ZONES)
    assert roost.plan(manifests, today.cluster).broken() == ()
    later = roost.plan(manifests, today.cluster.without(Topology.ZONE, "a"))
    assert (later.unplaced(), [node[0] for node in later.nodes("db")]) == (1, ["c"])


def test_a_cordon_can_be_tolerated_but_not_a_swarms_pause(tmp_path):
    cordoned = Cluster.of([{"name": "a", "state": "pause"}])
    paused = Cluster.load(saved(tmp_path, [sample.node("a", spec={"Availability": "pause"})]))
    web = Workload("web", image="i")
    assert roost.plan([web], cordoned).nodes(web) == {}
    for each in (web.tolerate(Node.tainted_with_anything()), DaemonSet("agent", image="i")):
        assert roost.plan([each], cordoned).nodes(each) == {"a": 1}
        assert roost.plan([each], paused).nodes(each) == {}


def test_a_workload_taken_out_of_manifests_keeps_their_limit_range():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]}
    beside = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits}
    written = roost.to_kubernetes([roost.Workload("web", image="nginx", replicas=3)])
    web = roost.Manifests.of([beside, *written])["web"]
    plan = roost.plan([web], roost.Cluster.of([{"name": "only", "cpus": 4}]))
    assert plan.nodes(web) == {"only": 2}


def test_what_would_have_no_effect_is_refused():
    web = roost.Workload("web", image="nginx")
    loaded = roost.Manifests.of(roost.to_kubernetes([web]))["web"]
    for workload, name in ((web, "cpu"), (web, "replica"), (loaded, "replicas")):
        with pytest.raises(AttributeError, match=name):
            setattr(workload, name, 3)
    with pytest.raises(TypeError, match="is_complete"):
        assert roost.plan([web], roost.Cluster.of([{"name": "only"}]))
    with pytest.raises(ValueError, match="label's key"):
        roost.Match("bad key!", "Exists")
    with pytest.warns(roost.Approximated, match="no resources"):
        roost.to_patch(roost.Workload("web", image="nginx", cpu=1))
    web.attract(roost.Node.labeled({"zone": "a", "topology.kubernetes.io/zone": "b"}))
    with pytest.warns(roost.Approximated, match="another rule tests"):
        roost.to_compose([web])


def with_new_volumes():
    (db,) = roost.to_kubernetes([StatefulSet("db", image="i", replicas=2)])
    db["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "3"}}
    claim = {"metadata": {"name": "data"}, "spec": {"storageClassName": "disks"}}
    db["spec"]["volumeClaimTemplates"] = [claim]
    disks = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "disks"},
    }
    disks |= {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}
    nodes = [{"name": zone, "cpus": 4, "labels": {Topology.ZONE.key: zone}} for zone in "ab"]
    return Manifests.of([db, disks]), Cluster.of(nodes)


def test_a_preempted_replica_with_a_new_volume_does_not_run_on():
    manifests, cluster = with_new_volumes()
    (vip,) = roost.to_kubernetes([Workload("vip", image="i")])
    vip["spec"]["template"]["spec"]["priorityClassName"] = "system-cluster-critical"
    vip["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "3"}}
    taken = roost.plan(Manifests.of([vip]), roost.plan(manifests, cluster).cluster)
    assert roost.plan(manifests, taken.cluster).unplaced() == 1


def test_a_stranded_replicas_new_volume_is_remembered_by_the_next_plan():
    manifests, cluster = with_new_volumes()
    spare = {"name": "c", "cpus": 4, "labels": {Topology.ZONE.key: "c"}}
    today = roost.plan(manifests, cluster).cluster.with_nodes([spare])
    later = roost.plan(manifests, today.without(Topology.ZONE, "a"))
    again = roost.plan(manifests, later.cluster)
    assert (
        later.unplaced() == again.unplaced() == roost.plan(manifests, again.cluster).unplaced() == 1
    )
    assert again.nodes("db") == later.nodes("db")


def test_members_of_enums_stand_for_their_values():
    def answers(word, number):
        web = Workload(
            word("web"),
            image=word("nginx"),
            replicas=number(2),
            cpu=number(1),
            memory=word("1Gi"),
            labels={word("tier"): word("front")},
        ).attract(Node.labeled({word("zone"): word("east")}))
        node = {"name": word("n"), "zone": word("east"), "cpus": number(4), "memory": word("4Gi")}
        kind = {"name": word("t"), "price": number(1), "cpus": number(4), "memory": "4Gi"}
        loaded = Manifests.load(word(str(SHOP / "app.yaml")))
        found = [
            roost.plan([web], Cluster.of([node])),
            roost.plan(loaded, Cluster.of([node])),
            roost.size([web], types=[kind], zones=[word("east")]),
        ]
        assert found[0].is_complete
        return [each.to_dict() | {"seconds": None} for each in found], roost.to_kubernetes([web])

    def member_of(kind):
        return lambda value: Enum("Named", {"A": value}, type=kind).A

    assert answers(member_of(str), member_of(int)) == answers(str, int)
