"""A claim that is yet to be made ties its replica to where it first runs, as a bound one does."""

import json
from pathlib import Path

import pytest

import roost as api

ZONE = "topology.kubernetes.io/zone"
NODES = [{"name": f"{zone}{n}", "cpus": 4, "labels": {ZONE: zone}} for zone in "ab" for n in (1, 2)]
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def write(provisioner, *, replicas=1, cpu=1, is_ephemeral=False, **parameters):
    claim = {"metadata": {"name": "data"}, "spec": {**CLAIM, "storageClassName": "disks"}}
    pod = {"containers": [{"name": "db", "image": "x", "resources": {"requests": {"cpu": cpu}}}]}
    if is_ephemeral:
        pod["volumes"] = [{"name": "v", "ephemeral": {"volumeClaimTemplate": claim}}]
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod},
        "volumeClaimTemplates": [] if is_ephemeral else [claim],
    }
    db = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}
    storage = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "disks"},
        "provisioner": provisioner,
        "parameters": parameters,
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    items = [db, storage] if provisioner else [db]
    Path("db.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    Path("nodes.json").write_text(json.dumps({"nodes": NODES}))


def codes(roost, survive, cluster="nodes.json"):
    done = roost(f"check -f db.json --cluster {cluster} --survive {survive} -o json")
    return {each["code"] for each in json.loads(done.stdout)["findings"]}


@pytest.mark.parametrize(
    ("provisioner", "options", "lost"),
    [
        ("rancher.io/local-path", {}, {"node", "zone"}),
        ("openebs.io/local", {}, {"node", "zone"}),
        ("ebs.csi.aws.com", {}, {"zone"}),
        ("kubernetes.io/gce-pd", {}, {"zone"}),
        ("ebs.csi.aws.com", {"is_ephemeral": True}, set()),
        ("pd.csi.storage.gke.io", {"replication-type": "regional-pd"}, set()),
        ("disk.csi.azure.com", {"skuName": "Premium_ZRS"}, set()),
        ("rbd.csi.ceph.com", {}, set()),
        ("fsx.openzfs.csi.aws.com", {}, set()),
    ],
)
def test_a_loss_strands_what_its_volume_holds(roost, provisioner, options, lost):
    write(provisioner, **options)
    for domain in ("node", "zone"):
        assert codes(roost, domain) == ({"domain-loss"} if domain in lost else set())


def test_the_fix_for_a_stranded_volume_is_other_storage(roost):
    write("ebs.csi.aws.com")
    done = roost("check -f db.json --cluster nodes.json --survive zone -o json")
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["fix"].startswith("give it storage that another zone can reach")


def test_a_volume_of_no_known_class_is_not_passed(roost):
    write(None)
    assert codes(roost, "zone") == {"not-checked"}


def test_a_loss_in_python_leaves_the_volume_behind_too(roost):
    write("ebs.csi.aws.com", replicas=2)
    files = api.Manifests.load("db.json")
    today = api.plan(files, api.Cluster.load("nodes.json")).cluster
    assert api.plan(files, today.without("a1")).is_complete
    assert api.plan(files, today.without(api.Topology.ZONE, "a")).unplaced() == 1


def test_the_spare_node_of_a_quote_stands_in_the_zone_of_the_volume(roost):
    write("ebs.csi.aws.com", replicas=2, cpu=3)
    Path("types.csv").write_text("name,price,cpus,memory\nsmall,1,4,8Gi\n")
    done = roost("size -f db.json --types types.csv --zones a,b,c --survive node -o cluster")
    assert done.exit_code == 0, done.output
    Path("quote.yml").write_text(done.stdout)
    assert "domain-loss" not in codes(roost, "node", "quote.yml")


def run_on(*names):
    nodes = [{**node, "running": {"db": int(node["name"] in names)}} for node in NODES]
    Path("nodes.json").write_text(json.dumps({"nodes": nodes}))


@pytest.mark.parametrize("lost", ["a1", "b1"])
def test_scaling_down_stops_no_live_replica_for_a_lost_one(roost, lost):
    write("rancher.io/local-path")
    run_on("a1", "b1")
    done = roost(f"plan -f db.json --cluster nodes.json --down {lost}")
    assert done.exit_code == 0, done.output
    assert "stop on" not in done.stdout


@pytest.mark.parametrize("provisioner", ["rancher.io/local-path", "ebs.csi.aws.com"])
def test_a_rebalancing_moves_no_replica_out_of_its_volumes_reach(roost, provisioner):
    write(provisioner, replicas=2)
    run_on("a1", "b1")
    done = roost("rebalance -f db.json --cluster nodes.json --strategy pack")
    assert done.stdout.startswith("No moves."), done.output


def test_a_drain_moves_a_replica_only_within_its_volumes_reach(roost):
    write("rancher.io/local-path", replicas=2)
    run_on("a1", "b1")
    assert roost("drain a1 -f db.json --cluster nodes.json").exit_code == 1
    write("ebs.csi.aws.com", replicas=2)
    run_on("a1", "b1")
    assert roost("drain a1 -f db.json --cluster nodes.json").exit_code == 0
    assert roost("drain a1 -f db.json --cluster nodes.json --down a2").exit_code == 1


def test_a_shared_claim_holds_the_replicas_that_are_yet_to_start(roost):
    write("ebs.csi.aws.com", replicas=2)
    files = json.loads(Path("db.json").read_text())
    db = files["items"][0]
    db["kind"], (claim,) = "Deployment", db["spec"].pop("volumeClaimTemplates")
    volume = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
    db["spec"]["template"]["spec"]["volumes"] = [volume]
    files["items"].append({"apiVersion": "v1", "kind": "PersistentVolumeClaim", **claim})
    Path("db.json").write_text(json.dumps(files))
    run_on("a1")
    done = roost("plan -f db.json --cluster nodes.json --down a1 --down a2")
    assert done.stdout.startswith("Placed 0 of 2"), done.output


@pytest.mark.parametrize("lost", [(), ("a1",)])
def test_a_tie_to_a_volume_is_no_edit(roost, lost):
    write("ebs.csi.aws.com", replicas=2)
    files = api.Manifests.load("db.json")
    cluster = api.plan(files, api.Cluster.load("nodes.json")).cluster
    for name in lost:
        cluster = cluster.without(name)
    for _ in range(3):
        plan = api.plan(files, cluster)
        assert "edit" not in str(plan)
        cluster = plan.cluster
