"""Small manifests and stacks, and what `check` finds about their updates."""

import json

from roost import engine
from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.rollouts import rollout_findings
from roost.formats.reading import ReadOptions
from roost.inputs import load as loading
from tests.api.small_clusters import node

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NODES = [node(name, {ZONE: name}) for name in "abc"]
PORT = {"ports": [{"containerPort": 80, "hostPort": 80}]}


def controller(name="web", replicas=3, kind="Deployment", pod=None, container=None, **spec):
    labels = {"app": name}
    containers = [{"name": "c", "image": "app:1", **(container or {})}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers, **(pod or {})}}
    if kind != "DaemonSet":
        spec["replicas"] = replicas
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **spec},
    }


def apart(name="web", **more):
    term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": HOST, **more}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"affinity": {"podAntiAffinity": required}}


def spread(name="web", **more):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **more}
    return {
        "topologySpreadConstraints": [{"labelSelector": {"matchLabels": {"app": name}}, **rule}]
    }


def rolling(**limits):
    return {"rollingUpdate": limits}


def listed(items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1)


def found_in(folder, files, clusters, **options):
    """Both are texts by file name."""
    for name, text in (files | clusters).items():
        (folder / name).write_text(text)
    paths = ([str(folder / name) for name in group] for group in (files, clusters))
    problem = loading.load(*paths, ReadOptions()).problem
    plan = engine.plan(problem)
    assert not any(outcome.unplaced for outcome in plan.outcomes)
    return rollout_findings(problem, plan, CheckDeadline(600), **options)


def found_for(folder, *manifests, nodes=NODES, **options):
    files, clusters = {"app.json": listed(manifests)}, {"nodes.json": listed(nodes)}
    return found_in(folder, files, clusters, **options)
