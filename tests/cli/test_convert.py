"""`roost convert`."""

import json
import random
from pathlib import Path

import pytest
import yaml

STACK = """\
version: "3.7"
services:
  db:
    image: postgres:${TAG:-16}
    environment: {PASSWORD: "${SECRET}", PRICE: "$$5", HASH: "1e3"}
    deploy: {replicas: 2}
    x-roost:
      - node.labels.disk == ssd && node.role == worker
      - separate: db
  web:
    image: nginx
    profiles: [front]
    deploy:
      labels: ["roost.rules=- priority: 3"]
      placement:
        constraints: ["node.role == ${ROLE:-worker}", "node.hostname ==~ ${HOME_NODE:-pi}"]
    x-roost:
      - separate: cache
      - node.labels.rack == /^r1$$/
  cache:
    image: redis
"""
MANIFESTS = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: nginx, ports: [{containerPort: 80, hostPort: 8080}]}
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: {matchLabels: {app: web}}
              topologyKey: topology.kubernetes.io/zone
"""


@pytest.fixture
def convert(roost, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")

    def run(text, flags):
        Path("in.yml").write_text(text)
        result = roost(f"convert -f in.yml {flags}")
        assert result.exit_code == 0, result.stderr
        assert "hunter2" not in result.output
        return yaml.safe_load(result.stdout), " ".join(result.stderr.split())

    return run


def test_labels_for_a_stack(convert):
    document, said = convert(STACK, "--to labels -p shop")
    db, web, cache = document["services"].values()
    assert db["image"] == "postgres:${TAG:-16}"
    assert db["environment"] == {"PASSWORD": "${SECRET}", "PRICE": "$$5", "HASH": "1e3"}
    assert db["deploy"]["placement"] == {
        "constraints": ["node.labels.disk == ssd", "node.role == worker"],
        "max_replicas_per_node": 1,
    }
    assert document["version"] == "3.8"
    assert web["deploy"]["placement"]["constraints"] == [
        "node.role == ${ROLE:-worker}",
        "node.labels.roost.allow.shop_web == yes",
    ]
    assert yaml.safe_load(web["deploy"]["labels"][0].removeprefix("roost.rules=")) == [
        "node.hostname ==~ ${HOME_NODE:-pi}",
        {"priority": 3},
        {"separate": "cache"},
        "node.labels.rack == /^r1$$/",
    ]
    assert cache["deploy"]["placement"] == {
        "constraints": ["node.labels.roost.allow.shop_cache == yes"]
    }
    assert "x-roost" not in str(document)
    assert "web and cache stay pending until `roost controller`" in said

    again, said = convert(json.dumps(document), "--to labels -p shop")
    assert again == document
    assert "none changes" in said


def test_a_fence_is_never_written_for_a_guessed_name(convert):
    document, said = convert(STACK, "--to labels")
    assert "roost.allow" not in str(document)
    assert "Give the stack's name with -p" in said


def test_labels_for_plain_engines(convert):
    text = """
    services:
      a:
        image: i
        deploy: {placement: {constraints: [node.hostname == a*], max_replicas_per_node: 2}}
        x-roost: [{colocate: b}]
      b: {image: i, labels: {roost.rules: "priority: 1"}, x-roost: [node.hostname ==~ e1]}
    """
    a, b = convert(text, "--to labels --as engines")[0]["services"].values()
    assert yaml.safe_load(a["labels"]["roost.rules"]) == [
        'node.hostname == "a*"',
        {"separate": "a", "at_most": 2},
        {"colocate": "b"},
    ]
    assert yaml.safe_load(b["labels"]["roost.rules"]) == [{"priority": 1}, "node.hostname ==~ e1"]


def test_merged_files_keep_their_variables(convert):
    Path("more.yml").write_text("services: {db: {environment: ['MORE=${SECRET}x']}}")
    document, _ = convert(STACK, "-f more.yml --to labels -o json")
    assert document["services"]["db"]["environment"] == [
        *("PASSWORD=${SECRET}", "PRICE=$$5", "HASH=1e3", "MORE=${SECRET}x")
    ]


def test_version_1_with_classics_forms(convert):
    text = """\
db:
  image: mysql
  net: host
  volumes: ["data:/var/lib/mysql"]
  environment: ["constraint:node==nas", "PASSWORD=${SECRET}", "constraint:rack!=${RACK:-r1}"]
web:
  image: nginx
  labels:
    team: web
    com.docker.swarm.affinities: '["team!=~web", "container!=*_db_*"]'
