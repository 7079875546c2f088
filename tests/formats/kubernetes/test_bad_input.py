import contextlib
import copy

import pytest

from roost.model import InputError
from tests.formats.kubernetes.building import (
    PREFERRED,
    REQUIRED,
    container,
    controller,
    expression,
    node_terms,
    owned,
    pod_term,
    read,
    thing,
)

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - name: web
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("      nodeSelector: {gpu: true}", "put the value in quotes"),
        ("      nodeSelector: {gpu: a b}", "not a label value"),
        ("      tolerations: {key: a}", "must be a list"),
        ("      tolerations: [{key: a, operator: exists}]", "did you mean Exists"),
        ("      tolerations: [{value: a}]", "operator: Exists"),
        ("      priority: 5", "priorityClassName"),
        ("      topologySpreadConstraints: [{maxskew: 1}]", "did you mean maxSkew"),
        (f"      affinity: {{nodeAffinity: {{{REQUIRED}: {{}}}}}}", "at least one term"),
        (f"      affinity: {{podAffinity: {{{PREFERRED}: [{{}}]}}}}", "from 1 to 100"),
        ("          resources: {requests: {memory: 1GB}}", "did you mean 1Gi"),
        ("          resources: {requests: {example.com/gpu: 1}}", "needs a limit"),
        ("          resources: {requests: {cpu: 2}, limits: {cpu: 1}}", "above its limit"),
        ("          ports: [{containerPort: 1, hostPort: 70000}]", "65535"),
        ("  replicas: '3'", "take the quotes off"),
        ("  replicas: -1", "from 0 to"),
    ],
)
def test_refusals_name_the_line(line, words):
    with pytest.raises(InputError, match=f"^app:9: .*{words}"):
        read(DEPLOYMENT + line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("          nodeSelector: {a: b}", "belongs at spec.template.spec.nodeSelector"),
        ("  affinity: {}", "belongs at spec.template.spec.affinity"),
        ("      podAntiAffinity: {}", "spec.template.spec.affinity.podAntiAffinity"),
        ("      topologySpreadConstraint: []", "did you mean topologySpreadConstraints?"),
        ("          resources: {request: {}}", "did you mean requests?"),
        ("    metadata: {annotations: {scheduler.alpha.kubernetes.io/affinity: x}}", "no longer"),
        ("      resourceClaims: [{name: gpu}]", "devices"),
        ("      runtimeClassName: kata", "neither"),
    ],
)
def test_warnings_name_the_line(line, words):
    (warning,) = read(DEPLOYMENT + line).warnings
    assert warning.origin.line == 9
    assert words in warning.why


def test_nulls_and_unrelated_fields_pass_in_silence():
    reading = read(DEPLOYMENT + "          resources:\n      tolerations:\n      novelty: 1")
    assert (len(reading.workloads), reading.warnings) == (1, [])


def test_a_custom_kind_with_a_pod_template_is_a_workload():
    reading = read([controller() | {"apiVersion": "example.com/v1"}, thing("Service", "s")])
    assert ([each.name for each in reading.workloads], reading.warnings) == (["default/web"], [])


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[step], (*path, step))


@pytest.mark.parametrize("wrong", [None, True, -1, 2**70, "", "?", [], [None], {}, {"a": []}])
def test_no_wrong_value_raises_anything_else(wrong):
    spec = {
        "containers": [container(requests={"cpu": 1}, ports=[{"hostPort": 1}])],
        "affinity": {
            "nodeAffinity": {REQUIRED: node_terms([expression("a", "Gt", "1")])},
            "podAffinity": {REQUIRED: [pod_term(a="b")]},
        },
    }
    claims = [{"metadata": {"name": "d"}}]
    items = [
        controller("StatefulSet", "db", spec, replicas=2, volumeClaimTemplates=claims),
        owned("db-0", "StatefulSet", "db", "n"),
        thing("Node", "n", spec={"taints": [{"key": "k", "effect": "NoExecute"}]}),
    ]
    refused = 0
    for *way, last in list(paths_in(items))[1:]:
        broken = holder = copy.deepcopy(items)
        for step in way:
            holder = holder[step]
        holder[last] = wrong
        for inputs in (broken, ()), ((), broken):
            refused += 1
            with contextlib.suppress(InputError):
                read(*inputs)
                refused -= 1
    assert refused
