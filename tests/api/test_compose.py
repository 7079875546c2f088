"""`roost.to_compose`: what it writes, what it refuses, and that reading it back means the same."""

import json
import random
import subprocess
import sys
import warnings
from datetime import timedelta

import pytest
import yaml
from msgspec.structs import replace

import roost
from roost import Effect, Label, Namespaces, Node, Pods, Topology, Workload, engine, model
from roost.api.as_model import with_intent
from roost.api.kubernetes.writing import bare_manifest
from roost.formats.compose import read_compose
from roost.formats.documents import Document
from roost.formats.kubernetes import read_kubernetes
from roost.formats.reading import ReadOptions
from roost.formats.sources import Source
from roost.inputs import load as loading

pytestmark = pytest.mark.filterwarnings("error::roost.Approximated")

# Only values with a capital have twins in another case, as the others ignore case by design.
VALUES = {
    "disk": ["ssd", "hdd", "a.b", "axb", ""],
    "example.com/tier": ["Gold", "GOLD", "A.b", "Axb"],
    "cores": ["2", "4", "8", "4.5", "many"],
    "kubernetes.io/arch": ["amd64", "arm64", "arm"],
    "topology.kubernetes.io/zone": ["east", "west"],
}
NAMES = [f"n{number}" for number in range(8)]


def web(**options):
    return Workload("web", image="nginx", **options)


def service_of(workload, *others, **options):
    return roost.to_compose([workload, *others], **options)["services"][workload.name]


def test_a_whole_service():
    api = Workload(
        "api",
        image="example/api",
        replicas=8,
        command=["sh", "-c", "echo $HOME"],
        env={"PRICE": "$5", "FORMAT": "{{.Name}}"},
        labels={"team": "web"},
        cpu="250m",
        memory="1536Mi",
        gpus=2,
        host_ports=[80],
        priority=7,
        update=roost.Rolling(max_surge="30%"),
    )
    cache = Workload("cache", image="redis")
    api.attract(Node.labeled({"disk": "ssd", "kubernetes.io/arch": "arm64"}))
    api.colocate(cache, topology=Topology.REGION, weight=5).separate(api, at_most=2)
    api.spread(Topology.ZONE).avoid(Node.named("pi"), weight=3)
    api.tolerate(Node.tainted("dedicated", "web", effect=Effect.NO_SCHEDULE))
    gpus = [{"discrete_resource_spec": {"kind": "gpu", "value": 2}}]
    assert service_of(api, cache) == {
        "image": "example/api",
        "entrypoint": ["sh", "-c", "echo $$HOME"],
        "environment": {"PRICE": "$$5", "FORMAT": '{{"{{"}}.Name}}'},
        "labels": {"team": "web"},
        "ports": [{"target": 80, "published": 80, "protocol": "tcp", "mode": "host"}],
        "deploy": {
            "replicas": 8,
            "placement": {
                "constraints": ["node.labels.disk == ssd", "node.platform.arch == aarch64"],
                "max_replicas_per_node": 2,
            },
            "resources": {
                "reservations": {"cpus": "0.25", "memory": "1536M", "generic_resources": gpus}
            },
            "update_config": {"parallelism": 3, "order": "start-first"},
        },
        "x-roost": [
            {"colocate": "cache", "topology": "node.labels.region", "weight": 5},
            "node.labels.zone == *",
            {"spread": "node.labels.zone", "max_skew": 1},
            {"attract": "node.hostname != pi", "weight": 3},
            {"tolerate": "dedicated=web:NoSchedule"},
            {"priority": 7},
        ],
    }


def test_kinds_and_counts():
    assert service_of(roost.DaemonSet("d", image="i"))["deploy"] == {"mode": "global"}
    assert service_of(web(replicas=0))["deploy"] == {"replicas": 0}
    job = service_of(roost.Job("j", image="i", replicas=2))["deploy"]
    assert (job["mode"], job["replicas"]) == ("replicated-job", 2)


def test_the_namespace_is_the_stack():
    other = Workload("db", image="i", namespace="data")
    shop = web(namespace="shop").separate(other).separate(Pods.labeled({"team": "ml"}))
    assert service_of(shop)["x-roost"] == [
        {"separate": "data/db"},
        {"separate": {"labels": {"team": "ml", "com.docker.stack.namespace": "shop"}}},
    ]
    with pytest.raises(roost.CannotExpress, match="a file is one stack"):
        roost.to_compose([shop, other])


