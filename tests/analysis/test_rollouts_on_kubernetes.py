"""What `check` says of an update, beside what the stock controllers and scheduler then do."""

from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from tests.analysis.rollouts import NODES, PORT, apart, controller, found_for, rolling, spread
from tests.api.small_clusters import namespace
from tests.labs import ApiError, wait_for

_NUMBERS = count()
SURGING = rolling(maxSurge=1, maxUnavailable=0)


@pytest.fixture(scope="module")
def api(kube_lab):
    kube_lab.api.create_all(NODES)
    kube_lab.start_controllers()
    kube_lab.start_scheduler()
    return kube_lab.api


class Release:
    """One controller in its own namespace. No kubelet runs, so this does a kubelet's part."""

    def __init__(self, api, manifest):
        self.api, self.space = api, f"rollout-{next(_NUMBERS)}"
        self.manifest = {**manifest, "metadata": {"name": "web", "namespace": self.space}}
        self.size = manifest["spec"].get("replicas", len(NODES))
        api.create(namespace(self.space))
        api.create(self.manifest)
        self.reaches("app:1")

    def pods(self):
        pods = self.api.items("Pod", fieldSelector=f"metadata.namespace={self.space}")
        for pod in pods:
            with suppress(ApiError):  # It has just gone.
                if pod["metadata"].get("deletionTimestamp"):
                    self.api.delete(pod)
                elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    ready = {"type": "Ready", "status": "True"}
                    ready["lastTransitionTime"] = pod["metadata"]["creationTimestamp"]
                    status = {"phase": "Running", "conditions": [ready]}
                    self.api.patch(pod, {"status": status}, "status")
        return pods

    def states(self):
        def state(pod):
            reasons = [each.get("reason") for each in pod["status"].get("conditions", ())]
            return "refused" if "Unschedulable" in reasons else pod["status"]["phase"]

        return Counter((pod["spec"]["containers"][0]["image"], state(pod)) for pod in self.pods())

    def update(self, image="app:2", **spec):
        pod = self.manifest["spec"]["template"]["spec"]
        template = {"spec": {"containers": [{**pod["containers"][0], "image": image}]}}
        self.api.patch(self.manifest, {"spec": {"template": template, **spec}})

    def reaches(self, image):
        wait_for(lambda: self.states() == {(image, "Running"): self.size}, image, timeout=60)

    def jams(self):
        stuck = {("app:1", "Running"): self.size, ("app:2", "refused"): 1}
        wait_for(lambda: self.states() == stuck, "the jam", timeout=60)


def on_port(number):
    return {"ports": [{**PORT["ports"][0], "hostPort": number}]}


@pytest.mark.parametrize(
    ("manifest", "fix", "change"),
    [
        (controller(pod=apart()), "maxUnavailable: 1", {"strategy": rolling(maxUnavailable=1)}),
        (
            controller(kind="DaemonSet", container=on_port(81), updateStrategy=SURGING),
            "maxSurge: 0",
            {"updateStrategy": rolling(maxSurge=0, maxUnavailable=1)},
        ),
    ],
    ids=["Deployment", "DaemonSet"],
)
def test_an_alarm_is_a_real_jam_and_its_fix_ends_it(api, tmp_path, manifest, fix, change):
    (finding,) = found_for(tmp_path, manifest)
    assert finding.code == "rollout-deadlock"
    assert fix in finding.fix
    release = Release(api, manifest)
    release.update()
    release.jams()
    release.update("app:3", **change)
    release.reaches("app:3")


@pytest.mark.parametrize(
    "manifest",
    [
        controller(replicas=2, pod=apart()),
        controller(pod=apart(matchLabelKeys=["pod-template-hash"])),
        controller(pod=apart(), strategy={"type": "Recreate"}),
        controller(pod=apart(), kind="StatefulSet"),
    ],
    ids=["a spare node", "by revision", "Recreate", "StatefulSet"],
)
def test_with_no_alarm_the_update_finishes(api, tmp_path, manifest):
    assert found_for(tmp_path, manifest) == []
    release = Release(api, manifest)
    release.update()
    release.reaches("app:2")


@pytest.mark.parametrize(
    ("keys", "codes", "ending"),
    [([], ["rollout-skew"], [2, 1]), (["pod-template-hash"], [], [1, 1, 1])],
    ids=["both revisions", "one revision"],
)
def test_a_spread_ends_as_foretold(api, tmp_path, keys, codes, ending):
    """Weak wishes settle the scheduler's free choices, so that it takes the unlucky order."""
    manifest = controller(pod=spread(matchLabelKeys=keys))
    assert [finding.code for finding in found_for(tmp_path, manifest)] == codes
    not_c = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["c"]}]}
    wishes = [{"weight": 100, "preference": not_c}]
    manifest["spec"]["template"]["spec"]["affinity"] = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}
    }
    release = Release(api, manifest)
    (last,) = [pod for pod in release.pods() if pod["spec"]["nodeName"] == "c"]
    cost = {"controller.kubernetes.io/pod-deletion-cost": "1"}
    api.patch(last, {"metadata": {"annotations": cost}})
    release.update()
    release.reaches("app:2")
    counts = Counter(pod["spec"]["nodeName"] for pod in release.pods())
    assert sorted(counts.values(), reverse=True) == ending
