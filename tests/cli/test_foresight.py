"""What `plan` and `check` foresee of a change. The files that it names are in tests/faults."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.analysis.rollouts import apart, controller, listed, rolling, spread
from tests.api.small_clusters import node

FAULTS = Path(__file__).parents[1] / "faults"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


@pytest.fixture
def ask(roost):
    """Inputs are file names, or lists of objects. Gives the JSON, with the exit code in it."""
    for folder in FAULTS.iterdir():
        shutil.copytree(folder, ".", dirs_exist_ok=True)

    def ask(command, files, *clusters):
        words = [command, "-o json"]
        inputs = [("-f", files), *(("--cluster", c) for c in clusters or ["three-nodes.yaml"])]
        for number, (flag, content) in enumerate(each for each in inputs if each[1]):
            if not isinstance(content, str):
                Path(f"{number}.json").write_text(listed(content))
            words.append(f"{flag} {content if isinstance(content, str) else f'{number}.json'}")
        result = roost(" ".join([*words, "--time-limit 600"]))
        assert result.exit_code < 2, result.stderr
        return json.loads(result.stdout) | {"exit": result.exit_code}

    return ask


def codes(answer):
    return [f"{each['severity']} {each['code']}" for each in answer["findings"]]


def by_name(answer):
    return {each["name"].rpartition("/")[2]: each for each in answer["workloads"]}


def zones(answer):
    return sorted(n[0] for n, k in answer["workloads"][0]["nodes"].items() for _ in range(k))


def objects(name):
    return [each for each in yaml.safe_load_all(Path(name).read_text()) if each]


def thing(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def sized(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}, **more}}


def pods_of(manifest, *nodes, sidecar=None):
    """As its controller would have made them."""
    name, template = manifest["metadata"]["name"], manifest["spec"]["template"]
    owner = {"kind": manifest["kind"], "name": name, "controller": True}
    labels = dict(template["metadata"]["labels"])
    if manifest["kind"] == "Deployment":
        owner |= {"kind": "ReplicaSet", "name": f"{name}-abc"}
        labels["pod-template-hash"] = "abc"
    outage = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
        for key in ("not-ready", "unreachable")
    ]
    containers = template["spec"]["containers"] + [{"name": "proxy", **sized(sidecar)}] * bool(
        sidecar
    )
    spec = {**template["spec"], "tolerations": outage, "containers": containers}
    metadata = {"labels": labels, "ownerReferences": [owner]}
    return [
        thing("Pod", "", spec={**spec, "nodeName": on})
        | {"metadata": {"name": f"{name}-{n}", **metadata}}
        for n, on in enumerate(nodes)
    ]


@pytest.mark.parametrize(
    ("files", "cluster", "expected"),
    [
        ("group-too-large.yaml", None, ["error unplaceable"]),
        ("group-job.yaml", None, []),
        ("edit-drops-rule.yaml", "edit-drops-rule-snapshot.json", ["error rollout-deadlock"]),
        ("edit-huge-daemonset.yaml", "edit-snapshot.json", ["error unplaceable"]),
        ("edit-huge-statefulset.yaml", "edit-snapshot.json", ["error unplaceable"]),
        (None, "zone-label-on-pods.json", ["error rollout-deadlock"]),
        ("hpa-maximum.yaml", None, ["warning beyond-capacity"]),
        ("quota-no-surge.yaml", None, ["error rollout-deadlock"]),
        ("budget-allows-none.yaml", None, ["warning drain-blocked"]),
        ("rwo-rollout.yaml", None, ["warning volume-conflict"]),
        ("rwo-shared.yaml", None, ["warning volume-conflict"]),
        ("no-storage-class.yaml", "no-storage-class-dump.json", ["error missing-class"]),
        ("misspelt-classes.yaml", "karpenter-snapshot.json", ["error missing-class"] * 3),
        ("argo-rollout.yaml", None, ["error unplaceable"]),
        ("operators.yaml", None, ["error unplaceable"] * 3 + ["warning matches-nothing"]),
        ("cron-jobs.yaml", None, []),
        (None, "toleration-gt.json", []),
        (None, "statefulset-recreate.json", []),
        ("ingress-port-twice.yml", "cluster.yml", ["error port-clash"]),
        ("system-binds.yml", "cluster.yml", []),
        ("wasm.yml", "cluster.yml", []),
    ],
)
def test_findings(ask, files, cluster, expected):
    answer = ask("check", files, cluster or "three-nodes.yaml")
    assert codes(answer) == expected
    assert answer["exit"] == any(each.startswith("error") for each in expected)


@pytest.mark.parametrize("replicas", [2, 3, 7, 30])
def test_replicas_spread_over_zones_and_then_nodes(ask, replicas):
    answer = ask("plan", [controller(replicas=replicas)], "nine-nodes.yaml")
    counts = [zones(answer).count(zone) for zone in "abc"]
    assert max(counts) - min(counts) <= 1
    assert len(answer["workloads"][0]["nodes"]) == min(replicas, 9)


def test_pack_spreads_over_no_zones(ask):
    answer = ask("plan --strategy pack", "plain-deployment.yaml", "nine-nodes.yaml")
    assert len(answer["workloads"][0]["nodes"]) == 1


def test_a_preference_does_not_outvote_a_soft_spread(ask):
    nodes = objects("nine-nodes.yaml")
    nodes[7]["metadata"]["labels"]["spot"] = "yes"
    answer = ask("plan", "spread-and-spot.yaml", nodes)
    assert zones(answer) == ["a", "b", "c"]
    assert "c2" in answer["workloads"][0]["nodes"]
    running = pods_of(objects("spread-and-spot.yaml")[0], "a1", "b1", "c2")
    assert ask("rebalance", None, nodes + running)["moves"] == []


def test_a_plan_starts_a_group_whole_or_not_at_all(ask):
    (job,) = objects("group-job.yaml")
    job["spec"]["template"]["spec"]["containers"][0] |= sized(3)
    (outcome,) = ask("plan", [job], objects("three-nodes.yaml")[:2])["workloads"]
    assert (outcome["nodes"], outcome["unplaced"]) == ({}, 3)
    assert "only if 3 fit, and 2 do" in outcome["conflict"][0]["why"]
    assert outcome["fixes"][0] == "add 1 node like n1"


def test_the_retry_of_a_group_counts_those_that_have_succeeded(ask):
    (job,) = objects("group-job.yaml")
    dump = [{**job, "status": {"succeeded": 2}}, *pods_of(job, "")]
    assert codes(ask("check", None, "three-nodes.yaml", dump)) == []


def test_an_edit_replaces_what_runs_and_no_edit_replaces_nothing(ask):
    old = controller(pod=apart(matchLabelKeys=["pod-template-hash"]), container=sized(1))
    dump = pods_of(old, "n1", "n2", "n3")
    assert "replaced" not in by_name(ask("plan", [old], "three-nodes.yaml", dump))["web"]
    new = controller(container=sized(2))
    assert by_name(ask("plan", [new], "three-nodes.yaml", dump))["web"]["replaced"] == 3


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": {"type": "Recreate"}},
        {"kind": "StatefulSet", "updateStrategy": {"type": "OnDelete"}},
        {"kind": "StatefulSet", "updateStrategy": rolling(partition=2)},
        {"kind": "StatefulSet", "updateStrategy": rolling(partition=3)},
        {"kind": "DaemonSet", "updateStrategy": {"type": "OnDelete"}},
    ],
)
def test_an_edit_that_cannot_run_is_an_error_whatever_the_strategy(ask, settings):
    dump = pods_of(controller(**settings), "n1", "n2", "n3")
    new = [controller(container=sized(64), **settings)]
    assert codes(ask("check", new, "three-nodes.yaml", dump)) == ["error unplaceable"]
    assert ask("plan", new, "three-nodes.yaml", dump)["exit"] == 1


def test_an_injected_sidecar_is_no_edit_and_counts_in_the_next(ask):
    old = controller(container=sized(1))
    dump = [old, *pods_of(old, "n1", "n2", "n3", sidecar=2)]
    assert "replaced" not in by_name(ask("plan", [old], "three-nodes.yaml", dump))["web"]
    assert ask("plan", [controller(container=sized(3))], "three-nodes.yaml", dump)["exit"] == 1


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_template_that_would_be_refused_is_an_error_while_its_pods_still_run(ask, is_applied):
    new = controller(pod={"priorityClassName": "gone"})
    other = thing("PriorityClass", "other", "scheduling.k8s.io/v1")
    dump = [other, new if is_applied else controller(), *pods_of(controller(), "n1", "n2", "n3")]
    assert codes(ask("check", [new], "three-nodes.yaml", dump)) == ["error missing-class"]


def test_a_pod_resized_in_place_keeps_its_size(ask):
    written = controller(container=sized(1))
    dump = [written, *pods_of(controller(container=sized(4)), "n1", "n2", "n3")]
    found = by_name(
        ask("plan", [written, controller("new", 1, container=sized(1))], "three-nodes.yaml", dump)
    )
    assert (found["web"]["unplaced"], found["new"]["unplaced"]) == (0, 1)


def test_a_jam_that_only_some_orders_meet_is_a_warning(ask):
    old = controller(pod=apart())
    elsewhere = {"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": ["a1"]}]}
    new = controller(pod=apart())
    new["spec"]["template"]["spec"]["affinity"]["nodeAffinity"] = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [elsewhere]}
    }
    new["spec"]["replicas"] = 2
    dump = objects("nine-nodes.yaml")[:3] + pods_of(old, "a1", "a2", "a3")
    assert codes(ask("check", [new], dump)) == ["warning rollout-deadlock"]


def test_a_daemon_sets_surge_is_not_stopped_by_its_spread_or_by_pods_that_it_outranks(ask):
    surging = {"kind": "DaemonSet", "updateStrategy": rolling(maxSurge=1, maxUnavailable=0)}
    nodes = objects("nine-nodes.yaml")[:4]
    assert codes(ask("check", [controller(pod=spread(), **surging)], nodes)) == []
    dump = pods_of(controller(pod=apart(), **surging), "n1", "n2", "n3")
    critical = controller(pod=apart() | {"priorityClassName": "system-node-critical"}, **surging)
    assert codes(ask("check", [critical], "three-nodes.yaml", dump)) == []


def test_a_pod_on_a_dead_node_is_lost(ask):
    assert "n3" not in by_name(ask("plan", None, "dead-node-snapshot.json"))["shop"]["nodes"]
    assert "n3" in ask("explain shop", None, "dead-node-snapshot.json")["workloads"][0]["refused"]


def test_an_autoscaler_gives_the_count(ask):
    (outcome,) = ask("plan", "hpa-minimum.yaml", "nine-nodes.yaml")["workloads"]
    assert (outcome["wanted"], outcome["unplaced"]) == (5, 2)
    assert "12 of its 20" in ask("check", "hpa-maximum.yaml")["findings"][0]["why"]
    assert ask("plan --at max", "hpa-maximum.yaml")["workloads"][0]["unplaced"] == 8
    assert ask("plan --at max --scale api=1", "hpa-maximum.yaml")["exit"] == 0
    assert by_name(ask("plan", "operators.yaml"))["tiny"]["wanted"] == 5000


@pytest.mark.parametrize(
    ("spec", "kind", "left_out"),
    [
        ({"hard": {"pods": "2"}}, "Deployment", 1),
        ({"hard": {"count/pods": "2"}}, "DaemonSet", 1),
        ({"hard": {"cpu": "1500m"}}, "Deployment", 2),
        ({"hard": {"limits.cpu": "4"}}, "StatefulSet", 1),
        ({"hard": {"requests.memory": "1Ti"}}, "Deployment", 3),
        ({"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]}, "Deployment", 3),
        ({"hard": {"pods": "0"}, "scopes": ["BestEffort"]}, "Deployment", 0),
        ({"hard": {"pods": "0"}, "scopes": ["Terminating"]}, "Deployment", 0),
    ],
)
def test_a_quota_keeps_pods_from_being_made(ask, spec, kind, left_out):
    files = [
        thing("ResourceQuota", "cap", spec=spec),
        controller(kind=kind, container=sized(1, limits={"cpu": 2})),
    ]
    assert ask("plan", files)["workloads"][0]["unplaced"] == left_out
    assert codes(ask("check", files)) == ["error over-quota"] * bool(left_out)


@pytest.mark.parametrize(
    ("specs", "is_blocked"),
    [
        ([{"minAvailable": 2}], False),
        ([{"minAvailable": "67%"}], True),
        ([{"maxUnavailable": "1%"}], False),
        ([{"maxUnavailable": 0}], True),
        ([{"minAvailable": 1}, {"maxUnavailable": 1}], True),
    ],
)
def test_a_budget_that_blocks_every_drain(ask, specs, is_blocked):
    picks = {"selector": {"matchLabels": {"app": "web"}}}
    budgets = [
        thing("PodDisruptionBudget", f"b{n}", "policy/v1", spec=s | picks)
        for n, s in enumerate(specs)
    ]
    assert codes(ask("check", [controller(), *budgets])) == ["warning drain-blocked"] * is_blocked


def test_those_that_share_a_disk_share_a_node(ask):
    assert len(ask("plan", "rwo-shared.yaml")["workloads"][0]["nodes"]) == 1
    writer, reader = ask("plan", "shared-volume.yml", "cluster.yml")["workloads"]
    assert writer["nodes"] == reader["nodes"]
    files = objects("rwo-shared.yaml")
    files[2]["spec"]["template"]["spec"] |= apart("wiki")
    assert codes(ask("check", files)) == ["error volume-conflict"]
    files[1]["spec"]["accessModes"] = ["ReadWriteMany"]
    assert "volume-conflict" not in str(codes(ask("check", files)))


def test_a_free_volume_serves_one_claim(ask):
    def volume(name, size, on):
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [on]}]}
        spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
        reach = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        return thing("PersistentVolume", name, spec=spec | reach)

    volumes = [volume("a", "1Gi", "n1"), volume("b", "2Gi", "n2"), volume("small", "1Mi", "n3")]
    (outcome,) = ask("plan", "no-storage-class.yaml", "three-nodes.yaml", volumes)["workloads"]
    assert (outcome["nodes"], outcome["unplaced"]) == ({"n1": 1, "n2": 1}, 1)
    volumes.append(volume("c", "1Gi", "n1"))
    assert codes(ask("check", "no-storage-class.yaml", "three-nodes.yaml", volumes)) == []


def test_any_kind_with_pod_templates_is_a_workload_and_the_rest_is_counted(ask, roost):
    template = controller(container=sized(1))["spec"]["template"]
    roles = {
        "Master": {"replicas": 1, "template": template},
        "Worker": {"replicas": 4, "template": template},
    }
    files = [
        thing("PyTorchJob", "train", "kubeflow.org/v1", spec={"pytorchReplicaSpecs": roles}),
        thing("HelmRelease", "chart", "helm.toolkit.fluxcd.io/v2", spec={}),
        thing("Redis", "cache", "example.com/v1", spec={"replicas": 3}),
        thing("Certificate", "tls", "cert-manager.io/v1", spec={"secretName": "tls"}),
        thing("ClusterPolicy", "rule", "kyverno.io/v1", spec={"pattern": {"template": template}}),
    ]
    wanted = {name: each["wanted"] for name, each in by_name(ask("plan", files)).items()}
    assert wanted == {"train-master": 1, "train-worker": 4}
    assert codes(ask("check", files)) == ["warning not-checked"] * 2
    assert len(ask("check --ignore not-checked:HelmRelease", files)["findings"]) == 1
    last = roost("check -f 0.json --cluster three-nodes.yaml").stdout.splitlines()[-1]
    assert last == "Checked 2 workloads: 0 errors and 2 warnings. 2 not checked."


def test_an_operators_running_pods_are_not_counted_twice(ask):
    written = thing("Prometheus", "p", "monitoring.coreos.com/v1", spec={"replicas": 3, **sized(3)})
    made = controller("prometheus-p", kind="StatefulSet", container=sized(3))
    made["metadata"]["ownerReferences"] = [{"kind": "Prometheus", "name": "p", "controller": True}]
    (outcome,) = ask(
        "plan", [written], "three-nodes.yaml", [made, *pods_of(made, "n1", "n2", "n3")]
    )["workloads"]
    assert outcome["nodes"] == outcome["before"] == {"n1": 1, "n2": 1, "n3": 1}
    assert "replaced" not in outcome


def test_preemption_is_foreseen_and_named(ask):
    level, holders = objects("placeholders.yaml")
    names = [each["metadata"]["name"] for each in objects("nine-nodes.yaml")]
    clusters = "nine-nodes.yaml", [level, holders, *pods_of(holders, *names)]
    answer = ask("check", [controller(replicas=1, container=sized(1))], *clusters)
    assert codes(answer) == []
    assert answer["notes"] == ["default/web preempts 1 replica of default/headroom, on a1."]
    meek = controller(container=sized(1), pod={"preemptionPolicy": "Never"})
    assert codes(ask("check", [meek], *clusters)) == ["error unplaceable"]


def test_a_victim_that_is_left_with_no_place_is_told(ask):
    answer = ask("check", "urgent.yaml", "three-nodes.yaml", "victims.yaml")
    assert set(codes(answer)) == {"warning unplaceable"}
    assert "it preempts default/batch-n2-1" in answer["findings"][0]["why"]


def test_a_plan_preempts_a_group_whole(ask):
    (job,), (level,) = objects("group-job.yaml"), objects("victims.yaml")[2:3]
    dump = [level, job, *pods_of(job, "n1", "n2", "n3")]
    assert by_name(ask("plan", "urgent.yaml", "three-nodes.yaml", dump))["train"]["nodes"] == {}


def test_the_removal_of_a_label_is_an_edit(ask):
    old = controller()
    old["spec"]["template"]["metadata"] = {"labels": {"app": "web", "tier": "front"}}
    dump = [old, *pods_of(old, "n1", "n2", "n3")]
    assert by_name(ask("plan", [controller()], "three-nodes.yaml", dump))["web"]["replaced"] == 3


def test_an_edit_leaves_the_pods_below_a_partition_alone(ask):
    dump = pods_of(controller(kind="StatefulSet"), "n1", "n2", "n3")
    new = controller(kind="StatefulSet", container=sized(1), updateStrategy=rolling(partition=2))
    (outcome,) = ask("plan", [new], "three-nodes.yaml", dump)["workloads"]
    assert (outcome["wanted"], outcome["replaced"]) == (3, 1)


def test_an_autoscaler_or_a_quota_is_judged_by_what_it_governs(ask):
    running, scaler = objects("hpa-maximum.yaml")
    clusters = "three-nodes.yaml", [running, *pods_of(running, "n1")]
    assert codes(ask("check", [scaler], *clusters)) == ["warning beyond-capacity"]
    quota = thing("ResourceQuota", "cap", spec={"hard": {"pods": 1}})
    assert codes(ask("check", [quota], *clusters)) == ["error rollout-deadlock"]


def test_a_quota_counts_claims_and_only_the_runs_that_can_overlap(ask):
    quota = thing("ResourceQuota", "cap", spec={"hard": {"requests.storage": "1Mi"}})
    assert codes(ask("check", [quota, *objects("rwo-rollout.yaml")])) == ["error over-quota"]
    quota["spec"]["hard"] = {"cpu": 3}
    assert codes(ask("check", [quota, *objects("cron-jobs.yaml")])) == []


def test_files_with_nothing_that_can_be_checked_say_so(ask):
    chart = thing("HelmRelease", "chart", "helm.toolkit.fluxcd.io/v2", spec={})
    assert codes(ask("check", [chart])) == ["warning not-checked"]


def test_victims_are_of_the_lowest_priority(ask):
    assert "db" not in by_name(ask("plan", "urgent.yaml", "three-nodes.yaml", "victims.yaml"))


def test_runs_that_can_overlap_are_added_up(ask):
    jobs = objects("cron-jobs.yaml")
    for number, job in enumerate(jobs):
        job["spec"]["schedule"] = f"{3 * number} 0 * * *"
    assert codes(ask("check", jobs)) == ["error unplaceable"]
    jobs[3]["spec"]["schedule"] = "10 0 * * *"
    assert codes(ask("check", jobs)) == []


@pytest.mark.parametrize("second", ["containers", "initContainers"])
def test_a_lower_request_works_as_worded(ask, second):
    (pod,) = objects("two-containers.yaml")
    pod["spec"].setdefault(second, []).append(pod["spec"]["containers"].pop())
    Path("pod.yaml").write_text(yaml.safe_dump(pod))
    Path("one.yml").write_text("nodes: [{name: n, cpus: 1}]")
    (fix,) = ask("plan", "pod.yaml", "one.yml")["workloads"][0]["fixes"]
    line, amount = re.fullmatch(
        r"lower the cpu request at pod.yaml:(\d+) to (\S+) CPU", fix
    ).groups()
    lines = Path("pod.yaml").read_text().splitlines()
    lines[int(line) - 1] = lines[int(line) - 1].replace("'2'", amount)
    Path("pod.yaml").write_text("\n".join(lines))
    assert ask("plan", "pod.yaml", "one.yml")["exit"] == 0


def test_advice_that_would_not_help_is_not_given(ask):
    fixes = ask("plan", "spread-counts-taint.yaml", "spread-counts-taint-nodes.yaml")["workloads"][
        0
    ]["fixes"]
    assert "`nodeTaintsPolicy: Honor`" in fixes[0]
    assert not any(fix.startswith("add") for fix in fixes)
    arm = controller(pod={"nodeSelector": {"kubernetes.io/arch": "arm64"}})
    assert ask("plan", [arm])["workloads"][0]["fixes"] == []
    daemon = controller(
        kind="DaemonSet", container={"resources": {"limits": {"example.com/gpu": 1}}}
    )
    assert "add a node" not in ask("check", [daemon])["findings"][0]["fix"]


def test_devices_are_counted_from_resource_slices(ask):
    device_class, devices, pod, _ = objects("gpu-by-device-class.yaml")
    cluster = [node("n0", {}), device_class, devices]
    users = [controller(replicas=4, container=pod["spec"]["containers"][0], kind="StatefulSet")]
    assert ask("plan", users, cluster)["workloads"][0]["nodes"] == {"n0": 3}
    device_class["spec"]["selectors"] = [{"cel": {"expression": "true"}}]
    assert codes(ask("check", [pod], cluster)) == ["warning not-checked"]


def test_a_pod_that_is_being_resized_as_a_whole_holds_the_larger_size(ask):
    assert (
        ask("plan", [controller(replicas=1, container=sized(2))], "pod-level-resize.json")["exit"]
        == 1
    )


@pytest.mark.parametrize(("value", "is_placed"), [("950", True), ("900", False), ("x", False)])
def test_a_toleration_may_compare_numbers(ask, value, is_placed):
    tainted = node("n", {}) | {
        "spec": {"taints": [{"key": "sla", "value": value, "effect": "NoSchedule"}]}
    }
    tolerant = controller(pod={"tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}]})
    assert ask("plan", [tolerant], [tainted])["exit"] == (not is_placed)


def test_an_unknown_value_in_anothers_object_stops_no_plan(ask):
    strange = controller("theirs", 1, container=sized(4), strategy={"type": "Sideways"})
    strange["spec"]["template"]["spec"]["topologySpreadConstraints"] = [
        {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "AskAgain"}
    ]
    answer = ask(
        "plan",
        [controller(container=sized(2))],
        "three-nodes.yaml",
        [strange, *pods_of(strange, "n1")],
    )
    assert set(answer["workloads"][0]["nodes"]) == {"n2", "n3"}
    assert "can't be read" in answer["warnings"][0]["why"]


def test_a_node_must_declare_the_features_that_a_pod_needs(ask):
    answer = ask("explain", "needs-node-feature.json", "needs-node-feature-nodes.json")
    assert answer["workloads"][0]["admitted"] == ["b-new"]


def test_every_sarif_result_has_a_physical_location(ask, roost):
    result = roost(
        "check -f - --cluster three-nodes.yaml -o sarif", Path("operators.yaml").read_text()
    )
    places = [each["locations"][0] for each in json.loads(result.stdout)["runs"][0]["results"]]
    assert {each["physicalLocation"]["artifactLocation"]["uri"] for each in places} == {"stdin"}


def test_replicas_in_one_domain(ask):
    dump = pods_of(controller(), "a1", "a2", "a3")
    assert codes(ask("check --survive zone", None, "nine-nodes.yaml", dump)) == [
        "warning single-domain"
    ]
    assert codes(ask("check --survive node", None, "nine-nodes.yaml", dump)) == []


def test_a_long_label_is_matched_like_any_other(ask):
    assert ask("plan", "long-label.yml", "long-label-cluster.yml")["exit"] == 1
