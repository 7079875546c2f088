import pytest

from roost.model import NEVER, Apart, Counted, Near, On, Taint, TaintEffect, holds
from tests.formats.kubernetes.building import (
    HOST,
    REQUIRED,
    admits,
    controller,
    expression,
    node_terms,
    only,
    pod,
    pod_term,
    read,
    thing,
)


@pytest.mark.parametrize(
    ("term", "labels", "admitted"),
    [
        ([expression("a", "NotIn", "1")], {}, True),
        ([expression("a", "In", "1", "2")], {"a": "2"}, True),
        ([expression("a", "Gt", "1")], {"a": "2"}, True),
        ([expression("a", "Gt", "1")], {"a": "2.5"}, False),
        ([expression("a", "Gt", "abc")], {"a": "2"}, False),
        ([expression("a", "Exists"), expression("b", "DoesNotExist")], {"a": "", "b": ""}, False),
        ([], {}, False),
    ],
)
def test_node_affinity(term, labels, admitted):
    workload = only([pod(affinity={"nodeAffinity": {REQUIRED: node_terms(term)}})])
    assert admits(workload, labels) is admitted


def test_required_affinity_terms_need_one_pod_to_match_them_all():
    terms = [pod_term(a="1"), pod_term("zone", b="2")]
    wanting = pod(affinity={"podAffinity": {REQUIRED: terms}})
    me, half, both = read([wanting, pod("h", {"a": "1"}), pod("b", {"a": "1", "b": "2"})]).workloads
    (rule,) = me.rules
    assert isinstance(rule, Near)
    assert len(rule.topologies) == 2
    assert not holds(rule.selector, half.attributes)
    assert holds(rule.selector, both.attributes)


def test_namespaces_are_the_union_of_the_list_and_the_selector():
    term = pod_term(a="1") | {"namespaces": ["x"], "namespaceSelector": {"matchLabels": {"t": "1"}}}
    live = [pod("o", {"a": "1"}, {"namespace": name}) for name in ("default", "x", "y")]
    live.append(thing("Namespace", "y", {"labels": {"t": "1"}}))
    me, *others = read([pod(affinity={"podAntiAffinity": {REQUIRED: [term]}})], live).workloads
    assert [o.name for o in others if holds(me.rules[0].selector, o.attributes)] == ["x/o", "y/o"]


def test_match_label_keys_use_the_template_hash():
    term = pod_term(app="web") | {"matchLabelKeys": ["pod-template-hash"]}
    web = controller(pod_spec={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
    me, old = read([web], [pod("o", {"app": "web", "pod-template-hash": "old"})]).workloads
    assert holds(me.rules[0].selector, me.attributes)
    assert not holds(me.rules[0].selector, old.attributes)


def test_a_spread_counts_nodes_with_every_hard_key_that_the_pod_selects():
    hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spreads = [
        pod_term("zone", a="1") | hard,
        pod_term() | hard | {"nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"},
    ]
    _, zone, host = only([pod(nodeSelector={"d": "1"}, topologySpreadConstraints=spreads)]).rules
    keyed = {"node.labels.zone": "a", f"node.labels.{HOST}": "n"}
    assert holds(zone.among, keyed | {"node.labels.d": "1"})
    assert not holds(zone.among, keyed)
    assert holds(host.among, keyed)
    assert not holds(host.among, {f"node.labels.{HOST}": "n"})
    assert (zone.counted, host.counted) == (Counted.ALL, Counted.TOLERATED)
    assert host.selector == NEVER


def test_node_name_bypasses_the_scheduler():
    terms = {REQUIRED: [pod_term(a="1")]}
    reading = read([pod(nodeName="n1", affinity={"podAffinity": terms, "podAntiAffinity": terms})])
    (workload,) = reading.workloads
    assert [type(rule) for rule in workload.rules] == [On, Apart]
    assert workload.ignores_pause
    assert not any(
        own.covers(Taint("k", "", TaintEffect.NO_EXECUTE)) for own in workload.tolerations
    )
    assert "bypasses" in reading.warnings[0].why


def test_daemons_ignore_a_cordon_and_gated_pods_wait():
    daemon, gated = read([controller("DaemonSet"), pod(schedulingGates=[{"name": "g"}])]).workloads
    assert daemon.ignores_pause
    assert not gated.ignores_pause
    assert not admits(gated)


def test_priorities():
    reading = read(
        [
            thing("PriorityClass", "usual", value=7, globalDefault=True),
            pod("a"),
            pod("b", priorityClassName="system-node-critical"),
            pod("c", priorityClassName="usal"),
        ]
    )
    assert [workload.priority for workload in reading.workloads] == [7, 2_000_001_000, 0]
    assert "did you mean usual?" in reading.warnings[0].why
