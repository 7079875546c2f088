"""Generated manifests, on a real API server with the stock scheduler and controllers."""

import copy
from collections import Counter
from datetime import timedelta
from itertools import count, product

import pytest

import roost
from roost import Effect, Label, Namespaces, Node, Pods, Recreate, Rolling, Topology, Workload
from tests.api.against_cdk8s import pod_spec
from tests.api.random_intents import random_workload
from tests.api.small_clusters import namespace, node
from tests.labs import ApiError, wait_for
from tests.labs.kube_api import collection_path
from tests.oracle.dice import Dice

pytestmark = pytest.mark.filterwarnings("ignore::roost.Approximated")

ZONE = Topology.ZONE.key
NODES = (
    node("a1", {ZONE: "a", "disk": "ssd", "cores": "8"}),
    node("a2", {ZONE: "a", "disk": "hdd", "cores": "2"}),
    node("b1", {ZONE: "b", "disk": "ssd", "cores": "2"}, **{"nvidia.com/gpu": "2"}),
    node("c1", {ZONE: "c", "pool": "ml"}, [{"key": "pool", "value": "ml", "effect": "NoSchedule"}]),
)
SSD = Node.labeled({"disk": "ssd"})
_NUMBERS = count()


@pytest.fixture(scope="module")
def api(kube_lab):
    kube_lab.api.create_all([*NODES, namespace("shop"), namespace("data")])
    kube_lab.start_controllers()
    kube_lab.start_scheduler()
    return kube_lab.api


class Space:
    """A namespace for one test. No kubelet runs, so this does the little of its work needed."""

    def __init__(self, api, labels=None):
        self.api, self.name = api, f"test-{next(_NUMBERS)}"
        api.create(namespace(self.name, labels))

    def apply(self, *workloads):
        for manifest in roost.to_kubernetes(workloads, namespace=self.name):
            self.api.create(manifest)

    def pods(self, workload):
        """Also reports bound pods as ready, and ends those that are told to stop."""
        query = {"labelSelector": f"roost/workload={workload.name}"}
        live = []
        for pod in self.api.items("Pod", fieldSelector=f"metadata.namespace={self.name}", **query):
            try:
                if pod["metadata"].get("deletionTimestamp"):
                    self.api.delete(pod)
                elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    ready = [{"type": "Ready", "status": "True"}]
                    status = {"phase": "Running", "conditions": ready}
                    self.api.patch(pod, {"status": status}, "status")
            except ApiError as error:
                if error.status != 404:
                    raise
            live.append(pod)
        return live

    def settled(self, workload, total=None):
        """Replicas by node, with those that the scheduler refused under `None`."""

        def is_decided(pod):
            conditions = pod["status"].get("conditions", ())
            refused = any(each.get("reason") == "Unschedulable" for each in conditions)
            return pod["spec"].get("nodeName") or refused

        def look():
            pods = self.pods(workload)
            if len(pods) == (total or workload.replicas) and all(map(is_decided, pods)):
                return Counter(pod["spec"].get("nodeName") for pod in pods)
            return None

        return wait_for(look, f"the pods of {workload}", timeout=60)

    def place(self, workload, total=None):
        self.apply(workload)
        return self.settled(workload, total)

    def roll(self, workload):
        (manifest,) = roost.to_kubernetes([workload], namespace=self.name)
        pod_spec(manifest)["containers"][0]["image"] = "app:2"
        self.api.patch(manifest, {"spec": manifest["spec"]})

    def rolled(self, workload):
        def is_done():
            pods = self.pods(workload)
            images = [pod["spec"]["containers"][0]["image"] for pod in pods]
            bound = all(pod["spec"].get("nodeName") for pod in pods)
            return bound and images == ["app:2"] * workload.replicas

        wait_for(is_done, f"the rollout of {workload}", timeout=60)
        return self.settled(workload)


@pytest.fixture
def space(api):
    return Space(api)


def app(name="web", replicas=3, **options):
    return Workload(name, image="app", replicas=replicas, **options)


def one_on_each(workload):
    return workload.separate(workload)


def by_zone(placed):
    return Counter(name and name[0] for name in placed.elements())


