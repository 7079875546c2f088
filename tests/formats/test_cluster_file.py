import pytest

from roost.formats.cluster_file import read_cluster_file
from roost.formats.documents import parse_documents
from roost.formats.sources import Source
from roost.formats.yaml_tree import Dialect
from roost.model import NANO, UNLIMITED, InputError, NodeState, Taint, TaintEffect


def read(text):
    return read_cluster_file(parse_documents(Source("c.yml", text), Dialect.ROOST)[0])


def node(fields):
    return read(f"nodes: [{{name: n, {fields}}}]").nodes[0]


def test_a_bare_node_is_an_unlimited_linux_worker():
    (only,) = read("version: 1\nnodes:\n  - name: pi").nodes
    assert only.capacity == dict.fromkeys(("cpu", "memory", "pods", "ephemeral-storage"), UNLIMITED)
    assert (only.state, only.origin.place) == (NodeState.READY, "c.yml:3")
    assert only.attributes == {
        "node.name": "pi",
        "node.id": "pi",
        "node.hostname": "pi",
        "node.role": "worker",
        "node.platform.os": "linux",
        "node.platform.arch": "x86_64",
        "node.labels.kubernetes.io/hostname": "pi",
        "node.labels.kubernetes.io/os": "linux",
        "node.labels.kubernetes.io/arch": "amd64",
    }


def test_count_makes_numbered_nodes_that_each_run_the_replicas():
    cluster = read("nodes: [{name: rack, count: 2, zone: east, running: {api: 3}}]")
    assert [each.name for each in cluster.nodes] == ["rack-1", "rack-2"]
    assert [(each.node, each.replicas) for each in cluster.running] == [
        ("rack-1", 3),
        ("rack-2", 3),
    ]
    assert cluster.nodes[1].attributes["node.labels.zone"] == "east"
    assert cluster.nodes[1].attributes["node.labels.topology.kubernetes.io/zone"] == "east"


@pytest.mark.parametrize("size", ["4g", "4GB", "4Gi", "4096m", "4294967296"])
def test_sizes_are_powers_of_1024(size):
    assert node(f"memory: {size}").capacity["memory"] == 4 * 1024**3


def test_resources_are_counts_or_sizes():
    capacity = node("cpus: 0.5, resources: {gpu: 2, pods: 110, ephemeral-storage: 1g}").capacity
    assert [capacity[name] for name in ("cpu", "gpu", "pods")] == [NANO // 2, 2, 110]
    assert capacity["ephemeral-storage"] == 2**30


@pytest.mark.parametrize(
    ("written", "uname", "go"), [("armv7l", "armv7l", "arm"), ("arm64", "aarch64", "arm64")]
)
def test_each_dialect_gets_its_spelling_of_the_architecture(written, uname, go):
    attributes = node(f"arch: {written}").attributes
    assert attributes["node.platform.arch"] == uname
    assert attributes["node.labels.kubernetes.io/arch"] == go


def test_labels_stay_as_written():
    attributes = node("labels: {v: 1.10, ssd: yes, bare: }, engine_labels: [a=b=c]").attributes
    assert [attributes[f"node.labels.{key}"] for key in ("v", "ssd", "bare")] == ["1.10", "yes", ""]
    assert attributes["engine.labels.a"] == "b=c"


def test_taints_come_from_text_mappings_and_labels():
    tainted = node("taints: ['a=b:NoExecute', {key: c}], labels: {roost.taint.d: e}")
    assert tainted.taints == (Taint("a", "b", TaintEffect.NO_EXECUTE), Taint("c"), Taint("d", "e"))


def test_images_are_known_with_and_without_their_tag():
    images = node("images: ['redis:7', 'registry:5000/app']").attributes["node.images"]
    assert images == ("redis:7", "redis", "registry:5000/app:latest", "registry:5000/app")


def test_json_and_urls_are_read():
    cluster = read('{"nodes": [{"name": "a", "cpus": 2, "url": "tcp://a:2376"}]}')
    assert (cluster.nodes[0].capacity["cpu"], cluster.urls) == (2 * NANO, {"a": "tcp://a:2376"})


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("lables: {}", "Did you mean `labels`?"),
        ("ram: 4g", "Did you mean `memory`?"),
        ("role: master", "Did you mean `manager`?"),
        ("state: off", "ready, pause, drain, down"),
        ("memory: 4", "Did you mean `4g`?"),
        ("memory:", "has no value"),
        ("memory: lots", "`lots`"),
        ("count: -1", "whole number"),
        ("count: 999999999", "at most 100,000 nodes"),
        ("labels: ssd", "must be a mapping"),
        ("labels: {a: [b]}", "single value"),
        ("taints: gpu", "must be a list"),
        ("resources: {memory: 4g}", "beside the node's `name`"),
        ("resources: {gpu: 0.5}", "whole number"),
        ("running: [api]", "{api: 1}"),
        ("ip: 10.0.0", "not an IP address"),
    ],
)
def test_a_bad_field_is_refused_at_its_line(field, words):
    with pytest.raises(InputError) as refusal:
        read(f"nodes:\n  - name: a\n    {field}\n")
    assert str(refusal.value).startswith("c.yml:3: ")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pools: []\nversion: 2\nnodes: []", "c.yml:2: .*version 2.*Upgrade roost"),
        ("nodes:\n  - cpus: 2", "c.yml:2: This node needs a `name`"),
        ("nodes:\n  - pi", "c.yml:2: Each item of `nodes` must be a mapping"),
        ("nodes:\n  pi: {}", "c.yml:1: `nodes` must be a list"),
        ("nodes: [{name: a, count: 2, url: u}]", "can't share one `url`"),
    ],
)
def test_a_bad_shape_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)
