import json
import random
from pathlib import Path

import pytest
import yaml

from roost.convert.to_kubernetes import compose_to_kubernetes
from roost.formats.compose import load_project
from roost.formats.reading import ReadOptions
from roost.formats.sources import Source
from roost.model import InputError
from tests.api.kubectl import offline_kubectl

SHOP = """\
services:
  Web_1:
    image: nginx
    environment: {TOKEN: hunter2}
    labels: {team: web, other: x}
    ports: ["8080:80", {target: 53, published: 5353, protocol: udp, mode: host}]
    deploy:
      replicas: 3
      resources: {reservations: {cpus: "0.25", memory: 512M}}
      placement:
        max_replicas_per_node: 1
        constraints: [node.platform.arch == aarch64, node.hostname ==~ Pi, node.role == worker]
        preferences: [{spread: node.labels.zone}, {spread: node.labels.rack}]
    x-roost: [{tolerate: gpu}, {priority: 10}, node.labels.cores >= 0, {move: never}]
  agent:
    image: agent
    deploy: {mode: global, placement: {max_replicas_per_node: 2}}
  once:
    image: once
    deploy: {mode: replicated-job}
    x-roost: [{colocate: {labels: {team: web}}}, {separate: other/db}, {assign: nas}]
"""


def convert(text):
    options = ReadOptions(stack="shop", run_as="stack")
    return compose_to_kubernetes(load_project([Source("compose.yml", text)], options), options)


def with_rule(rule):
    return f"services:\n  db: {{image: x}}\n  a:\n    image: x\n    x-roost:\n      - {rule}\n"


def test_manifests_carry_the_placement_and_nothing_else():
    manifests, warnings = convert(SHOP)
    assert [m["kind"] for m in manifests] == ["PriorityClass", "Deployment", "DaemonSet", "Job"]
    template = manifests[1]["spec"]["template"]
    assert template["metadata"] == {
        "labels": {"team": "web", "roost/workload": "web-1"},
        "annotations": {"roost/move": "never"},
    }
    assert template["spec"]["containers"] == [
        {
            "name": "web-1",
            "image": "nginx",
            "ports": [{"containerPort": 53, "hostPort": 5353, "protocol": "UDP"}],
            "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
        }
    ]
    assert "hunter2" not in json.dumps(manifests)
    said = [f"{each.origin.line}: {each.why}" for each in warnings]
    for start in ("2: it is called `web-1`", "13: spreads don't nest", "21: `db` is taken to be"):
        assert any(line.startswith(start) for line in said), said
    assert sum("only placement is converted" in line for line in said) == 1


def test_the_api_server_accepts_them(kube_lab, tmp_path):
    words = ("--kubeconfig", kube_lab.kubeconfig, "create", "--validate=false", "-f", "-")
    done = offline_kubectl(tmp_path)(*words, stdin=yaml.safe_dump_all(convert(SHOP)[0]))
    assert done.stdout.count(" created") == 4, done.stderr


def test_the_command_writes_what_plans_the_same(roost):
    files = "examples/pi-and-jetson"
    done = roost(f"convert --to kubernetes -f {files}/compose.yml")
    assert (done.exit_code, "only placement" in done.stderr) == (0, True)
    Path("app.yaml").write_text(done.stdout)
    nodes = yaml.safe_load(Path(files, "cluster.yml").read_text())["nodes"]
    for manager in (each for each in nodes if each.get("role") == "manager"):
        manager.setdefault("labels", {})["node-role.kubernetes.io/control-plane"] = ""
    cluster = Path("cluster.yml")
    cluster.write_text(yaml.safe_dump({"nodes": nodes}))
    assert admitted(roost, "app.yaml", cluster) == admitted(roost, f"{files}/compose.yml", cluster)


