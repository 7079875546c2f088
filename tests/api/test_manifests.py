import copy
import difflib
import json
import random
import re
from pathlib import Path

import pytest

import roost
from roost import Manifests, Node, Topology
from tests.api.kubectl import offline_kubectl

ROOT = Path(__file__).parents[2]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SSD = Node.labeled({"disk": "ssd"})
APP = """\
# The shop.
apiVersion: v1
kind: Service
metadata: {name: web}   # in front
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, version: "2"}
    spec:
      tolerations:
      - {key: spot, operator: Exists}
      # Keep this small.
      containers:
        - name: web
          image: nginx   # pinned elsewhere
          args:
            - |
              # not a comment
              run
  replicas: 3   # by the autoscaler
--- # nothing here
"""


def manifest(kind="Deployment", name="web", namespace=None, **spec):
    labels = {"app": name}
    body = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c"}], **spec}}
    if kind != "Pod":
        body = {"spec": {"template": body}}
    if kind in ("Deployment", "DaemonSet", "StatefulSet"):
        body["spec"]["selector"] = {"matchLabels": labels}
    if kind == "CronJob":
        body = {"spec": {"jobTemplate": body}}
    version = {"Pod": "v1", "Job": "batch/v1", "CronJob": "batch/v1"}.get(kind, "apps/v1")
    metadata = {**body.get("metadata", {}), "name": name}
    metadata |= {"namespace": namespace} if namespace else {}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": body["spec"]}


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "app.yaml").write_text(text)
        return Manifests.load(tmp_path / "app.yaml")

    return load


def test_untouched_text_comes_back_as_it_was(load):
    assert load(APP).dump() == APP


def test_only_the_changed_rule_fields_are_written_afresh(load):
    app = load(APP)
    app["web"].attract(SSD).tolerate(Node.tainted("gpu")).spread(Topology.ZONE)
    changes = difflib.ndiff(APP.splitlines(), app.dump().splitlines())
    assert [line for line in changes if line[0] == "-"] == [
        "-       - {key: spot, operator: Exists}"
    ]
    assert roost.to_kubernetes(load(app.dump())) == roost.to_kubernetes(app)
    spec = roost.to_kubernetes(app)[1]["spec"]["template"]["spec"]
    assert [each["key"] for each in spec["tolerations"]] == ["spot", "gpu"]
    assert spec["topologySpreadConstraints"][0]["labelSelector"] == {"matchLabels": {"app": "web"}}


@pytest.mark.parametrize("second", ["*pod", "\n    <<: *pod", "{containers: [{name: c}]}"])
@pytest.mark.parametrize("changed", ["a", "b"])
def test_a_rule_never_leaks_through_an_anchor(load, second, changed):
    pods = load(
        "apiVersion: v1\nkind: List\nitems:\n"
        "- apiVersion: v1\n  kind: Pod\n  metadata: {name: a}\n"
        "  spec: &pod\n    containers: [{name: c}]\n"
        f"- apiVersion: v1\n  kind: Pod\n  metadata: {{name: b}}\n  spec: {second}\n"
    )
    pods[changed].attract(SSD)
    again = roost.to_kubernetes(load(pods.dump()))
    assert [each["metadata"]["name"] for each in again if "affinity" in each["spec"]] == [changed]


def test_a_folder_of_yaml_and_json_keeps_its_order(tmp_path, load):
    folder = tmp_path / "all"
    folder.mkdir()
    bare = {key: value for key, value in manifest(name="b").items() if key in ("metadata", "spec")}
    typed = {"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [bare]}
    (folder / "1.yaml").write_text(APP.partition("  replicas")[0].rstrip())
    (folder / "2.json").write_text(json.dumps(typed))
    (folder / "3.yml").write_text("apiVersion: batch.volcano.sh/v1\nkind: Job\nspec: 1")
    loaded = Manifests.load(folder)
    assert [each.name for each in loaded] == ["web", "b"]
    objects = roost.to_kubernetes(loaded)
    assert [each["kind"] for each in objects] == ["Service", "Deployment", "Deployment", "Job"]
    assert roost.to_kubernetes(load(loaded.dump())) == objects


def test_a_required_rule_narrows_each_term_and_leaves_the_input_alone():
    def tests(*keys):
        return {"matchExpressions": [{"key": key, "operator": "Exists"} for key in keys]}

    def with_terms(*terms):
        return manifest(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}})

    given = with_terms(tests("a"), tests("b"))
    before, loaded = copy.deepcopy(given), Manifests.of([given])
    loaded["web"].attract(Node.labeled(roost.Label("c").exists()))
    for source in (loaded, loaded, loaded.workloads):
        assert roost.to_kubernetes(source) == [with_terms(tests("a", "c"), tests("b", "c"))]
    assert given == before