@pytest.mark.parametrize(
    "say",
    [
        lambda w: w.spread(Topology.ZONE, min_domains=3),
        lambda w: w.tolerate(Node.tainted_with_anything()),
        lambda w: w.separate(Pods.labeled(Label("team").exists())),
        lambda w: w.separate(Pods.all()),
        lambda w: w.separate(Pods.all(namespaces=Namespaces.labeled({"env": "prod"}))),
        lambda w: w.separate(Pods.all(namespaces=Namespaces.named("a", "b")), at_most=2),
        lambda w: w.colocate(Pods.all(namespaces=Namespaces.named("a", "b"))),
    ],
)
def test_what_cannot_be_said_is_cited(say):
    workload = say(web())
    with pytest.raises(roost.CannotExpress) as caught:
        roost.to_compose([workload])
    assert str(caught.value).startswith(workload.rules[0]._cited())


@pytest.mark.parametrize(
    "say",
    [
        lambda w: w.separate(w, topology=Topology.ZONE),
        lambda w: w.spread(Topology.ZONE, weight=1),
        lambda w: w.separate(Pods.labeled({"team": "ml"})),
        lambda w: w.attract(Node.labeled(Label("node-role.kubernetes.io/master").exists())),
        lambda w: w.tolerate(
            Node.tainted("a", effect=Effect.NO_EXECUTE, evict_after=timedelta(minutes=1))
        ),
    ],
)
def test_what_is_approximated_is_cited(say):
    workload = say(web())
    with pytest.warns(roost.Approximated) as caught:
        roost.to_compose([workload])
    assert [str(w.message).startswith(workload.rules[0]._cited()) for w in caught] == [True]


@pytest.mark.parametrize(
    ("workload", "kind", "words"),
    [
        (roost.CronJob("c", image="i", schedule="@daily"), roost.CannotExpress, "schedule"),
        (roost.Job("j", image="i", completions=5), roost.CannotExpress, "completions"),
        (web(labels={"roost.rules": "a"}), roost.CannotExpress, "read as a rule"),
        (web(priority_class="high"), roost.Approximated, "priority class high"),
        (web(scheduler="other"), roost.Approximated, "scheduler other"),
        (web(resources={"ephemeral-storage": "1Gi"}), roost.Approximated, "ephemeral-storage"),
        (roost.StatefulSet("s", image="i"), roost.Approximated, "no lasting names"),
    ],
)
def test_what_a_service_lacks(workload, kind, words):
    with pytest.raises(kind, match=rf"test_compose\.py:\d+: .*{words}"):
        roost.to_compose([workload])


def test_it_loads_no_numpy():
    code = "roost.to_compose([roost.Workload('a', image='i')]); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", f"import roost, sys; {code}"], check=True)


def random_nodes(rng, path):
    nodes = []
    for name in NAMES:
        labels = {key: rng.choice(each) for key, each in VALUES.items() if rng.random() < 0.75}
        node = {"name": name, "arch": labels.pop("kubernetes.io/arch", "amd64"), "labels": labels}
        if zone := labels.pop("topology.kubernetes.io/zone", None):
            node["zone"] = zone
        if rng.random() < 0.2:
            node["taints"] = [f"t={rng.choice('ab')}:{rng.choice(['NoSchedule', 'NoExecute'])}"]
        nodes.append(node)
    path.write_text(json.dumps({"nodes": nodes}))
    (path.parent / "any.yml").write_text("services: {a: {image: i}}")
    return loading.load([str(path.parent / "any.yml")], [str(path)], ReadOptions()).problem.nodes


def random_description(rng):
    def test():
        label = Label(key := rng.choice(list(VALUES)))
        some = rng.sample(VALUES[key], rng.randint(1, 2))
        tests = [label.is_in(some), label.not_in(some), label.exists(), label.is_missing()]
        return rng.choice([label.greater_than(3), label.less_than(5)] if key == "cores" else tests)

    def one():
        if rng.random() < 0.15:
            return Node.named(rng.choice(NAMES))
        return Node.labeled(*(test() for _ in range(rng.randint(1, 2))))

    return Node.either(*(one() for _ in range(rng.randint(1, 3))))


def random_workloads(rng):
    workloads = [
        Workload(name, image="i", replicas=9, namespace="shop", labels={"team": rng.choice("xy")})
        for name in ("a", "b", "c")
    ]
    for each in workloads:
        for _ in range(rng.randint(0, 3)):
            weight = rng.choice([None, None, 7])
            peer = rng.choice([*workloads, Pods.labeled(Label("team").is_in(["x"]))])
            where = {"topology": rng.choice([Topology.HOST, Topology.ZONE]), "weight": weight}
            taint = Node.tainted("t", rng.choice(["a", None]), effect=rng.choice([None, *Effect]))
            verb, subject, options = rng.choice(
                [
                    ("attract", random_description(rng), {"weight": weight}),
                    ("avoid", random_description(rng), {"weight": weight}),
                    ("tolerate", taint, {}),
                    ("colocate", peer, where),
                    ("separate", peer, {**where, "at_most": rng.choice([None, None, 2])}),
                    ("spread", where["topology"], {"weight": weight}),
                ]
            )
            try:
                getattr(each, verb)(subject, **options)
            except ValueError as error:
                assert "never" in str(error)  # noqa: PT017
    return workloads


