"""The schemas of what people write agree with the readers."""

from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from roost.formats import cluster_file
from roost.formats.reading import ReadOptions
from roost.formats.rules.rule_set import OPTIONS_BY_VERB
from roost.inputs import load as loading
from roost.model import InputError
from roost.schemas import schema_called

EXAMPLES = Path(__file__).parents[2] / "examples"
VARIABLES = {"N": "3", "RULE": "node.role == worker", "HOW": "never", "KEY": "node.labels.a"}

GOOD_NODES = """
count: 3 | count: "3" | count: 0 | role: manager | role: Manager | arch: 386 | os: windows
cpus: 4 | cpus: 0.5 | cpus: "1.5" | memory: 4g | memory: 4GB | memory: 1.5Gi | memory: 512 MiB
memory: 4294967296 | memory: 0 | resources: {gpu: 2, ephemeral-storage: 20g, hugepages-2Mi: 1g}
resources: | zone: 1 | region: eu | labels: {v: 1.10, ssd: true, bare: } | labels: [a=b, c]
labels: | engine_labels: {a: b} | taints: [gpu, "a=b:NoExecute", "a:noschedule"] | taints:
taints: [{key: a}, {key: a, value: 1, effect: PreferNoSchedule}] | state: drain | state: DOWN
running: {web: 2} | running: {web: } | ip: 10.0.0.1 | ip: "::1" | images: ["redis:7"]
url: ssh://me@pi | x-note: [anything]
"""
BAD_NODES = """
lables: {} | count: -1 | count: 1.5 | count: many | count: | role: master | role: | arch: [arm]
cpus: -1 | cpus: 500m | cpus: true | memory: 4 | memory: lots | memory: -1g | memory: | zone: {}
resources: {memory: 4g} | resources: {cpus: 1} | resources: {gpu: 0.5} | resources: {gpu: }
resources: {gpu: 1g} | resources: [gpu] | labels: ssd | labels: {a: [b]} | labels: [{a: b}]
taints: gpu | taints: ["a:Never"] | taints: ["=b"] | taints: [{value: a}] | ip: 7
taints: [{key: a, efect: NoExecute}] | taints: [{key: a, effect: Never}] | state: active
running: [web] | running: {web: -1} | images: redis | url: [a]
"""
GOOD_RULES = """
node.role == worker | node.labels.disk !=~ hdd | node.labels.cores >= 4 | "${RULE}"
{attract: node.labels.disk == ssd, weight: 30} | {avoid: "${RULE}", weight: "${N}"}
{assign: nas} | {assign: 7, weight: "100"} | {colocate: db, topology: node.labels.zone, weight: 1}
{colocate: logs/agent} | {colocate: /lone} | {colocate: {labels: {team: web, hot: true}}}
{separate: web, at_most: 2, topology: node} | {separate: db, topology: Engine.Labels.rack}
{spread: node.labels.zone, max_skew: 1} | {spread: "${KEY}", weight: 5} | {tolerate: gpu}
{tolerate: "a=b:NoExecute"} | {priority: -5} | {priority: "${N}"} | {move: stop-first}
{move: "${HOW}"} | [separate: db, node.role == worker] | []
"""
BAD_RULES = """
7 | ssd | node.role = worker | node.role =~ worker | {} | {seperate: db} | {weight: 3} | [[]]
{separate: db, colocate: db} | {separate: db, atmost: 1} | {colocate: db, at_most: 1}
{separate: [db]} | {separate: } | {separate: "db, cache"} | {separate: a/b/c} | {separate: db/}
{separate: {team: web}} | {separate: {labels: {}}} | {separate: {labels: {a: [1]}}}
{separate: {labels: {a: b}, weight: 1}} | {separate: db, at_most: -1} | {assign: node.name == a}
{separate: db, topology: zone} | {attract: ssd} | {attract: node.name == a, weight: 0}
{assign: a, weight: 101} | {assign: a, weight: true} | {assign: a, weight: 1.5} | {assign: ""}
{spread: node.labels.zone} | {spread: node.labels.zone, max_skew: 0} | {tolerate: "a:Never"}
{tolerate: gpu, weight: 1} | {priority: high} | {priority: 2147483648} | {move: stop_first}
"""


def cases(good, bad):
    return [
        (sample.strip(), table is good)
        for table in (good, bad)
        for sample in table.strip().replace("\n", "|").split("|")
    ]


def fits(name, text):
    return Draft202012Validator(schema_called(name)).is_valid(yaml.safe_load(text))


@pytest.fixture
def is_read(tmp_path):
    def read(cluster="nodes: [name: a]", compose="services: {web: {image: w}}"):
        files = tmp_path / "compose.yml", tmp_path / "cluster.yml"
        for file, text in zip(files, (compose, cluster), strict=True):
            file.write_text(text)
        try:
            loading.load([str(files[0])], [str(files[1])], ReadOptions(environ=VARIABLES))
        except InputError:
            return False
        return True

    return read


@pytest.mark.parametrize(("field", "is_good"), cases(GOOD_NODES, BAD_NODES))
def test_a_field_of_a_node(is_read, field, is_good):
    text = f"nodes:\n  - name: a\n    {field}\n  - name: b\n"
    assert (fits("cluster", text), is_read(cluster=text)) == (is_good, is_good)


@pytest.mark.parametrize(
    ("text", "is_good"),
    cases(
        "{version: 1, nodes: [name: 7]} | {x-a: &a {cpus: 1}, nodes: [{name: a, <<: *a}]}",
        """{version: 2, nodes: [name: a]} | {pools: [], nodes: [name: a]} | {version: 1}
        nodes: [pi] | nodes: {pi: {}} | nodes: [cpus: 1] | nodes: [name: ""]""",
    ),
)
def test_the_shape_of_a_cluster_file(is_read, text, is_good):
    assert (fits("cluster", text), is_read(cluster=text)) == (is_good, is_good)


@pytest.mark.parametrize(("rule", "is_good"), cases(GOOD_RULES, BAD_RULES))
def test_a_rule(is_read, rule, is_good):
    text = f"services:\n  db: {{image: d}}\n  web:\n    image: w\n    x-roost:\n      - {rule}\n"
    assert (fits("x-roost", text), is_read(compose=text)) == (is_good, is_good)


@pytest.mark.parametrize(
    ("rules", "is_good"), cases("null | []", "{separate: web} | node.role == worker")
)
def test_the_shape_of_the_list(is_read, rules, is_good):
    text = f"services:\n  web:\n    image: w\n    x-roost: {rules}\n"
    assert (fits("x-roost", text), is_read(compose=text)) == (is_good, is_good)


def test_every_example_fits():
    for name, pattern in (("cluster", "*/cluster.yml"), ("x-roost", "*/compose.yml")):
        assert {fits(name, path.read_text()) for path in EXAMPLES.glob(pattern)} == {True}


def test_the_readers_know_no_other_keys():
    assert set(schema_called("cluster")["$defs"]["node"]["properties"]) == set(
        cluster_file.NODE_KEYS
    )
    verbs = schema_called("x-roost")["$defs"]["mapping"]["dependentSchemas"]
    allowed = {verb: tuple(part["propertyNames"]["enum"][1:]) for verb, part in verbs.items()}
    assert allowed == OPTIONS_BY_VERB
