import json

import msgspec
import pytest

from roost.formats.docker_json import Service, SwarmNode, Task
from roost.formats.docker_json.snapshot import take_snapshot
from roost.formats.reading import ReadOptions
from roost.inputs import load as loading
from roost.model import InputError
from tests.formats.docker_json.sample import host_port, node, service, task


def snapshot_of(nodes=(), services=(), tasks=(), keep=()):
    lists = msgspec.convert(
        (nodes, services, tasks), tuple[list[SwarmNode], list[Service], list[Task]]
    )
    return take_snapshot(*lists, "", keep).encode().decode()


def load(folder, text, compose=None):
    (folder / "swarm.json").write_text(text)
    (folder / "compose.yml").write_text(compose or "")
    files = [str(folder / "compose.yml")] if compose else []
    return loading.load(files, [str(folder / "swarm.json")], ReadOptions(stack="new")).problem


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("zone", "eu-west-1a", True),
        ("auth", "true", True),
        ("roost.taint.keys", "vault:NoSchedule", True),
        ("roost.allow.auth_tokens", "yes", True),
        ("keyring", "Blue", True),
        ("keyring", "hunter2", False),
        ("DB_PASS", "hunter2", False),
        ("bmc", "https://admin:hunter2@bmc", False),
        ("bmc", "admin:hunter2@bmc", False),
        ("mount", "user=me,password=hunter2", False),
        ("users", "me:$apr1$salt$hash", False),
        ("agent", "0123456789abcdef0123456789abcdef", False),
    ],
)
def test_labels_of_nodes(name, value, kept):
    rule = {"Placement": {"Constraints": ["node.labels.keyring == blue"]}}
    labelled = node(
        "a", spec={"Labels": {name: value}}, description={"Engine": {"Labels": {name: value}}}
    )
    saved = json.loads(snapshot_of([labelled], [service("web", template=rule)]))
    assert saved["swarm"]["nodes"][0]["Spec"]["Labels"] == ({name: value} if kept else {})
    assert kept or value not in json.dumps(saved)


def test_errors_and_earlier_specs_are_dropped():
    web = service("web") | {
        "PreviousSpec": {"Labels": {"a": "SECRET"}},
        "UpdateStatus": {"Message": "SECRET"},
    }
    failing = task("web", "a", Status={"State": "pending", "Err": "SECRET"})
    assert "SECRET" not in snapshot_of([node("a")], [web], [failing])


def test_it_reads_as_the_objects_do(tmp_path):
    share = {"Type": "volume", "VolumeOptions": {"DriverConfig": {"Options": {"type": "nfs"}}}}
    nodes = [node("a", ManagerStatus={}), node("b", state="down")]
    services = [
        service("agent", Mode={"Global": {}}, EndpointSpec={"Ports": [host_port(80)]}),
        service("job", Mode={"ReplicatedJob": {"MaxConcurrent": 2, "TotalCompletions": 2}}),
        service(
            "web", template={"ContainerSpec": {"Mounts": [share], "Env": ["constraint:node==a"]}}
        ),
    ]
    tasks = [
        task("job", "a", state="complete", desired="shutdown"),
        task("web", "a", memory=5),
        task("web", "a", slot=2, desired="shutdown", memory=7),
    ]
    whole = load(tmp_path, json.dumps([*nodes, *services, *tasks]))
    assert load(tmp_path, snapshot_of(nodes, services, tasks)) == whole


@pytest.mark.parametrize("keep", [(), ("team",)])
def test_a_rule_on_a_withheld_label_gets_a_warning(tmp_path, keep):
    saved = snapshot_of([node("a")], [service("web", labels={"team": "shop"})], keep=keep)
    compose = "services:\n  b:\n    image: b\n    x-roost: [separate: {labels: {team: shop}}]"
    warnings = load(tmp_path, saved, compose).warnings
    lines = [each.origin.line for each in warnings if "--keep-label team" in each.why]
    assert lines == ([] if keep else [4])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("snapshot/1", "snapshot/2", r"swarm.json:2: This snapshot is `roost.snapshot/2`"),
        ('"tasks"', '"other"', r"swarm.json:1: This snapshot is damaged"),
        ('"id-a"', "7", r"swarm.json:8: `ID` of this node"),
    ],
)
def test_a_snapshot_that_cannot_be_read(tmp_path, old, new, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, snapshot_of([node("a")]).replace(old, new))
