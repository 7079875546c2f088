"""A file as people really save it reads as a clean one does, or the message names the cause."""

import io
import json
import sys
from pathlib import Path
from unicodedata import normalize

import pytest
import yaml

from roost import engine
from roost.formats.reading import ReadOptions
from roost.inputs import load as loading
from roost.model import InputError, NodeState
from tests.formats.docker_json.sample import node, reserving, service, task

WEB = "services:\n  web:\n    image: w\n"
NODES = "nodes:\n  - name: a\n"
POD = {"spec": {"containers": [{"name": "c"}]}}
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web"},
    "spec": {"replicas": 3, "template": POD},
}
KUBE_NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "café"},
    "status": {"allocatable": {"pods": "9"}},
}
NODE, SERVICE, TASK = node("café"), service("db", template=reserving(2**20)), task("db", "café")
CLUSTERS = {
    "cluster file": {"nodes": [{"name": "café", "count": 2, "memory": "1g"}]},
    "kubectl": {"apiVersion": "v1", "items": [KUBE_NODE], "kind": "List"},
    "docker": [NODE, SERVICE, TASK],
    "kubernetes snapshot": {
        "schema": "roost.kubernetes/1",
        "namespace": "shop",
        "unlisted": ["LimitRange"],
        "items": [KUBE_NODE],
    },
    "swarm snapshot": {
        "schema": "roost.snapshot/1",
        "swarm": {"nodes": [NODE], "services": [SERVICE], "tasks": [TASK]},
    },
    "gateway snapshot": {
        "schema": "roost.fleet/1",
        "engines": [{"name": "café", "capacity": {"memory": 2**30}}],
        "containers": [],
    },
}


def as_json(data, **options):
    return json.dumps(data, ensure_ascii=False, **{"indent": 2, **options}) + "\n"


def as_yaml(data):
    return yaml.safe_dump(data, allow_unicode=True)


FORMS = {
    "PowerShell": lambda data: as_json(data).replace("\n", "\r\n").encode("utf-16"),
    "sorted with tabs": lambda data: as_json(data, indent="\t", sort_keys=True),
    "empty values": lambda data: f"{{}}\n{as_json(data)}[]\nnull\n",
    "a comment": lambda data: f"# Saved on Monday\n{as_json(data)}",
    "a last comma": lambda data: as_json(data)[:-3] + "," + as_json(data)[-3:],
    "whole floats": lambda data: as_json(json.loads(as_json(data), parse_int=float)),
    "YAML": as_yaml,
    "empty documents": lambda data: f"---\n# None\n--- {{}}\n---\n{as_yaml(data)}---\n",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_files(workloads=WEB, cluster=NODES, others=(), **options):
        for name, content in {"f": workloads, "c": cluster, **dict(others)}.items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return loading.load(["f"], ["c"], ReadOptions(), **options).problem

    return load_files


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", CLUSTERS)
def test_clusters_and_manifests_read_alike_in_every_form(load, kind, form):
    clean = load(as_json(DEPLOYMENT), as_json(CLUSTERS[kind]))
    assert (clean.nodes[0].name[:4], clean.workloads[-1].replicas) == ("café", 3)
    assert load(FORMS[form](DEPLOYMENT), FORMS[form](CLUSTERS[kind])) == clean


def test_standard_input_is_decoded_as_a_file_is(load, monkeypatch):
    clean = load()
    piped = io.BytesIO(NODES.replace("\n", "\r\n").encode("utf-16"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    assert loading.load(["f"], ["-"], ReadOptions()).problem == clean


def test_a_number_in_a_json_cluster_file_stays_as_written(load):
    (only,) = load(cluster='{"nodes": [{"name": "a", "labels": {"rev": 1.10}}]}').nodes
    assert only.attributes["node.labels.rev"] == "1.10"


@pytest.mark.parametrize(
    ("edited", "state"),
    [
        (node("a", state="Down"), NodeState.DOWN),
        (node("a", spec={"Availability": "Drain"}), NodeState.DRAIN),
        (node("a", state="Ready", spec={"Availability": "Active"}), NodeState.READY),
    ],
)
def test_a_nodes_state_may_be_spelt_as_docker_node_ls_shows_it(load, edited, state):
    assert load(cluster=as_json(edited)).nodes[0].state is state


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32"])
def test_an_env_file_gives_its_rules_in_any_encoding(load, encoding):
    saved = "GREETING=café\r\nconstraint:node==a\r\n".encode(encoding)
    (web,) = load(WEB + "    env_file: e\n", others={"e": saved}).workloads
    assert [rule.origin.place for rule in web.rules] == ["e:2"]


@pytest.mark.parametrize(("in_rule", "in_label"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_rule_matches_a_label_whose_accents_are_encoded_another_way(load, in_rule, in_label):
    problem = load(
        normalize(in_rule, WEB + "    x-roost: [node.labels.city == Zürich]\n"),
        normalize(in_label, NODES + "  - {name: b, labels: {city: Zürich}}\n"),
    )
    assert engine.plan(problem).outcomes[0].nodes == {"b": 1}


def test_a_name_that_differs_only_in_its_accents_encoding_is_pointed_out(load):
    apart = normalize("NFD", "café")
    with pytest.raises(InputError, match="accents are encoded another way"):
        load(cluster=f"nodes: [{{name: {apart}}}]", down=["café"])
    with pytest.raises(InputError, match=r"^f:1: .*accents are encoded another way"):
        load("include: [café.yml]", others={f"{apart}.yml": WEB})


def test_a_linked_folder_is_not_passed_over_in_silence(load):
    load()
    for folder in ("app", "base"):
        Path(folder).mkdir()
        Path(folder, "web.json").write_text(as_json(DEPLOYMENT))
    Path("app/base").symlink_to("../base")
    Path("app/again").symlink_to(".")
    warnings = loading.load(["app"], ["c"], ReadOptions()).problem.warnings
    assert [each.origin.file for each in warnings] == ["app/base"]


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (as_json(KUBE_NODE | {"kind": "node"}), "c:3: .*did you mean Node"),
        (as_json(CLUSTERS["kubectl"] | {"kind": "list"}), "did you mean List"),
        (f"Warning: v1 Endpoints is deprecated\n{as_json(KUBE_NODE)}", "c:1: A command's message"),
        (f"// Mine\n{as_json(KUBE_NODE)}", "c:1: JSON has no comments"),
        (f"'{json.dumps(NODE)}'\n" * 2, "c:1: This JSON is in single quotes"),
        ('{"nodes": []}\n\x1a', r"c:2: This is not valid JSON: invalid character '\\x1a'"),
        ("nodes:\n  - name: café\n".encode("cp1252"), "c:2: This is not UTF-8"),
    ],
)
def test_a_form_that_cannot_be_read_has_its_cause_named(load, cluster, message):
    with pytest.raises(InputError, match=message):
        load(cluster=cluster)
