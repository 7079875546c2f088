"""`check` judges a random edit, and the stock controllers and scheduler then roll it out.

ROOST_EDITS sets how many are tried, and ROOST_EDITS_FROM the first seed.
"""

import copy
import json
import os
import time
from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from click.testing import CliRunner

from roost.cli.main import main
from tests.analysis.rollouts import HOST, ZONE, apart, controller, listed, rolling, spread
from tests.api.small_clusters import namespace
from tests.labs import ApiError, wait_for
from tests.labs.kube_api import object_path

FIRST = int(os.environ.get("ROOST_EDITS_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("ROOST_EDITS", "24")))
AT_ONCE = 24
SECONDS_OF_SILENCE = 12  # A hang shows only as that.
ABOUT_FINISHING = {"unplaceable", "rollout-deadlock", "over-quota", "missing-class"}
ABOUT_FINISHING |= {"volume-conflict", "order-dependent"}


def thing(kind, name, version="v1", space=None, **fields):
    metadata = {"name": name, **({"namespace": space} if space else {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


class Trial:
    """One workload with its own nodes and namespace, so that many can run side by side."""

    def __init__(self, seed):
        self.seed, self.space, self.random = seed, f"edit-{seed}", Random(seed)
        pick = self.random.choice
        self.nodes = [f"{self.space}-{n}" for n in range(pick([2, 3, 3, 4]))]
        self.kind = pick(["Deployment"] * 4 + ["StatefulSet", "DaemonSet"])
        self.traits = {"cpu": pick([1, 1, 2]), "replicas": pick([1, 2, 2, 3]), "off": None}
        self.traits |= {"rule": pick([None, None, "apart", "spread"]), "port": pick([0, 0, 0, 80])}
        self.traits["claim"] = self.kind == "Deployment" and self.random.random() < 0.15
        self.old = self.manifest("app:1")
        for _ in range(pick([0, 1, 1, 2])):
            key, values = pick(
                [
                    *[("cpu", [1, 2, 3, 4, 5])] * 2,
                    ("replicas", [1, 2, 3, 4]),
                    ("rule", [None, "apart", "spread"]),
                    ("port", [0, 80]),
                    ("off", self.nodes),
                    ("class", ["lofty", "lofty", "absent"]),
                ]
            )
            self.traits[key] = pick(values)
        self.new = self.manifest("app:2")
        self.new["spec"] |= self.strategy()

    def strategy(self):
        pick = self.random.choice
        if self.kind == "DaemonSet":
            surge = pick([0, 1])
            return {"updateStrategy": rolling(maxSurge=surge, maxUnavailable=1 - surge)}
        paces = [(1, 0), (0, 1), (1, 1), ("25%", "25%"), ("25%", "25%"), ("100%", 0)]
        choices = [{"type": "Recreate"}, *(rolling(maxSurge=s, maxUnavailable=u) for s, u in paces)]
        return {"strategy": pick(choices)} if self.kind == "Deployment" else {}

    def manifest(self, image):
        traits = self.traits
        pod = copy.deepcopy({"apart": apart(), "spread": spread(), None: {}}[traits["rule"]])
        pod["nodeSelector"] = {"trial": self.space}
        if traits["off"]:
            term = {
                "matchExpressions": [{"key": HOST, "operator": "NotIn", "values": [traits["off"]]}]
            }
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}
            }
            pod.setdefault("affinity", {})["nodeAffinity"] = required
        if "class" in traits:
            pod["priorityClassName"] = traits["class"]
        if traits["claim"]:
            pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        container = {"image": image, "resources": {"requests": {"cpu": str(traits["cpu"])}}}
        if traits["port"]:
            container["ports"] = [{"containerPort": 80, "hostPort": 80}]
        made = controller("web", traits["replicas"], self.kind, pod, container)
        made["metadata"]["namespace"] = self.space
        return made

    def surroundings(self):
        pick, room = self.random.choice, {"cpu": "4", "memory": "8Gi", "pods": "110"}
        for number, name in enumerate(self.nodes):
            made = thing("Node", name, status={"capacity": room, "allocatable": room})
            zone = f"{self.space}-{'ab'[number % 2]}"
            made["metadata"]["labels"] = {HOST: name, ZONE: zone, "trial": self.space}
            yield made
            if cpu := pick([0, 0, 1, 2]):
                container = {"name": "c", "image": "other", "resources": {"requests": {"cpu": cpu}}}
                spec = {
                    "nodeName": name,
                    "containers": [container],
                    "priorityClassName": pick(["", "", "lowly"]),
                }
                yield thing("Pod", f"other-{number}", space=self.space, spec=spec)
        if self.traits["claim"]:
            size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
            source = {"csi": {"driver": "disk.example.com", "volumeHandle": self.space}}
            yield thing(
                "PersistentVolume",
                self.space,
                spec=size | source | {"capacity": {"storage": "1Gi"}},
            )
            wish = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": self.space}
            yield thing("PersistentVolumeClaim", "data", space=self.space, spec=size | wish)
        if self.random.random() < 0.3:
            spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": pick([1, "100%"])}
            yield thing("PodDisruptionBudget", "web", "policy/v1", self.space, spec=spec)

    def quota(self, pods):
        if self.random.random() < 0.65:
            return None
        cpus = sum(
            int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for pod in pods
        )
        key, used = self.random.choice([("pods", len(pods)), ("requests.cpu", cpus)])
        hard = {key: str(used + self.random.choice([0, 0, 1, 2]))}
        return thing("ResourceQuota", "cap", space=self.space, spec={"hard": hard})

    def has_reached(self, manifest, pods):
        image = manifest["spec"]["template"]["spec"]["containers"][0]["image"]
        own = [pod for pod in pods if "app" in pod["metadata"].get("labels", {})]
        is_off = image == "app:2" and bool(self.traits["off"])
        wanted = manifest["spec"].get("replicas", len(self.nodes) - is_off)
        states = Counter(
            (pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) for pod in own
        )
        return states == {(image, "Running"): wanted}


def play_kubelets(api):
    """A pod starts, unless its ReadWriteOnce disk is attached to another node."""
    by_space = {}
    for pod in api.items("Pod"):
        by_space.setdefault(pod["metadata"]["namespace"], []).append(pod)
    for pods in by_space.values():
        holders = {
            p["spec"]["nodeName"]
            for p in pods
            if p["spec"].get("volumes") and p["status"]["phase"] == "Running"
        }
        for pod in pods:
            uid, on = {"uid": pod["metadata"]["uid"]}, pod["spec"].get("nodeName")
            with suppress(ApiError):  # It has just gone.
                if pod["metadata"].get("deletionTimestamp"):
                    api.request(
                        "DELETE", object_path(pod), {"gracePeriodSeconds": 0, "preconditions": uid}
                    )
                elif on and pod["status"]["phase"] == "Pending":
                    if pod["spec"].get("volumes") and holders - {on}:
                        continue
                    holders |= {on} if pod["spec"].get("volumes") else set()
                    ready = {
                        "type": "Ready",
                        "status": "True",
                        "lastTransitionTime": pod["metadata"]["creationTimestamp"],
                    }
                    api.patch(
                        pod,
                        {"metadata": uid, "status": {"phase": "Running", "conditions": [ready]}},
                        "status",
                    )
    return by_space


def nudge(api):
    """A controller that a quota has refused waits ever longer to retry, unless it is touched."""
    for kind in ("ReplicaSet", "StatefulSet", "DaemonSet"):
        for each in api.items(kind, "apps/v1"):
            with suppress(ApiError):
                api.patch(each, {"metadata": {"annotations": {"touched": str(time.time())}}})
    return True


def run_until_quiet(api, goals, silence):
    """The trials that reach their manifests, and the pods by namespace."""
    before, since, is_nudged = None, time.monotonic(), False

    def is_over():
        nonlocal before, since, is_nudged
        pods = play_kubelets(api)
        reached = {
            trial
            for trial, goal in goals.items()
            if trial.has_reached(goal, pods.get(trial.space, ()))
        }
        now = {
            (p["metadata"]["uid"], p["spec"].get("nodeName"), p["status"]["phase"])
            for each in pods.values()
            for p in each
        }
        if now != before:
            before, since, is_nudged = now, time.monotonic(), False
        if not is_nudged and time.monotonic() - since > silence / 3:
            is_nudged = nudge(api)
        return (len(reached) == len(goals) or time.monotonic() - since > silence) and (
            reached,
            pods,
        )

    return wait_for(is_over, "the rollouts to finish or hang", timeout=400, longest_pause=0.5)


def verdict(trial, folder):
    """`error`, `warning` or `pass`, and what was said."""
    (folder / "edit.json").write_text(listed([trial.new]))
    result = CliRunner().invoke(
        main,
        [
            "check",
            "-f",
            str(folder / "edit.json"),
            "--cluster",
            str(folder / "cluster.json"),
            "-o",
            "json",
        ],
        catch_exceptions=False,
    )
    found = [
        each for each in json.loads(result.stdout)["findings"] if each["code"] in ABOUT_FINISHING
    ]
    return (found[0]["severity"] if found else "pass"), [each["why"] for each in found]


@pytest.fixture(scope="module")
def lab(kube_lab):
    for name, value in ("lowly", -1), ("lofty", 100):
        kube_lab.api.create(thing("PriorityClass", name, "scheduling.k8s.io/v1", value=value))
    kube_lab.start_controllers("resourcequota")
    kube_lab.start_scheduler({"podMaxBackoffSeconds": 1})
    return kube_lab


@pytest.mark.parametrize("first", SEEDS[::AT_ONCE])
def test_no_hang_is_passed_and_no_error_finishes(lab, tmp_path, first):
    api, ends = lab.api, Counter()
    trials = [Trial(seed) for seed in range(first, min(first + AT_ONCE, SEEDS.stop))]
    api.create_all(namespace(trial.space) for trial in trials)
    api.create_all([each for trial in trials for each in trial.surroundings()])
    api.create_all(trial.old for trial in trials)
    started, pods = run_until_quiet(api, {trial: trial.old for trial in trials}, 4)
    running = [trial for trial in trials if trial in started]
    quotas = api.create_all(filter(None, [trial.quota(pods[trial.space]) for trial in running]))
    wait_for(lambda: all(api.get(each)["status"].get("used") for each in quotas), "the quotas")
    snapshot = ["snapshot", "--kubeconfig", str(lab.kubeconfig)]
    (tmp_path / "cluster.json").write_text(CliRunner().invoke(main, snapshot).stdout)
    verdicts = {trial: verdict(trial, tmp_path) for trial in running}
    for trial in running:
        api.request("PUT", object_path(trial.new), trial.new)
    finished, _ = run_until_quiet(api, {trial: trial.new for trial in running}, SECONDS_OF_SILENCE)
    wrong = []
    for trial, (said, whys) in verdicts.items():
        ends[said, end := "finishes" if trial in finished else "hangs"] += 1
        if (said, end) in (("pass", "hangs"), ("error", "finishes")):
            wrong.append((trial.seed, said, end, whys, trial.kind, trial.traits))
    for trial in trials:
        api.delete(trial.old)
        api.delete_all("Pod", namespace=trial.space)
    api.delete_all("Node")
    print(dict(ends))
    assert wrong == []
    assert len(trials) < AT_ONCE or ends["error", "hangs"] * ends["pass", "finishes"]