@pytest.mark.parametrize(
    ("rule", "line", "why"),
    [
        ("engine.labels.a == b", 6, "no engine labels"),
        ("node.labels.a == b*", 6, "no globs"),
        ("node.hostname != /b+/", 6, "or regexes"),
        ("node.id == abc", 6, "stands for `node.id`"),
        ("node.labels.a == b:c", 6, "not a label's value"),
        ("node.labels.a < 0", 6, "no node could ever"),
        ("{separate: db, at_most: 2}", 6, "no other replica"),
        ("{separate: a, at_most: 2}", 6, "`spread` with `max_skew`"),
        ("colocate: db\n      - colocate: x/y", 7, "one pod that matches all"),
        ("colocate: db\n      - separate: db", 7, "never hold together with compose.yml:6"),
    ],
)
def test_what_cannot_be_said_names_its_rule_and_line(rule, line, why):
    with pytest.raises(InputError, match=f"^compose.yml:{line}: `.+` can't be written") as caught:
        convert(with_rule(rule))
    assert why in str(caught.value)


def test_two_services_cannot_share_a_name():
    with pytest.raises(InputError, match=r"compose.yml:3: .* both be called `a-b`"):
        convert("services:\n  a_b: {image: x}\n  a-b: {image: x}\n")


def explained(roost, file, cluster):
    done = roost(f"explain --alone -o json -f {file} --cluster {cluster}")
    assert done.exit_code in (0, 1), done.output
    workloads = json.loads(done.stdout)["workloads"]
    return {each["name"].rpartition("/")[2]: each for each in workloads}


def admitted(roost, file, cluster):
    return {name: sorted(e["admitted"]) for name, e in explained(roost, file, cluster).items()}


def stop_replicas_on_closed_nodes(roost, nodes):
    results = explained(roost, "compose.yml", "cluster.yml")
    for node in nodes:
        for name in list(node["running"]):
            reasons = results[name]["refused"].get(node["name"], ())
            if any("spread" not in reason["rule"] for reason in reasons):
                node["running"] = {}
    Path("cluster.yml").write_text(yaml.safe_dump({"nodes": nodes}))


VALUES = {
    "node.hostname": ["n1", "N2", "n3", "*"],
    "node.name": ["n1", "n4"],
    "node.role": ["manager", "worker"],
    "node.platform.os": ["linux", "Windows"],
    "node.platform.arch": ["x86_64", "aarch64", "armv7l", "amd64"],
    "node.labels.zone": ["a", "b", "*"],
    "node.labels.disk": ["ssd", "hdd", "*"],
}
# What each warning is about. It excuses a difference only on a cluster that has that.
EXCUSES = {
    "case counts": "capitals",
    "whole number": "fractions",
    "becomes `topology": "bare zones",
    "form no domain": "gaps",
    "no engine labels": "engines",
    "a manager is": "managers",
    "also covers": "always",
    "any pod of": "always",
}


def expression(rng, depth=2):
    if depth and rng.random() < 0.4:
        sign = rng.choice(["&&", "||", "||"])
        return f"({expression(rng, depth - 1)} {sign} {expression(rng, depth - 1)})"
    if rng.random() < 0.25:
        sign, bound = rng.choice(["<", "<=", ">", ">="]), rng.choice([-1, 0, 2, 2.5, 4])
        return f"node.labels.cores {sign} {bound}"
    key = rng.choice(list(VALUES))
    return f"{key} {rng.choice(['==', '!='])} {rng.choice(VALUES[key])}"


def service(rng, name):
    other = rng.choice(["a", "b", "c", {"labels": {"team": "x"}}])
    topology = rng.choice(["node.hostname", "node.labels.zone"])
    rules = [
        expression(rng),
        {"avoid": expression(rng)},
        {"attract": expression(rng), "weight": 5},
        {"colocate": other, "topology": topology},
        {"separate": other, "topology": topology},
        {"spread": topology, "max_skew": 1},
        {"tolerate": "gpu"},
    ]
    classic = ["constraint:node!=n1", "constraint:disk==ssd", "affinity:team!=x"]
    classic += ["affinity:container!=shop_a_1", "whitelist:node==n1|n2|n3", "constraint:disk==~hdd"]
    key = rng.choice(["node.hostname", "node.platform.arch", "node.labels.disk"])
    extras = [
        {"environment": [rng.choice(classic)]},
        {"ports": [{"target": 1, "published": 80, "mode": "host"}]},
        {"platform": rng.choice(["linux/amd64", "linux/arm/v7"])},
        {"deploy": {"resources": {"reservations": {"cpus": "1.5", "memory": "1G"}}}},
        {"deploy": {"placement": {"max_replicas_per_node": 1}}},
        {"deploy": {"placement": {"constraints": [f"{key} != {VALUES[key][1]}"]}}},
    ]
    fixed = {"image": name, "labels": {"team": rng.choice("xy")}}
    return fixed | {"x-roost": rng.sample(rules, rng.randint(1, 2))} | rng.choice(extras)