def verdicts(workloads, nodes, running):
    """For each workload, the nodes that admit one more replica, and those with no drawback."""
    placed = [replace(w, running=counts) for w, counts in zip(workloads, running, strict=True)]
    found = engine.explain(model.Problem(nodes, tuple(placed)), None, [w.name for w in placed])
    return [(each.admitted, set(each.drawbacks)) for each in found]


def random_state(rng, workloads, nodes):
    """Replicas on nodes that admitted them, as in any cluster that keeps its rules."""
    running = [{} for _ in workloads]
    for _ in range(5):
        index = rng.randrange(len(workloads))
        if admitted := verdicts(workloads, nodes, running)[index][0]:
            node = rng.choice(admitted)
            running[index][node] = running[index].get(node, 0) + 1
    return running


def read_back(document):
    source = Source("compose.yml", yaml.safe_dump(document, sort_keys=False))
    return read_compose([source], ReadOptions(stack="shop")).workloads


def as_kubernetes_reads(manifests):
    return read_kubernetes([Document("m", each) for each in manifests], (), ReadOptions()).workloads


@pytest.mark.parametrize("route", ["x-roost", "labels", "manifests"])
def test_reading_back_admits_the_same_nodes(route, tmp_path):
    compared = 0
    for seed in range(120):
        rng = random.Random(f"{route} {seed}")
        nodes, workloads = random_nodes(rng, tmp_path / "nodes.json"), random_workloads(rng)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if route == "manifests":
                try:
                    manifests = roost.to_kubernetes(workloads)
                except roost.CannotExpress:
                    continue
                meant = as_kubernetes_reads(manifests)
                document = roost.to_compose(roost.Manifests.of(manifests))
            else:
                bare = as_kubernetes_reads(bare_manifest(each, None) for each in workloads)
                meant = [with_intent(b, w, "shop") for b, w in zip(bare, workloads, strict=True)]
                document = roost.to_compose(workloads, labels=route == "labels")
        if any("without node.labels.zone" in str(each.message) for each in caught):
            # The warning says that only those nodes fare otherwise.
            nodes = tuple(node for node in nodes if "node.labels.zone" in node.attributes)
        running = random_state(rng, meant, nodes)
        wanted, found = (verdicts(each, nodes, running) for each in (meant, read_back(document)))
        for workload, (admitted, marred), (got, got_marred) in zip(
            workloads, wanted, found, strict=True
        ):
            assert got == admitted, (seed, workload, document)
            if not any(rule.verb == "spread" and rule.weight for rule in workload.rules):
                assert got_marred == marred, (seed, workload, document)
        compared += 1
    assert compared > 60


def test_a_loaded_workload_keeps_its_rules_and_gains_the_verbs(tmp_path):
    db = Workload("db", image="postgres", env={"PASSWORD": "hunter2"})
    db.attract(Node.labeled({"disk": "ssd"})).separate(db).tolerate(Node.tainted("t"))
    (tmp_path / "m.yaml").write_text(yaml.safe_dump_all(roost.to_kubernetes([db])))
    loaded = roost.Manifests.load(tmp_path / "m.yaml")["db"].avoid(Node.named("pi"))
    with pytest.warns(roost.Approximated, match=r"m\.yaml:1: db: .* left out"):
        document = roost.to_compose([loaded, web().colocate(loaded)])
    assert document["services"]["db"]["deploy"]["placement"] == {
        "constraints": ["node.labels.disk == ssd", "node.hostname != pi"],
        "max_replicas_per_node": 1,
    }
    assert document["services"]["db"]["x-roost"] == [{"tolerate": "t"}]
    assert document["services"]["web"]["x-roost"] == [{"colocate": "db"}]
    assert "hunter2" not in str(document)


def test_case_counts_where_a_value_has_a_capital():
    upper = web().attract(Node.labeled({"tier": "Gold.1"}))
    assert service_of(upper)["x-roost"] == [r"node.labels.tier == /^Gold\.1$$/"]
    lower = Workload("db", image="i").attract(Node.labeled({"tier": "gold.1"}))
    with pytest.raises(roost.Approximated, match="a Swarm ignores case"):
        roost.to_compose([upper, lower])


def test_limits_are_written_beside_reservations():
    web = roost.Workload("web", image="nginx", cpu="250m", limits={"cpu": 1, "memory": "1Gi"})
    assert roost.to_compose([web])["services"]["web"]["deploy"]["resources"] == {
        "reservations": {"cpus": "0.25", "memory": "1G"},
        "limits": {"cpus": "1", "memory": "1G"},
    }
