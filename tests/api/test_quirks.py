"""Thirteen traps of cdk8s-plus, and what roost does instead. Then its own refusals."""

import json

import pytest

import roost
from roost import CannotExpress, Label, Namespaces, Node, Pods, Rolling, Topology, Workload
from roost.api.kubernetes.pod_spec import REQUIRED, with_rules
from tests.api.against_cdk8s import pod_spec
from tests.api.small_clusters import node, planned, pod, verdict

SSD, FAST = Node.labeled({"disk": "ssd"}), Node.labeled({"net": "fast"})


def app(name="web", **options):
    return Workload(name, image="app", **options)


def zones(*names):
    return [node(f"n{index}", {Topology.ZONE.key: zone}) for index, zone in enumerate(names)]


def test_1_a_weight_of_zero_is_refused():
    web = app()
    for call in (
        lambda: web.attract(SSD, weight=0),
        lambda: web.avoid(SSD, weight=0),
        lambda: web.colocate(web, weight=0),
        lambda: web.separate(web, weight=0),
        lambda: web.spread(weight=0),
    ):
        with pytest.raises(ValueError, match="Leave it out to require"):
            call()
    assert web.rules == ()


def test_2_a_second_attract_narrows():
    nodes = [
        node("ssd", {"disk": "ssd"}),
        node("fast", {"net": "fast"}),
        node("both", {"disk": "ssd", "net": "fast"}),
        node("plain"),
    ]
    assert verdict(app().attract(SSD).attract(FAST), nodes) == {"both"}
    assert verdict(app().attract(Node.either(SSD, FAST)), nodes) == {"ssd", "fast", "both"}


def test_3_two_required_colocates_are_an_error_that_names_the_second():
    web = app().colocate(app("db")).colocate(app("cache"))
    with pytest.raises(CannotExpress, match=r"test_quirks.py:\d+: colocate\(cache\).*a weight"):
        roost.to_kubernetes([web])


def test_4_named_namespaces_are_only_those():
    cluster = [node("n1"), node("n2"), pod("p", "n1", "a"), pod("p", "n2", "b")]
    assert verdict(app().colocate(Pods.all(namespaces=Namespaces.named("a"))), cluster) == {"n1"}


def test_5_spread_balances_and_leaves_out_nodes_in_no_domain():
    web = app(replicas=6).spread(Topology.ZONE)
    assert planned([web], [*zones("a", "b"), node("nowhere")])["web"] == {"n0": 3, "n1": 3}


def test_6_one_zone_does_not_cap_the_replicas():
    web = app(replicas=4).spread().spread(Topology.ZONE)
    assert planned([web], zones("a", "a"))["web"] == {"n0": 2, "n1": 2}