def node(rng, number, oddity):
    def pick(usual, **odd):
        return rng.choice([*usual, *odd.get(oddity, ())])

    labels = {
        "disk": pick(["ssd", "hdd", None], capitals=["SSD"]),
        "cores": pick(["0", "2", "3", "4", None], fractions=["2.5", "many"]),
    }
    zone = pick(["a", "b"], gaps=[None], capitals=["A"])
    entry = {"zone": zone} if zone else {}
    if oddity == "bare zones":
        labels["zone"] = entry.pop("zone")
    return entry | {
        "name": f"n{number}",
        "role": pick(["worker"], managers=["manager"]),
        "os": pick(["linux", "linux", "windows"]),
        "arch": pick(["x86_64", "aarch64", "armv7l", "armv6l"]),
        "cpus": pick([1, 4, 8]),
        "labels": {key: value for key, value in labels.items() if value},
        "engine_labels": pick([{}], engines=[{"disk": "ssd"}]),
        "taints": pick([[], [], ["gpu:NoSchedule"]]),
        "running": pick([{}, {}, {"a": 1}, {"b": 1}, {"c": 1}]),
    }


def test_a_conversion_admits_the_same_nodes_unless_it_warned(roost):
    rng, compared, narrowed = random.Random(5), 0, 0
    for _ in range(120):
        services = {name: service(rng, name) for name in "abc"}
        services["a"].setdefault("deploy", {})["replicas"] = 3
        text = yaml.safe_dump({"name": "shop", "services": services})
        try:
            manifests, warnings = convert(text)
        except InputError:
            continue
        oddity = rng.choice([*EXCUSES.values(), None, None])
        whys = " ".join(each.why for each in warnings)
        if any(words in whys and about in (oddity, "always") for words, about in EXCUSES.items()):
            continue
        nodes = [node(rng, number, oddity) for number in range(1, 9)]
        Path("compose.yml").write_text(text)
        Path("app.json").write_text("\n".join(map(json.dumps, manifests)))
        Path("cluster.yml").write_text(yaml.safe_dump({"nodes": nodes}))
        if "isn't counted" in whys:
            stop_replicas_on_closed_nodes(roost, nodes)
        before = admitted(roost, "compose.yml", "cluster.yml")
        assert admitted(roost, "app.json", "cluster.yml") == before, (text, nodes)
        compared += 1
        narrowed += sum(0 < len(names) < len(nodes) for names in before.values())
    assert compared >= 40
    assert narrowed >= compared


def test_a_service_that_starts_first_loses_no_replica_in_a_rollout():
    deploy = "{update_config: {order: start-first}, placement: {max_replicas_per_node: 1}}"
    (manifest,), _ = convert(f"services:\n  a: {{image: x, deploy: {deploy}}}\n")
    assert manifest["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}


@pytest.mark.parametrize(
    ("volumes", "update"),
    [([], {"order": "start-first"}), ([{"name": "v", "hostPath": {"path": "/srv"}}], None)],
)
def test_a_deployments_only_replica_starts_first_on_a_swarm_too(roost, volumes, update):
    pod = {"containers": [{"name": "a", "image": "x"}], "volumes": volumes}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}}
    done = roost("convert -f - --to compose", json.dumps(manifest | {"spec": spec}))
    service = yaml.safe_load(done.stdout)["services"]["a"]
    assert service.get("deploy", {}).get("update_config") == update
