"""The commands that only read, on a real cluster and with only the right to list."""

import json
import re
from pathlib import Path

import pytest
import yaml

from roost.clients.kube import collection_path
from roost.formats.kubernetes.decoding import known_kinds
from tests.labs.waiting import wait_for

CLUSTER = Path(__file__).with_name("cluster.yaml")
RBAC = "rbac.authorization.k8s.io"
NEWCOMER = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: new}
spec:
  replicas: 3
  template:
    spec:
      containers: [{name: main, resources: {requests: {cpu: 1}}}]
"""


def account(lab, name: str, resources: list[str]) -> Path:
    named, rbac = {"metadata": {"name": name, "namespace": "shop"}}, {"apiVersion": f"{RBAC}/v1"}
    lab.api.create(named | {"apiVersion": "v1", "kind": "ServiceAccount"})
    rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}
    lab.api.create(named | rbac | {"kind": "ClusterRole", "rules": [rule]})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", **named["metadata"]}],
    }
    lab.api.create(named | rbac | {"kind": "ClusterRoleBinding", **binding})
    attributes = {"verb": "list", "resource": "nodes"}
    spec = {"user": f"system:serviceaccount:shop:{name}", "resourceAttributes": attributes}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: lab.api.request("POST", reviews, {"spec": spec})["status"]["allowed"])
    return lab.kubeconfig_for("shop", name)


def pods_of(lab, app: str) -> list[dict]:
    return lab.api.items("Pod", labelSelector=f"app={app}")


def bind(lab, pod: dict, node: str) -> None:
    name = pod["metadata"]["name"]
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
    lab.api.request("POST", f"/api/v1/namespaces/shop/pods/{name}/binding", binding)


@pytest.fixture(scope="module")
def lab(kube_lab):
    """`web` has a pod on each node, and a third of a rollout that can go nowhere."""
    kube_lab.start_controllers()
    made = [kube_lab.api.create(each) for each in yaml.safe_load_all(CLUSTER.read_text())]
    wait_for(lambda: len(pods_of(kube_lab, "web")) == 2 and pods_of(kube_lab, "agent"))
    for pod, node in zip(pods_of(kube_lab, "web"), ("n1", "n2"), strict=True):
        bind(kube_lab, pod, node)
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        status["conditions"][0]["message"] = "hunter2"
        kube_lab.api.patch(pod, {"status": status}, "status")
    wait_for(lambda: kube_lab.api.items("PersistentVolumeClaim")[0]["status"]["phase"] == "Bound")
    web = next(each for each in made if each["kind"] == "Deployment")
    kube_lab.api.patch(web, {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    wait_for(lambda: len(pods_of(kube_lab, "web")) == 3 and len(pods_of(kube_lab, "agent")) == 2)
    return kube_lab


@pytest.fixture(scope="module")
def reader(lab) -> str:
    resources = [collection_path(kind).rpartition("/")[2] for kind in known_kinds()]
    return f"--kubeconfig {account(lab, 'reader', resources)}"


@pytest.fixture(scope="module")
def surplus(lab) -> str:
    return next(p["metadata"]["name"] for p in pods_of(lab, "web") if "nodeName" not in p["spec"])


def placeless(value):
    """A result without what says where its input was, or how long it took."""
    if isinstance(value, dict):
        return {k: placeless(v) for k, v in value.items() if k not in ("file", "line", "seconds")}
    return [placeless(each) for each in value] if isinstance(value, list) else value


def by_name(result) -> dict[str, dict]:
    return {each["name"]: each for each in json.loads(result.stdout)["workloads"]}


def test_manifests_go_to_the_contexts_namespace(roost, reader, monkeypatch):
    Path("new.yaml").write_text(NEWCOMER)
    monkeypatch.setenv("KUBECONFIG", reader.split()[1])
    result = roost("plan -f new.yaml -o json")
    assert result.exit_code == 1
    assert by_name(result)["shop/new"]["nodes"] == {"n1": 1, "n2": 1}
    assert "other/new" in by_name(roost("plan -f new.yaml -n other -o json"))


@pytest.mark.parametrize("command", ["plan", "plan -f new.yaml", "explain", "check", "rebalance"])
def test_a_snapshot_gives_what_the_cluster_gives(roost, reader, command):
    Path("new.yaml").write_text(NEWCOMER)
    Path("saved.json").write_text(roost(f"snapshot {reader}").stdout)
    live, saved = (roost(f"{command} -o json {how}") for how in (reader, "--cluster saved.json"))
    assert live.exit_code == saved.exit_code < 2
    without_lines = re.sub(r" at saved\.json:\d+| \(saved\.json:\d+\)", "", saved.stdout)
    answers = [placeless(json.loads(text)) for text in (live.stdout, without_lines)]
    assert answers[0] == answers[1]
    assert "None" not in roost(f"{command} {reader}").output


def test_nothing_that_placement_reads_is_cut(roost, reader, lab):
    items = [
        item | {"kind": kind}
        for kind in known_kinds()
        if kind != "NodePool"  # The lab has no Karpenter.
        for item in lab.api.request("GET", collection_path(kind))["items"]
    ]
    Path("dump.json").write_text(json.dumps({"kind": "List", "items": items}))
    live, dump = (
        by_name(roost(f"explain -o json {how}")) for how in (reader, "--cluster dump.json")
    )
    assert placeless(live) == placeless(dump)
    assert live["shop/db"]["admitted"] == ["n2"]


def test_a_snapshot_holds_no_secret(roost, reader):
    result = roost(f"snapshot {reader}")
    assert "hunter2" not in result.output
    assert json.loads(result.stdout)["withheld"] == ["labels.api-token", "node.labels.join-secret"]
    assert "hunter2" in roost(f"snapshot {reader} --keep-label api-token").stdout

    Path("saved.json").write_text(result.stdout)
    Path("new.yaml").write_text(NEWCOMER + "      nodeSelector: {join-secret: hunter2-1}")
    assert "--keep-label join-secret" in roost("plan -f new.yaml --cluster saved.json").stderr
    assert "not -f" in roost("plan -f saved.json --cluster saved.json").stderr


@pytest.mark.parametrize("rest", ['"items": []', '"objects": {}'])
def test_a_newer_snapshot_is_refused(roost, rest):
    Path("saved.json").write_text(f'{{\n"schema": "roost.kubernetes/2", {rest}}}')
    result = roost("plan --cluster saved.json")
    assert result.exit_code == 2
    assert result.stderr.startswith("saved.json:2: This snapshot is `roost.kubernetes/2`")


@pytest.mark.parametrize(
    "form", ["{}", "pod/{}", "shop/{}", "{} -n shop", "shop/pod/{} -n default"]
)
def test_why_the_surplus_pod_of_a_rollout_waits(roost, reader, surplus, form):
    result = roost(f"explain {form.format(surplus)} {reader} -o json")
    assert result.exit_code == 1
    verdict = by_name(result)[f"shop/{surplus}"]
    assert verdict["admitted"] == []
    for node in "n1", "n2":
        assert any("podAntiAffinity" in reason["rule"] for reason in verdict["refused"][node])
        assert {(reason["file"], reason["line"]) for reason in verdict["refused"][node]} == {
            (None, None)
        }


def test_other_answers_about_pods(roost, reader, lab, surplus):
    assert "its scheduler, `volcano`" in roost(f"explain db {reader} -o json").stdout
    assert "there is no such claim" in roost(f"explain lost {reader}").stdout
    assert f"shop/{surplus}" in roost(f"explain {surplus} -n default {reader}").stderr
    assert surplus in roost(f"explain {surplus} {reader} -o html").stdout
    assert list(by_name(roost(f"explain web lost {reader} -o json"))) == ["shop/web", "shop/lost"]
    running = next(p["metadata"]["name"] for p in pods_of(lab, "web") if "nodeName" in p["spec"])
    assert "a replica of shop/web" in roost(f"explain {running} {reader}").stdout
    daemons = " ".join(pod["metadata"]["name"] for pod in pods_of(lab, "agent"))
    verdicts = by_name(roost(f"explain {daemons} {reader} -o json")).values()
    assert sorted(each["admitted"] for each in verdicts) == [["n1"], ["n2"]]


def test_what_may_not_be_listed_is_unknown_and_said_to_be(roost, lab):
    narrow = f"--kubeconfig {account(lab, 'narrow', ['nodes', 'pods'])}"
    saved = roost(f"snapshot {narrow}")
    assert "PersistentVolumeClaim" in saved.stderr
    Path("saved.json").write_text(saved.stdout)
    for how in narrow, "--cluster saved.json":
        result = roost(f"explain lost {how} --all")
        assert result.exit_code == 0
        assert "would not list these, so any node is taken to reach a pod's" in result.stderr


def test_pods_must_be_listed(roost, lab):
    result = roost(f"plan --kubeconfig {account(lab, 'blind', ['nodes'])}")
    assert result.exit_code == 3
    assert 'cannot list resource "pods"' in result.stderr


def test_docker_or_kubernetes(roost, reader, monkeypatch, tmp_path):
    Path("new.yaml").write_text(NEWCOMER)
    Path("compose.yml").write_text("services: {web: {image: nginx}}")
    assert roost("plan -f new.yaml").stderr.startswith("new.yaml:1: These are Kubernetes manifests")
    monkeypatch.setenv("KUBECONFIG", reader.split()[1])
    assert "shop/web" in roost("plan --all").stdout
    assert "absent.sock" in roost("plan -f compose.yml").stderr

    (socket := tmp_path / "docker.sock").touch()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{socket}")
    for line in "plan", "snapshot", "explain web", "check", "rebalance":
        result = roost(line)
        assert (result.exit_code, "Both Docker" in result.stderr) == (2, True)
    for line in "plan --kube-context lab", "plan -n shop", "plan -f new.yaml":
        assert "shop/" in roost(line).stdout
    for line in f"plan -H unix://{socket}", "plan --stack shop":
        assert roost(line).exit_code == 3
    for line in f"plan {reader} -f compose.yml", f"plan -H unix://{socket} -f new.yaml":
        assert "can't be both" in roost(line).stderr
    assert "not both" in roost(f"plan {reader} --cluster new.yaml").stderr