def test_names():
    loaded = Manifests.of([manifest(namespace="a"), manifest(namespace="b"), manifest("Job")])
    first, second, job = loaded.workloads
    assert [loaded[n] for n in ("a/web", "b/deployment/web", "Job/web")] == [first, second, job]
    assert "web" in loaded
    assert "db" not in loaded
    with pytest.raises(KeyError, match="could be a/Deployment/web, b/Deployment/web and Job/web"):
        loaded["web"]
    with pytest.raises(KeyError, match="Did you mean `web`"):
        loaded["wbe"]


@pytest.mark.parametrize("kind", ["Pod", "DaemonSet", "StatefulSet", "Job", "CronJob"])
def test_each_kind_is_picked_by_its_own_labels(kind):
    loaded = Manifests.of([manifest(kind, "db"), manifest()])
    loaded["web"].separate(loaded["db"])
    affinity = roost.to_kubernetes(loaded)[1]["spec"]["template"]["spec"]["affinity"]
    assert affinity["podAntiAffinity"][REQUIRED][0]["labelSelector"] == {
        "matchLabels": {"app": "db"}
    }
    if kind in ("Pod", "DaemonSet"):
        with pytest.raises(TypeError, match="can't be spread"):
            loaded["db"].spread()
    else:
        loaded["db"].spread()
        assert "topologySpreadConstraints" in loaded.dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: Service\n", "", ":2: This is not a Kubernetes object: it has no `kind`"),
        ("  name: web\nspec", "  nom: web\nspec", ":8: This Deployment has no `metadata.name`"),
        ("- {key: spot, operator: Exists}", "- spot", ":18: Each item of `tolerations` must be a"),
        ("tolerations:", "affinity:", ":17: `affinity` must be a mapping"),
        ("matchLabels: {app: web}", "matchLabels: {app: no}", ":12: `app` must be text"),
        ("matchLabels: {app: web}", "matchExpressions: [{key: a}]", ":12: A selector's test"),
        ("  template:", "  templet:", ":10: web has no `spec.template.spec`"),
        ("image: nginx", "image: {{ .Image }}", ":22: This looks like a Helm"),
        (APP, "# empty\n", ":1: There is no object"),
    ],
)
def test_bad_input_names_its_line(load, old, new, message):
    with pytest.raises(ValueError, match=re.escape(f"app.yaml{message}")):
        load(APP.replace(old, new))


def test_save_keeps_the_mode_and_links_and_fails_whole(tmp_path, load):
    app, file, link = load(APP), tmp_path / "app.yaml", tmp_path / "link.yaml"
    file.chmod(0o600)
    link.symlink_to(file)
    app["web"].attract(SSD)
    app.save(link)
    saved = file.read_text()
    assert (saved, file.stat().st_mode & 0o777) == (app.dump(), 0o600)
    app["web"].separate(app["web"], at_most=2)
    with pytest.raises(roost.CannotExpress):
        app.save(file)
    assert (file.read_text(), sorted(tmp_path.iterdir())) == (saved, [file, link])


@pytest.mark.lab
def test_kubectl_reads_back_every_value(tmp_path, load):
    texts = (
        "no y N On 0755 0o17 0X1f 22:22 1e3 1_000 .5 +1 -.inf 2024-01-02 null ~ << = 12e4567 1Gi"
    )
    values = [*texts.split(), "", " a", "a\nb", "a\n\n", "\n", " a\n b\n", "a\r\n", "\xa0", "é😀"]
    values += ["a\n---\nb\n", "a: b #c", None, True, 2**63 - 1, -(2**63), 1.5, 1e-7, 1e30, [], {}]
    rng = random.Random(5)
    values += [
        "".join(rng.choices("01e.:_-+xob \n#'\"\t\x85", k=rng.randint(1, 5))) for _ in range(1500)
    ]
    keys = {value: 1 for value in values if isinstance(value, str)}
    given = {"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "a"}, "v": values, "k": keys}
    text = Manifests.of([given]).dump()
    assert roost.to_kubernetes(load(text)) == [given]
    words = ("patch", "--local", "-f", "-", "--type", "json", "-p", "[]", "-o", "json")
    done = offline_kubectl(tmp_path)(*words, stdin=text)
    assert json.loads(done.stdout or "null") == given, done.stderr


def test_the_examples_in_the_docs_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs/reference/python-manifests.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
