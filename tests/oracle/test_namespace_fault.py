"""The one known fault of kube-scheduler that roost follows, at its smallest."""

from pathlib import Path

from tests.labs import KubeLab
from tests.labs.kube_api import Object
from tests.oracle.random_cluster import Cluster, Resident, install
from tests.oracle.random_containers import container
from tests.oracle.random_rules import REQUIRED
from tests.oracle.scenes import run_roost
from tests.oracle.scheduler import consult


def _node(name: str) -> Object:
    metadata = {"name": name, "labels": {"host": name}}
    status = {"allocatable": {"pods": "10"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def _pod(name: str, namespace: str = "default", **spec: object) -> Object:
    metadata = {"name": name, "namespace": namespace, "labels": {"app": name}}
    spec["containers"] = [container("main")]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _outside_red(kind: str, app: str) -> Object:
    not_red = {"key": "team", "operator": "NotIn", "values": ["red"]}
    term = {
        "labelSelector": {"matchLabels": {"app": app}},
        "namespaceSelector": {"matchExpressions": [not_red]},
        "topologyKey": "host",
    }
    return {kind: {REQUIRED: [term]}}


RESIDENTS = [
    _pod("db", "shop", nodeName="a"),
    _pod("guard", nodeName="b", affinity=_outside_red("podAntiAffinity", "web")),
]
CLUSTER = Cluster(
    {"default": {}, "batch": {}, "shop": {"team": "red"}},
    [_node("a"), _node("b")],
    [Resident(pod, {"phase": "Running"}, terminating=False) for pod in RESIDENTS],
)
PODS = [
    _pod("shy", affinity=_outside_red("podAntiAffinity", "db")),
    _pod("fond", affinity=_outside_red("podAffinity", "db")),
    _pod("web", "shop"),
    _pod("web"),
]
ADMITTED = {
    # db's namespace is red, and yet it counts for a newcomer's own terms.
    "default/shy": {"b"},
    "default/fond": {"a"},
    # The guard's term, being placed already, means what it says.
    "shop/web": {"a", "b"},
    "default/web": {"a"},
}


def test_roost_follows_it_and_warns(tmp_path: Path):
    namespaces = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        for name, labels in CLUSTER.namespace_labels.items()
    ]
    dump = {"apiVersion": "v1", "kind": "List", "items": [*namespaces, *CLUSTER.nodes, *RESIDENTS]}

    verdicts = run_roost(["explain", "--alone"], dump, PODS, tmp_path)["workloads"]
    warnings = run_roost(["plan"], dump, PODS, tmp_path)["warnings"]

    assert {verdict["name"]: set(verdict["admitted"]) for verdict in verdicts} == ADMITTED
    assert {warning["rule"] for warning in warnings} == {"namespaceSelector team!=red"}


def test_kube_scheduler_still_has_it(kube_lab: KubeLab):
    """When a newer lab fails this, remove `formats/kubernetes/namespace_fault.py`."""
    install(kube_lab.api, CLUSTER)
    with consult(kube_lab) as oracle:
        assert oracle.ask(PODS) == ADMITTED
