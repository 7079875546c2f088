"""roost's defaults and refusals, against those of a real API server."""

import pytest

from roost.model import InputError
from tests.formats.kubernetes.building import (
    REQUIRED,
    container,
    expression,
    node_terms,
    only,
    pod,
    pod_term,
    thing,
)
from tests.labs.kube_api import ApiError
from tests.labs.waiting import wait_for

pytestmark = pytest.mark.lab

LIMITS = [{"type": "Container", "max": {"cpu": "2"}, "defaultRequest": {"memory": "64Mi"}}]
CATALOGUE = [
    thing("Namespace", "limited", apiVersion="v1"),
    thing("LimitRange", "l", {"namespace": "limited"}, apiVersion="v1", spec={"limits": LIMITS}),
    thing("PriorityClass", "usual", apiVersion="scheduling.k8s.io/v1", value=7, globalDefault=True),
    thing(
        "RuntimeClass",
        "sandbox",
        apiVersion="node.k8s.io/v1",
        handler="sandbox",
        overhead={"podFixed": {"cpu": "50m"}},
        scheduling={"nodeSelector": {"vm": "1"}, "tolerations": [{"key": "vm", "value": "1"}]},
    ),
]
LIMITED = {"namespace": "limited"}
SPREAD = pod_term(app="a") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
KEYED = pod_term(app="a") | {"matchLabelKeys": ["rev", "absent"], "mismatchLabelKeys": ["team"]}
LABELS = {"app": "a", "rev": "1", "team": "x"}
ACCEPTED = [
    pod(containers=[container(limits={"cpu": "0.0001", "memory": "1.5Gi", "a.io/gpu": 1})]),
    pod(meta=LIMITED, containers=[container(), container("d", limits={"cpu": "1"})]),
    pod(meta=LIMITED, initContainers=[container("i", restartPolicy="Always")]),
    pod(runtimeClassName="sandbox", tolerations=[{"operator": "Exists", "effect": "NoExecute"}]),
    pod(hostNetwork=True, containers=[container(ports=[{"containerPort": 80}])]),
    pod(resources={"limits": {"cpu": 2, "memory": "1Gi"}}, containers=[container("c", {"cpu": 1})]),
    pod(labels=LABELS, affinity={"podAntiAffinity": {REQUIRED: [KEYED]}}),
    pod(labels=LABELS, topologySpreadConstraints=[SPREAD | {"matchLabelKeys": ["rev"]}]),
    pod(affinity={"nodeAffinity": {REQUIRED: node_terms([expression("a", "Gt", "abc")])}}),
]
REFUSED = [
    pod(meta=LIMITED, containers=[container(limits={"cpu": "3"})]),
    pod(runtimeClassName="sandbox", nodeSelector={"vm": "2"}),
    pod(containers=[container(limits={"gpu": 1})]),
    pod(priority=3),
    pod(tolerations=[{"key": "a", "tolerationSeconds": 1}]),
    pod(topologySpreadConstraints=[SPREAD, SPREAD]),
    pod(labels=LABELS, topologySpreadConstraints=[SPREAD | {"matchLabelKeys": ["app"]}]),
    pod(affinity={"nodeAffinity": {REQUIRED: node_terms([expression("a", "Gt", "-1")])}}),
    pod(resources={"requests": {"cpu": 1}}, containers=[container("c", {"cpu": 2})]),
]


def complete(item):
    return item | {"apiVersion": "v1", "metadata": {"namespace": "default"} | item["metadata"]}


@pytest.fixture(scope="module")
def api(kube_lab):
    for item in CATALOGUE:
        kube_lab.api.create(item)

    def classes_are_known():
        try:
            probe = complete(pod(meta=LIMITED, runtimeClassName="sandbox"))
            return kube_lab.api.create(probe, dry_run=True)["spec"]["priority"] == 7
        except ApiError:
            return False

    wait_for(classes_are_known, "admission to see the classes")
    return kube_lab.api


@pytest.mark.parametrize("template", ACCEPTED)
def test_a_template_is_read_as_the_pod_that_it_becomes(api, template):
    ours = only([complete(template)], CATALOGUE)
    theirs = only(live=[api.create(complete(template), dry_run=True)])
    assert (ours.requests, ours.ports) == (theirs.requests, theirs.ports)
    assert (ours.rules, ours.priority) == (theirs.rules, theirs.priority)
    assert set(ours.tolerations) == set(theirs.tolerations)


@pytest.mark.parametrize("template", REFUSED)
def test_what_the_server_refuses_is_bad_input(api, template):
    with pytest.raises(ApiError):
        api.create(complete(template), dry_run=True)
    with pytest.raises(InputError):
        only([complete(template)], CATALOGUE)
