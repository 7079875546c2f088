"""Whatever comes and goes meanwhile, the end breaks no rule and leaves out no pod that fits."""

import random
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count

from tests.backends.kubernetes.live import (
    HOST,
    REQUIRED,
    ZONE,
    Scheduler,
    apart,
    near,
    node,
    pod,
    spread,
    why_pending,
)
from tests.labs import wait_for
from tests.labs.kube_api import ApiError

SEED, STEPS, CPUS = 7, 600, 6
HIGH = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 100}
PORTED = {"name": "main", "image": "example", "resources": {"requests": {"cpu": "1"}}}
PORTED["ports"] = [{"containerPort": 80, "hostPort": 80}]
# For each app, the kind of its owner, its CPUs and the rest of its spec.
APPS = {
    "plain": ("ReplicaSet", 1, {}),
    "lone": ("ReplicaSet", 1, apart("lone")),
    "even": ("ReplicaSet", 1, spread("even")),
    "follower": ("ReplicaSet", 1, near("lone")),
    "picky": ("ReplicaSet", 1, {"nodeSelector": {"disk": "fast"}}),
    "ported": ("ReplicaSet", 1, {"containers": [PORTED]}),
    "urgent": ("ReplicaSet", 3, {"priorityClassName": "high"}),
    "gated": ("Job", 2, {"schedulingGates": [{"name": "example.com/wait"}]}),
    "db": ("StatefulSet", 2, {}),
    "agent": ("DaemonSet", 1, {}),
    "pair": ("Job", 1, {}),
}


class Churn:
    """Plays users, controllers and kubelets. No node's name comes twice, and zones stay."""

    def __init__(self, api):
        self._api, self._random, self._numbers = api, random.Random(SEED), count()
        self._nodes, self._pods = [], []
        self.were_fast = set()

    def step(self):
        weights = {self.add_pod: 10, self.end_pod: 7, self.touch_pod: 5, self.relabel_node: 1}
        weights |= {self.add_node: 0.7, self.delete_node: 0.5, self.finish_terminating: 2}
        self._random.choices(list(weights), list(weights.values()))[0]()

    def add_node(self):
        self._nodes.append(f"n{next(self._numbers)}")
        self._api.create(node(self._nodes[-1], CPUS, self._random.choice("abc")))

    def delete_node(self):
        if len(self._nodes) > 4:
            self._api.delete(node(self._nodes.pop(self._random.randrange(len(self._nodes)))))

    def relabel_node(self):
        name, disk = self._random.choice(self._nodes), self._random.choice(("fast", "slow"))
        self.were_fast |= {name} if disk == "fast" else set()
        self._api.patch(node(name), {"metadata": {"labels": {"disk": disk}}})

    def add_pod(self):
        app, number = self._random.choice(list(APPS)), next(self._numbers)
        (kind, cpus, spec), labels, names = APPS[app], {}, [f"{app}-{number}"]
        if app == "db":
            names = [f"db-{number % 3}"]
            self._delete(names[0])
        elif app == "agent":
            pin = {"key": "metadata.name", "operator": "In"}
            term = {"matchFields": [pin | {"values": [self._random.choice(self._nodes)]}]}
            spec = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}
        elif app == "pair":
            labels = {"roost/group": names[0], "roost/group-size": "2"}
            names.append(f"{names[0]}-b")
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": app, "controller": True}
        for name in names:
            made = pod(name, cpus, app, labels, **spec)
            made["metadata"]["ownerReferences"] = [owner]
            self._api.create(made)
            self._pods.append(name)

    def end_pod(self):
        name, how = self._random.choice(self._pods), self._random.randrange(3)
        self._pods.remove(name)
        if how == 0 and not name.startswith("db"):
            self._patch(name, {"status": {"phase": "Succeeded"}}, "status")
        else:
            self._delete(name, grace_seconds=30 * (how == 1))

    def touch_pod(self):
        name = self._random.choice(self._pods)
        status = {"name": "main", "image": "example", "imageID": "", "ready": True}
        change = {"status": {"containerStatuses": [status | {"restartCount": 0}]}}
        if name.startswith("gated"):
            self._patch(name, {"spec": {"schedulingGates": None}})
        elif self._random.randrange(2):
            self._patch(name, change, "status")
        else:
            self._patch(name, {"metadata": {"labels": {"turn": str(next(self._numbers))}}})

    def finish_terminating(self):
        pods = self._api.items("Pod")
        assert not list(broken_rules(pods, self.were_fast))
        leaving = [each for each in pods if "deletionTimestamp" in each["metadata"]]
        for each in leaving:
            self._delete(each["metadata"]["name"])
        return None if leaving else pods

    def _delete(self, name, **options):
        with unless_gone():
            self._api.delete(pod(name), **options)

    def _patch(self, name, change, subresource=""):
        with unless_gone():
            self._api.patch(pod(name), change, subresource)