def validate(api, manifest):
    """Also as a pod, since a template is checked less strictly than the pods made of it."""
    home = manifest["metadata"].get("namespace", "default")
    items = [manifest]
    if manifest["kind"] != "PriorityClass":
        items.append({**manifest, "apiVersion": "v1", "kind": "Pod", "spec": pod_spec(manifest)})
    for item in items:
        path = collection_path(item["kind"], item["apiVersion"], home)
        api.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", item)


def test_every_kind_with_every_option_is_valid(api):
    options = {
        "image": "app",
        "command": ["sh", "-c", "echo $(date) $$"],
        "env": {"A": "$(B)", "odd name.1": ""},
        "labels": {"app": "web", "example.com/empty": ""},
        "namespace": "shop",
        "cpu": 0.25,
        "memory": "1.5Gi",
        "gpus": 1,
        "resources": {"ephemeral-storage": "1G", "hugepages-2Mi": "4Mi", "example.com/fpga": 2},
        "limits": {"cpu": 2, "memory": "2Gi"},
        "host_ports": [80, "80/udp", "10.0.0.1:81", "[::1]:82/sctp"],
        "priority": -5,
        "scheduler": "roost",
    }
    workloads = [
        Workload("w" * 63, replicas=2, update=Recreate(), **options),
        Workload("rolling", update=Rolling(max_surge="200%", max_unavailable=1), **options),
        roost.StatefulSet("s" * 52, replicas=0, **options),
        roost.DaemonSet("daemon", update=Rolling(max_surge=1), **options),
        roost.Job("j" * 63, replicas=2, completions=5, **options),
        roost.CronJob("c" * 52, schedule="*/5 0-3 1,15 jan-Mar ?", **options),
        roost.Pod("pod", **options),
    ]
    anywhere = Namespaces.either(Namespaces.named("a"), Namespaces.labeled({"team": "red"}))
    stay = {"effect": Effect.NO_EXECUTE, "evict_after": timedelta(0)}
    for each in workloads:
        each.attract(Node.either(SSD, Node.named("a1"))).assign(Node.named("a1"))
        each.avoid(Node.labeled(Label("cores").less_than(4), {"a": "b"}), weight=3)
        each.tolerate(Node.tainted("pool", "ml", **stay)).tolerate(Node.tainted_with_anything())
        each.colocate(workloads[0], topology=Topology.ZONE).separate(each)
        each.separate(Pods.all(namespaces=anywhere), weight=9)
        if hasattr(each, "spread"):
            each.spread(Topology.ZONE, min_domains=2).spread(Topology.ZONE, max_skew=2, weight=1)
    priority_class, *manifests = roost.to_kubernetes(workloads)
    api.create(priority_class)
    for manifest in manifests:
        validate(api, manifest)

    misspelt = copy.deepcopy(manifests[0])
    pod_spec(misspelt)["afinity"] = {}
    with pytest.raises(ApiError, match="unknown field"):
        validate(api, misspelt)


def test_random_workloads_are_valid(api):
    kinds = Counter()
    for seed in range(200):
        try:
            (manifest,) = roost.to_kubernetes([random_workload(Dice(seed))], namespace="default")
        except roost.CannotExpress:
            continue
        validate(api, manifest)
        kinds[manifest["kind"]] += 1
    assert len(kinds) == 6
    assert kinds.total() > 170


def test_schedules_are_refused_where_the_server_refuses_them(api):
    (manifest,) = roost.to_kubernetes([roost.CronJob("job", image="app", schedule="@daily")])
    fields = ("0", "1", "6", "7", "13", "24", "32", "60", "*/2", "*/0", "3-1", "2/3", "sun", "Dec")
    for index, field in product(range(5), fields):
        schedule = " ".join(field if each == index else "*" for each in range(5))
        manifest["spec"]["schedule"] = schedule
        try:
            api.create(manifest, dry_run=True)
        except ApiError:
            with pytest.raises(ValueError, match="schedule"):
                roost.CronJob("job", image="app", schedule=schedule)
        else:
            roost.CronJob("job", image="app", schedule=schedule)


def test_attracting_twice_narrows(space):
    web = app().attract(SSD).attract(Node.labeled(Label("cores").greater_than(4)))
    assert space.place(web) == {"a1": 3}


def test_either_widens(space):
    web = app().attract(Node.either(Node.labeled({"disk": "hdd"}), Node.named("b1")))
    assert space.place(one_on_each(web)) == {"a2": 1, "b1": 1, None: 1}