"""
    document, said = convert(text, "--to compose --as stack")
    assert document["volumes"] == {"data": {"name": "data"}}
    assert document["services"] == {
        "db": {
            "image": "mysql",
            "network_mode": "host",
            "volumes": ["data:/var/lib/mysql"],
            "environment": ["PASSWORD=${SECRET}", "constraint:rack!=${RACK:-r1}"],
            "deploy": {"placement": {"constraints": ["node.hostname == nas"]}},
        },
        "web": {
            "image": "nginx",
            "labels": {"team": "web"},
            "x-roost": [{"separate": {"labels": {"team": "web"}}, "weight": 1}, {"separate": "db"}],
        },
    }
    assert "in.yml:5: warning: `constraint:rack!=${RACK:-r1}`: it stays as it is" in said
    assert "in.yml:10: warning: `affinity:container!=*_db_*`: it now picks every" in said


@pytest.mark.parametrize("run_as", ["stack", "engines"])
def test_classics_forms_admit_the_same_nodes(roost, run_as):
    values = ["ssd", "hdd", "a/b", "s.d", "Big", "BIG"]
    patterns = [*values, "s*", "*", "/d$/", "/a/b/", "(ssd|hdd)", "/(?i)big/", "/[/"]

    def admitted(file):
        said = roost(f"explain --alone -f {file} --cluster nodes.json --as {run_as} -o json")
        return [each["admitted"] for each in json.loads(said.stdout)["workloads"]]

    for seed in range(25):
        rng = random.Random(seed)
        nodes = [
            {
                "name": f"n{number}",
                "labels": {"disk": rng.choice(values)} if rng.random() < 0.7 else {},
                "engine_labels": {"disk": rng.choice(values)} if rng.random() < 0.4 else {},
                "running": {rng.choice("abc"): 1} if rng.random() < 0.4 else {},
            }
            for number in range(8)
        ]
        services = {}
        for name in "abc":
            sign = ["==", "!="]
            entries = [
                f"constraint:disk{rng.choice(sign)}{rng.choice(patterns)}".replace("$", "$$"),
                f"constraint:node{rng.choice(sign)}{rng.choice(['n1', 'n[1-5]', 'n*'])}",
                f"affinity:team!={rng.choice(['x', 'y', 'team-*'])}",
                f"affinity:container==*_{rng.choice([n for n in 'abc' if n != name])}_*",
                "whitelist:node==n0|n2|n4|n6",
            ]
            team = "team-a" if name == "a" else rng.choice("xy")
            environment = rng.sample(entries, 2)
            services[name] = {"image": "i", "labels": {"team": team}, "environment": environment}
        Path("nodes.json").write_text(json.dumps({"nodes": nodes}))
        Path("old.yml").write_text(yaml.safe_dump(services))
        new = roost(f"convert -f old.yml --to compose --as {run_as}").stdout
        assert "environment" not in new
        Path("new.yml").write_text(new)
        Path("labels.yml").write_text(roost(f"convert -f new.yml --to labels --as {run_as}").stdout)
        assert admitted("old.yml") == admitted("new.yml") == admitted("labels.yml"), seed


def test_manifests_give_their_placement(convert):
    document, said = convert(MANIFESTS, "--to compose")
    assert document["services"] == {
        "web": {
            "image": "nginx",
            "labels": {"app": "web"},
            "ports": [{"target": 80, "published": 8080, "protocol": "tcp", "mode": "host"}],
            "deploy": {"replicas": 3, "placement": {"constraints": ["node.platform.os == linux"]}},
            "x-roost": [{"separate": "web", "topology": "node.labels.zone"}],
        }
    }
    assert "in.yml:17: warning: `podAntiAffinity app=web by topology.kubernetes.io/zone`" in said
    assert "volumes, probes, other containers and other objects are left out" in said
    deploy = convert(MANIFESTS, "--to labels")[0]["services"]["web"]["deploy"]
    assert "node.labels.roost.allow.shop_web == yes" in deploy["placement"]["constraints"]


def test_to_kubernetes(convert):
    text = "services: {a: {image: i, deploy: {placement: {constraints: [node.labels.d == x]}}}}"
    listed, _ = convert(text, "--to kubernetes -n shop -o json")
    assert [(m["kind"], m["metadata"]["namespace"]) for m in listed["items"]] == [
        ("Deployment", "shop")
    ]
    document, said = convert(MANIFESTS, "--to kubernetes")
    assert document == yaml.safe_load(MANIFESTS)
    assert "manifests already" in said


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (MANIFESTS + "      tolerations: [{operator: Exists}]\n", "in.yml:19: toleration of any"),
        ("a:\n  image: i\n  environment: ['affinity:container==x']\n", "in.yml:3: affinity:"),
        ("services:\n  a:\n    image: i\n    x-roost: [{sepa: b}]\n", "in.yml:4: `sepa`"),
        ("apiVersion: v1\nkind: ConfigMap\n", "in.yml:1: There is no workload"),
        ("", "in.yml:1: There is no workload"),
    ],
)
def test_what_cannot_be_converted(roost, text, start):
    Path("in.yml").write_text(text)
    result = roost("convert -f in.yml --to compose")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(start)