@pytest.mark.parametrize(
    "web",
    [
        (lambda web: web.separate(web))(app(replicas=3)),
        app(replicas=3, labels={"app": "web"}).separate(Pods.labeled({"app": "web"})),
        app(replicas=3).separate(Pods.all()),
        app(replicas=3, host_ports=[80]),
    ],
)
def test_7_replicas_that_exclude_each_other_can_make_room_in_a_rollout(web):
    (manifest,) = roost.to_kubernetes([web])
    assert manifest["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 1


def test_7_others_keep_all_their_replicas_in_a_rollout():
    web = app(replicas=3, namespace="shop").spread().separate(Pods.labeled({"app": "db"}))
    (manifest,) = roost.to_kubernetes([web.separate(Pods.all(namespaces=Namespaces.named("b")))])
    assert "strategy" not in manifest["spec"]
    (spread,) = pod_spec(manifest)["topologySpreadConstraints"]
    assert spread["matchLabelKeys"] == ["pod-template-hash"]


def test_8_writing_changes_nothing_and_outputs_share_nothing():
    def containers(value):
        if isinstance(value, dict | list):
            yield id(value)
            for each in value.values() if isinstance(value, dict) else value:
                yield from containers(each)

    web = app(gpus=1, labels={"a": "b"}, limits={"cpu": 1}).spread().attract(Node.either(SSD, FAST))
    web.avoid(Node.labeled({"a": "1", "b": "2"})).separate(web).tolerate(Node.tainted("t"))
    first = roost.to_kubernetes([web])
    text = json.dumps(first)
    second = roost.to_kubernetes([web])
    assert json.dumps(first) == json.dumps(second) == text
    identities = list(containers([first, second]))
    assert len(identities) == len(set(identities))


def test_9_separate_binds_both_and_each_call_excludes():
    db, cache = app("db").assign(Node.named("n0")), app("cache").assign(Node.named("n1"))
    web = app(replicas=2).separate(db).separate(cache)
    assert planned([db, cache, web], zones("a", "a", "a"))["web"] == {"n2": 2}
    shy = app("shy", priority=1).assign(Node.named("n0")).separate(app("other"))
    assert planned([shy, app("other", replicas=2)], zones("a", "a"))["other"] == {"n1": 2}
    assert "binds the other" in Workload.separate.__doc__


def test_10_assign_goes_through_the_scheduler():
    web = app(replicas=3, cpu=2).assign(Node.named("n0"))
    assert planned([web], zones("a", "a"))["web"] == {"n0": 2}
    assert verdict(web, [node("n0", taints=["pool"])]) == set()


def test_11_a_peer_with_no_namespace_is_never_looked_for_in_the_callers():
    web = app(namespace="shop").colocate(app("db"))
    with pytest.raises(CannotExpress, match="db has no namespace"):
        roost.to_kubernetes([web])
    (manifest,) = roost.to_kubernetes([web], namespace="data")
    assert pod_spec(manifest)["affinity"]["podAffinity"][REQUIRED][0]["namespaces"] == ["data"]


def test_12_selectors_are_plain_values():
    one, other = (Pods.labeled({"a": "b"}, namespaces=Namespaces.named("x")) for _ in range(2))
    assert len({one, other}) == 1
    manifests = roost.to_kubernetes([app().separate(one), app("api").separate(one)])
    assert [manifest["kind"] for manifest in manifests] == ["Deployment", "Deployment"]


def test_13_only_what_is_placed_freely_has_spread():
    kinds = ("Workload", "StatefulSet", "Job", "CronJob", "DaemonSet", "Pod")
    lacking = [kind for kind in kinds if not hasattr(getattr(roost, kind), "spread")]
    assert lacking == ["DaemonSet", "Pod"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: app(cpu=2, limits={"cpu": "1500m"}), "below its request"),
        (lambda: app(gpus=1, limits={"nvidia.com/gpu": 2}), "can't be overcommitted"),
        (lambda: app(cpu=1, resources={"cpu": 2}), "not both"),
        (lambda: app(resources={"hugepages-2Mi": "4Mi"}), "cpu or memory"),
        (lambda: app(cpu=1, resources={"hugepages-2Mi": "3Mi"}), "whole number of pages"),
        (lambda: app(host_ports=["80:8080"]), "IPv4 or IPv6"),
        (lambda: app(host_ports=["80/http"]), "53/udp"),
        (lambda: app(env={"A=b": "c"}), "no '='"),
        (lambda: Workload("web", image="app "), "spaces"),
        (lambda: roost.CronJob("j", image="a", schedule="0 24 * * *"), "hour must be from 0 to 23"),
        (lambda: roost.CronJob("j", image="a", schedule="@every day"), "must be like"),
        (lambda: Rolling(max_unavailable="101%"), "at most"),
        (lambda: roost.DaemonSet("d", image="a", update=Rolling(max_surge="101%")), "at most"),
        (lambda: Pods({"app": "db"}), "Pods.labeled"),
        (lambda: Namespaces("shop"), "Namespaces.named"),
        (lambda: roost.LabeledNode({"a": "b"}), "Node.labeled"),
        (lambda: Namespaces.either(*(Namespaces.labeled({k: "1"}) for k in "ab")), "only one"),
        (lambda: roost.to_kubernetes([app().assign(Node.named("my_nas"))]), "lower-case"),
        (lambda: roost.to_kubernetes([app(), app(namespace="a")], namespace="a"), "Two workloads"),
        (lambda: with_rules({"nodeName": "n"}, app().spread()), "bypasses the scheduler"),
    ],
)
def test_what_kubernetes_would_refuse_or_ignore_is_an_error(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_avoiding_a_comparison_warns_of_labels_that_are_not_numbers():
    web = app().avoid(Node.labeled(Label("cores").less_than(4)))
    nodes = [node(value, {"cores": value}) for value in ("2", "8", "many")] + [node("none")]
    with pytest.warns(roost.Approximated, match=r"avoid\(cores<4\).*not a whole number"):
        assert verdict(web, nodes) == {"8", "none"}