def test_avoid_leaves_all_nodes_that_fail_any_test(space):
    web = app().avoid(Node.labeled({"disk": "ssd"}, Label("cores").less_than(4)))
    assert space.place(one_on_each(web)) == {"a1": 1, "a2": 1, None: 1}


def test_assign_heeds_taints_and_tolerate_opens_them(space):
    assert space.place(app("plain", 1).assign(Node.named("c1"))) == {None: 1}
    web = app().assign(Node.named("c1")).tolerate(Node.tainted("pool", "ml"))
    assert space.place(web) == {"c1": 3}
    wrong = app("wrong", 1).assign(Node.named("c1")).tolerate(Node.tainted("pool", "web"))
    assert space.place(wrong) == {None: 1}


def test_peers_in_other_namespaces(api, space):
    red, blue = Space(api, {"team": "red"}), Space(api, {"team": "blue"})
    db = app("db", 1, namespace=red.name).assign(Node.named("a2"))
    assert red.place(db) == {"a2": 1}
    assert blue.place(app("db", 1).assign(Node.named("b1"))) == {"b1": 1}

    def dbs(namespaces):
        return Pods.labeled({"roost/workload": "db"}, namespaces=namespaces)

    not_red = Namespaces.labeled(Label("team").is_not("red"))
    both = Namespaces.either(Namespaces.named(red.name), Namespaces.labeled({"team": "blue"}))
    assert space.place(app("near").colocate(db)) == {"a2": 3}
    assert space.place(app("far").separate(db, topology=Topology.ZONE)) == {"b1": 3}
    assert space.place(app("not-red").colocate(dbs(not_red))) == {"b1": 3}
    assert space.place(app("both").separate(dbs(both))) == {"a1": 3}


def test_spread_is_even_beside_a_tainted_zone_and_after_a_rollout(space):
    web = app(replicas=6).spread(Topology.ZONE)
    assert by_zone(space.place(web)) == {"a": 3, "b": 3}
    space.roll(web)
    assert by_zone(space.rolled(web)) == {"a": 3, "b": 3}


def test_missing_domains_count_as_empty(space):
    web = app().spread(Topology.ZONE, min_domains=3)
    assert by_zone(space.place(web)) == {"a": 1, "b": 1, None: 1}


@pytest.mark.parametrize(("to_a2", "to_b1", "winner"), [(90, 10, "a2"), (10, 90, "b1")])
def test_the_heavier_wish_wins(space, to_a2, to_b1, winner):
    pod = roost.Pod("web", image="app").attract(Node.named("b1"), weight=to_b1)
    pod.avoid(SSD, weight=to_a2).attract(Node.labeled({"absent": "label"}), weight=100)
    assert space.place(pod, 1) == {winner: 1}


def test_gpus_are_booked_and_a_higher_priority_takes_them(space):
    low = roost.Pod("low", image="app", gpus=2, priority=1)
    assert space.place(low, 1) == {"b1": 1}
    equal = roost.Pod("equal", image="app", gpus=1, priority_class="roost-priority-1")
    assert space.place(equal, 1) == {None: 1}
    high = roost.Pod("high", image="app", gpus=2, priority=1000)
    space.apply(high)
    wait_for(lambda: not space.pods(low), "the preemption", timeout=60)
    wait_for(lambda: space.settled(high, 1) == {"b1": 1}, "the binding", timeout=60)


def test_each_controller_obeys(space):
    daemon = roost.DaemonSet("daemon", image="app").avoid(Node.named("a1"))
    daemon.tolerate(Node.tainted("pool"))
    assert space.place(daemon, 3) == {"a2": 1, "b1": 1, "c1": 1}
    for kind in (roost.StatefulSet, roost.Job):
        workload = kind(kind.__name__.lower(), image="app", replicas=4).attract(SSD).spread()
        assert space.place(workload) == {"a1": 2, "b1": 2}


def test_a_workload_separated_from_itself_can_be_updated(space):
    stock = Rolling(max_surge="25%", max_unavailable="25%")
    web, jammed = one_on_each(app()), one_on_each(app("jammed", update=stock))
    for workload in (jammed, web):
        assert space.place(workload) == {"a1": 1, "a2": 1, "b1": 1}
        space.roll(workload)
    assert space.rolled(web) == {"a1": 1, "a2": 1, "b1": 1}
    assert space.settled(jammed, 4) == {"a1": 1, "a2": 1, "b1": 1, None: 1}
