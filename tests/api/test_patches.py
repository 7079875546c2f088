import json

import pytest
import yaml

import roost
from roost import Manifests, Node, Topology, Workload
from tests.api.kubectl import offline_kubectl
from tests.api.test_manifests import REQUIRED, SSD, manifest

TERMS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]}
RULES = {"affinity": {"nodeAffinity": {REQUIRED: TERMS}}, "tolerations": [{"key": "spot"}]}


def with_kubectl(folder, base, patch):
    words = ("patch", "--local", "-f", "-", "--type", "json", "-o", "json", "-p", json.dumps(patch))
    done = offline_kubectl(folder)(*words, stdin=json.dumps(base))
    return done.stderr if done.returncode else json.loads(done.stdout)


def with_kustomize(folder, base, patch):
    (folder / "base.json").write_text(json.dumps(base))
    patches = [{"target": {"name": "web"}, "patch": json.dumps(patch)}]
    (folder / "kustomization.yaml").write_text(
        json.dumps({"resources": ["base.json"], "patches": patches})
    )
    done = offline_kubectl(folder)("kustomize", folder)
    return done.stderr if done.returncode else yaml.safe_load(done.stdout)


def with_cdk8s(folder, base, patch):
    import cdk8s

    chart = cdk8s.Chart(cdk8s.App(), "test")
    target = cdk8s.ApiObject(
        chart, "a", api_version=base["apiVersion"], kind=base["kind"], metadata=base["metadata"]
    )
    target.add_json_patch(cdk8s.JsonPatch.add("/spec", base["spec"]))
    for step in patch:
        target.add_json_patch(getattr(cdk8s.JsonPatch, step["op"])(step["path"], step["value"]))
    try:
        return target.to_json()
    except RuntimeError as error:
        return str(error)


@pytest.fixture(
    params=[
        pytest.param(with_kubectl, marks=pytest.mark.lab),
        pytest.param(with_kustomize, marks=pytest.mark.lab),
        with_cdk8s,
    ]
)
def apply(request, tmp_path):
    """Gives the patched manifest, or the tool's complaint."""
    return lambda base, patch: request.param(tmp_path, base, patch)


def ruled(workload):
    return workload.attract(SSD).tolerate(Node.tainted("gpu")).separate(workload, weight=5)


@pytest.mark.parametrize("kind", ["Deployment", "CronJob", "Pod"])
def test_a_loaded_workloads_patch_gives_what_to_kubernetes_does(apply, kind):
    base = manifest(kind, **RULES)
    loaded = Manifests.of([base])
    assert roost.to_patch(loaded["web"]) == []
    assert [apply(base, roost.to_patch(ruled(loaded["web"])))] == roost.to_kubernetes(loaded)


def test_with_no_base_it_labels_the_pods_that_its_rules_pick(apply):
    web = ruled(Workload("web", image="x")).spread(Topology.ZONE)
    template = apply(manifest(), roost.to_patch(web))["spec"]["template"]
    assert template["metadata"]["labels"] == {"app": "web", "roost/workload": "web"}
    expected = roost.to_kubernetes([web])[0]["spec"]["template"]["spec"]
    assert template["spec"] == {**expected, "containers": [{"name": "c"}]}


@pytest.mark.parametrize("field", RULES)
def test_with_no_base_it_fails_sooner_than_overwrite(apply, field):
    patch = roost.to_patch(ruled(Workload("web", image="x")))
    complaint = apply(manifest(**{field: RULES[field]}), patch)
    assert "test" in complaint.lower()


def test_with_a_base_its_rules_are_kept(apply):
    base = manifest(**RULES)
    patch = roost.to_patch(ruled(Workload("web", image="x")), base)
    spec = apply(base, patch)["spec"]["template"]["spec"]
    assert [each["key"] for each in spec["tolerations"]] == ["spot", "gpu"]
    (term,) = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert [each["key"] for each in term["matchExpressions"]] == ["a", "disk"]


def test_a_workload_with_no_rules_is_still_labelled_for_those_of_others():
    label = {"op": "add", "path": "/spec/template/metadata/labels/roost~1workload", "value": "db"}
    assert roost.to_patch(Workload("db", image="x")) == [label]


@pytest.mark.parametrize(
    ("base", "message"),
    [
        (manifest("StatefulSet"), "its base is a StatefulSet"),
        (manifest(namespace="b"), "another namespace"),
        ({"apiVersion": "v1", "kind": "Service"}, "not a Service"),
        (roost.to_kubernetes([Workload("db", image="x")])[0], "labelled roost/workload=db"),
    ],
)
def test_a_base_that_is_something_else_is_refused(base, message):
    with pytest.raises(ValueError, match=message):
        roost.to_patch(Workload("web", image="x", namespace="a"), base)
