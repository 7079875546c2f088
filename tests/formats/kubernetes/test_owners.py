import pytest

from roost.model import InputError, Mode
from tests.formats.kubernetes.building import (
    REQUIRED,
    admits,
    controller,
    only,
    owned,
    pod,
    pod_term,
    read,
    thing,
)


def web_pod(name, node, revision="h1", **more):
    labels = {"app": "web", "pod-template-hash": revision}
    return owned(name, "ReplicaSet", f"web-{revision}", node, labels, **more)


def daemon_pod(node, *, bound=True):
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [pin]}}}
    return owned(f"d-{node}", "DaemonSet", "d", node if bound else "", affinity=affinity)


def test_pods_alone_come_together_under_their_deployment():
    alive, leaving = read(
        live=[
            web_pod("a", "n1"),
            web_pod("b", "n1"),
            web_pod("c", ""),
            web_pod("d", "n2", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
            web_pod("e", "n3", status={"phase": "Failed"}),
        ]
    ).workloads
    assert (alive.name, alive.kind, alive.given) == ("default/web", "Deployment", False)
    assert (alive.replicas, alive.running) == (3, {"n1": 2})
    assert (leaving.terminating, leaving.running) == (True, {"n2": 1})


def test_the_newest_revision_takes_what_the_owner_still_wants():
    old = web_pod("a", "n1", "h1", meta={"creationTimestamp": "2026-01-01T00:00:00Z"})
    new = web_pod("b", "n2", "h2", meta={"creationTimestamp": "2026-02-01T00:00:00Z"})
    workloads = read(live=[old, new, controller(replicas=5)]).workloads
    assert [(w.replicas, w.running) for w in workloads] == [(4, {"n2": 1}), (1, {"n1": 1})]


def test_a_manifest_takes_over_its_namesake():
    live = [web_pod("a", "n1"), web_pod("b", "n2", "h2")]
    workload = only([controller()], live)
    assert (workload.given, workload.replicas, workload.running) == (True, 2, {"n1": 1, "n2": 1})
    assert only([controller(replicas=7)], live).replicas == 7
    assert read([controller()]).uncounted == {"default/web"}


def test_scale_and_namespace():
    assert only([controller()], namespace="shop", scale={"shop/web": 4, "other": 1}).replicas == 4
    assert only(live=[web_pod("a", "n1")], scale={"web": 3}).replicas == 3
    with pytest.raises(InputError, match="DaemonSet"):
        read([controller("DaemonSet")], scale={"web": 3})


def test_two_kinds_with_one_name_stay_apart():
    workloads = read([controller(), controller("Job")]).workloads
    assert [workload.name for workload in workloads] == ["default/web", "default/job/web"]


@pytest.mark.parametrize(
    ("spec", "count"),
    [({}, 1), ({"parallelism": 5, "completions": 3}, 3), ({"parallelism": 2, "suspend": True}, 0)],
)
def test_jobs_and_cron_jobs(spec, count):
    job = controller("Job", **spec)
    assert only([job]).replicas == count
    assert only([job]).attributes["labels.job-name"] == "web"
    assert (
        only([thing("CronJob", "c", spec={"jobTemplate": {"spec": job["spec"]}})]).replicas == count
    )


def test_a_daemon_set_is_not_bound_by_the_pins_of_its_pods():
    pods = [daemon_pod("n1"), daemon_pod("n2"), daemon_pod("n3", bound=False)]
    alone = only(live=pods)
    assert (alone.mode, alone.running) == (Mode.DAEMON, {"n1": 1, "n2": 1})
    assert [admits(alone, name=f"n{n}") for n in (1, 2, 3, 4)] == [True, True, True, False]
    with_set = only(live=[*pods, controller("DaemonSet", "d")])
    assert with_set.running == {"n1": 1, "n2": 1}
    assert admits(with_set, name="n4")


def test_the_pods_of_a_stateful_set_are_alike_until_a_rule_names_one():
    label = "apps.kubernetes.io/pod-index"
    live = [owned(f"db-{n}", "StatefulSet", "db", f"n{n}", {label: str(n)}) for n in range(3)]
    assert only(live=live).replicas == 3
    follower = pod(affinity={"podAffinity": {REQUIRED: [pod_term(**{label: "0"})]}})
    assert len(read([follower], live).workloads) == 4


def test_a_stateful_set_shrinks_from_the_top():
    live = [owned(f"db-{n}", "StatefulSet", "db", f"n{n}") for n in range(3)]
    workloads = read([controller("StatefulSet", "db", replicas=2)], live).workloads
    assert [(w.replicas, w.running) for w in workloads] == [(2, {"n0": 1, "n1": 1}), (0, {"n2": 1})]
