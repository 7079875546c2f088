import gc
import json
from pathlib import Path

import pytest

from roost.formats.reading import ReadOptions
from roost.inputs import load as loading
from roost.model import InputError, NodeState

NODES = "nodes: [{name: a}, {name: b}]"
WEB = "services: {web: {image: web}}"


def deployment(name, namespace="default"):
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    return json.dumps(
        {
            "metadata": {"name": name, "namespace": namespace},
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod},
        }
    )


def swarm_dump(with_node=True):
    """The node `a`, which runs three replicas each of `shop_web` and `other_db`."""
    node = {
        "ID": "a",
        "Spec": {"Role": "manager", "Availability": "active"},
        "Description": {"Hostname": "a", "Resources": {"NanoCPUs": 10**9, "MemoryBytes": 2**30}},
        "Status": {"State": "ready"},
    }
    dump = [[node]] if with_node else []
    for stack, name in (("shop", "web"), ("other", "db")):
        template = {"ContainerSpec": {"Image": name}}
        spec = {
            "Name": f"{stack}_{name}",
            "Labels": {"com.docker.stack.namespace": stack},
            "TaskTemplate": template,
            "Mode": {"Replicated": {"Replicas": 3}},
        }
        task = {"ServiceID": name, "NodeID": "a", "Spec": template, "DesiredState": "running"}
        tasks = [
            task | {"ID": f"{name}{slot}", "Slot": slot, "Status": {"State": "running"}}
            for slot in (1, 2, 3)
        ]
        dump += [[{"ID": name, "Spec": spec}], tasks]
    return "\n".join(map(json.dumps, dump))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_texts(workloads, cluster=NODES, down=(), **options):
        Path("f").write_text(workloads or "")
        Path("c").write_text(cluster)
        return loading.load(
            [] if workloads is None else ["f"], ["c"], ReadOptions(**options), down
        ).problem

    return load_texts


def summary(problem):
    return {each.name: (each.replicas, each.running, each.given) for each in problem.workloads}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (WEB, "web"),
        ("kind:\n  image: kind\n", "kind"),
        ("nodes:\n  image: nodes\n", "nodes"),
        ('{"services": {"web": {"image": "web"}}}', "web"),
        (deployment("web"), "default/web"),
        (f"# A comment\n---\n{deployment('web')}", "default/web"),
        (f'{{"apiVersion": "v1", "kind": "List", "items": [{deployment("web")}]}}', "default/web"),
    ],
)
def test_the_kind_is_recognised_from_the_content(load, text, name):
    assert [workload.name for workload in load(text).workloads] == [name]


def test_a_service_replaces_its_running_namesake_and_keeps_its_count(load):
    assert summary(load(WEB, swarm_dump(), stack="shop")) == {
        "web": (3, {"a": 3}, True),
        "other/db": (3, {"a": 3}, False),
    }


def test_a_count_in_the_file_beats_the_running_one(load):
    text = "services: {web: {image: web, deploy: {replicas: 2}}}"
    assert summary(load(text, swarm_dump(), stack="shop"))["web"] == (2, {"a": 3}, True)


def test_scale_reaches_given_and_running_services(load):
    problem = load(WEB, swarm_dump(), stack="shop", scale={"shop/web": 5, "db": 1})
    assert [workload.replicas for workload in problem.workloads] == [5, 1]


def test_with_no_files_everything_that_runs_is_given(load):
    assert [workload.given for workload in load(None, swarm_dump()).workloads] == [True, True]


def test_running_sets_the_count_of_a_service_that_gives_none(load):
    problem = load(WEB, "nodes: [{name: n, count: 2, running: {web: 2}}]")
    assert summary(problem) == {"web": (4, {"n-1": 2, "n-2": 2}, True)}


def test_running_takes_a_kubernetes_name_without_its_namespace(load):
    problem = load(deployment("web", "shop"), "nodes: [{name: a, running: {web: 1}}]")
    assert summary(problem) == {"shop/web": (2, {"a": 1}, True)}


