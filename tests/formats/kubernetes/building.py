"""Short ways to write Kubernetes objects and read them."""

import json
from textwrap import dedent

from roost.formats.documents import parse_documents
from roost.formats.kubernetes import read_kubernetes
from roost.formats.reading import ReadOptions
from roost.formats.sources import Source
from roost.formats.yaml_tree import Dialect
from roost.model import On, holds, keys

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
HOST = "kubernetes.io/hostname"


def documents(content, file):
    if not isinstance(content, str):
        content = json.dumps({"kind": "List", "items": list(content)}, indent=1)
    return parse_documents(Source(file, dedent(content)), Dialect.KUBERNETES)


def read(given=(), live=(), **options):
    return read_kubernetes(documents(given, "app"), documents(live, "dump"), ReadOptions(**options))


def only(given=(), live=(), **options):
    (workload,) = read(given, live, **options).workloads
    return workload


def thing(kind, name, meta=None, **fields):
    return {"kind": kind, "metadata": {"name": name, **(meta or {})}, **fields}


def container(name="c", requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "app", "resources": resources, **fields}


def pod(name="p", labels=None, meta=None, status=None, **spec):
    meta = {"labels": labels or {}, **(meta or {})}
    return thing("Pod", name, meta, spec={"containers": [container()], **spec}, status=status or {})


def owned(name, kind, owner, node="", labels=None, meta=None, **spec):
    meta = {"ownerReferences": [{"kind": kind, "name": owner, "controller": True}], **(meta or {})}
    return pod(name, labels, meta, nodeName=node, **spec)


def controller(kind="Deployment", name="web", pod_spec=None, **spec):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container()], **(pod_spec or {})},
    }
    return thing(kind, name, spec={"template": template, **spec})


def node_terms(*terms):
    return {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def pod_term(key=HOST, **labels):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key}


def requests_of(workload):
    return {request.resource: request.amount for request in workload.requests}


def admits(workload, labels=None, name="n"):
    """Whether a node with these labels passes the workload's hard On rules."""
    attributes = {keys.NODE_LABEL + key: value for key, value in (labels or {}).items()}
    attributes[keys.NODE_NAME] = name
    hard = [rule for rule in workload.rules if isinstance(rule, On) and rule.weight is None]
    return all(holds(rule.predicate, attributes) for rule in hard)