@contextmanager
def unless_gone():
    """The scheduler may have evicted it."""
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


def app_of(each):
    return each["metadata"]["labels"]["app"]


def pin_of(each):
    terms = each["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return terms[0]["matchFields"][0]["values"][0]


def unfinished(pods):
    return [each for each in pods if each["status"]["phase"] != "Succeeded"]


def tenants(pods):
    found = defaultdict(Counter)
    for each in unfinished(pods):
        if where := each["spec"].get("nodeName"):
            found[where][app_of(each)] += 1
    return found


def free_cpus(apps):
    return CPUS - sum(APPS[app][1] * number for app, number in apps.items())


def broken_rules(pods, were_fast):
    """Those that no deletion or new label can break, and so must hold at every moment."""
    for where, apps in tenants(pods).items():
        is_astray = apps["picky"] and where not in were_fast
        if free_cpus(apps) < 0 or apps["lone"] > 1 or apps["ported"] > 1 or is_astray:
            yield where, apps
    for each in pods:
        if app_of(each) == "agent" and each["spec"].get("nodeName") not in (None, pin_of(each)):
            yield each["metadata"]["name"]


def placeable(pods, nodes):
    """The pending pods that some node admits, judged with none of roost's code."""
    on, labels = tenants(pods), [each["metadata"]["labels"] for each in nodes]
    zones = Counter()
    for each in labels:
        zones[each[ZONE]] += on[each[HOST]]["even"]

    def admits(there, each):
        app, apps = app_of(each), on[there[HOST]]
        return free_cpus(apps) >= APPS[app][1] and {
            "lone": not apps["lone"],
            "ported": not apps["ported"],
            "follower": apps["lone"] > 0,
            "even": zones[there[ZONE]] == min(zones.values()),
            "picky": there.get("disk") == "fast",
            "agent": app == "agent" and there[HOST] == pin_of(each),
            "gated": not each["spec"].get("schedulingGates"),
        }.get(app, True)

    def group_has_room(each):
        if (group := each["metadata"]["labels"].get("roost/group")) is None:
            return True
        both = [p for p in unfinished(pods) if p["metadata"]["labels"].get("roost/group") == group]
        lacking = sum("nodeName" not in p["spec"] for p in both)
        return len(both) == 2 and lacking <= sum(free_cpus(on[there[HOST]]) for there in labels)

    return [
        each["metadata"]["name"]
        for each in unfinished(pods)
        if "nodeName" not in each["spec"] and group_has_room(each)
        if any(admits(there, each) for there in labels)
    ]


def test_pods_and_nodes_that_come_change_and_go(lab):
    lab.api.create(HIGH | {"metadata": {"name": "high"}})
    churn = Churn(lab.api)
    for add in [churn.add_node] * 8 + [churn.add_pod] * 50:
        add()

    def is_at_rest():
        assert scheduler.process.poll() is None, "the scheduler has ended"
        pods = churn.finish_terminating()
        return pods and not placeable(pods, lab.api.items("Node"))

    with Scheduler(lab, "--gather", "0.005", "--time-limit", "0.1", lease=60) as scheduler:
        scheduler.wait_until("ready")
        for step in range(1, STEPS + 1):
            churn.step()
            if step % 20 == 0:  # Or on a quick machine it would all be one batch.
                marker = lab.api.create(
                    pod(f"marker-{step}", 1, "marker", nodeSelector={"no": "such"})
                )
                why_pending(lab, f"marker-{step}", "No node")
                lab.api.delete(marker)
        wait_for(is_at_rest, "every pod that fits to be bound", timeout=40)
        assert len(scheduler.said("bound")) > 50
        assert scheduler.said("preempted")
