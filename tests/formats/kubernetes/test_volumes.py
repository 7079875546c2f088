from roost.model import Apart, holds
from tests.formats.kubernetes.building import (
    admits,
    controller,
    expression,
    node_terms,
    only,
    pod,
    read,
    thing,
)

USER = pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
ZONE = "topology.kubernetes.io/zone"


def claim(name="data", **spec):
    return thing("PersistentVolumeClaim", name, spec=spec)


def volume(name, zone, **spec):
    affinity = {"required": node_terms([expression(ZONE, "In", zone)])}
    return thing("PersistentVolume", name, spec={"nodeAffinity": affinity, **spec})


def zones(workload):
    return "".join(zone for zone in "abc" if admits(workload, {ZONE: zone}))


def test_a_missing_claim_blocks_only_where_the_dump_lists_claims():
    offline = read([USER])
    assert admits(offline.workloads[0])
    assert "neither" in offline.warnings[0].why
    assert not admits(only([USER], [claim("other")]))


def test_a_manifest_does_not_undo_a_binding():
    assert zones(only([USER, claim()], [claim(volumeName="v"), volume("v", "b")])) == "b"


def test_zone_labels_fall_back_to_the_current_key_and_pass_unlabelled_nodes():
    labels = {"labels": {"failure-domain.beta.kubernetes.io/zone": "a__c"}}
    workload = only([USER], [claim(volumeName="v"), thing("PersistentVolume", "v", labels)])
    assert zones(workload) == "ac"
    assert admits(workload)


def test_unbound_claims():
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]
    waiting = {"volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": allowed}
    live = [claim(storageClassName="s"), volume("v", "c", storageClassName="s")]
    assert zones(only([USER], [*live, thing("StorageClass", "s", **waiting)])) == "ac"
    assert zones(only([USER], [*live, thing("StorageClass", "s")])) == ""


def test_a_claim_for_one_pod_keeps_its_users_apart():
    workload = only([USER], [claim(volumeName="v", accessModes=["ReadWriteOncePod"])])
    (rule,) = workload.rules
    assert isinstance(rule, Apart)
    assert rule.topology.pooled
    assert holds(rule.selector, workload.attributes)


def test_each_ordinal_follows_its_own_volume():
    templates = [{"metadata": {"name": "data"}}]
    db = controller("StatefulSet", "db", replicas=4, volumeClaimTemplates=templates)
    live = [claim(f"data-db-{n}", volumeName=zone) for n, zone in enumerate("ab")]
    workloads = read([db], [*live, volume("a", "a"), volume("b", "b")]).workloads
    assert [(w.replicas, zones(w)) for w in workloads] == [(1, "a"), (1, "b"), (2, "abc")]
    assert {workload.name for workload in workloads} == {"default/db"}
