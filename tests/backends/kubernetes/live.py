"""`roost scheduler` as a process on the lab, and the objects that its tests are made of."""

import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from roost.engine.verify import Replay
from roost.formats.documents import Document
from roost.formats.kubernetes import read_kubernetes
from roost.formats.reading import ReadOptions
from roost.model import Problem
from tests.labs import wait_for
from tests.labs.kube_api import ApiError

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ADMISSION = "admissionregistration.k8s.io/v1"
MANIFEST = Path(__file__).parents[3] / "deploy" / "roost-scheduler.yaml"
_numbers = count()


class Scheduler:
    """For the length of a `with` block. Its log is printed at the end, for a test that fails."""

    def __init__(self, lab, *flags, lease=6):
        self._log = lab.folder / f"roost-{next(_numbers)}.log"
        self._command = [sys.executable, "-m", "roost", "scheduler", *flags]
        self._command += ["--kubeconfig", str(_as_its_account(lab))]
        self._command += ["--lease-duration", str(lease)]

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stderr=log)
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            print(self._log.read_text()[-20_000:])
        assert self.process.returncode in (0, -signal.SIGKILL)

    def said(self, event):
        return [
            line for line in self._log.read_text().splitlines() if f"event={event} " in line + " "
        ]

    def wait_until(self, event, times=1):
        def has_said():
            assert self.process.poll() is None, "the scheduler has ended"
            return len(self.said(event)) >= times

        wait_for(has_said, f"the scheduler to say {event}", longest_pause=0.01)
        return self


def _as_its_account(lab):
    """Every test runs with the rights of the shipped manifest, and no others."""
    path = lab.folder / "kubeconfig-roost-roost-scheduler"
    if not path.exists():
        kubectl = [lab.programs / "kubectl", "--kubeconfig", lab.kubeconfig]
        kubectl += ["--cache-dir", lab.folder / "kubectl"]
        # With no kubelet the Deployment's pods would only be in the way.
        rights, _, deployment = MANIFEST.read_text().rpartition("---")
        for text, dry_run in (rights, "none"), (deployment, "server"):
            apply = [*kubectl, "apply", "-f", "-", f"--dry-run={dry_run}", "--warnings-as-errors"]
            subprocess.run(apply, input=text, text=True, check=True)
        lab.kubeconfig_for("roost", "roost-scheduler")
    return path


def node(name, cpus=4, zone="a", pods=110, **labels):
    room = {"cpu": str(cpus), "memory": "64Gi", "pods": str(pods)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, ZONE: zone, **labels}},
        "status": {"capacity": room, "allocatable": room},
    }


def template(app, cpus=1, labels=None, **spec):
    container = {"name": "main", "image": "example", "resources": {"requests": {"cpu": str(cpus)}}}
    return {
        "metadata": {"labels": {"app": app, **(labels or {})}},
        "spec": {"schedulerName": "roost", "containers": [container], **spec},
    }


def pod(name, cpus=1, app=None, labels=None, **spec):
    made = template(app or name, cpus, labels, **spec)
    made["metadata"] |= {"name": name, "namespace": "default"}
    return {"apiVersion": "v1", "kind": "Pod", **made}


def deployment(name, replicas, cpus=1, labels=None, **spec):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template(name, cpus, labels, **spec),
        },
    }


def _term(kind, app, topology):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def apart(app, topology=HOST):
    return _term("podAntiAffinity", app, topology)


def near(app, topology=HOST):
    return _term("podAffinity", app, topology)


def spread(app, topology=ZONE):
    rule = {"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]}


def clear(lab):
    for kind, version in (("Deployment", "apps/v1"), ("ReplicaSet", "apps/v1")):
        lab.api.delete_all(kind, version, "default")

    def has_no_pods():
        lab.api.delete_all("Pod", namespace="default")
        return not lab.api.items("Pod")

    wait_for(has_no_pods)
    lab.api.delete_all("PodDisruptionBudget", "policy/v1", "default")
    lab.api.delete_all("Node")
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    with suppress(ApiError):
        lease["metadata"] = {"name": "roost", "namespace": "kube-system"}
        lab.api.patch(lease, {"spec": {"holderIdentity": ""}})


def forbid(lab, subresource, condition):
    """By an admission policy, for the pods of which that CEL is true. Use `is_refused` to wait."""
    name, root = f"forbid-{next(_numbers)}", f"/apis/{ADMISSION}/validatingadmissionpolic"
    spec = {
        "matchConstraints": {"resourceRules": [writes_to(subresource)]},
        "validations": [{"expression": f"!({condition})", "message": "not you"}],
    }
    use = {"policyName": name, "validationActions": ["Deny"]}
    lab.api.request("POST", f"{root}ies", {"metadata": {"name": name}, "spec": spec})
    lab.api.request("POST", f"{root}ybindings", {"metadata": {"name": name}, "spec": use})


def writes_to(*subresources):
    resources = [f"pods/{each}" for each in subresources]
    return {"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": ["*"]}


def is_refused(lab, name, node="a"):
    """Whether admission would stop a binding of that pod, which need not exist."""
    trial = {"metadata": {"name": name}, "target": {"name": node}}
    try:
        lab.api.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding?dryRun=All", trial)
    except ApiError as error:
        return error.status not in (404, 409)
    return False


def nodes_of(lab):
    """Each pod's node, or None."""
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in lab.api.items("Pod")}


def run(lab, *pods):
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for each in lab.api.create_all(pods):
        lab.api.patch(each, {"status": ready}, "status")


def terminating(lab):
    return {
        p["metadata"]["name"] for p in lab.api.items("Pod") if "deletionTimestamp" in p["metadata"]
    }


def finish_terminating(lab):
    for name in terminating(lab):
        lab.api.delete(pod(name))


def wait_until_bound(lab, number):
    def when_bound():
        placed = {name: node for name, node in nodes_of(lab).items() if node}
        return placed if len(placed) >= number else None

    return wait_for(when_bound, f"{number} pods to be bound", timeout=60)


def why_pending(lab, name, containing=""):
    """Waits for its PodScheduled condition to say that."""

    def when_told():
        conditions = lab.api.get(pod(name))["status"].get("conditions", ())
        return next((c for c in conditions if containing in c.get("message", "")), None)

    return wait_for(when_told, f"{name} to be told {containing!r}", timeout=30)


def events_of(lab, name):
    try:
        events = lab.api.items("Event", "events.k8s.io/v1")
    except ApiError:
        return []
    uid = lab.api.get(pod(name))["metadata"]["uid"]
    return {(e["reason"], e["note"]) for e in events if e["regarding"].get("uid") == uid}


def assert_no_rule_is_broken(lab):
    """Each bound pod is admitted beside all the others, so none is overbooked or out of place."""
    items = lab.api.items("Node") + [p for p in lab.api.items("Pod") if p["spec"].get("nodeName")]
    raw = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
    reading = read_kubernetes([], [Document("lab", raw=raw)], ReadOptions())
    problem = Problem(tuple(reading.nodes), tuple(reading.workloads))
    replay = Replay(problem)
    for index, workload in enumerate(problem.workloads):
        for where in list(replay.placed(index)):
            replay.remove(index, where)
            assert replay.refusal(index, where) is None, workload.name
            replay.add(index, where)
