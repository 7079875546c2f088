"""A lab in which pods become ready and end, and `roost rebalance --apply` as a process."""

import json
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from tests.backends.kubernetes.live import HOST, Scheduler, node, template
from tests.labs import wait_for
from tests.labs.kube_api import ApiError, object_path

MOVE_TO = "roost/move-to"
HELD = "roost/DestinationHeld"
STRATEGIC = "application/strategic-merge-patch+json"


def thing(kind, name, version="v1", **fields):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def pod_spec(cpu="1", prefers=None, **fields):
    spec = template("", cpu, **fields)["spec"]
    if prefers:
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [prefers]}]}
        wish = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 9, "preference": term}]
        }
        spec["affinity"] = {"nodeAffinity": wish}
    return spec


def budget(name, app, **spec):
    selector = {"matchLabels": {"app": app}}
    return thing("PodDisruptionBudget", name, "policy/v1", spec={"selector": selector, **spec})


def condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


class Cluster:
    """Three nodes of 4 CPUs, and a thread that does what their kubelets would."""

    def __init__(self, lab):
        self.lab, self.api, self.kubeconfig = lab, lab.api, lab.kubeconfig
        self.starts_pods = self.stops_pods = True
        self.renews_leases = False
        self.cleanup = ExitStack()

    def play_kubelet(self, done):
        ready = {
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        }
        while not done.wait(0.05):
            for name in "abc" * self.renews_leases:
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                self.api.patch(_lease(name), {"spec": {"renewTime": now}})
            for pod in self.api.items("Pod", fieldSelector="spec.nodeName!="):
                uid = {"uid": pod["metadata"]["uid"]}
                with suppress(ApiError):  # The pod has gone meanwhile.
                    if "deletionTimestamp" in pod["metadata"]:
                        if self.stops_pods:
                            options = {"gracePeriodSeconds": 0, "preconditions": uid}
                            self.api.request("DELETE", object_path(pod), options)
                    elif self.starts_pods and not condition(pod, "Ready"):
                        path = f"{object_path(pod)}/status"
                        self.api.request("PATCH", path, {"metadata": uid, **ready}, STRATEGIC)

    def pods(self, app):
        return self.api.items("Pod", labelSelector=f"app={app}")

    def nodes(self, app):
        return Counter(pod["spec"].get("nodeName") for pod in self.pods(app))

    def uids(self):
        pods = self.api.items("Pod")
        return {
            pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]
        }

    def deploy(
        self,
        app,
        nodes,
        kind="Deployment",
        marks=None,
        labels=None,
        has_claim=False,
        in_order=False,
        **fields,
    ):
        """Binds those that are given a node by hand, so it must come before their scheduler."""
        metadata = {"labels": {"app": app, **(labels or {})}, "annotations": marks or {}}
        spec = {
            "replicas": len(nodes),
            "selector": {"matchLabels": {"app": app}},
            "template": {"metadata": metadata, "spec": pod_spec(**fields)},
        }
        if kind == "StatefulSet" and not in_order:
            spec["podManagementPolicy"] = "Parallel"
        if has_claim:
            self._give_claims(app, spec)
        made = self.api.create(thing(kind, app, "apps/v1", spec=spec))
        wait_for(lambda: len(self.pods(app)) == len(nodes), f"the pods of {app}")
        for pod, name in zip(self.pods(app), filter(None, nodes), strict=False):
            binding = thing("Binding", pod["metadata"]["name"], target={"name": name})
            self.api.request("POST", f"{object_path(pod)}/binding", binding)
        wait_for(lambda: all(condition(pod, "Ready") for pod in self.pods(app)), "ready pods")
        return made

    def _give_claims(self, app, spec):
        """With volumes that every node reaches."""
        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        claim = {"metadata": {"name": "data"}, "spec": {**modes, "resources": {"requests": size}}}
        spec["volumeClaimTemplates"] = [claim]
        container = spec["template"]["spec"]["containers"][0]
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        for number in range(spec["replicas"]):
            name, share = f"data-{app}-{number}", {"server": "nas.test", "path": "/"}
            volume = {**modes, "capacity": size, "nfs": share}
            self.api.create(thing("PersistentVolume", name, spec=volume))
            made = self.api.create(thing("PersistentVolumeClaim", name, spec=claim["spec"]))
            wait_for(lambda made=made: self.api.get(made)["status"]["phase"] == "Bound")

    def protect(self, name, app, **spec):
        made = self.api.create(budget(name, app, **spec))
        wait_for(lambda: self.api.get(made)["status"].get("observedGeneration"), "the budget")

    def enforce_pod_security(self):
        """The pods that run stay, but none like them is admitted until the test ends."""

        def label(level):
            labels = {"pod-security.kubernetes.io/enforce": level}
            self.api.patch(thing("Namespace", "default"), {"metadata": {"labels": labels}})
            wait_for(lambda: self.admits_pods() == (level is None), "admission to follow")

        self.cleanup.callback(label, None)
        label("restricted")

    def admits_pods(self):
        trial = thing("Pod", "trial", spec=pod_spec())
        with suppress(ApiError):
            return bool(self.api.create(trial, dry_run=True))
        return False

    def start(self, *words, **pipes):
        command = [sys.executable, "-m", "roost", *words, "--kubeconfig", self.kubeconfig]
        process = self.cleanup.enter_context(subprocess.Popen(command, text=True, **pipes))
        self.cleanup.callback(process.terminate)
        return process

    def start_scheduler(self):
        self.cleanup.enter_context(Scheduler(self.lab, lease=15))

    def start_applying(self, *flags):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return self.start("rebalance", "--apply", "-o", "json", *flags, **pipes)

    def apply(self, *flags, code=0):
        return finish(self.start_applying("--yes", *flags), code)

    def await_request(self, app):
        def asking():
            return [p for p in self.pods(app) if MOVE_TO in p["metadata"].get("annotations", {})]

        return wait_for(asking, "the annotation")[0]

    def is_unmarked(self):
        return all(
            MOVE_TO not in json.dumps(p["metadata"].get("annotations"))
            for p in self.api.items("Pod")
        )


def three_nodes(kube_lab, *controllers):
    kube_lab.start_controllers(*controllers)
    for name in "abc":
        kube_lab.api.patch(kube_lab.api.create(node(name)), {"spec": {"taints": None}})
        kube_lab.api.create(_lease(name))
    return kube_lab


def _lease(name):
    metadata = {"name": name, "namespace": "kube-node-lease"}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}


@contextmanager
def cluster_of(lab):
    cluster, done = Cluster(lab), threading.Event()
    kubelet = threading.Thread(target=cluster.play_kubelet, args=(done,))
    kubelet.start()
    with cluster.cleanup:
        yield cluster
    done.set()
    kubelet.join()

    def is_emptied():
        for kind in ("Deployment", "StatefulSet", "ReplicaSet"):
            lab.api.delete_all(kind, "apps/v1", "default")
        lab.api.delete_all("PodDisruptionBudget", "policy/v1", "default")
        left = lab.api.items("Pod")
        lab.api.delete_all("Pod", namespace="default")
        return not left

    wait_for(is_emptied, "an empty cluster")


def finish(process, code=0, answer=""):
    out, err = process.communicate(answer, timeout=120)
    assert process.returncode == code, err
    return json.loads(out or "{}"), err


def await_question(process):
    said = ""
    while not said.endswith("[y/N] "):
        letter = process.stderr.read(1)
        assert letter, said
        said += letter
    return said


def moves_in(document):
    return [(move["workload"], move["from"], move["to"]) for move in document["moves"]]