def test_replicas_on_an_unlisted_node_are_reported(load):
    problem = load(None, swarm_dump(with_node=False) + '\n{"nodes": [{"name": "b"}]}')
    assert [workload.running for workload in problem.workloads] == [{}, {}]
    assert problem.warnings


def test_notes_say_only_what_is_in_doubt(load):
    classic = "services: {web: {image: web, environment: ['constraint:node==a']}}"
    gateway = '{"schema": "roost.fleet/1", "engines": [{"name": "a"}], "containers": []}'
    assert [note[:10] for note in load(classic, stack="s").notes] == ["Read as s ", "These rule"]
    assert load(classic, gateway).notes == ()
    assert load("services: {web: {image: web, deploy: {}}}", stack="s").notes == ()


def test_down_marks_only_that_node(load):
    assert [each.state for each in load(WEB, down=["b"]).nodes] == [NodeState.READY, NodeState.DOWN]


def test_a_folder_gives_what_compose_would_take_and_names_the_rest(tmp_path):
    (tmp_path / "cluster.yml").write_text(NODES)
    (tmp_path / "compose.yml").write_text(WEB)
    (tmp_path / "compose.override.yml").write_text("services: {web: {scale: 2}}")
    (tmp_path / "compose.prod.yml").write_text("services: {web: {scale: 9}}")
    problem = loading.load([str(tmp_path)], [str(tmp_path / "cluster.yml")], ReadOptions()).problem
    assert problem.workloads[0].replicas == 2
    assert [Path(each.origin.file).name for each in problem.warnings] == ["compose.prod.yml"]


def test_only_a_broken_file_that_may_hold_workloads_stops_a_folder(tmp_path):
    (tmp_path / "cluster.yml").write_text(NODES)
    (tmp_path / "compose.yml").write_text(WEB)
    (tmp_path / "tsconfig.json").write_text('{\n  // a: b\n  "strict": true /* c */\n}')
    arguments = [str(tmp_path)], [str(tmp_path / "cluster.yml")], ReadOptions()
    problem = loading.load(*arguments).problem
    assert [Path(each.origin.file).name for each in problem.warnings] == ["tsconfig.json"]
    for name, text in ("compose.override.yml", "web: ["), ("pod.yml", "kind: Pod\nspec: ["):
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match=rf"{name}:\d+: This is not valid YAML"):
            loading.load(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scale": {"wbe": 2}}, r"--scale wbe=2: .*Did you mean `web`\?"),
        ({"down": ["c"]}, "--down c: .*The cluster has a and b"),
        ({"cluster": "nodes:\n- name: a\n  running: {wbe: 1}"}, r"^c:3: .*Did you mean `web`\?"),
        ({"cluster": "nodes:\n- name: a\n- name: a"}, "^c:3: .*twice; the first is at c:2"),
        ({"cluster": "nodes: []"}, "^c:1: The cluster has no node"),
        ({"cluster": ""}, "^c:1: The cluster has no node"),
        ({"cluster": "# mine\nnode: []"}, r"^c:2: .*Did you mean `nodes`\?"),
        ({"cluster": "NAME STATUS\npi Ready"}, "^c.*doesn't describe a cluster"),
        ({"cluster": WEB}, "^c:1: .*Give it with -f"),
        ({"workloads": NODES}, "^f:1: .*Give it with --cluster"),
        ({"workloads": ""}, "^f:1: There is no workload.*empty"),
        ({"workloads": "{apiVersion: v1, kind: Secret, metadata: {name: s}}"}, "^f:1: .*workload"),
        ({"workloads": None}, "^c:1: Nothing runs"),
        (
            {"workloads": deployment("web", "x") + deployment("web", "y"), "scale": {"web": 1}},
            "x/web and y/web",
        ),
        (
            {"workloads": "services: {g: {image: g, deploy: {mode: global}}}", "scale": {"g": 1}},
            "^f:1: .*--scale",
        ),
    ],
)
def test_bad_input_is_refused_with_a_way_forward(load, arguments, message):
    with pytest.raises(InputError, match=message):
        load(**{"workloads": WEB, **arguments})
    assert gc.isenabled()
